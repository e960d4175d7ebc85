//! The in-memory store, which is also the simplest example of the [`Store`] contract.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::{
    Activity, ActivityReport, Allowance, Note, Store, Summary,
    activity::{ActivityCounter, ActivityKey, hour_of},
    allowance::unix_seconds,
    filter::Filter,
    info::SessionInfo,
};
use crate::{
    error::StoreError,
    journal::Entry,
    protocol::{SessionId, SessionStatus},
};

/// A store that keeps sessions in memory until it is dropped. Clones share the same sessions.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    tables: Arc<Mutex<Tables>>,
}

#[derive(Debug, Default)]
struct Tables {
    sessions: BTreeMap<SessionId, Box<StoredSession>>,
    wakeups: BTreeSet<(SystemTime, SessionId)>,
    activity: BTreeMap<ActivityKey, Activity>,
    allowances: BTreeMap<String, Allowance>,
    /// Each user's notes, in the order in which they were written.
    notes: BTreeMap<String, Vec<Note>>,
}

#[derive(Debug)]
struct StoredSession {
    info: SessionInfo,
    epoch: u64,
    is_claimed: bool,
    entries: Vec<Entry>,
}

impl StoredSession {
    fn new(id: &SessionId) -> Box<Self> {
        Box::new(Self {
            info: SessionInfo { summary: Some(Summary::default()), ..SessionInfo::of(*id) },
            epoch: 0,
            is_claimed: false,
            entries: Vec::new(),
        })
    }
}

