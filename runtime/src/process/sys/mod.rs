//! The code that depends on the operating system, including all its `unsafe` system calls.
//!
//! `unsafe` is needed for five reasons:
//!
//! - Only `pre_exec` can prepare a child between fork and exec.
//! - rustix has no `mount_setattr`.
//! - Only overwriting the initial environment removes it from `/proc`.
//! - Only `sigaction` can restore a signal's default action temporarily.
//! - An isolated function is found by its address.

#![allow(unsafe_code)]

pub(super) mod reexec;
#[cfg(target_os = "linux")]
pub(crate) mod sandbox;

use std::{
    collections::HashSet,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// The descriptor on which the reaper expects its socket.
const REAPER_SOCKET_FD: i32 = 3;

/// Whether the kernel lists a process's children. If not, only the process group can be ended.
pub(super) fn tracks_trees() -> bool {
    static HAS_CHILD_LISTS: LazyLock<bool> =
        LazyLock::new(|| std::path::Path::new("/proc/thread-self/children").exists());
    *HAS_CHILD_LISTS
}

/// Sets `command` up to start a reaper. The process leaves the terminal's session, adopts its
/// descendants' orphans, and inherits `socket`.
pub(super) fn make_reaper(
    command: &mut tokio::process::Command,
    socket: impl AsFd,
) -> io::Result<()> {
    let prepare = || {
        rustix::process::setsid()?;
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(Pid::INIT))?;
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes only async-signal-safe system calls, and
    // neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    pass_descriptor(command, socket, REAPER_SOCKET_FD)
}

/// Passes `file` to the process that `command` starts, as descriptor `number` (from 3 to 9).
fn pass_descriptor(
    command: &mut tokio::process::Command,
    file: impl AsFd,
    number: i32,
) -> io::Result<()> {
    // The copy gets a higher number than any target. No other `dup2` can then replace it, and this
    // `dup2` is never a no-op, which would leave close-on-exec set.
    let file = rustix::io::fcntl_dupfd_cloexec(file, 10)?;
    // SAFETY: the closure owns `file`. The forked child uses the descriptor that is replaced at
    // most to report a failed exec, which then shows as the reaper's exit.
    let pass = move || check(unsafe { libc::dup2(file.as_raw_fd(), number) }.into());
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(pass) };
    Ok(())
}

/// Sets `command` up to start its process in a new user namespace.
#[cfg(target_os = "linux")]
pub fn unshare_users(command: &mut std::process::Command) {
    // SAFETY: the call takes no pointer, and unshares no descriptor table.
    let unshare = || check(unsafe { libc::unshare(libc::CLONE_NEWUSER) }.into());
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, unshare) };
}

/// Maps the file owners of a detached tree of mounts through a user namespace. The mounts also become
/// private, with no devices and no set-user-ID programs.
#[cfg(target_os = "linux")]
pub fn map_ids(mount: impl AsFd, namespace: impl AsFd) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE as _,
        userns_fd: namespace.as_fd().as_raw_fd() as _,
    };
    // SAFETY: both descriptors are open, and the size is that of the attributes.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
}

/// Blanks `/proc/PID/environ`, where a tool's process could read variables that it was not given.
/// This process keeps its variables. The function does nothing once there is a second thread.
#[cfg(target_os = "linux")]
pub fn hide_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
    }
    if !std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        return;
    }

    // SAFETY: no other thread can use the environment. It is a list of writable C strings that
    // ends with a null. Each is replaced by a copy that is never freed, and stays a C string.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            let original = *entry;
            let text = std::ffi::CStr::from_ptr(original).to_owned();
            original.write_bytes(0, text.count_bytes());
            *entry = text.into_raw();
            entry = entry.add(1);
        }
    }
}

/// Converts the return value of a system call.
fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether a reaper's exit status shows that it killed every process that it could see.
///
/// A reaper that can only kill its process group kills itself too.
pub(super) fn confirms_kill(status: ExitStatus) -> bool {
    if tracks_trees() { status.success() } else { status.signal() == Some(libc::SIGKILL) }
}

/// The children of all of a process's threads. The list is empty if the process is gone.
pub(super) fn children(parent: Pid) -> Vec<Pid> {
    let Ok(threads) = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())) else {
        return Vec::new();
    };

    let mut children = Vec::new();
    for thread in threads.flatten() {
        if let Ok(list) = std::fs::read_to_string(thread.path().join("children")) {
            children.extend(list.split_whitespace().filter_map(parse_pid));
        }
    }
    children
}

/// Lists `roots` and their descendants, parents first, and adds them to `seen`.
///
/// A process that is in `seen` already is skipped, together with its descendants.
pub(super) fn walk_trees(
    roots: impl IntoIterator<Item = Pid>,
    seen: &mut HashSet<Pid>,
) -> Vec<Pid> {
    let mut found: Vec<Pid> = roots.into_iter().filter(|&root| seen.insert(root)).collect();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|&child| seen.insert(child)));
        next += 1;
    }
    found
}

/// A process's scheduling state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProcessState {
    Running,
    Sleeping,
    /// Stopped by a signal or a debugger.
    Stopped,
    /// A zombie, or gone altogether.
    Exited,
}

pub(super) fn state(process: Pid) -> ProcessState {
    match state_letter(process) {
        Some(b'R') => ProcessState::Running,
        Some(b'T' | b't') => ProcessState::Stopped,
        Some(b'Z') | None => ProcessState::Exited,
        Some(_) => ProcessState::Sleeping,
    }
}

/// The letter by which `ps` shows a process's state.
fn state_letter(process: Pid) -> Option<u8> {
    let stat = std::fs::read(format!("/proc/{}/stat", process.as_raw_nonzero())).ok()?;
    // The letter follows the process's name, which is in brackets and may itself contain any byte.
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    stat.get(name_end + 2).copied()
}

/// Stops this process by SIGTSTP, bypassing any handler, and returns when it is continued.
///
/// Unlike SIGSTOP, that signal does nothing in a process group that no shell could continue.
pub(super) fn stop_host() {
    // SAFETY: zeros are a valid `sigaction`, which stands for the default action. The handler that
    // is put back is the one that was there.
    unsafe {
        let default: libc::sigaction = std::mem::zeroed();
        let mut handler: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGTSTP, &default, &mut handler) == 0 {
            libc::raise(libc::SIGTSTP);
            libc::sigaction(libc::SIGTSTP, &handler, std::ptr::null_mut());
        }
    }
}

pub(super) fn parse_pid(text: &str) -> Option<Pid> {
    let pid: i32 = text.parse().ok()?;
    if pid > 0 { Pid::from_raw(pid) } else { None }
}

/// Sends SIGTERM to a process, and wakes it if it is stopped. The process may have ended already.
pub(super) fn terminate(process: Pid) {
    let _ = kill_process(process, Signal::TERM);
    let _ = kill_process(process, Signal::CONT);
}

pub(super) fn terminate_group(leader: Pid) {
    let _ = kill_process_group(leader, Signal::TERM);
}
