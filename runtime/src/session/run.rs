//! The handle to one run, and the two methods of a session that return one.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{Stream, StreamExt};
use tokio::sync::oneshot;

use super::{
    event_bus::Events,
    handle::Session,
    messages::{HandleMsg, RunParts, SessionMsg},
};
use crate::{
    context::CancelScope,
    error::Error,
    protocol::{CancelReason, Command, Event, Message, Outcome, RunId},
};

impl Session {
    /// Starts a run, or queues it behind the current one. The prompt is text, or a [`Message`] with
    /// images.
    ///
    /// An interrupted run is ended first, along with its open calls. If that would discard a
    /// pending approval, the interrupted run is resumed instead, and the new one waits behind it.
    pub fn run(&self, prompt: impl Into<Message>) -> Run {
        let shared = self.shared();
        let id = RunId::new();
        let cancel_scope = shared.cancel_scope.child();
        let events = shared.event_bus.subscribe_to_run(id);
        let (waiter, outcome) = oneshot::channel();

        shared.send(SessionMsg::FromHandle(HandleMsg::Run {
            run: id,
            prompt: prompt.into(),
            cancel_scope: cancel_scope.clone(),
            values: self.values.clone(),
            waiter,
        }));
        self.attach(RunParts { id, cancel_scope, events, outcome })
    }

    /// Continues a run that was interrupted, waits for approval, has failed or has reached a limit,
    /// or takes back a run that was detached. Returns `None` if there is no such run.
    ///
    /// Finished calls keep their results. A call that was in flight is run again only if it is
    /// [repeatable](crate::tool::Nature::repeatable). Otherwise its result is `unknown`.
    pub async fn resume(&self) -> Result<Option<Run>, Error> {
        Ok(self
            .ask(|reply| HandleMsg::Resume(self.values.clone(), reply))
            .await?
            .map(|parts| self.attach(parts)))
    }

    /// Starts a run in which the model summarises the conversation, and does nothing else. Later
    /// requests have the summary in its place, and the transcript stays complete.
    ///
    /// This is refused while the session has a run, or if the model has not answered since the last
    /// summary. A run that is cancelled or fails leaves the conversation as it was.
    ///
    /// ```
    /// use haltable::{Agent, model::{ScriptedModel, Turn}};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let model = ScriptedModel::new([Turn::text("Hello, Ada."), Turn::text("The user is Ada.")]);
    /// let session = Agent::builder(model).build()?.spawn();
    /// session.run("I am Ada.").await?;
    ///
    /// session.compact().await?.await?;
    /// assert_eq!(session.transcript().await?.len(), 2);
    /// # Ok(()) }
    /// ```
    pub async fn compact(&self) -> Result<Run, Error> {
        let parts = self.ask(|reply| HandleMsg::Compact(self.values.clone(), reply)).await?;
        Ok(self.attach(parts))
    }

    fn attach(&self, parts: RunParts) -> Run {
        Run {
            id: parts.id,
            session: self.without_values(),
            cancel_scope: parts.cancel_scope,
            events: Some(parts.events),
            outcome: parts.outcome,
            cancels_on_drop: true,
        }
    }
}

/// A prompt that is being answered. Await it for its outcome. Dropping it cancels the run.
///
/// The outcome arrives only when all of the run's work has stopped.
///
/// A run is also a [`Stream`] of the events that [`next_event`](Self::next_event) returns. To await
/// the run afterwards, lend it to the stream's adapters with `by_ref`. An adapter that both futures
/// and streams have needs its trait's name if both are imported, as in `StreamExt::map(run, ..)`.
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
    cancel_scope: CancelScope,
    events: Option<Events>,
    outcome: oneshot::Receiver<Result<Outcome, Error>>,
    /// This is `false` once the run has finished or has been detached.
    cancels_on_drop: bool,
}

impl Run {
    /// Returns the run's id.
    pub fn id(&self) -> RunId {
        self.id
    }

    /// Returns the run's session, which takes steers, approvals and the cancels of single calls.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Returns the run's next event, or `None` after the last. Once the run is awaited, its events
    /// are no longer kept.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.next().await
    }

    /// Cancels this run and no other. The tokens of its calls are cancelled before this returns.
    pub fn cancel(&self) {
        self.cancel_scope.cancel(CancelReason::Cancelled);
        drop(self.session.send(Command::cancel_run(self.id)));
    }

    /// Lets the run continue with nobody waiting for it, and returns its id.
    pub fn detach(mut self) -> RunId {
        self.cancels_on_drop = false;
        self.id
    }
}

impl Future for Run {
    type Output = Result<Outcome, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // Nobody reads the events of a run that is awaited, so stop buffering them.
        self.events = None;
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context));
        self.cancels_on_drop = false;
        Poll::Ready(outcome.unwrap_or(Err(Error::Closed)))
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        match &mut self.events {
            Some(events) => events.poll_next_unpin(context),
            None => Poll::Ready(None),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id).finish()
    }
}