impl Store for MemoryStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        let sessions = &mut self.tables.lock().sessions;
        let stored = sessions.entry(session).or_insert_with_key(StoredSession::new);
        if stored.is_claimed {
            return Err(StoreError::Busy);
        }

        stored.is_claimed = true;
        stored.epoch += 1;
        Ok(stored.epoch)
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        if let Some(stored) = self.tables.lock().sessions.get_mut(&session)
            && stored.epoch == epoch
        {
            stored.is_claimed = false;
            stored.info.summary.get_or_insert_default().background_calls.clear();
        }
        Ok(())
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        let Tables { sessions, wakeups, activity, .. } = &mut *self.tables.lock();
        let stored = sessions
            .get_mut(&session)
            .filter(|stored| stored.epoch == epoch && stored.entries.len() as u64 == position)
            .ok_or(StoreError::Fenced)?;

        stored.entries.extend_from_slice(entries);
        stored.info.updated = SystemTime::now();
        stored.info.status = status;
        stored.info.summary.get_or_insert_default().update(entries);
        if let Some(agent) = &stored.info.agent
            && let Some((hour, counted)) = ActivityCounter::count_write(entries)
        {
            let user = stored.info.user.clone().unwrap_or_default();
            *activity.entry((hour, user, agent.clone())).or_default() += counted;
        }
        if let Some(wakes) = Entry::last_wakes(entries) {
            if let Some(old) = stored.info.wakes {
                wakeups.remove(&(old, session));
            }
            wakeups.extend(wakes.map(|time| (time, session)));
            stored.info.wakes = wakes;
        }
        Ok(())
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let sessions = &self.tables.lock().sessions;
        let Some(stored) = sessions.get(&session) else { return Ok(Vec::new()) };
        Ok(stored.entries.iter().skip(position as usize).take(limit).cloned().collect())
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        let sessions = &mut self.tables.lock().sessions;
        if info.name.is_some()
            && sessions
                .values()
                .any(|stored| stored.info.name == info.name && stored.info.id != info.id)
        {
            return Err(StoreError::NameTaken);
        }

        let stored = sessions.entry(info.id).or_insert_with_key(StoredSession::new);
        let SessionInfo { status, wakes, .. } = stored.info;
        let (updated, summary) = (SystemTime::now(), stored.info.summary.take());
        stored.info = SessionInfo { updated, status, wakes, summary, ..info.clone() };
        Ok(())
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        let sessions = &self.tables.lock().sessions;
        let found = match key.parse() {
            Ok(id) => sessions.get(&id),
            Err(_) => sessions.values().find(|stored| stored.info.name.as_deref() == Some(key)),
        };
        Ok(found.map(|stored| stored.info.clone()))
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let sessions = &self.tables.lock().sessions;
        let all = sessions.values().map(|stored| &stored.info);
        let mut matching: Vec<_> = all.filter(|info| filter.matches(info)).collect();
        matching.sort_by_key(|info| Reverse((info.updated, info.id)));
        Ok(matching.into_iter().take(limit).cloned().collect())
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        Ok(self
            .tables
            .lock()
            .sessions
            .values()
            .filter(|stored| filter.matches(&stored.info))
            .count())
    }

    async fn delete(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        let Tables { sessions, wakeups, .. } = &mut *self.tables.lock();
        if sessions.get(&session).is_some_and(|stored| stored.epoch != epoch) {
            return Err(StoreError::Fenced);
        }
        if let Some(time) = sessions.remove(&session).and_then(|stored| stored.info.wakes) {
            wakeups.remove(&(time, session));
        }
        Ok(())
    }

    async fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> Result<ActivityReport, StoreError> {
        let start = (hour_of(since), String::new(), String::new());
        let mut report = ActivityReport::default();
        for ((hour, owner, agent), activity) in self.tables.lock().activity.range(start..) {
            if user.is_none_or(|user| user == owner) {
                report.add(Some(*hour), Some(owner.clone()), Some(agent.clone()), *activity);
            }
        }
        Ok(report)
    }

    async fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        let Tables { sessions, wakeups, .. } = &*self.tables.lock();
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let found = wakeups.range((start, Bound::Unbounded)).filter_map(|(_, id)| sessions.get(id));
        Ok(found.take(limit).map(|stored| stored.info.clone()).collect())
    }

    async fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Result<Allowance, StoreError> {
        let allowances = &mut self.tables.lock().allowances;
        // Old counts are dropped only when the table has doubled, so that an addition stays cheap.
        if allowances.len().is_power_of_two() && !allowances.contains_key(name) {
            allowances.retain(|_, allowance| allowance.ends > unix_seconds(now));
        }

        let allowance = allowances.entry(name.into()).or_default();
        *allowance = allowance.plus(amount, period, now);
        Ok(*allowance)
    }

    async fn write_note(&self, user: &str, note: &Note) -> Result<(), StoreError> {
        let mut tables = self.tables.lock();
        let notes = tables.notes.entry(user.into()).or_default();
        notes.retain(|old| old.name != note.name);
        notes.push(note.clone());
        Ok(())
    }

    async fn read_note(&self, user: &str, name: &str) -> Result<Option<Note>, StoreError> {
        let tables = self.tables.lock();
        Ok(tables.notes.get(user).into_iter().flatten().find(|note| note.name == name).cloned())
    }

    async fn delete_note(&self, user: &str, name: &str) -> Result<bool, StoreError> {
        let mut tables = self.tables.lock();
        let Some(notes) = tables.notes.get_mut(user) else { return Ok(false) };
        Ok(notes.extract_if(.., |note| note.name == name).count() > 0)
    }

    /// A word matches only itself, and not its other forms.
    async fn search_notes(
        &self,
        user: &str,
        words: &[String],
        limit: usize,
    ) -> Result<Vec<Note>, StoreError> {
        let tables = self.tables.lock();
        let newest_first = tables.notes.get(user).into_iter().flatten().rev();
        let score = |note: &Note| {
            note.words().filter(|word| words.contains(word)).collect::<BTreeSet<_>>().len()
        };
        let mut found: Vec<_> = newest_first.map(|note| (score(note), note)).collect();
        found.retain(|(score, _)| *score > 0 || words.is_empty());
        found.sort_by_key(|(score, _)| Reverse(*score));
        Ok(found.into_iter().take(limit).map(|(_, note)| note.clone()).collect())
    }

    async fn count_notes(&self, user: &str) -> Result<usize, StoreError> {
        Ok(self.tables.lock().notes.get(user).map_or(0, Vec::len))
    }
}
