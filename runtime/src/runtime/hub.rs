//! What the clones of a runtime share.

use std::sync::{Arc, OnceLock, Weak, atomic::AtomicBool};

use dashmap::DashMap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{delivery::Courier, locks::SessionLocks, waker::Alarm};
use crate::{
    context::CancelScope,
    error::Error,
    journal::{Delivery, Envelope},
    protocol::SessionId,
    session::{Router, RuntimeLink, Session, SessionShared},
    store::{DynStore, MemoryStore},
    sys::clock::Clock,
};

pub(super) struct Hub {
    pub cancel_scope: CancelScope,
    /// Whether the link's store is the host's, and so keeps the sessions.
    has_store: bool,
    pub link: Arc<RuntimeLink>,
    pub clock: Mutex<Clock>,
    /// The sessions that the runtime has open.
    pub sessions: DashMap<SessionId, Arc<SessionShared>>,
    pub locks: SessionLocks,
    /// The task that wakes the stored sessions, once it has been started.
    pub waker: OnceLock<AbortOnDropHandle<()>>,
    pub alarm: Arc<Alarm>,
    pub courier: OnceLock<Box<dyn Courier>>,
}

impl Hub {
    pub fn new(store: Option<Arc<dyn DynStore>>) -> Arc<Self> {
        Arc::new_cyclic(|hub: &Weak<Self>| Self {
            cancel_scope: CancelScope::default(),
            has_store: store.is_some(),
            link: Arc::new(RuntimeLink {
                store: store.unwrap_or_else(|| Arc::new(MemoryStore::default())),
                draining: CancellationToken::new(),
                are_wakeups_paused: AtomicBool::new(false),
                checkpoints: Mutex::new(None),
                router: hub.clone(),
            }),
            clock: Mutex::new(Clock::system()),
            sessions: DashMap::new(),
            locks: SessionLocks::default(),
            waker: OnceLock::new(),
            alarm: Arc::default(),
            courier: OnceLock::new(),
        })
    }

    /// Returns the store that keeps the sessions.
    pub fn store(&self) -> Result<&Arc<dyn DynStore>, Error> {
        self.has_store.then_some(&self.link.store).ok_or_else(|| {
            Error::Refused(
                "this runtime keeps no sessions; make it with `Runtime::with_store`".into(),
            )
        })
    }

    pub fn clock(&self) -> Clock {
        self.clock.lock().clone()
    }

    pub fn open_session(&self, id: SessionId) -> Option<Arc<SessionShared>> {
        self.sessions.get(&id).map(|shared| shared.clone())
    }

    /// Returns another handle to a session, if it is open.
    pub async fn acquire(self: &Arc<Self>, id: SessionId) -> Option<Session> {
        let shared = self.open_session(id)?;
        if shared.try_acquire() {
            return Some(self.handle(shared));
        }
        // The session is ending, and must release its claim before it can be claimed again.
        shared.ended().await;
        None
    }

    /// Creates a handle that `shared` has already counted.
    pub fn handle(self: &Arc<Self>, shared: Arc<SessionShared>) -> Session {
        Session::new(shared, Some(self.clone()))
    }
}

impl Router for Hub {
    fn deliver(self: Arc<Self>, envelope: Envelope) -> BoxFuture<'static, Result<Delivery, Error>> {
        Box::pin(async move { self.route(envelope).await })
    }

    fn has_waker(&self) -> bool {
        self.waker.get().is_some() || self.courier.get().is_some()
    }

    fn announce_wakeup(&self, time: u64) {
        self.alarm.ring_by(time);
    }
}
