//! The store of a trial, in which each write is a moment.

use std::{
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::{log::Record, narration, points::Moment, process::Process};
use crate::{
    error::StoreError,
    journal::Entry,
    protocol::{SessionId, SessionStatus},
    store::{Allowance, Filter, MemoryStore, Note, SessionInfo, Store},
};

/// What a trial has stored. It outlives a crash.
#[derive(Clone, Default)]
pub(super) struct Disk {
    memory: MemoryStore,
    /// The sessions and epochs that have been claimed, which a crash leaves unreleased.
    claims: Arc<Mutex<Vec<(SessionId, u64)>>>,
}

impl Disk {
    /// Releases the claims of earlier processes, and returns the store for a new one.
    pub async fn mount(&self, process: Arc<Process>) -> Result<ProcessStore, StoreError> {
        let claims = mem::take(&mut *self.claims.lock());
        for (session, epoch) in claims {
            self.memory.release(session, epoch).await?;
        }
        Ok(ProcessStore { disk: self.clone(), process })
    }
}

/// One process's view of the [`Disk`]. After a crash, none of its methods returns.
pub(super) struct ProcessStore {
    disk: Disk,
    process: Arc<Process>,
}

/// Passes these methods on to the disk, for as long as the process lives.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        async fn $name(&self, $($argument: $type),*) -> Result<$output, StoreError> {
            self.process.require_alive().await;
            self.disk.memory.$name($($argument),*).await
        }
    )*};
}

impl Store for ProcessStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        self.process.require_alive().await;
        let epoch = self.disk.memory.claim(session).await?;
        self.disk.claims.lock().push((session, epoch));
        Ok(epoch)
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        let process = &self.process;
        process.require_alive().await;
        // The entries pass through serde, so that a new process knows only what a file would hold.
        let json = serde_json::to_vec(entries).map_err(StoreError::failed)?;
        let entries: Vec<Entry> = serde_json::from_slice(&json).map_err(StoreError::failed)?;

        let outline = narration::outline(&process.log.lock(), session, &entries);
        let point = process.reach(Moment { outline, is_write: true, has_work: false });
        if let Some(point) = point.filter(|point| point.loses_write) {
            process.strike(point.fault, session, None);
            process.record(Record::Lost(session, entries.clone()));
            process.require_alive().await;
        }

        self.disk.memory.append(session, epoch, position, &entries, status).await?;
        process.log.lock().store(session, &entries);
        process.note_work(session);
        if let Some(point) = point {
            process.strike(point.fault, session, None);
            process.require_alive().await;
        }
        Ok(())
    }

    forward! {
        fn release(session: SessionId, epoch: u64) -> ();
        fn read(session: SessionId, position: u64, limit: usize) -> Vec<Entry>;
        fn save(info: &SessionInfo) -> ();
        fn find(key: &str) -> Option<SessionInfo>;
        fn list(filter: &Filter, limit: usize) -> Vec<SessionInfo>;
        fn count(filter: &Filter) -> usize;
        fn delete(session: SessionId, epoch: u64) -> ();
        fn add_to_allowance(name: &str, amount: i64, period: Duration, now: SystemTime) -> Allowance;
        fn write_note(user: &str, note: &Note) -> ();
        fn read_note(user: &str, name: &str) -> Option<Note>;
        fn delete_note(user: &str, name: &str) -> bool;
        fn search_notes(user: &str, words: &[String], limit: usize) -> Vec<Note>;
        fn count_notes(user: &str) -> usize;
    }
}
