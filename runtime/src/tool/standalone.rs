//! Calls that no model makes, and that run without the tool's actor.
//!
//! This file has the call and its output. `Execution::run_with` is in `pipeline/direct.rs`, which
//! takes the call through the hooks, the rules and approval.

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
};

use futures::Stream;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::{
    definition::InvalidArguments,
    dyn_tool::DynTool,
    execute::{CallOrigin, FinishedCall, Invocation, execute},
};
use crate::{
    context::{CallEnv, ExecuteContext, Extensions, OutputListener},
    protocol::{CallResult, Chunk, Progress, SessionId, ToolCall},
};

/// The maximum number of chunks that wait for a slow reader.
const MAX_BUFFERED_CHUNKS: usize = 256;

impl DynTool {
    /// Validates the arguments, and returns a call that can be run once.
    pub fn execution(&self, arguments: Value) -> Result<Execution, InvalidArguments> {
        let (call, _) = self.validate(&ToolCall::new(self.name(), arguments))?;
        Ok(Execution::new(self, call))
    }

    /// Validates and runs a call with the default context. A call that needs approval is denied.
    pub async fn call(&self, arguments: Value) -> CallResult {
        self.call_with(arguments, &ExecuteContext::default()).await
    }

    /// Validates and runs a call with the token, approver and values of `cx`.
    ///
    /// With the context of a running tool, this makes a *nested call*. It passes the agent's hooks
    /// and rules, has its own events, and can be cancelled alone. If it halts, so does the run.
    pub async fn call_with(&self, arguments: Value, cx: &ExecuteContext) -> CallResult {
        Execution::new(self, ToolCall::new(self.name(), arguments)).run_with(cx).await
    }

    /// Waits until the tool's concurrency limit, if it has one, allows a nested or toolbox call.
    pub(crate) async fn acquire_permit(&self, env: &mut CallEnv) -> Option<OwnedSemaphorePermit> {
        self.inner.actors.acquire_permit(env).await
    }

    /// Rolls back the transaction that calls [without the actor](Self::run_without_actor) have
    /// left open.
    pub(crate) async fn roll_back_without_actor(&self, toolbox_session: SessionId) {
        let (definition, instances) = (&self.inner.definition, &self.inner.standalone_instances);
        let instance = instances.lock().get_or_create(definition, Some(toolbox_session));
        if instance.in_transaction() {
            instance.roll_back().await;
        }
    }

    /// Runs a call that the pipeline has admitted. `toolbox_session` is the id under which a
    /// toolbox keeps its per-session state.
    pub(crate) async fn run_without_actor(
        &self,
        invocation: Invocation,
        toolbox_session: Option<SessionId>,
        on_halt: impl FnOnce(&str),
    ) -> FinishedCall {
        let definition = &self.inner.definition;
        let instances = &self.inner.standalone_instances;
        let instance = instances.lock().get_or_create(definition, toolbox_session);
        let origin =
            if toolbox_session.is_some() { CallOrigin::Toolbox } else { CallOrigin::Standalone };
        let evict = || instances.lock().evict(&instance, toolbox_session);
        execute(definition, instance.clone(), invocation, origin, on_halt, evict).await
    }
}

/// A validated call that has not run yet.
///
/// ```
/// use haltable::{DynTool, ExecuteContext, tool::{Arguments, Chunk}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let ping = async |_: Arguments, cx: ExecuteContext| Ok(cx.stdout("pong"));
/// let mut execution = DynTool::declare("ping", ping).build()?.execution(serde_json::json!({}))?;
///
/// let mut output = execution.output();
/// let running = tokio::spawn(execution.run());
/// assert_eq!(output.next().await, Some(Chunk::Stdout("pong".into())));
/// assert_eq!(running.await?.status, haltable::CallStatus::Ok);
/// # Ok(()) }
/// ```
#[must_use = "an execution does nothing until it is run"]
pub struct Execution {
    pub(crate) tool: DynTool,
    pub(crate) call: ToolCall,
    pub(crate) listener: Option<Arc<dyn OutputListener>>,
    /// Holds the pipeline's link to a toolbox, if the call is a toolbox's.
    pub(crate) extensions: Extensions,
}

impl Execution {
    fn new(tool: &DynTool, call: ToolCall) -> Self {
        Self { tool: tool.clone(), call, listener: None, extensions: Extensions::default() }
    }

    /// Returns the arguments, after they have been coerced to the tool's schema.
    pub fn arguments(&self) -> &Value {
        &self.call.arguments
    }

    /// Returns a stream of the call's output. If this is called twice, only the last stream gets
    /// any.
    pub fn output(&mut self) -> OutputStream {
        let (sender, chunks) = mpsc::channel(MAX_BUFFERED_CHUNKS);
        let missed = Arc::new(AtomicU64::new(0));
        self.listener = Some(Arc::new(OutputSender { chunks: sender, missed: missed.clone() }));
        OutputStream { chunks, missed }
    }

    /// Runs the call with the default context. If it needs approval, it is denied.
    pub async fn run(self) -> CallResult {
        self.run_with(&ExecuteContext::default()).await
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution").field("tool", &self.tool.name()).finish_non_exhaustive()
    }
}

/// The sending side of an [`OutputStream`].
struct OutputSender {
    chunks: mpsc::Sender<Chunk>,
    missed: Arc<AtomicU64>,
}

impl OutputListener for OutputSender {
    fn chunk(&self, chunk: Chunk) {
        if self.chunks.try_send(chunk).is_err() {
            self.missed.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// The output of an [`Execution`]. The stream ends when the call does.
///
/// A call never waits for its reader. A reader that falls 256 chunks behind misses further ones.
/// When it has caught up, it gets a progress chunk whose phase is `lagged`.
#[derive(Debug)]
pub struct OutputStream {
    chunks: mpsc::Receiver<Chunk>,
    missed: Arc<AtomicU64>,
}

impl OutputStream {
    /// Returns the next chunk, or `None` at the end.
    pub async fn next(&mut self) -> Option<Chunk> {
        futures::StreamExt::next(self).await
    }
}

impl Stream for OutputStream {
    type Item = Chunk;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Chunk>> {
        if self.chunks.is_empty() {
            let missed = self.missed.swap(0, Ordering::Relaxed);
            if missed > 0 {
                let notice = Progress::new(format!("{missed} chunks were missed")).phase("lagged");
                return Poll::Ready(Some(Chunk::Progress(notice)));
            }
        }
        self.chunks.poll_recv(context)
    }
}
