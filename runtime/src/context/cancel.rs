//! A cancellation token that remembers why and when it was cancelled.

use std::{
    iter,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::timeout::Timeout;
use crate::protocol::CancelReason;

/// A node of the cancellation tree, whose levels are the runtime, its sessions, their runs and
/// their calls. Cancelling a node cancels everything below it. Clones are the same node.
#[derive(Clone, Debug, Default)]
pub(crate) struct CancelScope {
    node: Arc<Node>,
}

#[derive(Debug, Default)]
struct Node {
    token: CancellationToken,
    cause: OnceLock<CancelCause>,
    parent: Option<CancelScope>,
    /// This node was cancelled itself, before any of its ancestors.
    is_cancelled_directly: AtomicBool,
    /// When the node's owner will cancel it for a timeout.
    timeout: Timeout,
}

/// Keeps the timeouts of a scope and of its ancestors from running, until it is dropped.
pub(crate) struct PausedTimeouts<'a>(&'a CancelScope);

impl Drop for PausedTimeouts<'_> {
    fn drop(&mut self) {
        self.0.lineage().for_each(|scope| scope.node.timeout.resume());
    }
}

/// Why and when a scope was cancelled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CancelCause {
    pub reason: CancelReason,
    /// Grace periods count from this instant, so that a whole subtree shares one.
    pub at: Instant,
}

impl CancelScope {
    /// Creates a root that is also cancelled with the host's own token.
    pub fn from_token(token: &CancellationToken) -> Self {
        Self::new(token.child_token(), None)
    }

    fn new(token: CancellationToken, parent: Option<Self>) -> Self {
        Self { node: Arc::new(Node { token, parent, ..Node::default() }) }
    }

    pub fn child(&self) -> Self {
        Self::new(self.node.token.child_token(), Some(self.clone()))
    }

    /// Records when the owner will cancel this scope for a timeout, so that reapers can be told.
    pub fn with_deadline(self, deadline: Option<Instant>) -> Self {
        if let Some(deadline) = deadline {
            self.node.timeout.start(deadline);
        }
        self
    }

    /// Returns the earliest deadline of this scope and its ancestors.
    pub fn deadline(&self) -> Option<Instant> {
        self.first_to_time_out()?.own_deadline()
    }

    pub fn own_deadline(&self) -> Option<Instant> {
        self.node.timeout.deadline()
    }

    /// Waits until this scope's own deadline has passed.
    pub fn expired(&self) -> impl Future<Output = ()> {
        self.node.timeout.expired()
    }

    pub fn pause_timeouts(&self) -> PausedTimeouts<'_> {
        self.lineage().for_each(|scope| scope.node.timeout.pause());
        PausedTimeouts(self)
    }

    /// Cancels whichever of this scope and its ancestors has the earliest deadline, without waiting
    /// for its owner to do so.
    pub fn time_out(&self) {
        if let Some(cancel_scope) = self.first_to_time_out() {
            cancel_scope.cancel(CancelReason::TimedOut);
        }
    }

    fn first_to_time_out(&self) -> Option<&Self> {
        let timed = self.lineage().filter_map(|scope| Some((scope, scope.own_deadline()?)));
        timed.min_by_key(|(_, deadline)| *deadline).map(|(scope, _)| scope)
    }

    /// Returns this scope, and then its ancestors.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |scope| scope.node.parent.as_ref())
    }

    pub fn token(&self) -> &CancellationToken {
        &self.node.token
    }

    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }

    pub fn is_cancelled(&self) -> bool {
        self.node.token.is_cancelled()
    }

    /// Cancels the scope, unless it is cancelled already. Returns the cause that came first.
    pub fn cancel(&self, reason: CancelReason) -> CancelCause {
        if !self.is_cancelled() {
            self.node.is_cancelled_directly.store(true, Ordering::Relaxed);
        }

        // The cause is stored before the token is cancelled, so that whoever wakes up finds it.
        let candidate = self.cause().unwrap_or(CancelCause { reason, at: Instant::now() });
        let cause = *self.node.cause.get_or_init(|| candidate);
        self.node.token.cancel();
        cause
    }

    /// Whether this scope was cancelled itself, rather than through an ancestor.
    pub fn cancelled_directly(&self) -> bool {
        self.node.is_cancelled_directly.load(Ordering::Relaxed)
    }

    /// Returns why the scope was cancelled, or `None` if it has not been.
    pub fn cause(&self) -> Option<CancelCause> {
        self.is_cancelled().then(|| self.resolve_cause())
    }

    /// Waits until the scope is cancelled.
    pub async fn cancelled(&self) -> CancelCause {
        self.node.token.cancelled().await;
        self.resolve_cause()
    }

    /// Returns a guard that cancels the scope when it is dropped.
    pub fn cancel_on_drop(&self) -> impl Send + use<> {
        self.node.token.clone().drop_guard()
    }

    /// Returns the cause of a cancelled scope. If only its token was cancelled, the cause is its
    /// parent's, or else a plain cancel at this instant.
    fn resolve_cause(&self) -> CancelCause {
        *self.node.cause.get_or_init(|| {
            let inherited = self.node.parent.as_ref().and_then(CancelScope::cause);
            inherited.unwrap_or(CancelCause { reason: CancelReason::Cancelled, at: Instant::now() })
        })
    }
}
