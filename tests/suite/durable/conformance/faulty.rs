//! A store with one fault, of a kind that a real store could have.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use haltable::{
    SessionId, SessionStatus,
    store::{
        ActivityReport, Allowance, Entry, Filter, MemoryStore, Note, SessionInfo, Store, StoreError,
    },
    testing::StoreSuite,
};

use crate::support::store::passed_on;
use Fault::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ActivityIgnoresTime,
    AppendCreatesSession,
    AppendsAtAnyEpoch,
    AppendsAtAnyPosition,
    AppendsOneByOne,
    BlocksInCount,
    CapsReads,
    ClaimsAgainForItself,
    ClaimsForEver,
    CountsAllUsers,
    CountsInProcess,
    DeleteOnlyReleases,
    DeletesAtAnyEpoch,
    DropsNul,
    DropsRepeatedEntry,
    HasNoTitles,
    HasOneEpoch,
    IgnoresCaseOfUsers,
    IgnoresRefunds,
    IgnoresTakenName,
    IndexesIgnoreFilter,
    KeepsFirstTime,
    LimitsNesting,
    ListsById,
    ListsNoWakes,
    ListsWakeupsOfClaimedOnly,
    NeverClearsAgent,
    NeverClearsName,
    PagesByTimeAlone,
    PanicsInCount,
    /// The database's own error is returned for a claim or a name that is taken.
    PassesOnConflicts,
    RefusesLargeEntries,
    ReleasesAtAnyEpoch,
    RoundsNumbers,
    SaveEndsClaim,
    SearchesFirstWord,
    SkipsEmptyAppend,
    TakesLimitZeroAsNone,
    TrimsKeys,
    WakeupsIgnoreCursor,
    WritesNothingToDisk,
}

/// What the stores that were opened under one name share.
#[derive(Clone, Default)]
struct Disk {
    store: MemoryStore,
    epochs: Arc<Mutex<HashMap<SessionId, u64>>>,
}

struct Faulty {
    fault: Option<Fault>,
    store: MemoryStore,
    /// The latest epoch of each session.
    epochs: Arc<Mutex<HashMap<SessionId, u64>>>,
    /// The claims that were made through this store, and have not been released.
    claims: Mutex<HashMap<SessionId, u64>>,
    private: MemoryStore,
    opened: SystemTime,
}

pub fn suite_with(fault: Option<Fault>) -> StoreSuite {
    let disks = Mutex::new(HashMap::<String, Disk>::new());
    StoreSuite::persistent(async move |name: String| {
        let Disk { store, epochs } = match fault {
            Some(WritesNothingToDisk) => Disk::default(),
            _ => disks.lock().unwrap().entry(name).or_default().clone(),
        };
        let (claims, private) = Default::default();
        Faulty { fault, store, epochs, claims, private, opened: SystemTime::now() }
    })
}

impl Faulty {
    fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    /// Returns the epoch that was given or, with this fault, the latest.
    fn epoch(&self, fault: Fault, id: SessionId, given: u64) -> u64 {
        let latest = self.epochs.lock().unwrap().get(&id).copied();
        latest.filter(|_| self.has(fault) || self.has(HasOneEpoch)).unwrap_or(given)
    }

    fn own_claim(&self, id: SessionId) -> Option<u64> {
        self.claims.lock().unwrap().get(&id).copied()
    }

    fn conflict(&self, error: StoreError) -> StoreError {
        if self.has(PassesOnConflicts) { StoreError::failed("duplicate key") } else { error }
    }

    fn as_stored(&self, entry: &Entry) -> Result<Entry, StoreError> {
        let json = || entry.to_json();
        match self.fault {
            Some(DropsNul) => Entry::from_json(&json().replace("a\\u0000", "a")),
            Some(RoundsNumbers) => Entry::from_json(&json().replace("4740993", "4740992")),
            Some(LimitsNesting) => serde_json::from_str(&json()).map_err(StoreError::failed),
            Some(RefusesLargeEntries) if json().len() > 16 << 20 => {
                Err(StoreError::failed("too large"))
            }
            _ => Ok(entry.clone()),
        }
    }

    fn index_filter(&self, filter: &Filter) -> Filter {
        if self.has(IndexesIgnoreFilter) { Filter::new() } else { filter.clone() }
    }
}

impl Store for Faulty {
    async fn claim(&self, id: SessionId) -> Result<u64, StoreError> {
        if let Some(epoch) = self.own_claim(id).filter(|_| self.has(ClaimsAgainForItself)) {
            return Ok(epoch);
        }
        let epoch = self.store.claim(id).await.map_err(|error| self.conflict(error))?;
        self.epochs.lock().unwrap().insert(id, epoch);
        self.claims.lock().unwrap().insert(id, epoch);
        Ok(if self.has(HasOneEpoch) { 1 } else { epoch })
    }

    async fn release(&self, id: SessionId, epoch: u64) -> Result<(), StoreError> {
        self.claims.lock().unwrap().retain(|claimed, at| (*claimed, *at) != (id, epoch));
        if self.has(ListsWakeupsOfClaimedOnly) {
            self.epochs.lock().unwrap().remove(&id);
        }
        self.store.release(id, self.epoch(ReleasesAtAnyEpoch, id, epoch)).await
    }

