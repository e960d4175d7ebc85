//! An ID-mapped mount of a folder, in which root's files belong to an ordinary user.
//!
//! It lets a container that is not root write to root's folder, with no change to any file's owner
//! or mode. The engine cannot make such a mount, so the host does.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use haltable::__private::map_ids;
use rustix::{
    fs::CWD,
    mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
};

use crate::{claim::Claim, eval::user_namespace};

/// The ID of the user and the group that stand in for root. Neither Debian nor systemd assigns it
/// to an account by default, which matters because that account could reach into the container.
pub(super) const ROOT_STAND_IN: u32 = 61_000;
/// The parent of all mount points. Only root can enter it, and cleaners of temporary files skip it.
const MOUNTS_FOLDER: &str = "/run/haltable";

/// A mount that is unmounted on drop. A container that has started keeps its own copy of it.
pub(super) struct IdMappedMount {
    /// The claim is on the mount point's parent, so that the mount does not hide its lock.
    claim: Claim,
}

impl IdMappedMount {
    pub fn new(folder: &str) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let mount = open_tree(CWD, folder, flags)?;
        map_ids(&mount, namespace()?)?;

        DirBuilder::new().recursive(true).mode(0o700).create(MOUNTS_FOLDER)?;
        let mapped = Self { claim: Claim::create(MOUNTS_FOLDER.as_ref(), "")? };
        // If the engine cannot see the mount, the container gets this folder, which it cannot
        // enter.
        DirBuilder::new().mode(0o700).create(mapped.path())?;
        move_mount(&mount, "", CWD, mapped.path(), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(mapped)
    }

    /// Removes the mounts of hosts that were killed.
    pub fn remove_abandoned() {
        for claim in Claim::abandoned(MOUNTS_FOLDER.as_ref(), "") {
            drop(Self { claim });
        }
    }

    pub fn path(&self) -> PathBuf {
        self.claim.path().join("view")
    }

    /// Unmounts the folder. Only empty folders are removed, so none of the user's files can be
    /// lost.
    fn remove(&self) -> io::Result<()> {
        // If either of these steps fails, so does the last, which reports the error.
        let _ = unmount(self.path(), UnmountFlags::DETACH);
        let _ = fs::remove_dir(self.path());
        fs::remove_dir(self.claim.path())
    }
}

impl Drop for IdMappedMount {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            tracing::warn!(path = %self.path().display(), %error, "a view of the folder is still mounted");
        }
    }
}

/// Creates a user namespace that maps root to the stand-in, and every other ID to itself.
fn namespace() -> io::Result<File> {
    let above = ROOT_STAND_IN + 1;
    let map = format!(
        "0 {ROOT_STAND_IN} 1\n1 1 {}\n{above} {above} {}",
        ROOT_STAND_IN - 1,
        u32::MAX - above
    );
    user_namespace::with_map(&map)
}
