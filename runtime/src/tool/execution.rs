//! Calling a tool with no agent, model or actor.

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
use tokio::sync::mpsc;
use tracing::{Instrument, Span};

use super::{
    built::DynTool,
    definition::InvalidArguments,
    execute::{Job, execute},
};
use crate::{
    approval::{ApprovalRequest, Decision, amendment, denial},
    context::{ExecuteContext, Listener},
    event::{Chunk, Progress},
    message::ToolCall,
    outcome::{CallResult, CallStatus, CancelReason},
    policy::Nature,
    span,
    unwind::lock,
};

/// The most chunks that wait for a slow reader.
const BUFFERED_CHUNKS: usize = 256;

impl DynTool {
    /// Validates the arguments, and gives a call that can be run once.
    pub fn execution(&self, arguments: Value) -> Result<Execution, InvalidArguments> {
        let (call, nature) = self.validate(&ToolCall::new(self.name(), arguments))?;
        Ok(Execution { tool: self.clone(), call, nature, listener: None })
    }

    /// Validates and runs a call, with the default context. One that needs approval is denied.
    pub async fn call(&self, arguments: Value) -> CallResult {
        self.call_with(arguments, &ExecuteContext::default()).await
    }

    /// Validates and runs a call, with the token, approver and values of `cx`.
    ///
    /// Inside another tool this is that tool's own work: the agent's rules and hooks do not see it.
    pub async fn call_with(&self, arguments: Value, cx: &ExecuteContext) -> CallResult {
        match self.execution(arguments) {
            Ok(execution) => execution.run_with(cx).await,
            Err(invalid) => CallResult::new(CallStatus::Error, invalid.to_string()),
        }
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
    tool: DynTool,
    call: ToolCall,
    nature: Nature,
    listener: Option<Arc<dyn Listener>>,
}

impl Execution {
    /// The arguments, as they were mended.
    pub fn arguments(&self) -> &Value {
        &self.call.arguments
    }

    /// The call's output as it comes. Only the stream that was taken last gets any.
    pub fn output(&mut self) -> OutputStream {
        let (sender, chunks) = mpsc::channel(BUFFERED_CHUNKS);
        let missed = Arc::new(AtomicU64::new(0));
        self.listener = Some(Arc::new((sender, missed.clone())));
        OutputStream { chunks, missed }
    }

    /// Runs the call with the default context. If it needs approval, it is denied.
    pub async fn run(self) -> CallResult {
        self.run_with(&ExecuteContext::default()).await
    }

    /// Runs the call with the token, approver and values of `cx`. Dropping the future cancels it.
    pub async fn run_with(mut self, cx: &ExecuteContext) -> CallResult {
        let asked = self.call.arguments.clone();
        if let Err(refused) = self.approve(cx).await {
            return refused;
        }
        let Self { tool, call, nature, listener } = self;
        let arguments = call.arguments.clone();
        let span = span::call(&Span::current(), &call, false);
        let mut caller = cx.caller.clone();
        caller.stop = caller.stop.child();
        caller.listener = listener.or(caller.listener);
        let _guard = caller.stop.on_drop();

        // A task of its own, so that the clean-up runs even if this future is dropped.
        let member = cx.scope().enter("a call of another tool");
        let supervise = async move {
            let (built, job) = (&tool.0, Job { call, nature, caller });
            let instance = lock(&built.standalone).lend(&built.definition, None);
            let ended = execute(&built.definition, instance.clone(), job, true, |_| {}).await;
            if ended.instance_lost {
                lock(&built.standalone).retire(&instance, None);
            }
            if let Some(member) = member.filter(|_| ended.survivors.is_some()) {
                member.lose("the work of another tool");
            }
            span::end_call(&Span::current(), &ended.result, false);
            ended.result
        };
        let mut result = tokio::spawn(supervise.instrument(span))
            .await
            .unwrap_or_else(|_| CallResult::vanished());
        if arguments != asked {
            result.output = amendment(&arguments, &result.output).into();
        }
        result
    }

    /// Gets approval if the call needs it, or gives the result of a call that will not run.
    async fn approve(&mut self, cx: &ExecuteContext) -> Result<(), CallResult> {
        if !self.nature.needs_approval() {
            return Ok(());
        }
        let ask = async {
            let preview = self.tool.preview(&self.call.arguments).await;
            cx.caller
                .decide(ApprovalRequest { call: self.call.clone(), question: None, preview })
                .await
        };
        match cx.or_cancelled(ask).await {
            Ok(Decision::Approve) => Ok(()),
            Ok(Decision::ApproveWith(arguments)) => {
                let checked = self.tool.validate(&self.call.with_arguments(arguments.into()));
                let refuse = |faults: InvalidArguments| {
                    CallResult::new(CallStatus::Denied, denial(&faults.to_string()))
                };
                (self.call, self.nature) = checked.map_err(refuse)?;
                Ok(())
            }
            Ok(Decision::Deny(message)) => {
                Err(CallResult::new(CallStatus::Denied, denial(&message)))
            }
            Ok(Decision::Halt(message)) => Err(CallResult::new(CallStatus::Halted, message)),
            Err(_) => Err(CallResult::never_started(
                cx.cancel_reason().unwrap_or(CancelReason::Cancelled),
            )),
        }
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution").field("tool", &self.tool.name()).finish_non_exhaustive()
    }
}

impl Listener for (mpsc::Sender<Chunk>, Arc<AtomicU64>) {
    fn chunk(&self, chunk: Chunk) {
        if self.0.try_send(chunk).is_err() {
            self.1.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// The output of an [`Execution`]. It ends with the call.
///
/// A call never waits for its reader. One that falls 256 chunks behind misses the next ones, and
/// gets a status whose phase is `lagged` when it has caught up.
#[derive(Debug)]
pub struct OutputStream {
    chunks: mpsc::Receiver<Chunk>,
    missed: Arc<AtomicU64>,
}

impl OutputStream {
    /// The next chunk, or `None` at the end.
    pub async fn next(&mut self) -> Option<Chunk> {
        futures::StreamExt::next(self).await
    }
}

impl Stream for OutputStream {
    type Item = Chunk;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Chunk>> {
        if self.chunks.is_empty()
            && let missed @ 1.. = self.missed.swap(0, Ordering::Relaxed)
        {
            let notice = Progress::new(format!("{missed} chunks were missed")).phase("lagged");
            return Poll::Ready(Some(Chunk::Status(notice)));
        }
        self.chunks.poll_recv(context)
    }
}
