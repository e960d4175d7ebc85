//! The [`ExecuteContext`], which a tool is given beside its arguments.

mod cancel;
#[cfg(feature = "test-util")]
pub(crate) mod probe;
mod scope;
mod timeout;
mod watch;

use std::{
    any::Any,
    fmt, mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    error::Halt,
    policy::{Approver, CallLimits, DynApprover, NO_APPROVER},
    protocol::{
        ApprovalRequest, CallId, CancelReason, Chunk, Decision, Progress, RunId, SessionId,
        ToolCall,
    },
    recording::Recording,
    sys::clock::Clock,
    text::{secret::StreamMask, truncate::cut},
};

pub(crate) use cancel::{CancelCause, CancelScope};
pub(crate) use scope::{Scope, ScopeGuard};
pub use watch::CancelWatch;

/// How long after the grace period a call's work may take to end.
pub(crate) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
/// Limits how many threads all the calls in this process may block at once.
static BLOCKING_THREADS: Semaphore = Semaphore::const_new(256);
/// The maximum size of the text in one chunk of output.
const MAX_CHUNK_BYTES: usize = 16 * 1024;

/// Everything that a call needs and the model did not supply: its cancellation token, deadline and
/// ids, its output streams, a way to ask for approval, and the host's values.
///
/// The context is also a scope. Tasks, threads, processes and clean-ups that are started through it
/// are ended and awaited before the call's result is delivered, even after a panic.
///
/// ```
/// use haltable::{ExecuteContext, ToolError};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Wait { seconds: u64 }
///
/// async fn wait(args: Wait, cx: ExecuteContext) -> Result<&'static str, ToolError> {
///     for second in 0..args.seconds {
///         cx.stdout(&format!("{second}\n"));
///         cx.or_cancelled(tokio::time::sleep(std::time::Duration::from_secs(1))).await?;
///     }
///     Ok("Done waiting.")
/// }
/// ```
///
/// The default context is never cancelled, and serves standalone calls and tests.
#[derive(Clone)]
pub struct ExecuteContext {
    pub(crate) env: CallEnv,
    state: Arc<CallState>,
}

/// What a call inherits from its caller, which is a session, a toolbox or another call.
#[derive(Clone, Default)]
pub(crate) struct CallEnv {
    pub cancel_scope: CancelScope,
    pub session: Option<SessionId>,
    /// The session at the top of the tree, which differs from `session` in a sub-agent.
    pub root_session: Option<SessionId>,
    pub run: Option<RunId>,
    /// A person or a rule has approved the call.
    pub approved: bool,
    pub limits: CallLimits,
    /// The session that can read what is cut from the call's output, if one can.
    pub output_owner: Option<SessionId>,
    /// The clock of the session's runtime.
    pub clock: Option<Clock>,
    pub extensions: Extensions,
    /// The approver of the session or the toolbox.
    pub approver: Option<Arc<dyn DynApprover>>,
    /// The approver that was set with [`ExecuteContext::with_approver`], which comes first.
    pub own_approver: Option<Arc<dyn DynApprover>>,
    pub listener: Option<Arc<dyn OutputListener>>,
}

/// Receives a call's output as it is produced. It must never make the call wait.
pub(crate) trait OutputListener: Send + Sync {
    fn chunk(&self, chunk: Chunk);
}

/// Values that are looked up by type. A later value hides an earlier one of its type.
///
/// Most are the host's. The pipeline adds values of private types, to find its own state again.
#[derive(Clone, Default)]
pub(crate) struct Extensions(Arc<[Arc<dyn Any + Send + Sync>]>);

/// The state of one call, which all clones of its context share.
struct CallState {
    call: ToolCall,
    /// The cancel scope that has the call's timeout, if the call has one.
    timed_scope: Option<CancelScope>,
    scope: Arc<Scope>,
    /// The output streamed so far, which goes into the result if the call is stopped.
    streamed: Mutex<Recording>,
    stdout_mask: Mutex<StreamMask>,
    stderr_mask: Mutex<StreamMask>,
}

/// The error for work whose call was cancelled before the work was done.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the work was cancelled")]
#[non_exhaustive]
pub struct Cancelled;

