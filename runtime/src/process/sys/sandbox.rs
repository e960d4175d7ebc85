//! Prepares the process that starts a sandbox.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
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

/// The open files that the program which builds a sandbox is given. It gets no other, because one
/// that the host has inherited would lead out of the sandbox.
#[derive(Debug)]
pub struct SandboxSetup {
    report: OwnedFd,
    files: Vec<OwnedFd>,
}

impl SandboxSetup {
    /// Creates a setup that passes `report` as descriptor 7.
    pub fn new(report: OwnedFd) -> Self {
        Self { report, files: Vec::new() }
    }

    /// Passes one more file, and returns its descriptor in the program.
    pub fn pass(&mut self, file: OwnedFd) -> io::Result<RawFd> {
        let file = fcntl_dupfd_cloexec(file, FIRST_PASSED_FD)?;
        let descriptor = file.as_raw_fd();
        self.files.push(file);
        Ok(descriptor)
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
            freeze_device_files();
            Ok(())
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

/// Makes `/dev` read-only for this process, if it may. The devices still work. A sandbox shares files
/// such as `/dev/null` with the host, and root owns them, so its code could change their modes.
fn freeze_device_files() {
    let flags = libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY | libc::MS_NOSUID;
    // SAFETY: the path is a C string, and a remount takes no other pointer. It changes only the mount
    // in the new namespace, because a remount does not propagate.
    unsafe {
        if libc::unshare(libc::CLONE_NEWNS) == 0 {
            libc::mount(ptr::null(), c"/dev".as_ptr(), ptr::null(), flags, ptr::null());
        }
    }
}
