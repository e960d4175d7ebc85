//! The handle through which a host uses a session.

use std::{any::Any, fmt, sync::Arc};

use tokio::sync::oneshot;

use super::{
    actor::SessionShared,
    event_bus::Events,
    messages::{HandleMsg, ReplyTx, SessionMsg, StatusWaiter, WaitUntil},
    runtime_link::Router,
};
use crate::{
    context::Extensions,
    error::Error,
    journal::{Delivery, Envelope},
    machine::{CallStage, OpenCall},
    model::DynModel,
    protocol::{
        CallId, Command, Message, RunId, Schedule, Sender, SessionId, SessionStatus, Undo, Undone,
        Usage,
    },
    store::{SessionInfo, Snapshot, read_all},
};

/// One conversation with an agent. Clones are handles to the same conversation.
///
/// A session ends when it is [closed](Self::close), or when its last handle has been dropped and
/// its runs are over. A stored session can be [opened](crate::Runtime::open) again, so it outlasts
/// its handles while it has background calls and, until the idle timeout, while its tools hold
/// state. A stored session that only waits, for instance for a command or a schedule, is released
/// once it has no handle and no subscriber, so that another process can open it.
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
pub struct Session {
    guard: Arc<HandleGuard>,
    /// The values for the runs that this handle starts or resumes.
    pub(super) values: Extensions,
}

/// Tells the session when a handle and all of its clones have been dropped.
struct HandleGuard {
    shared: Arc<SessionShared>,
    /// Keeps the session's runtime alive, so that the session's messages are delivered.
    _router: Option<Arc<dyn Router>>,
}

impl Session {
    /// Creates a handle that `shared` has already counted.
    pub(crate) fn new(shared: Arc<SessionShared>, router: Option<Arc<dyn Router>>) -> Self {
        Self {
            guard: Arc::new(HandleGuard { shared, _router: router }),
            values: Extensions::default(),
        }
    }

    /// Returns the session's id.
    pub fn id(&self) -> SessionId {
        self.shared().event_bus.session
    }

