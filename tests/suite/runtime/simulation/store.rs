//! A store that at random is slow, fails, panics and loses its acknowledgements.

use std::{
    future::pending,
    panic::resume_unwind,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use haltable::{
    Agent, Error, Event, EventKind, Runtime, SessionId, SessionStatus,
    model::ScriptedModel,
    store::{Allowance, Entry, Filter, MemoryStore, SessionInfo, Store, StoreError},
};

use super::{
    trace::{Record, SessionIndex},
    world::{STORE_ERROR, World},
};

/// The longest time from a command until its effect is stored: an unload, a load and two writes.
pub const LAG: Duration = Duration::from_millis(2000);

pub fn name_of(session: SessionIndex) -> String {
    format!("session-{session}")
}

/// The stored sessions, which outlive a crash.
#[derive(Clone)]
pub struct Disk {
    memory: MemoryStore,
    pub sessions: Vec<SessionId>,
    /// The sessions and epochs that processes have claimed, and that a crash leaves unreleased.
    claims: Arc<Mutex<Vec<(SessionId, u64)>>>,
}

impl Disk {
    pub async fn new(count: usize) -> Self {
        let memory = MemoryStore::default();
        let mut sessions = Vec::new();
        for index in 0..count {
            let info = SessionInfo::new().name(name_of(index));
            memory.save(&info).await.unwrap();
            sessions.push(info.id);
        }
        Self { memory, sessions, claims: Arc::default() }
    }

    /// Releases the claims of earlier processes, and returns the store for a new one.
    pub async fn mount(&self, world: &World, may_fail: bool) -> RandomStore {
        self.release_all().await;
        RandomStore { world: world.clone(), disk: self.clone(), may_fail }
    }

    /// Whether no session has unfinished work.
    pub async fn is_idle(&self) -> bool {
        self.memory.count(&Filter::new().unfinished()).await.unwrap() == 0
    }

    /// How many entries a session's journal has.
    pub async fn length(&self, index: SessionIndex) -> usize {
        self.memory.read(self.sessions[index], 0, usize::MAX).await.unwrap().len()
    }

    pub async fn has_wakeups(&self) -> bool {
        !self.memory.list_wakeups(None, 1).await.unwrap().is_empty()
    }

    /// A runtime that reaches the sessions with no delay and no fault.
    pub fn reader(&self) -> Runtime {
        Runtime::with_store(self.memory.clone())
    }

    async fn release_all(&self) {
        let claims = std::mem::take(&mut *self.claims.lock().unwrap());
        for (session, epoch) in claims {
            self.memory.release(session, epoch).await.unwrap();
        }
    }

    /// The durable events of a session, each with the position of its entry.
    pub async fn events(&self, index: SessionIndex) -> Result<Vec<(u64, Event)>, Error> {
        self.release_all().await;
        let agent = Agent::builder(ScriptedModel::new([])).build().unwrap();
        let session = self.reader().open(agent, self.sessions[index]).await?;
        let mut events = session.subscribe_from(0);

        let next = || events.next().now_or_never()?.map(|event| (events.cursor() - 1, event));
        let is_durable = |event: &Event| !matches!(event.kind, EventKind::TextDelta { .. });
        Ok(std::iter::from_fn(next).filter(|(_, event)| is_durable(event)).collect())
    }
}

/// One process's view of the [`Disk`].
pub struct RandomStore {
    world: World,
    disk: Disk,
    may_fail: bool,
}

impl RandomStore {
    fn index_of(&self, session: SessionId) -> SessionIndex {
        self.disk.sessions.iter().position(|id| *id == session).unwrap()
    }

    /// Waits if the store is slow, and fails about once in `odds`. After a crash it never returns,
    /// so nothing more reaches the disk.
    async fn delay_or_fail(&self, session: SessionId, odds: u64) -> Result<(), StoreError> {
        if self.world.config.slow_store {
            self.world.delay_from(&[100, 100, 200]).await;
        }
        if !self.world.is_process_alive() {
            return pending().await;
        }
        if !(self.may_fail && !self.world.is_calm() && self.world.one_in(odds)) {
            return Ok(());
        }
        self.world.record(self.index_of(session), Record::StoreFailed);
        if self.world.one_in(4) {
            resume_unwind(Box::new(STORE_ERROR));
        }
        Err(StoreError::failed(STORE_ERROR))
    }
}

impl Store for RandomStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        self.delay_or_fail(session, 20).await?;
        let epoch = self.disk.memory.claim(session).await?;
        self.disk.claims.lock().unwrap().push((session, epoch));
        Ok(epoch)
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        self.disk.memory.release(session, epoch).await
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        self.delay_or_fail(session, 40).await?;
        // The entries pass through serde, as they would in a store on disk.
        let entries: Vec<Entry> =
            serde_json::from_slice(&serde_json::to_vec(entries).unwrap()).unwrap();
        self.disk.memory.append(session, epoch, position, &entries, status).await?;
        let positions = position..position + entries.len() as u64;
        self.world.record(self.index_of(session), Record::Appended(positions));

        // An error here is a lost acknowledgement: the entries are stored all the same.
        self.delay_or_fail(session, 40).await
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.delay_or_fail(session, if position == 0 { 20 } else { 200 }).await?;
        self.disk.memory.read(session, position, limit).await
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        self.disk.memory.save(info).await
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        self.disk.memory.find(key).await
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.disk.memory.list(filter, limit).await
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        self.disk.memory.count(filter).await
    }

    async fn delete(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        self.disk.memory.delete(session, epoch).await
    }

    async fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        self.delay_or_fail(self.disk.sessions[0], 20).await?;
        self.disk.memory.list_wakeups(after, limit).await
    }

    async fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Result<Allowance, StoreError> {
        self.delay_or_fail(self.disk.sessions[0], 80).await?;
        self.disk.memory.add_to_allowance(name, amount, period, now).await
    }
}
