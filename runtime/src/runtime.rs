//! The root of the tree of cancellation.

use std::{fmt, sync::Arc};

use dashmap::DashMap;
use futures::future::join_all;

use crate::{
    agent::Agent,
    context::Stop,
    id::SessionId,
    outcome::CancelReason,
    session::{Address, Session},
    store::{DynStore, MemoryStore, Store},
};

/// Owns sessions, so that they can share a store and be stopped together. Clones are one runtime.
///
/// ```
/// use haltable::{Agent, RunStatus, Runtime, model::{ScriptedModel, Turn}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let agent = Agent::builder(ScriptedModel::from_fn(|_| Turn::hang("Well"))).build()?;
/// let runtime = Runtime::new();
/// let mut run = runtime.spawn(&agent).run("Think it over.");
/// run.next_event().await;
///
/// runtime.shutdown().await;
/// assert_eq!(run.await?.status, RunStatus::Cancelled);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Runtime {
    stop: Stop,
    store: Option<Arc<dyn DynStore>>,
    sessions: Arc<DashMap<SessionId, Address>>,
}

impl Runtime {
    /// A runtime whose sessions keep their journals in memory, and free them when they end.
    pub fn new() -> Self {
        Self::default()
    }

    /// A runtime whose sessions write their journals to `store`.
    pub fn with_store(store: impl Store) -> Self {
        Self { store: Some(Arc::new(store)), ..Self::default() }
    }

    /// Starts a session.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(&self, agent: &Agent) -> Session {
        let store = self.store.clone().unwrap_or_else(private_store);
        Session::spawn(agent.clone(), store, self.stop.child(), |id, address| {
            self.sessions.insert(id, address.clone());
            Some(Box::new(Registration { id, sessions: self.sessions.clone() }))
        })
    }

    /// Closes every session, and waits until all of their work has stopped. Sessions that are
    /// spawned afterwards refuse their prompts.
    pub async fn shutdown(&self) {
        self.stop.fire(CancelReason::Cancelled);
        let sessions = Vec::from_iter(self.sessions.iter().map(|session| session.clone()));
        join_all(sessions.iter().map(Address::close)).await;
    }
}

impl Agent {
    /// Starts a session that belongs to no [`Runtime`], and keeps its journal in memory.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(&self) -> Session {
        Session::spawn(self.clone(), private_store(), Stop::default(), |_, _| None)
    }
}

/// One for each session, so that sessions contend for no lock and nothing has to be deleted.
fn private_store() -> Arc<dyn DynStore> {
    Arc::new(MemoryStore::default())
}

struct Registration {
    id: SessionId,
    sessions: Arc<DashMap<SessionId, Address>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sessions.remove(&self.id);
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("sessions", &self.sessions.len()).finish_non_exhaustive()
    }
}
