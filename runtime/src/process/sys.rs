//! All that depends on the operating system, and all of the crate's `unsafe`.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// The descriptor on which the keeper expects its socket.
const KEEPER_SOCKET: i32 = 3;

/// Whether the kernel lists a process's children. If not, only the process group can be ended.
pub(super) fn tracks_trees() -> bool {
    static LISTED: LazyLock<bool> =
        LazyLock::new(|| std::path::Path::new("/proc/thread-self/children").exists());
    *LISTED
}

/// Makes the process that `command` starts a keeper: out of the terminal's reach, the adopter of
/// its descendants' orphans, and holding `socket`.
#[allow(unsafe_code)]
pub(super) fn make_keeper(
    command: &mut tokio::process::Command,
    socket: &OwnedFd,
) -> io::Result<()> {
    // A higher number, because `dup2` onto itself would leave close-on-exec set.
    let socket = rustix::io::fcntl_dupfd_cloexec(socket, KEEPER_SOCKET + 1)?;
    let prepare = move || {
        rustix::process::setsid()?;
        #[cfg(target_os = "linux")]
        if let Err(error) = rustix::process::set_child_subreaper(Some(Pid::INIT)) {
            return Err(error.into());
        }
        // SAFETY: the closure owns `socket`. Nothing in the forked child uses the descriptor that
        // is replaced: the standard library opens its own after ours, so they have higher numbers.
        match unsafe { libc::dup2(socket.as_raw_fd(), KEEPER_SOCKET) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
    // SAFETY: between fork and exec the closure makes only async-signal-safe system calls, and
    // neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Whether a keeper that exited like this had ended all that it could see.
pub(super) fn swept(status: ExitStatus) -> bool {
    if tracks_trees() { status.success() } else { status.signal() == Some(libc::SIGKILL) }
}

pub(super) fn children(parent: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero()));
    let lists = threads.into_iter().flatten().flatten();
    lists
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
        .flat_map(|list| list.split_whitespace().filter_map(parse_pid).collect::<Vec<_>>())
        .collect()
}

pub(super) fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&pid: &i32| pid > 0)?)
}

/// Asks a process to end, waking it if it is stopped. It may have ended already.
pub(super) fn terminate(process: Pid) {
    let _ = kill_process(process, Signal::TERM);
    let _ = kill_process(process, Signal::CONT);
}

pub(super) fn terminate_group(leader: Pid) {
    let _ = kill_process_group(leader, Signal::TERM);
}
