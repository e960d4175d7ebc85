//! Lets the sessions that work in one root, in any process, notice each other.
//!
//! They share a file. A session writes its id there whenever it looks at the root, and holds a shared
//! lock on the file while it has an open call.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use super::{
    copies::private_file,
    node::{FileTime, Stamp},
};
use crate::protocol::SessionId;

pub(super) struct Presence {
    file: File,
    session: SessionId,
    is_working: bool,
}

impl Presence {
    pub fn open(path: &Path, session: SessionId) -> io::Result<Self> {
        Ok(Self { file: private_file().open(path)?, session, is_working: false })
    }

    /// Writes the session's id, and returns the time by the clock that stamps files.
    pub fn sign(&self) -> io::Result<FileTime> {
        // Once its times have been read, Linux gives a file's next change an exact time.
        rustix::fs::fstat(&self.file)?;
        self.file.write_all_at(self.session.uuid().as_bytes(), 0)?;
        Ok(Stamp::from(&rustix::fs::fstat(&self.file)?).ctime)
    }

    pub fn start_work(&mut self) {
        // A file system without locks still shows the other sessions' ids.
        self.is_working = self.file.lock_shared().is_ok();
    }

    pub fn end_work(&mut self) {
        self.is_working = false;
        let _ = self.file.unlock();
    }

    /// Whether another session is at work, or has been here since this one last signed.
    pub fn has_company(&self) -> bool {
        let _ = self.file.unlock();
        let is_locked = matches!(self.file.try_lock(), Err(TryLockError::WouldBlock));
        let _ = if self.is_working { self.file.lock_shared() } else { self.file.unlock() };

        let mut id = [0; 16];
        is_locked
            || (self.file.read_exact_at(&mut id, 0).is_ok()
                && id != *self.session.uuid().as_bytes())
    }
}