/// Why [`ExecuteContext::ask`] got no approval.
///
/// If a tool returns it with `?`, a denial fails the call, a halt halts the run, and a cancel is
/// reported as one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// The approver denied the request, with this message.
    #[error("Approval was refused. {0}")]
    Denied(String),
    /// The approver halted the run.
    #[error(transparent)]
    Halted(Halt),
    /// The call was cancelled while it waited.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// Why [`ExecuteContext::answer_to`] got no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NoAnswer {
    /// The question was declined, with this message, which may be empty.
    #[error("The question was declined. {0}")]
    Declined(String),
    /// The question could not be put to anyone, for this reason.
    #[error("The user could not be asked: {0}.")]
    NotAsked(String),
    /// The call was cancelled while it waited.
    #[error("The question has no answer")]
    Cancelled(#[from] Cancelled),
}

impl Default for ExecuteContext {
    fn default() -> Self {
        Self::new(CallEnv::default(), ToolCall::new("", Value::Null), None)
    }
}

/// Setting up a standalone call.
impl ExecuteContext {
    /// Makes `token` cancel the calls that are made with this context.
    #[must_use]
    pub fn with_token(mut self, token: &CancellationToken) -> Self {
        self.env.cancel_scope = CancelScope::from_token(token);
        self
    }

    /// Sets the approver for calls made with this context. Without one, calls that need approval
    /// are denied.
    ///
    /// Inside a tool, this approver answers for a nested call that needs approval by its nature. A
    /// rule that asks still goes to the session's approver.
    #[must_use]
    pub fn with_approver(mut self, approver: impl Approver) -> Self {
        self.env.own_approver = Some(Arc::new(approver));
        self
    }

    /// Adds a value for [`value`](Self::value) to find.
    #[must_use]
    pub fn with_value(mut self, value: impl Any + Send + Sync) -> Self {
        self.env.extensions.insert(value);
        self
    }
}

/// Cancellation.
impl ExecuteContext {
    /// Returns the call's token. It is cancelled when the call is cancelled or times out, and at
    /// the latest when the tool has returned.
    pub fn token(&self) -> &CancellationToken {
        self.env.cancel_scope.token()
    }

    /// Returns why the token was cancelled, or `None` if it has not been.
    pub fn cancel_reason(&self) -> Option<CancelReason> {
        self.env.cancel_scope.cause().map(|cause| cause.reason)
    }

    /// Fails if the token has been cancelled. Use it in loops that await nothing.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.env.cancel_scope.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    /// Awaits `work`, or drops it when the token is cancelled. If the token is cancelled already,
    /// `work` never starts.
    pub async fn or_cancelled<F: IntoFuture>(&self, work: F) -> Result<F::Output, Cancelled> {
        self.token().run_until_cancelled(work.into_future()).await.ok_or(Cancelled)
    }

    /// Returns when the call times out. A wait for [an answer](Self::answer_to) moves that time.
    pub fn deadline(&self) -> Option<Instant> {
        self.state.timed_scope.as_ref()?.own_deadline()
    }

    /// Returns how long the tool has to return once its token has been cancelled.
    pub fn grace(&self) -> Duration {
        self.env.limits.grace
    }
}

/// Identity and the host's values.
impl ExecuteContext {
    /// Returns the session's id, or `None` if the call is standalone. A sub-agent has a session id
    /// of its own.
    pub fn session_id(&self) -> Option<SessionId> {
        self.env.session
    }

    /// Returns the id of the session that the host has opened, even in a sub-agent. It is `None` if
    /// the call is standalone.
    pub fn root_session_id(&self) -> Option<SessionId> {
        self.env.root_session
    }

    /// Returns the run's id, or `None` if the call is standalone.
    pub fn run_id(&self) -> Option<RunId> {
        self.env.run
    }

    /// Returns the call's id.
    pub fn call_id(&self) -> CallId {
        self.state.call.id
    }

    /// Returns a key that is unique to this call, for services that use one to drop repeated
    /// requests.
    pub fn idempotency_key(&self) -> String {
        self.call_id().to_string()
    }