    /// Returns a handle that gives `value` to each run that it starts or resumes, such as the token
    /// of the request that caused the run.
    ///
    /// The run's tools, previews and hooks find the value by its type, in sub-agents too. It hides
    /// an agent's [value](crate::AgentBuilder::value) of the same type. It is never stored, so
    /// after a restart it must be given again, to [`resume`](Self::resume).
    ///
    /// ```
    /// use haltable::{Agent, model::{ScriptedModel, Turn}};
    ///
    /// struct Token(String);
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let session = Agent::builder(ScriptedModel::new([Turn::text("Done.")])).build()?.spawn();
    /// session.with_value(Token("abc".into())).run("Look up my order.").await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_value(&self, value: impl Any + Send + Sync) -> Self {
        let mut session = self.clone();
        session.values.insert(value);
        session
    }

    /// Sends a command immediately, whether or not the future is awaited.
    ///
    /// The future completes when the store has the command. It yields the id of the run that the
    /// command started, queued or resumed, if there is one.
    pub fn send(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<Option<RunId>, Error>> + Send + use<> {
        self.send_command(command, None)
    }

    /// Like [`send`](Self::send), but on behalf of someone other than the host.
    ///
    /// Such a sender cannot know of a restart, so its prompt resumes an interrupted run and waits
    /// behind it.
    pub fn send_as(
        &self,
        by: Sender,
        command: Command,
    ) -> impl Future<Output = Result<Option<RunId>, Error>> + Send + use<> {
        self.send_command(command, Some(Box::new(by)))
    }

    /// Cancels the current run, and drops the prompts queued behind it. The session stays open.
    pub fn cancel(&self) {
        drop(self.send(Command::cancel()));
    }

    /// Sets the model that answers the prompts sent from now on, for as long as the session is
    /// open. It may be of any provider.
    pub async fn set_model(&self, model: impl Into<DynModel>) -> Result<(), Error> {
        let model = model.into();
        // The session checks the prices, and could not heed a cancel while it parsed the table.
        model.preload_table().await;
        self.ask(|reply| HandleMsg::SetModel(model, reply)).await
    }

    /// Subscribes to the events of all of the session's runs, from now on.
    pub fn subscribe(&self) -> Events {
        self.shared().event_bus.subscribe()
    }

    /// Subscribes to the events since a [`cursor`](Events::cursor), followed by new ones. The
    /// cursor 0 is the start of the session.
    ///
    /// The text of a past reply comes as one delta. Past reasoning and call output are not
    /// replayed, but each running call's [tail](crate::EventKind::CallTail) follows the past events.
    pub fn subscribe_from(&self, cursor: u64) -> Events {
        self.shared().event_bus.subscribe_from(cursor)
    }

    /// Returns the conversation so far. The results of a batch join it once all of them are in.
    pub async fn transcript(&self) -> Result<Vec<Message>, Error> {
        self.ask(HandleMsg::Transcript).await.map(Arc::unwrap_or_clone)
    }

    /// Returns a copy of the session as far as it has been written, for instance to
    /// [replay](crate::testing::Replay) it. The session needs no store, and may have been closed.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let (id, store) = (self.id(), &*self.shared().event_bus.store);
        let info = store.find(&id.to_string()).await?;
        let mut entries = Vec::new();
        if info.is_some() {
            read_all(store, id, |entry| entries.push(entry)).await?;
        }
        Ok(Snapshot::new(
            info.unwrap_or_else(|| SessionInfo { id, ..SessionInfo::new() }),
            entries,
        )?)
    }

    /// Adds messages that the host has kept to the conversation, between runs.
    ///
    /// A call without a result gets the result `unknown`, and a result without a call is dropped.
    pub async fn import(&self, messages: impl IntoIterator<Item = Message>) -> Result<(), Error> {
        let messages = messages.into_iter().collect();
        self.ask(|reply| HandleMsg::Import(messages, reply)).await
    }

    /// Brings the files back to how they were before a run, and tells the model with its next
    /// request. The runtime needs [checkpoints](crate::Runtime::checkpoints).
    ///
    /// A file that somebody else has changed since is kept. This is refused while a run or a
    /// background call is at work, and it cancels a run that was interrupted.
    pub async fn undo(&self, request: Undo) -> Result<Undone, Error> {
        self.ask(|reply| HandleMsg::Undo(request, reply)).await
    }

    /// Returns the session's current status.
    pub async fn status(&self) -> Result<SessionStatus, Error> {
        self.ask(HandleMsg::Status).await
    }

    /// Returns what the session and its sub-agents have used in all runs, up to the last request
    /// that has ended.
    pub async fn usage(&self) -> Result<Usage, Error> {
        self.ask(HandleMsg::Usage).await
    }

    /// Returns the name of the handoff target that is in charge of the conversation, or `None` if
    /// the first agent is.
    pub async fn active_agent(&self) -> Result<Option<String>, Error> {
        self.ask(HandleMsg::ActiveAgent).await
    }

    /// Returns the tree of calls that have no result yet, or are running in the background.
    /// [`Command::cancel_call`] stops one.
    pub async fn open_calls(&self) -> Result<Vec<OpenCall>, Error> {
        self.ask(HandleMsg::OpenCalls).await
    }

    /// Returns the calls that wait for approval, including those of sub-agents.
    /// [`Command::answer`] answers one.
    pub async fn approvals(&self) -> Result<Vec<OpenCall>, Error> {
        Ok(OpenCall::at_stage(self.open_calls().await?, CallStage::Waiting))
    }

    /// Returns the calls that wait for the user to answer a question, including those of
    /// sub-agents. [`Command::result`] answers one.
    pub async fn questions(&self) -> Result<Vec<OpenCall>, Error> {
        Ok(OpenCall::at_stage(self.open_calls().await?, CallStage::Question))
    }

    /// Returns the session's schedules, the next to fire first.
    pub async fn schedules(&self) -> Result<Vec<Schedule>, Error> {
        self.ask(HandleMsg::Schedules).await
    }

    /// Describes what a call that waits for approval would do now, for instance as a diff. Returns
    /// `None` if its tool cannot show that, or if the call does not wait.
    pub async fn preview(&self, call: CallId) -> Result<Option<String>, Error> {
        match self.ask(|reply| HandleMsg::Preview(call, reply)).await? {
            Some(preview) => Ok(preview.await),
            None => Ok(None),
        }
    }

    /// Waits until no run is in progress or queued.
    pub async fn idle(&self) {
        let _ = self.wait(WaitUntil::Idle).await;
    }

    /// Waits until the session can do no more by itself: it is idle, or waits for approval or an
    /// answer.
    pub async fn settled(&self) -> Result<SessionStatus, Error> {
        self.wait(WaitUntil::Settled).await
    }

    /// Cancels the session's runs and background calls, and waits until their work has stopped and
    /// the session's tools are closed.
    ///
    /// In a stored session, a run that only waits for approval or an answer is kept instead, and
    /// ends as `waiting`. The schedules and the inbox are kept too.
    pub async fn close(&self) {
        self.shared().close().await;
    }

    /// Gives the session an envelope that a [`Courier`](crate::__private::Courier) has carried.
    #[doc(hidden)]
    pub async fn deliver(&self, envelope: Envelope) -> Result<Delivery, Error> {
        self.ask(|reply| HandleMsg::Deliver(Box::new(envelope), reply)).await
    }

    /// Has the session do what is due, and resume a run that a crash has interrupted. Unlike
    /// [`resume`](Self::resume), this does not repeat a run that has failed.
    #[doc(hidden)]
    pub async fn wake(&self) -> Result<(), Error> {
        self.ask(HandleMsg::Wake).await
    }

    pub(super) fn shared(&self) -> &Arc<SessionShared> {
        &self.guard.shared
    }

    /// Returns a handle that passes no values on, so that one run's cannot reach the next.
    pub(super) fn without_values(&self) -> Self {
        Self { guard: self.guard.clone(), values: Extensions::default() }
    }

    fn send_command(
        &self,
        command: Command,
        sender: Option<Box<Sender>>,
    ) -> impl Future<Output = Result<Option<RunId>, Error>> + use<> {
        let values = self.values.clone();
        let (reply, receiver) = oneshot::channel();
        self.send_request(HandleMsg::Command { command, sender, values, reply }, receiver)
    }

    async fn wait(&self, until: WaitUntil) -> Result<SessionStatus, Error> {
        self.ask(|reply| HandleMsg::Wait(StatusWaiter { until, reply })).await
    }

    /// Builds a request around a reply channel, sends it, and waits for the reply.
    pub(super) async fn ask<T>(
        &self,
        request: impl FnOnce(ReplyTx<T>) -> HandleMsg,
    ) -> Result<T, Error> {
        let (reply, receiver) = oneshot::channel();
        self.send_request(request(reply), receiver).await
    }

    /// Sends a request immediately, and returns a future for its reply.
    fn send_request<T>(
        &self,
        request: HandleMsg,
        receiver: oneshot::Receiver<Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> + use<T> {
        self.shared().send(SessionMsg::FromHandle(request));
        async { receiver.await.unwrap_or(Err(Error::Closed)) }
    }
}

impl Drop for HandleGuard {
    fn drop(&mut self) {
        self.shared.release();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.id()).finish()
    }
}
