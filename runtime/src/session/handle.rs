//! The handles that a host holds: [`Session`] and [`Run`].

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use kameo::{
    actor::{ActorRef, Spawn},
    mailbox,
};
use tokio::sync::oneshot;

use super::{
    actor::SessionActor,
    feed::{Events, Feed},
    mail::{Mail, Mailbox},
};
use crate::{
    agent::Agent,
    command::Command,
    context::Stop,
    error::{BuildError, Error},
    event::Event,
    id::{RunId, SessionId},
    message::Message,
    model::DynModel,
    outcome::{CancelReason, Outcome},
    store::DynStore,
};

/// One conversation with an agent. Clones are handles to the same one.
///
/// It ends when it is [closed](Self::close), or when its last handle is dropped and its runs are
/// over.
///
/// ```
/// use haltable::{Agent, model::{ScriptedModel, Turn}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let model = ScriptedModel::new([Turn::text("Hello, Ada."), Turn::text("You are Ada.")]);
/// let session = Agent::builder(model).build()?.spawn();
///
/// session.run("I am Ada.").await?;
/// assert_eq!(session.run("Who am I?").await?.text, "You are Ada.");
/// assert_eq!(session.transcript().await?.len(), 4);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Session(Arc<Owner>);

/// Lets the session end when no handle is left.
struct Owner {
    address: Address,
    counts_cost: bool,
}

/// Reaches a session without keeping it open.
#[derive(Clone)]
pub(crate) struct Address {
    actor: ActorRef<SessionActor>,
    feed: Arc<Feed>,
    stop: Stop,
}

impl Session {
    /// Spawns the actor. `register` may list the session; what it returns is dropped at its end.
    pub(crate) fn spawn(
        agent: Agent,
        store: Arc<dyn DynStore>,
        stop: Stop,
        register: impl FnOnce(SessionId, &Address) -> Option<Box<dyn Send>>,
    ) -> Self {
        // Limits apply where work is admitted. A full mailbox would hold up a cancel.
        let prepared = SessionActor::prepare_with_mailbox(mailbox::unbounded());
        let (actor, feed) =
            (prepared.actor_ref().clone(), Arc::new(Feed::new(SessionId::new(), store)));
        let address = Address { actor: actor.clone(), feed: feed.clone(), stop: stop.clone() };
        let registration = register(feed.session, &address);
        let mailbox = Mailbox::new(move |mail| drop(actor.tell(mail).try_send()));
        let counts_cost = agent.0.limits.cost.is_some();
        prepared.spawn(Box::new(SessionActor::new(agent, feed, mailbox, stop, registration)));
        Self(Arc::new(Owner { address, counts_cost }))
    }

    /// Its id.
    pub fn id(&self) -> SessionId {
        self.address().feed.session
    }

    /// Starts a run, after the current one if there is one. The prompt is text, or a [`Message`]
    /// with images.
    pub fn run(&self, prompt: impl Into<Message>) -> Run {
        let (id, stop) = (RunId::new(), self.address().stop.child());
        let events = Some(self.address().feed.subscribe(Some(id)));
        let (waiter, outcome) = oneshot::channel();
        self.address().send(Mail::Run {
            run: id,
            prompt: prompt.into(),
            stop: stop.clone(),
            waiter,
        });
        Run { id, session: self.clone(), stop, events, outcome, owned: true }
    }

    /// Carries out a command. If it starts or queues a run, that run's id is given.
    pub async fn send(&self, command: Command) -> Result<Option<RunId>, Error> {
        self.address().ask(|reply| Mail::Command(command, Some(reply))).await?
    }

    /// Cancels the current run, and drops the prompts queued behind it. The session goes on.
    pub fn cancel(&self) {
        self.address().send(Mail::Command(Command::cancel(), None));
    }

    /// Has this model, of any provider, answer the prompts that are sent from now on.
    pub fn set_model(&self, model: impl Into<DynModel>) -> Result<(), BuildError> {
        let model = model.into();
        model.check(self.0.counts_cost).map_err(BuildError::new)?;
        self.address().send(Mail::SetModel(model));
        Ok(())
    }

    /// The events of all its runs, from now on.
    pub fn subscribe(&self) -> Events {
        self.address().feed.subscribe(None)
    }

    /// The conversation so far. The results of a batch join it when all of them are in.
    pub async fn transcript(&self) -> Result<Vec<Message>, Error> {
        self.address().ask(Mail::Transcript).await.map(Arc::unwrap_or_clone)
    }

    /// Waits until no run is under way or queued.
    pub async fn idle(&self) {
        let _ = self.address().ask(Mail::WhenIdle).await;
    }

    /// Cancels its runs, and waits until their work has stopped and its tools are closed.
    pub async fn close(&self) {
        self.address().close().await;
    }

    fn address(&self) -> &Address {
        &self.0.address
    }
}

impl Address {
    pub async fn close(&self) {
        self.stop.fire(CancelReason::Cancelled);
        self.send(Mail::Close);
        let _ = self.actor.wait_for_shutdown_result().await;
    }

    fn send(&self, mail: Mail) {
        let _ = self.actor.tell(mail).try_send();
    }

    async fn ask<T>(&self, mail: impl FnOnce(oneshot::Sender<T>) -> Mail) -> Result<T, Error> {
        let (sender, reply) = oneshot::channel();
        self.send(mail(sender));
        reply.await.or(Err(Error::Closed))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.address.send(Mail::Close);
    }
}

/// A prompt being answered. Await it for its outcome; dropping it cancels it.
///
/// The outcome comes only when all of the run's work has stopped.
///
/// ```
/// use haltable::{Agent, EventKind, RunStatus, model::{ScriptedModel, Turn}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let agent = Agent::builder(ScriptedModel::new([Turn::hang("Once upon")])).build()?;
/// let mut run = agent.spawn().run("Tell a story.");
///
/// while let Some(event) = run.next_event().await {
///     if let EventKind::TextDelta { .. } = event.kind {
///         run.cancel();
///     }
/// }
/// let outcome = run.await?;
/// assert_eq!((outcome.status, &*outcome.text), (RunStatus::Cancelled, "Once upon"));
/// # Ok(()) }
/// ```
#[must_use = "dropping a run cancels it; await it, or detach it"]
pub struct Run {
    id: RunId,
    session: Session,
    stop: Stop,
    events: Option<Events>,
    outcome: oneshot::Receiver<Result<Outcome, Error>>,
    /// It is still ours to cancel on drop.
    owned: bool,
}

impl Run {
    /// Its id.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Its session, which takes steers, approvals and the cancels of single calls.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Its next event, or `None` after the last. Once the run is awaited, no more are kept.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.as_mut()?.next().await
    }

    /// Cancels it. Its calls' tokens have fired by the time that this returns.
    pub fn cancel(&self) {
        self.stop.fire(CancelReason::Cancelled);
        self.session.address().send(Mail::Command(Command::cancel_run(self.id), None));
    }

    /// Lets it go on with nobody waiting for it.
    pub fn detach(mut self) -> RunId {
        self.owned = false;
        self.id
    }
}

impl Future for Run {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.events = None;
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context));
        self.owned = false;
        Poll::Ready(outcome.unwrap_or(Err(Error::Closed)))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.owned {
            self.cancel();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.id()).finish()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id).finish()
    }
}
