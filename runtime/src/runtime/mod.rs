//! The runtime, which is the root of the cancellation tree and the way to reach stored sessions.

mod delivery;
mod hub;
mod locks;
mod offline;
mod stored;
mod undo;
mod waker;

use std::{
    fmt,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use dashmap::Entry;
use futures::future::join_all;

use crate::{
    agent::{Agent, AgentSource, DynAgentSource},
    context::CancelScope,
    error::{Error, StoreError},
    protocol::{CancelReason, SessionId},
    session::{Session, SessionConfig, SessionShared},
    store::{MemoryStore, Notes, QuotaLimit, SessionInfo, Store, StoredQuota},
    sys::clock::Clock,
};
use hub::Hub;

pub use delivery::Courier;

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A set of sessions that share a store and can be stopped together. Clones are the same runtime.
///
/// ```
/// use haltable::{Agent, Runtime, model::{ScriptedModel, Turn}, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let agent = Agent::builder(ScriptedModel::new([Turn::text("Noted.")])).build()?;
/// let store = MemoryStore::default();
///
/// let runtime = Runtime::with_store(store.clone());
/// runtime.open_named(agent.clone(), "notes").await?.run("Remember 8842.").await?;
/// runtime.shutdown().await;
///
/// let later = Runtime::with_store(store);
/// assert_eq!(later.open_named(agent, "notes").await?.transcript().await?.len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Runtime {
    hub: Arc<Hub>,
    idle_timeout: Duration,
}

impl Default for Runtime {
    fn default() -> Self {
        Self { hub: Hub::new(None), idle_timeout: DEFAULT_IDLE_TIMEOUT }
    }
}

impl Runtime {
    /// Creates a runtime with no store. Its sessions stay in memory, and are gone when they end.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a runtime whose sessions are kept in `store`.
    pub fn with_store(store: impl Store) -> Self {
        Self { hub: Hub::new(Some(Arc::new(store))), idle_timeout: DEFAULT_IDLE_TIMEOUT }
    }

    /// Sets how long an idle stored session stays in memory. The default is 5 minutes, and
    /// `Duration::MAX` means for ever.
    ///
    /// The session's next command loads it again, with new tool instances.
    #[must_use]
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Sets the clock by which schedules fire, waits expire and quotas are renewed, so that a test
    /// can move it. Set it before the runtime makes a quota, or opens or wakes any session.
    #[must_use]
    pub fn clock(self, clock: Clock) -> Self {
        *self.hub.clock.lock() = clock;
        self
    }

    /// Starts a session with no name or metadata.
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a tokio runtime.
    pub fn spawn(&self, agent: &Agent) -> Session {
        let id = SessionId::new();
        let shared = SessionShared::new(self.session_config(id, agent.clone()));
        self.hub.sessions.insert(id, shared.clone());
        self.hub.handle(shared)
    }

    /// Opens a stored session, or returns another handle to it if this runtime has it open already.
    ///
    /// This fails with [`StoreError::Busy`] while another process or runtime has the session open.
    /// An interrupted run stays interrupted until it is [resumed](Session::resume).
    pub async fn open(&self, agent: impl AgentSource, id: SessionId) -> Result<Session, Error> {
        self.open_from(Arc::new(agent), id).await
    }

    async fn open_from(
        &self,
        source: Arc<dyn DynAgentSource>,
        id: SessionId,
    ) -> Result<Session, Error> {
        while !self.hub.cancel_scope.is_cancelled() {
            if let Some(session) = self.hub.acquire(id).await {
                return ensure_loaded(session).await;
            }

            let agent = source.agent(self.info(id).await?).await?;
            let lock = self.hub.locks.lock(id).await;
            // The session may have been deleted in the meantime, and a claim would create it again.
            self.info(id).await?;
            let shared = match self.hub.sessions.entry(id) {
                // Another task has opened the session in the meantime.
                Entry::Occupied(_) => continue,
                Entry::Vacant(entry) => {
                    let mut config = self.session_config(id, agent);
                    config.is_new = false;
                    config.source = Some(source);
                    entry.insert(SessionShared::new(config)).clone()
                }
            };
            drop(lock);
            return ensure_loaded(self.hub.handle(shared)).await;
        }
        Err(Error::Closed)
    }

