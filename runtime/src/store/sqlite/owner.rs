//! Tells whether a session's owner is alive, without waiting for a heartbeat to time out.
//!
//! Each open store locks a file of its own beside the database. The kernel drops that lock when
//! the process ends, however it ends.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::store::format::VERSION;

/// The identity of one open store. Its name is that of its lock file, and is also written to the
/// `owner` column of the sessions that it claims.
pub(super) struct Owner {
    folder: PathBuf,
    name: String,
    _lock: File,
}

impl Owner {
    /// Creates and locks a new file in `folder`.
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        remove_dead_owners(&folder)?;

        loop {
            // The store refuses a claim from an owner whose format is older than its own.
            let name = format!("{}.{VERSION}", uuid::Uuid::new_v4().simple());
            let lock = File::create_new(folder.join(&name))?;
            lock.lock()?;
            // Before the file was locked, another process may have taken it for a dead owner's.
            if fs::exists(folder.join(&name))? {
                return Ok(Self { folder, name, _lock: lock });
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `name` belongs to another owner that is [alive](is_alive).
    pub fn is_other_live_owner(&self, name: &str) -> bool {
        name != self.name && is_alive(&self.folder, name)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
    }
}

/// Whether the owner whose file in `folder` has this name is alive. If in doubt, it counts as alive.
pub(super) fn is_alive(folder: &Path, name: &str) -> bool {
    is_owner_name(name)
        && match File::open(folder.join(name)) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
}

/// Removes the lock files that no process holds.
fn remove_dead_owners(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        // A file is removed while we hold its lock. An owner that has only just created it
        // therefore finds it gone once it gets the lock.
        if entry.file_name().to_str().is_some_and(is_owner_name)
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// Whether `name` is 32 hexadecimal digits, a dot and a format version. Owners that write version 1
/// have only the digits.
fn is_owner_name(name: &str) -> bool {
    let (id, version) = name.split_once('.').unwrap_or((name, "1"));
    id.len() == 32
        && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        && version.parse::<u32>().is_ok()
}