    /// Returns the host's value of this type, such as a user or a connection pool.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.env.extensions.get()
    }
}

/// Output and questions.
impl ExecuteContext {
    /// Streams text to subscribers. If the call is stopped, its result includes what was streamed.
    pub fn stdout(&self, text: &str) {
        let text = self.state.stdout_mask.lock().push(text);
        self.stream(&text, Chunk::Stdout);
    }

    /// Like [`stdout`](Self::stdout), but for diagnostics.
    pub fn stderr(&self, text: &str) {
        let text = self.state.stderr_mask.lock().push(text);
        self.stream(&text, Chunk::Stderr);
    }

    /// Tells subscribers how far the call has got. The model does not see it.
    pub fn progress(&self, mut progress: Progress) {
        progress.message = cut(&progress.message, MAX_CHUNK_BYTES).into_owned();
        if let Some(phase) = &mut progress.phase {
            *phase = cut(phase, MAX_CHUNK_BYTES).into_owned();
        }
        self.env.emit(Chunk::Progress(progress));
    }

    /// Returns how many bytes of a result the model is shown at most.
    pub fn max_output_bytes(&self) -> usize {
        self.env.limits.output_bytes
    }

    /// Whether a person or a rule has approved this call. If so, a tool that learns only in
    /// mid-call that it would change something need not [`ask`](Self::ask).
    pub fn is_approved(&self) -> bool {
        self.env.approved
    }

    /// Returns the time by the runtime's [`Clock`], which schedules go by. Outside a session, this
    /// is the system's time.
    pub fn now(&self) -> SystemTime {
        self.env.clock.clone().unwrap_or_else(Clock::system).now()
    }

    /// Asks for approval in mid-call. The wait counts towards the call's timeout.
    pub async fn ask(&self, question: impl Into<String>) -> Result<(), AskError> {
        self.ask_approver(question.into(), Vec::new()).await
    }

    /// Like [`ask`](Self::ask), but only an approver who holds `role` can say yes.
    /// [`approve_all`](crate::AgentBuilder::approve_all) does not answer for a role.
    pub async fn ask_role(
        &self,
        role: impl Into<String>,
        question: impl Into<String>,
    ) -> Result<(), AskError> {
        self.ask_approver(question.into(), vec![role.into()]).await
    }

    async fn ask_approver(&self, question: String, roles: Vec<String>) -> Result<(), AskError> {
        let question = Some(cut(&question, self.max_output_bytes()).into_owned());
        let call = self.state.call.clone();
        let request = ApprovalRequest { call, question, preview: None, roles };
        match self.or_cancelled(self.env.decide(request)).await? {
            Decision::Approve | Decision::ApproveAlways(_) => Ok(()),
            Decision::ApproveWith(_) => {
                Err(AskError::Denied("Other arguments were asked for.".into()))
            }
            Decision::Deny(message) => Err(AskError::Denied(message)),
            Decision::Halt(message) => Err(AskError::Halted(Halt::new(message))),
        }
    }

    /// Records text that has been masked already, and emits it in chunks of a limited size.
    fn stream(&self, mut text: &str, to_chunk: fn(String) -> Chunk) {
        self.state.streamed.lock().push(text);
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(MAX_CHUNK_BYTES));
            self.env.emit(to_chunk(piece.to_owned()));
            text = rest;
        }
    }
}

/// Work that ends with the call.
impl ExecuteContext {
    /// Spawns a task that is aborted, and awaited, when the tool returns or is dropped.
    pub fn spawn<F>(&self, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.state.scope.spawn("a task", work)
    }

    /// Runs `cleanup` when the call ends, however it ends. Clean-ups run in reverse order.
    ///
    /// The call's token has been cancelled by then, so `cleanup` gets a context with a new token.
    pub fn defer<F>(&self, cleanup: impl FnOnce(Self) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let mut cx = self.clone();
        self.state.scope.defer(Box::pin(async move {
            let deadline = Instant::now().checked_add(cx.grace().saturating_add(CLEANUP_TIMEOUT));
            cx.env.cancel_scope = CancelScope::default().with_deadline(deadline);
            let _guard = cx.env.cancel_scope.cancel_on_drop();
            cleanup(cx).await;
        }));
    }

