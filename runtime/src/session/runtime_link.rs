//! What a session needs from its runtime.

use std::sync::{Arc, Weak, atomic::AtomicBool};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    checkpoint::CheckpointFolder,
    error::Error,
    journal::{Delivery, Envelope},
    store::DynStore,
};

/// The part of a runtime that all of its sessions hold.
pub(crate) struct RuntimeLink {
    /// The runtime's store, or else one in memory. It has the counts of quotas, and the notes.
    pub store: Arc<dyn DynStore>,
    /// Cancelled when the runtime starts to drain.
    pub draining: CancellationToken,
    pub are_wakeups_paused: AtomicBool,
    /// Where the sessions keep their checkpoints, if they take any.
    pub checkpoints: Mutex<Option<Arc<CheckpointFolder>>>,
    /// This is weak because the router holds the sessions. Their handles keep it alive.
    pub router: Weak<dyn Router>,
}

/// The way from one session to the others.
pub(crate) trait Router: Send + Sync {
    /// Takes an envelope to its receiver. After an error, the envelope must be sent again.
    fn deliver(self: Arc<Self>, envelope: Envelope) -> BoxFuture<'static, Result<Delivery, Error>>;

    /// Whether something opens the stored sessions when they are due. If nothing does, a session
    /// must stay open to keep its deadlines.
    fn has_waker(&self) -> bool;

    /// Says that the store now lists a session as due at this time.
    fn announce_wakeup(&self, time: u64);
}
