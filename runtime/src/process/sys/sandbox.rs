//! Prepares the process that starts a sandbox.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    path::Path,
    ptr,
    sync::Arc,
};

use rustix::io::fcntl_dupfd_cloexec;

use super::{check, pass_descriptor};

/// The descriptor of the report. The reaper uses those below it, and a shell can name none above 9.
const REPORT_FD: RawFd = 7;
const FIRST_PASSED_FD: RawFd = 10;
/// How many descriptors are closed one by one, on a kernel before 5.11.
const FALLBACK_FDS: RawFd = 4096;
const MOVE_MOUNT_F_EMPTY_PATH: libc::c_uint = 4;

/// The open files that the program which builds a sandbox is given. It gets no other, because one
/// that the host has inherited would lead out of the sandbox.
#[derive(Debug)]
pub struct SandboxSetup {
    report: OwnedFd,
    files: Vec<OwnedFd>,
    /// Detached mounts, each with the folder that it covers.
    mounts: Vec<(CString, OwnedFd)>,
}

impl SandboxSetup {
    /// Creates a setup that passes `report` as descriptor 7.
    pub fn new(report: OwnedFd) -> Self {
        Self { report, files: Vec::new(), mounts: Vec::new() }
    }

    /// Passes one more file, and returns its descriptor in the program.
    pub fn pass(&mut self, file: OwnedFd) -> io::Result<RawFd> {
        let file = fcntl_dupfd_cloexec(file, FIRST_PASSED_FD)?;
        let descriptor = file.as_raw_fd();
        self.files.push(file);
        Ok(descriptor)
    }

    /// Shows the program a detached mount in the place of `folder`. That needs `CAP_SYS_ADMIN`.
    pub fn cover(&mut self, folder: &Path, mount: OwnedFd) -> io::Result<()> {
        self.mounts.push((CString::new(folder.as_os_str().as_encoded_bytes())?, mount));
        Ok(())
    }

    pub(in crate::process) fn apply(
        self: &Arc<Self>,
        command: &mut tokio::process::Command,
    ) -> io::Result<()> {
        let setup = self.clone();
        let prepare = move || {
            close_all_on_exec();
            for file in &setup.files {
                // SAFETY: the descriptor is open, and the call takes no pointer.
                check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) }.into())?;
            }
            // SAFETY: the call takes no pointer, and unshares no descriptor table.
            match check(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into()) {
                Ok(()) => freeze_device_files(),
                Err(_) if setup.mounts.is_empty() => {}
                Err(error) => return Err(error),
            }
            setup.mounts.iter().try_for_each(|(folder, mount)| attach(mount, folder))
        };
        // SAFETY: between fork and exec the closure makes only async-signal-safe system calls, and
        // neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        pass_descriptor(command, &self.report, REPORT_FD)
    }
}

/// Marks each descriptor but the standard streams to be closed by `exec`.
fn close_all_on_exec() {
    // SAFETY: neither call takes a pointer, or closes a descriptor before `exec`.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) < 0 {
            for descriptor in 3..FALLBACK_FDS {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}

/// Makes `/dev` read-only in a new mount namespace. The devices still work. A sandbox shares files
/// such as `/dev/null` with the host, and root owns them, so its code could change their modes.
fn freeze_device_files() {
    let flags = libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY | libc::MS_NOSUID;
    // SAFETY: the path is a C string, and a remount takes no other pointer. It changes only the mount
    // in the new namespace, because a remount does not propagate.
    unsafe { libc::mount(ptr::null(), c"/dev".as_ptr(), ptr::null(), flags, ptr::null()) };
}

/// Attaches a detached mount in a new mount namespace, from which it does not spread to the host's.
fn attach(mount: &OwnedFd, folder: &CStr) -> io::Result<()> {
    let one_way = libc::MS_REC | libc::MS_SLAVE;
    // SAFETY: the descriptor is open, and each pointer is a C string or a null that the call ignores.
    unsafe {
        check(libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), one_way, ptr::null()).into())?;
        check(libc::syscall(
            libc::SYS_move_mount,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            folder.as_ptr(),
            MOVE_MOUNT_F_EMPTY_PATH,
        ))
    }
}
