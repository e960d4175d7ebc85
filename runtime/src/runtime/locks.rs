//! Keeps a runtime from opening a session while it changes that session's journal itself.

use std::collections::{HashMap, hash_map::Entry};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::protocol::SessionId;

/// A lock for each session, which takes memory only while it is held.
#[derive(Default)]
pub(super) struct SessionLocks {
    /// Each token is cancelled when its lock is given up.
    held: Mutex<HashMap<SessionId, CancellationToken>>,
}

pub(super) struct SessionLock<'a> {
    locks: &'a SessionLocks,
    id: SessionId,
}

impl SessionLocks {
    pub async fn lock(&self, id: SessionId) -> SessionLock<'_> {
        loop {
            let unlocked = match self.held.lock().entry(id) {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => {
                    entry.insert(CancellationToken::new());
                    return SessionLock { locks: self, id };
                }
            };
            unlocked.cancelled().await;
        }
    }
}

impl Drop for SessionLock<'_> {
    fn drop(&mut self) {
        if let Some(unlocked) = self.locks.held.lock().remove(&self.id) {
            unlocked.cancel();
        }
    }
}
