//! The session's actor, and the shared state that starts and stops it.
//!
//! The actor lives for as long as its session is busy. Most sessions, though, are waiting for a
//! model, a tool or a person, and an idle actor's task and mailbox take 6 KB. So a session is
//! *passivated* after a moment without messages: its actor stops, and leaves the [`Driver`] in
//! [`SessionShared`]. The next message starts a new actor around the same driver.

use std::{
    convert::Infallible,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use kameo::{
    Actor,
    actor::{ActorRef, Spawn, WeakActorRef},
    error::ActorStopReason,
    mailbox::{self, MailboxReceiver, Signal},
    message::{Context, Message},
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    config::SessionConfig,
    driver::Driver,
    event_bus::EventBus,
    messages::{Recipient, SessionMsg},
};
use crate::{context::CancelScope, machine::Input, protocol::CancelReason};

/// How long an actor waits for another message before it passivates its session.
const PASSIVATION_DELAY: Duration = Duration::from_millis(100);

/// The part of a session that its handles, its tasks and its runtime share.
///
/// It reaches the session whether or not an actor is running. Unlike a handle, it does not keep the
/// session open.
pub(crate) struct SessionShared {
    pub(super) event_bus: Arc<EventBus>,
    pub(super) cancel_scope: CancelScope,
    /// Cancelled once the session has ended and released everything that it held.
    ended: CancellationToken,
    /// The tokio runtime on which actors are spawned. A message may be sent from outside it, for
    /// instance when a handle is dropped.
    runtime: Handle,
    state: Mutex<SharedState>,
}

struct SharedState {
    lifecycle: Lifecycle,
    /// The number of messages that have been sent but not yet handled. The session is passivated
    /// only when this is zero, so that no message is left behind in a mailbox.
    pending: usize,
    /// The number of open handles. A handle and its clones count as one.
    handles: usize,
    /// A copy of [`Driver::is_loaded`], as of the last message.
    is_loaded: bool,
    /// A copy of [`Driver::is_in_outage`], as of the last message.
    is_in_outage: bool,
}

/// Where the session's driver is.
enum Lifecycle {
    /// An actor owns the driver.
    Running(ActorRef<SessionActor>),
    /// There is no actor, and the driver waits here for the next message.
    Passivated(Box<Driver>),
    /// The session has ended, or is ending, and takes no more messages.
    Stopped,
}

impl SessionShared {
    /// Creates a passivated session with one handle. Its first message starts its actor.
    pub fn new(config: SessionConfig) -> Arc<Self> {
        Arc::new_cyclic(|shared: &Weak<Self>| {
            let event_bus = Arc::new(EventBus::new(config.id, config.store.clone()));
            let cancel_scope = config.cancel_scope.clone();
            let ended = CancellationToken::new();

            let driver =
                Driver::new(config, event_bus.clone(), shared.clone(), ended.clone().drop_guard());
            let state = Mutex::new(SharedState {
                lifecycle: Lifecycle::Passivated(Box::new(driver)),
                pending: 0,
                handles: 1,
                is_loaded: false,
                is_in_outage: false,
            });
            Self { event_bus, cancel_scope, ended, runtime: Handle::current(), state }
        })
    }

    /// Counts one more handle. Returns `false`, and counts nothing, if the session is ending.
    pub fn try_acquire(&self) -> bool {
        let mut state = self.state.lock();
        if matches!(state.lifecycle, Lifecycle::Stopped) || self.cancel_scope.is_cancelled() {
            return false;
        }
        state.handles += 1;
        true
    }

    /// Counts one handle less, and has the session check whether it should end.
    pub(super) fn release(self: &Arc<Self>) {
        self.state.lock().handles -= 1;
        self.send(SessionMsg::CheckShutdown);
    }

    /// Whether the session has no handle, and no message but the one that is being handled.
    fn is_unheld(&self) -> bool {
        let state = self.state.lock();
        state.handles == 0 && state.pending == 1
    }

    /// Whether the session's conversation is in memory.
    pub fn is_loaded(&self) -> bool {
        self.state.lock().is_loaded
    }

    /// Whether a run has failed on a write to the store, which therefore still lists it as running.
    pub fn is_in_outage(&self) -> bool {
        self.state.lock().is_in_outage
    }

    /// Has the session look at its deadlines again.
    pub fn check_deadlines(self: &Arc<Self>) {
        self.send(SessionMsg::Input(Input::Tick));
    }

    /// Tells the session to cancel its work and end.
    pub fn cancel(self: &Arc<Self>) {
        self.cancel_scope.cancel(CancelReason::Cancelled);
        self.send(SessionMsg::CheckShutdown);
    }

    /// Cancels the session, and waits until it has ended.
    pub async fn close(self: &Arc<Self>) {
        self.cancel();
        self.ended().await;
    }

    /// Waits until no model request or call is in progress.
    pub async fn drained(self: &Arc<Self>) {
        let (sender, dropped) = oneshot::channel();
        self.send(SessionMsg::Drain(sender));
        let _ = dropped.await;
    }

    /// Waits until the session has ended.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Sends a message without waiting, and starts an actor if the session is passivated.
    ///
    /// If the session has ended, the message is dropped, which closes any reply channel in it.
    pub(super) fn send(self: &Arc<Self>, message: SessionMsg) {
        let mut state = self.state.lock();
        state.pending += 1;
        let (actor, to_spawn) = match mem::replace(&mut state.lifecycle, Lifecycle::Stopped) {
            Lifecycle::Stopped => return,
            Lifecycle::Running(actor) => (actor, None),
            Lifecycle::Passivated(driver) => {
                // A full mailbox would delay a cancel, so limits apply where work is admitted.
                let prepared = SessionActor::prepare_with_mailbox(mailbox::unbounded());
                (prepared.actor_ref().clone(), Some((prepared, driver)))
            }
        };
        // An undelivered message is dropped only after the lock has been released.
        let _undelivered = actor.tell(message).try_send();
        state.lifecycle = Lifecycle::Running(actor);
        drop(state);

        if let Some((prepared, driver)) = to_spawn {
            let _runtime_guard = self.runtime.enter();
            prepared.spawn(SessionActor { shared: self.clone(), driver: Some(driver) });
        }
    }
}

impl Recipient for SessionShared {
    fn send(self: Arc<Self>, message: SessionMsg) {
        SessionShared::send(&self, message);
    }
}

/// The actor that passes a session's messages to its driver, one at a time.
///
/// A handler awaits only the session's loading, its unloading and an undo, during which there is no
/// work to cancel. A busy session therefore always responds.
struct SessionActor {
    shared: Arc<SessionShared>,
    /// This is `None` once the session has been passivated.
    driver: Option<Box<Driver>>,
}

impl SessionActor {
    /// Hands the driver back to [`SessionShared`]. Returns `false` if a message has just arrived.
    ///
    /// [`SessionShared::send`] counts and delivers each message under the same lock. So a message
    /// is either counted here and handled by this actor, or it finds the session passivated and
    /// starts the next one.
    fn try_passivate(&mut self) -> bool {
        let mut state = self.shared.state.lock();
        if state.pending > 0 {
            return false;
        }
        if let Some(driver) = self.driver.take() {
            state.lifecycle = Lifecycle::Passivated(driver);
        }
        true
    }
}

impl Message<SessionMsg> for SessionActor {
    type Reply = ();

    async fn handle(&mut self, message: SessionMsg, context: &mut Context<Self, ()>) {
        let Some(driver) = &mut self.driver else { return };
        driver.handle(message).await;
        if self.shared.is_unheld() {
            driver.release_if_waiting().await;
        }

        let mut state = self.shared.state.lock();
        state.pending -= 1;
        state.is_loaded = driver.is_loaded();
        state.is_in_outage = driver.is_in_outage();

        let is_cancelled = self.shared.cancel_scope.is_cancelled();
        let is_abandoned = state.handles == 0 && state.pending == 0 && !driver.keeps_alive();
        if is_abandoned && !is_cancelled && driver.has_only_keep_alive_work() {
            // Such work never ends by itself, and nobody is left to end it.
            drop(state);
            self.shared.cancel();
        } else if (is_cancelled || is_abandoned) && driver.is_done() {
            state.lifecycle = Lifecycle::Stopped;
            state.is_loaded = false;
            context.stop();
        }
    }
}

impl Actor for SessionActor {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(actor: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(actor)
    }

    /// Waits for the next message. If none comes in time, this passivates the session and returns
    /// `None`, which stops the actor.
    async fn next(
        &mut self,
        _: WeakActorRef<Self>,
        mailbox: &mut MailboxReceiver<Self>,
    ) -> Result<Option<Signal<Self>>, Infallible> {
        loop {
            if let Ok(signal) = timeout(PASSIVATION_DELAY, mailbox.recv()).await {
                return Ok(signal);
            }
            if self.try_passivate() {
                return Ok(None);
            }
        }
    }

    /// Ends the session, unless the actor stops because the session has been passivated.
    async fn on_stop(
        &mut self,
        _: WeakActorRef<Self>,
        _: ActorStopReason,
    ) -> Result<(), Infallible> {
        if let Some(driver) = self.driver.take() {
            self.shared.state.lock().lifecycle = Lifecycle::Stopped;
            Box::pin(driver.end()).await;
        }
        Ok(())
    }
}