    async fn append(
        &self,
        id: SessionId,
        epoch: u64,
        mut position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        let mut epoch = self.epoch(AppendsAtAnyEpoch, id, epoch);
        let entries = entries.iter().map(|entry| self.as_stored(entry));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        match self.fault {
            Some(SkipsEmptyAppend) if entries.is_empty() => return Ok(()),
            Some(AppendsAtAnyPosition) => {
                position = self.store.read(id, 0, usize::MAX).await?.len() as u64;
            }
            Some(AppendCreatesSession) => epoch = self.store.claim(id).await.unwrap_or(epoch),
            Some(AppendsOneByOne) => {
                for (position, entry) in (position..).zip(entries.chunks(1)) {
                    self.store.append(id, epoch, position, entry, status).await?;
                    tokio::task::yield_now().await;
                }
                return Ok(());
            }
            _ => {}
        }
        self.store.append(id, epoch, position, &entries, status).await
    }

    async fn read(&self, id: SessionId, at: u64, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let limit = match (self.fault, limit) {
            (Some(TakesLimitZeroAsNone), 0) => usize::MAX,
            (Some(CapsReads), _) => limit.min(1000),
            _ => limit,
        };
        let mut entries = self.store.read(id, at, limit).await?;
        if self.has(DropsRepeatedEntry) {
            entries.dedup();
        }
        Ok(entries)
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        let mut info = info.clone();
        let old = self.store.find(&info.id.to_string()).await?.unwrap_or_default();
        match self.fault {
            Some(NeverClearsName) => info.name = info.name.or(old.name),
            Some(NeverClearsAgent) => info.agent = info.agent.or(old.agent),
            Some(SaveEndsClaim) => {
                self.store.release(info.id, self.epoch(SaveEndsClaim, info.id, 0)).await?;
            }
            _ => {}
        }
        match self.store.save(&info).await {
            Err(StoreError::NameTaken) if self.has(IgnoresTakenName) => Ok(()),
            saved => saved.map_err(|error| self.conflict(error)),
        }
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        let key = if self.has(TrimsKeys) { key.trim() } else { key };
        let Some(mut info) = self.store.find(key).await? else { return Ok(None) };
        match self.fault {
            Some(KeepsFirstTime) => info.updated = self.opened,
            Some(HasNoTitles) => info.summary.get_or_insert_default().title = None,
            _ => {}
        }
        Ok(Some(info))
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        let mut sessions = self.store.list(filter, limit).await?;
        match self.fault {
            Some(ListsById) => sessions.sort_by_key(|info| std::cmp::Reverse(info.id)),
            Some(ListsNoWakes) => sessions.iter_mut().for_each(|info| info.wakes = None),
            Some(PagesByTimeAlone) => {
                sessions.retain(|info| filter.before.is_none_or(|(time, _)| info.updated < time));
            }
            _ => {}
        }
        Ok(sessions)
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        let mut filter = filter.clone();
        match self.fault {
            Some(CountsAllUsers) => filter.user = None,
            Some(PanicsInCount) => panic!("no counting"),
            Some(BlocksInCount) => loop {
                std::thread::park();
            },
            _ => {}
        }
        self.store.count(&filter).await
    }

    async fn delete(&self, id: SessionId, epoch: u64) -> Result<(), StoreError> {
        if self.has(DeleteOnlyReleases) {
            return self.release(id, epoch).await;
        }
        self.store.delete(id, self.epoch(DeletesAtAnyEpoch, id, epoch)).await
    }

    async fn list_failed(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        self.store.list_failed(&self.index_filter(filter), limit).await
    }

    async fn list_in_background(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        self.store.list_in_background(&self.index_filter(filter), limit).await
    }

    async fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> Result<ActivityReport, StoreError> {
        let since = if self.has(ActivityIgnoresTime) { SystemTime::UNIX_EPOCH } else { since };
        self.store.activity(user, since).await
    }

    async fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        let after = after.filter(|_| !self.has(WakeupsIgnoreCursor));
        let mut sessions = self.store.list_wakeups(after, limit).await?;
        if self.has(ListsWakeupsOfClaimedOnly) {
            sessions.retain(|info| self.epochs.lock().unwrap().contains_key(&info.id));
        }
        Ok(sessions)
    }

    async fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Result<Allowance, StoreError> {
        let store = if self.has(CountsInProcess) { &self.private } else { &self.store };
        let amount = if self.has(IgnoresRefunds) { amount.max(0) } else { amount };
        store.add_to_allowance(name, amount, period, now).await
    }

    async fn write_note(&self, user: &str, note: &Note) -> Result<(), StoreError> {
        let user = if self.has(IgnoresCaseOfUsers) { user.to_lowercase() } else { user.into() };
        self.store.write_note(&user, note).await
    }

    async fn search_notes(
        &self,
        user: &str,
        words: &[String],
        limit: usize,
    ) -> Result<Vec<Note>, StoreError> {
        let count = if self.has(SearchesFirstWord) { words.len().min(1) } else { words.len() };
        self.store.search_notes(user, &words[..count], limit).await
    }

    passed_on! {
        fn read_note(user: &str, name: &str) -> Option<Note>;
        fn delete_note(user: &str, name: &str) -> bool;
        fn count_notes(user: &str) -> usize;
    }
}

/// A store's claims end with it, as they would with its process.
impl Drop for Faulty {
    fn drop(&mut self) {
        if !self.has(ClaimsForEver) {
            for (id, epoch) in self.claims.get_mut().unwrap().drain() {
                self.store.release(id, epoch).now_or_never().unwrap().unwrap();
            }
        }
    }
}
