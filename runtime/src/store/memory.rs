use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use super::contract::{SessionInfo, Store};
use crate::{entry::Entry, error::StoreError, id::SessionId, unwind::lock};

/// Keeps sessions in memory for as long as it lives. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<SessionId, Box<Kept>>>>);

#[derive(Debug)]
struct Kept {
    info: SessionInfo,
    epoch: u64,
    claimed: bool,
    entries: Vec<Entry>,
}

impl Kept {
    fn new(id: &SessionId) -> Box<Self> {
        Box::new(Self { info: SessionInfo::of(*id), epoch: 0, claimed: false, entries: Vec::new() })
    }
}

impl Store for MemoryStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        let mut sessions = lock(&self.0);
        let kept = sessions.entry(session).or_insert_with_key(Kept::new);
        if std::mem::replace(&mut kept.claimed, true) {
            return Err(StoreError::Busy);
        }
        kept.epoch += 1;
        Ok(kept.epoch)
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        lock(&self.0).entry(session).and_modify(|kept| kept.claimed &= kept.epoch != epoch);
        Ok(())
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
    ) -> Result<(), StoreError> {
        match lock(&self.0).get_mut(&session) {
            Some(kept) if kept.epoch == epoch && kept.entries.len() as u64 == position => {
                kept.entries.extend_from_slice(entries);
                kept.info.updated = SystemTime::now();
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
        let sessions = lock(&self.0);
        let entries = sessions.get(&session).map_or(&[][..], |kept| &kept.entries);
        Ok(entries.iter().skip(position as usize).take(limit).cloned().collect())
    }

    async fn put(&self, info: &SessionInfo) -> Result<(), StoreError> {
        let mut sessions = lock(&self.0);
        if info.name.is_some()
            && sessions.values().any(|kept| kept.info.name == info.name && kept.info.id != info.id)
        {
            return Err(StoreError::NameTaken);
        }
        sessions.entry(info.id).or_insert_with_key(Kept::new).info =
            SessionInfo { updated: SystemTime::now(), ..info.clone() };
        Ok(())
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        let sessions = lock(&self.0);
        let found = match key.parse() {
            Ok(id) => sessions.get(&id),
            Err(_) => sessions.values().find(|kept| kept.info.name.as_deref() == Some(key)),
        };
        Ok(found.map(|kept| kept.info.clone()))
    }

    async fn list(&self, skip: usize, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let sessions = lock(&self.0);
        let mut all = Vec::from_iter(sessions.values().map(|kept| &kept.info));
        all.sort_by_key(|info| Reverse((info.updated, info.id)));
        Ok(all.into_iter().skip(skip).take(limit).cloned().collect())
    }

    async fn delete(&self, session: SessionId) -> Result<(), StoreError> {
        lock(&self.0).remove(&session);
        Ok(())
    }
}
