//! A view of a folder in which root's files belong to an ordinary user.
//!
//! It lets a container that is not root write to root's folder, with no change to any file's owner
//! or mode. The engine cannot make such a mount, so the host does.

#![allow(unsafe_code, reason = "the crates in use have no safe form of these system calls")]

use std::{
    ffi::CString,
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{fs::DirBuilderExt, process::CommandExt},
    },
    process::{Command, Stdio},
};

/// The user and group that stand in for root. They are in a range that neither Debian nor systemd
/// gives to accounts unasked, since a process of that user could reach into the container.
pub(super) const STAND_IN: u32 = 61_000;
/// Where views are mounted. Only root can enter it, and no cleaner of temporary files does.
const VIEWS: &str = "/run/haltable";

/// It is unmounted on drop. A container that has started keeps its own copy.
pub(super) struct View {
    path: String,
}

impl View {
    pub fn of(folder: &str) -> io::Result<Self> {
        let mount = detached_copy(folder)?;
        map_ids(&mount, &namespace()?)?;
        let path = format!("{VIEWS}/{}", uuid::Uuid::new_v4());
        // An engine that does not see the mount finds a folder that the container cannot enter.
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let view = Self { path };
        attach(&mount, &view.path)?;
        Ok(view)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    fn remove(&self) -> io::Result<()> {
        let path = CString::new(&*self.path)?;
        // SAFETY: the path is a C string that outlives the call. A failure shows below.
        unsafe { libc::umount2(path.as_ptr(), libc::MNT_DETACH) };
        fs::remove_dir(&self.path)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            tracing::warn!(path = self.path, %error, "a view of the folder is still mounted");
        }
    }
}

/// A user namespace that maps root to the stand-in, and every other ID to itself.
fn namespace() -> io::Result<File> {
    // Only a process with one thread can make one. This one lasts until its input closes.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read -r _"]).env_clear().stdin(Stdio::piped()).process_group(0);
    // SAFETY: between fork and exec the closure makes one system call, and does not allocate.
    unsafe { command.pre_exec(|| check(libc::unshare(libc::CLONE_NEWUSER).into()).map(drop)) };
    let mut holder = command.spawn()?;

    let (process, above) = (format!("/proc/{}", holder.id()), STAND_IN + 1);
    let map = format!("0 {STAND_IN} 1\n1 1 {}\n{above} {above} {}", STAND_IN - 1, u32::MAX - above);
    let namespace = fs::write(format!("{process}/uid_map"), &map)
        .and_then(|()| fs::write(format!("{process}/gid_map"), &map))
        .and_then(|()| File::open(format!("{process}/ns/user")));
    holder.wait()?;
    namespace
}

fn detached_copy(folder: &str) -> io::Result<OwnedFd> {
    let (folder, flags) = (CString::new(folder)?, libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC);
    // SAFETY: the path is a C string that outlives the call.
    let mount =
        unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, folder.as_ptr(), flags) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    check(mount).map(|mount| unsafe { OwnedFd::from_raw_fd(mount as RawFd) })
}

fn map_ids(mount: &OwnedFd, namespace: &File) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE as _,
        userns_fd: namespace.as_raw_fd() as _,
    };
    // SAFETY: both descriptors are open, and the size is that of the attributes.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    check(result).map(drop)
}

fn attach(mount: &OwnedFd, path: &str) -> io::Result<()> {
    let path = CString::new(path)?;
    // SAFETY: the descriptor is open, and both paths are C strings that outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::MOVE_MOUNT_F_EMPTY_PATH,
        )
    };
    check(result).map(drop)
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