    /// [Opens](Self::open) the session with this name, and creates it first if there is none.
    pub async fn open_named(&self, agent: impl AgentSource, name: &str) -> Result<Session, Error> {
        self.open_or_create(agent, SessionInfo::new().name(name)).await
    }

    /// [Opens](Self::open) the session with the name in `info`, or with its id if it has no name. If
    /// there is no such session, it is first created with the user and the metadata in `info`.
    ///
    /// An existing session keeps its metadata. If `info` has a user, a session that is not that
    /// user's is refused.
    ///
    /// ```
    /// use haltable::{Agent, Runtime, model::ScriptedModel, store::{MemoryStore, SessionInfo}};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let agent = Agent::builder(ScriptedModel::new([])).build()?;
    /// let runtime = Runtime::with_store(MemoryStore::default());
    /// let info = SessionInfo::new().name("ticket-7").user("ann");
    /// let session = runtime.open_or_create(agent, info).await?;
    /// # Ok(()) }
    /// ```
    pub async fn open_or_create(
        &self,
        agent: impl AgentSource,
        info: SessionInfo,
    ) -> Result<Session, Error> {
        let id = info.id.to_string();
        let key = info.name.as_deref().unwrap_or(&id);
        let stored = loop {
            if let Some(stored) = self.find(key).await? {
                break stored;
            }
            // Saving would give the session that has this id a new name and user.
            if self.find(&id).await?.is_some_and(|other| other.name != info.name) {
                return Err(Error::Refused(format!("session {id} has another name; use a new id")));
            }
            match self.save(info.clone()).await {
                // Someone else has created the session in the meantime.
                Err(Error::Store(StoreError::NameTaken)) => {}
                saved => return self.open(agent, saved?).await,
            }
        };

        if info.user.is_some() && stored.user != info.user {
            let reason = format!("the session `{key}` is not this user's; choose another name");
            return Err(Error::Refused(reason));
        }
        self.open(agent, stored.id).await
    }

    /// Returns a quota of input and output tokens for each `period`, which is counted under `name`
    /// in the runtime's store. A runtime with no store counts in memory.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use haltable::{Agent, Runtime, model::ScriptedModel, store::MemoryStore};
    ///
    /// let runtime = Runtime::with_store(MemoryStore::default());
    /// let daily = runtime.token_quota("ann", 100_000, Duration::from_secs(24 * 3600));
    /// let agent = Agent::builder(ScriptedModel::new([])).quota(daily).build()?;
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    pub fn token_quota(&self, name: &str, tokens: u64, period: Duration) -> StoredQuota {
        self.quota(name, QuotaLimit::Tokens(tokens), period)
    }

    /// Like [`token_quota`](Self::token_quota), but limits the cost. Each model that draws on the
    /// quota needs [prices](crate::model::DynModel::prices).
    pub fn cost_quota(&self, name: &str, cost: f64, period: Duration) -> StoredQuota {
        self.quota(name, QuotaLimit::Cost(cost), period)
    }

    fn quota(&self, name: &str, limit: QuotaLimit, period: Duration) -> StoredQuota {
        StoredQuota::new(self.hub.link.store.clone(), self.hub.clock(), name, limit, period)
    }

    /// Returns a user's notes, or those of the sessions that have no user. A runtime with no store
    /// keeps them in memory.
    pub fn notes(&self, user: Option<&str>) -> Notes {
        Notes::new(self.hub.link.store.clone(), user)
    }

    /// Keeps schedules, outside events and messages from starting runs in this runtime. They stay
    /// in the store until [`resume_wakeups`](Self::resume_wakeups), or for another process.
    pub fn pause_wakeups(&self) {
        self.hub.link.are_wakeups_paused.store(true, Ordering::Relaxed);
    }

    /// Ends [`pause_wakeups`](Self::pause_wakeups). Whatever is due starts now.
    pub fn resume_wakeups(&self) {
        self.hub.link.are_wakeups_paused.store(false, Ordering::Relaxed);
        self.hub.alarm.ring_by(0);
        self.open_sessions().iter().for_each(SessionShared::check_deadlines);
    }