    /// Runs blocking work on a bounded pool of threads, and waits for it.
    ///
    /// A thread cannot be killed, so `work` should regularly [`check`](Self::check) the context
    /// that it is given. If the work outlasts the call, the call's result is `unknown`.
    pub async fn blocking<T, F>(&self, work: F) -> Result<T, Cancelled>
    where
        F: FnOnce(&Self) -> T + Send + 'static,
        T: Send + 'static,
    {
        // A free thread is granted even after a cancel, so that a tool can save its work.
        let permit = match BLOCKING_THREADS.try_acquire() {
            Ok(permit) => permit,
            Err(_) => self.or_cancelled(BLOCKING_THREADS.acquire()).await?.or(Err(Cancelled))?,
        };
        let scope_guard = self.state.scope.enter("a blocked thread").ok_or(Cancelled)?;

        let cx = self.clone();
        let span = tracing::Span::current();
        let thread = tokio::task::spawn_blocking(move || {
            // The permit and the membership last as long as the thread, even if nobody awaits it.
            let _guards = (permit, scope_guard);
            span.in_scope(|| work(&cx))
        });
        thread.await.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Cancelled,
        })
    }
}

impl ExecuteContext {
    pub(crate) fn new(mut env: CallEnv, call: ToolCall, deadline: Option<Instant>) -> Self {
        env.cancel_scope = env.cancel_scope.with_deadline(deadline);
        let state = Arc::new(CallState {
            call,
            timed_scope: deadline.map(|_| env.cancel_scope.clone()),
            scope: Arc::default(),
            streamed: Mutex::new(Recording::new(env.limits.output_bytes, env.output_owner)),
            stdout_mask: Mutex::default(),
            stderr_mask: Mutex::default(),
        });
        Self { env, state }
    }

    pub(crate) fn call(&self) -> &ToolCall {
        &self.state.call
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        &self.state.scope
    }

    /// Streams the text that was held back because it looked like the start of a secret.
    pub(crate) fn end_streams(&self) {
        let stdout = mem::take(&mut *self.state.stdout_mask.lock()).rest();
        let stderr = mem::take(&mut *self.state.stderr_mask.lock()).rest();
        self.stream(&stdout, Chunk::Stdout);
        self.stream(&stderr, Chunk::Stderr);
    }

    /// Returns the output streamed so far, truncated to `limit` bytes.
    pub(crate) fn streamed(&self, limit: usize) -> String {
        self.state.streamed.lock().show(limit)
    }
}

impl fmt::Debug for ExecuteContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecuteContext")
            .field("call", &self.call_id())
            .field("cancel_reason", &self.cancel_reason())
            .finish_non_exhaustive()
    }
}

impl CallEnv {
    /// Passes a chunk of output to the listener, if there is one.
    pub fn emit(&self, chunk: Chunk) {
        if let Some(listener) = &self.listener {
            listener.chunk(chunk);
        }
    }

    /// Asks the approver. Without one, the request is denied.
    pub async fn decide(&self, request: ApprovalRequest) -> Decision {
        let (own, inherited) = (self.own_approver.as_ref(), self.approver.as_ref());
        // A tool's own approver holds no role in the session.
        let approver = if request.roles.is_empty() { own.or(inherited) } else { inherited.or(own) };
        match approver {
            Some(approver) => approver.decide(request).await,
            None => Decision::Deny(NO_APPROVER.into()),
        }
    }
}

impl Extensions {
    /// Returns these values together with `overrides`, which win where both have a type.
    pub fn merged_with(&self, overrides: &Self) -> Self {
        if overrides.is_empty() {
            return self.clone();
        }
        Self(self.0.iter().chain(overrides.0.iter()).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().rev().find_map(|value| value.downcast_ref())
    }

    pub fn insert(&mut self, value: impl Any + Send + Sync) {
        let mut values = self.0.to_vec();
        values.push(Arc::new(value));
        self.0 = values.into();
    }
}
