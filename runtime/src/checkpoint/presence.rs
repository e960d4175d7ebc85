//! Lets the sessions that work in one root, in any process, notice each other.
//!
//! They share a file. A session writes its id there whenever it looks at the root, and holds a shared
//! lock on the file while it has an open call. After the id come the last times at which one session
//! has followed another.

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

const ID_BYTES: usize = 16;
const TIME_BYTES: usize = size_of::<FileTime>();
const MAX_ARRIVALS: usize = 500;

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
        let is_arrival = self.last_signer().is_some_and(|id| id != *self.session.uuid().as_bytes());
        // Once its times have been read, Linux gives a file's next change an exact time.
        rustix::fs::fstat(&self.file)?;
        self.file.write_all_at(self.session.uuid().as_bytes(), 0)?;
        let time = Stamp::from(&rustix::fs::fstat(&self.file)?).ctime;

        if is_arrival {
            let newest_first = [time].into_iter().chain(self.arrivals()).take(MAX_ARRIVALS);
            let bytes: Vec<_> = newest_first.flat_map(FileTime::to_le_bytes).collect();
            self.file.write_all_at(&bytes, ID_BYTES as u64)?;
        }
        Ok(time)
    }

    /// Whether a session may have followed another after `start`, and by `end`.
    pub fn had_arrival(&self, start: FileTime, end: FileTime) -> bool {
        let arrivals = self.arrivals();
        let is_forgotten = arrivals.get(MAX_ARRIVALS - 1).is_some_and(|oldest| *oldest > start);
        is_forgotten || arrivals.iter().any(|time| *time > start && *time <= end)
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
        is_locked || self.last_signer().is_some_and(|id| id != *self.session.uuid().as_bytes())
    }

    fn last_signer(&self) -> Option<[u8; ID_BYTES]> {
        let mut id = [0; ID_BYTES];
        self.file.read_exact_at(&mut id, 0).ok().map(|()| id)
    }

    /// Returns the times at which one session has followed another, the newest first.
    fn arrivals(&self) -> Vec<FileTime> {
        let mut bytes = [0; MAX_ARRIVALS * TIME_BYTES];
        let length = self.file.read_at(&mut bytes, ID_BYTES as u64).unwrap_or(0);
        let (times, _) = bytes[..length].as_chunks::<TIME_BYTES>();
        times.iter().copied().map(FileTime::from_le_bytes).collect()
    }
}