    /// [Closes](Session::close) a session, if this runtime has it open.
    pub async fn close(&self, id: SessionId) {
        if let Some(shared) = self.hub.open_session(id) {
            shared.close().await;
        }
    }

    /// Returns how many of the runtime's sessions are in memory now.
    pub fn loaded_sessions(&self) -> usize {
        self.open_sessions().iter().filter(|shared| shared.is_loaded()).count()
    }

    /// [Closes](Session::close) every session, and waits until all of their work has stopped.
    ///
    /// Sessions that are spawned afterwards refuse their prompts. To keep the runs for the next
    /// process, call [`drain`](Self::drain) instead.
    pub async fn shutdown(&self) {
        self.hub.cancel_scope.cancel(CancelReason::Cancelled);
        let sessions = self.open_sessions();
        for shared in &sessions {
            shared.cancel();
        }

        // By the time that the last session ends, most others have too, so waiting in reverse order
        // seldom wakes this task.
        for shared in sessions.iter().rev() {
            shared.ended().await;
        }
    }

    /// Ends the runtime in such a way that another can continue its runs.
    ///
    /// No further model request or call starts, and those in progress get `time` to finish. The
    /// rest are then stopped, and the store is left as a crash would leave it, so that
    /// [`resume`](Session::resume) can continue each run.
    pub async fn drain(&self, time: Duration) {
        self.hub.link.draining.cancel();
        let sessions = self.open_sessions();
        let all_drained = join_all(sessions.iter().map(SessionShared::drained));
        let _ = tokio::time::timeout(time, all_drained).await;
        self.shutdown().await;
    }

    /// Lists the open sessions, oldest first. The map's own order would differ between processes.
    fn open_sessions(&self) -> Vec<Arc<SessionShared>> {
        let mut sessions: Vec<_> =
            self.hub.sessions.iter().map(|entry| (*entry.key(), entry.value().clone())).collect();
        sessions.sort_unstable_by_key(|(id, _)| *id);
        sessions.into_iter().map(|(_, shared)| shared).collect()
    }

    /// Returns the settings for a new session of this runtime.
    fn session_config(&self, id: SessionId, agent: Agent) -> SessionConfig {
        let mut config = in_memory_config(id, agent, self.hub.cancel_scope.child());
        config.clock = self.hub.clock();
        config.runtime = Some(self.hub.link.clone());
        config.registration = Some(Box::new(Registration { id, hub: Arc::downgrade(&self.hub) }));
        if let Ok(store) = self.store() {
            config.store = store.clone();
            config.idle_timeout = Some(self.idle_timeout);
        }
        config
    }
}

impl Agent {
    /// Starts a session that belongs to no [`Runtime`], and keeps its journal in memory.
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a tokio runtime.
    pub fn spawn(&self) -> Session {
        let config = in_memory_config(SessionId::new(), self.clone(), CancelScope::default());
        Session::new(SessionShared::new(config), None)
    }
}

/// Returns the settings for a session that is not stored. Each such session has a memory store of
/// its own, so that sessions contend for no lock and nothing has to be deleted when one ends.
fn in_memory_config(id: SessionId, agent: Agent, cancel_scope: CancelScope) -> SessionConfig {
    let store = Arc::new(MemoryStore::default());
    SessionConfig {
        id,
        store,
        cancel_scope,
        agent,
        is_new: true,
        source: None,
        idle_timeout: None,
        clock: Clock::system(),
        runtime: None,
        registration: None,
    }
}

/// Makes a session load, so that `open` reports any error in doing so.
async fn ensure_loaded(session: Session) -> Result<Session, Error> {
    session.status().await?;
    Ok(session)
}

/// Removes a session from its runtime's map when it is dropped.
struct Registration {
    id: SessionId,
    /// This is weak because the hub holds the session, which holds this guard.
    hub: Weak<Hub>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(hub) = self.hub.upgrade() {
            hub.sessions.remove(&self.id);
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("sessions", &self.hub.sessions.len())
            .finish_non_exhaustive()
    }
}
