use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::{Entry, Store, StoreError};
use crate::{id::SessionId, unwind::lock};

/// Keeps journals in memory for as long as it lives. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<HashMap<SessionId, Journal>>>);

#[derive(Debug, Default)]
struct Journal {
    epoch: u64,
    entries: Vec<Entry>,
}

impl Store for MemoryStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        let mut journals = lock(&self.0);
        let journal = journals.entry(session).or_default();
        journal.epoch += 1;
        Ok(journal.epoch)
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
    ) -> Result<(), StoreError> {
        match lock(&self.0).get_mut(&session) {
            Some(journal) if journal.epoch == epoch && journal.entries.len() as u64 == position => {
                journal.entries.extend_from_slice(entries);
                Ok(())
            }
            _ => Err(StoreError::Fenced),
        }
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let journals = lock(&self.0);
        let entries = journals.get(&session).map_or(&[][..], |journal| &journal.entries);
        Ok(entries.iter().skip(position as usize).take(limit).cloned().collect())
    }
}
