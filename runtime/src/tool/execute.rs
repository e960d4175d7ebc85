//! Runs one call to its end. Every call goes through here, whether it comes from a session, a
//! toolbox or the host.

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{
    task::{JoinError, JoinHandle},
    time::{Instant, timeout_at},
};

use super::{
    checkpoint::take_checkpoint,
    definition::ToolDefinition,
    dyn_tool::DynTool,
    handler::{HandlerKind, HandlerResult, Instance},
    output::{Output, ToolError},
};
#[cfg(feature = "test-util")]
use crate::context::probe;
use crate::{
    checkpoint::CallCheckpoints,
    context::{CLEANUP_TIMEOUT, CallEnv, CancelScope, ExecuteContext, Scope},
    policy::{ExpectedFingerprints, Fingerprints, Nature, fingerprint::are_unavailable},
    protocol::{
        CallResult, CallStatus, CancelReason, DURATION_KEY, TRANSACTION_KEY, ToolCall, Transaction,
    },
    recording::cut_and_save,
    sys::panic::panic_message,
    text::{
        secret::mask_json,
        truncate::{cut, fit},
    },
};

/// A call that has been validated and approved.
pub(crate) struct Invocation {
    pub call: ToolCall,
    pub nature: Nature,
    pub env: CallEnv,
    pub stale_check: Option<Box<StaleCheck>>,
    pub start_check: Option<StartCheck>,
}

/// Has the policy look at a call's paths just before the call runs. It fails with the result of a
/// call that must not run. If the call got a new verdict, it says whether that one approves it.
pub(crate) type StartCheck =
    Box<dyn FnOnce() -> BoxFuture<'static, Result<Option<bool>, Box<CallResult>>> + Send + Sync>;

/// Checks that what a call would change is still as it was when approval was requested.
pub(crate) struct StaleCheck {
    pub expected: ExpectedFingerprints,
    /// The tools of `expected.later_calls`, which take those calls' fingerprints.
    pub tools: Vec<DynTool>,
}

impl StaleCheck {
    /// Takes the fingerprints of the batch's later calls.
    async fn later_fingerprints(&self) -> Fingerprints {
        let mut fingerprints = Fingerprints::new();
        for call in &self.expected.later_calls {
            if let Some(tool) = self.tools.iter().find(|tool| tool.name() == &*call.tool) {
                fingerprints.extend(tool.fingerprints(call).await);
            }
        }
        fingerprints
    }

    /// Returns the result for a call that must not run, given its `current` fingerprints.
    fn rejection(&self, call: &ToolCall, current: &Fingerprints) -> Option<CallResult> {
        if !self.expected.is_binding {
            return None;
        }
        if are_unavailable(&self.expected.fingerprints, call.id)
            || are_unavailable(current, call.id)
        {
            return Some(CallResult::unverified());
        }
        let stale = self.expected.stale(current);
        (!stale.is_empty()).then(|| CallResult::stale(&stale))
    }
}

/// Where a call comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallOrigin {
    Session,
    /// A toolbox's calls share per-session state, but cannot run in the background.
    Toolbox,
    /// A standalone call of a per-session tool gets an instance for itself alone.
    Standalone,
}

/// A call's result, with what its supervisor needs to know.
pub(crate) struct FinishedCall {
    pub result: CallResult,
    /// The call's scope, if some of its work was not seen to end.
    pub surviving_scope: Option<Arc<Scope>>,
    /// The new fingerprints of things that the call has changed, and that its batch relies on.
    pub changed_fingerprints: Fingerprints,
}

impl From<CallResult> for FinishedCall {
    fn from(result: CallResult) -> Self {
        Self { result, surviving_scope: None, changed_fingerprints: Fingerprints::new() }
    }
}

/// How the tool's own code ended.
enum HandlerExit {
    Returned(Output),
    Failed(ToolError),
    Panicked(String),
    /// It was aborted, or did not return within its grace period.
    Dropped,
}

impl HandlerExit {
    /// Whether the instance may have been left in a broken state, and so must be replaced.
    fn loses_instance(&self, kind: HandlerKind) -> bool {
        match self {
            Self::Panicked(_) => matches!(kind, HandlerKind::Shared | HandlerKind::PerSession),
            Self::Dropped => kind == HandlerKind::PerSession,
            Self::Returned(_) | Self::Failed(_) => false,
        }
    }
}

impl From<Result<HandlerResult, JoinError>> for HandlerExit {
    fn from(joined: Result<HandlerResult, JoinError>) -> Self {
        match joined {
            Ok(Ok(output)) => Self::Returned(output),
            Ok(Err(error)) => Self::Failed(error),
            Err(error) if error.is_panic() => Self::Panicked(panic_message(error.into_panic())),
            Err(_) => Self::Dropped,
        }
    }
}

/// Runs a call, and returns only when all the work that it started has ended or been given up on.
///
/// `on_halt` is called if the tool halts, and `on_instance_lost` if the instance must not be used
/// again. Both are called before the clean-up, because other calls keep running during it.
pub(super) async fn execute(
    tool: &ToolDefinition,
    instance: Arc<dyn Instance>,
    mut invocation: Invocation,
    origin: CallOrigin,
    on_halt: impl FnOnce(&str),
    on_instance_lost: impl FnOnce(),
) -> FinishedCall {
    let Some(check) = invocation.stale_check.take() else {
        return run(tool, instance, invocation, origin, on_halt, on_instance_lost).await;
    };

    // Few calls get this far, so the futures below are boxed to keep every call's task small.
    let call = invocation.call.clone();
    let cancel_scope = invocation.env.cancel_scope.clone();
    let later_and_own = async || (check.later_fingerprints().await, tool.fingerprints(&call).await);
    let take_fingerprints = || Box::pin(cancel_scope.token().run_until_cancelled(later_and_own()));

    let (mut before, own) = take_fingerprints().await.unwrap_or_default();
    if let Some(result) = check.rejection(&call, &own) {
        return result.into();
    }
    before.extend(own);

    let finished =
        Box::pin(run(tool, instance, invocation, origin, on_halt, on_instance_lost)).await;

    let (mut after, own) = take_fingerprints().await.unwrap_or_default();
    after.extend(own);
    FinishedCall { changed_fingerprints: check.expected.renewed(&before, after), ..finished }
}

/// Does the work of [`execute`], apart from the fingerprints.
async fn run(
    tool: &ToolDefinition,
    instance: Arc<dyn Instance>,
    Invocation { call, nature, mut env, start_check, .. }: Invocation,
    origin: CallOrigin,
    on_halt: impl FnOnce(&str),
    on_instance_lost: impl FnOnce(),
) -> FinishedCall {
    if let Some(check) = start_check {
        match env.cancel_scope.token().run_until_cancelled(check()).await {
            Some(Ok(Some(approved))) => env.approved = approved,
            Some(Ok(None)) | None => {}
            Some(Err(result)) => {
                if let Some(message) = result.halt_message() {
                    on_halt(&message);
                }
                return (*result).into();
            }
        }
    }
    // The checkpoint's futures are boxed, to keep the task of a call without one small.
    let mut checkpoint = None;
    if tool.root.is_some()
        && !nature.only_reads()
        && env.extensions.get::<CallCheckpoints>().is_some()
    {
        checkpoint = Box::pin(take_checkpoint(tool, &call, &mut env)).await;
    }
    if let Some(cause) = env.cancel_scope.cause() {
        return CallResult::never_started(cause.reason).into();
    }

    let started = Instant::now();
    let kind = tool.factory.kind;
    let grace = env.limits.grace;
    let timeout = call_timeout(tool, &nature, env.limits.timeout, origin);
    // An uninterruptible call gets a root of its own, which no cancel from above reaches.
    let cancel_scope =
        if nature.uninterruptible { CancelScope::default() } else { env.cancel_scope.child() };
    env.cancel_scope = cancel_scope.clone();
    let arguments = match tool.without_runtime_parameters(&call.arguments) {
        Cow::Borrowed(_) => call.arguments.clone(),
        Cow::Owned(arguments) => arguments.into(),
    };
    let cx = ExecuteContext::new(env, call, started.checked_add(timeout));
    let scope = cx.scope();

    let code = instance.clone().call(arguments, cx.clone());
    #[cfg(feature = "test-util")]
    let code = probe::watch(&cx, nature, code);
    // The tool gets a task of its own, so that it can be timed out even if it blocks its thread.
    let mut task = scope.spawn("the tool's own code", code);
    let exit = wait_for_handler(&mut task, kind, &cancel_scope, grace).await;
    let cause = cancel_scope.cancel(CancelReason::Returned);

    if let HandlerExit::Failed(error) = &exit
        && let Some(message) = error.halt()
    {
        on_halt(message);
    }
    let is_instance_lost = exit.loses_instance(kind);
    if is_instance_lost {
        on_instance_lost();
    }

    // End all that the call has started. That includes its instance if no call will use it again,
    // and its transaction if the call was cancelled.
    let closes_instance =
        kind == HandlerKind::PerSession && (is_instance_lost || origin == CallOrigin::Standalone);
    let is_cancelled = matches!(cause.reason, CancelReason::Cancelled | CancelReason::Halted);
    let had_transaction = instance.in_transaction();
    if closes_instance {
        scope.defer(instance.clone().close());
    } else if had_transaction && is_cancelled {
        scope.defer(instance.clone().roll_back());
    }
    let grace_end = Instant::now().max(cause.at + grace);
    let survivors = scope.close(grace_end + CLEANUP_TIMEOUT / 2, grace_end + CLEANUP_TIMEOUT).await;
    let duration = started.elapsed();
    let changes = match checkpoint {
        Some(checkpoint) => Box::pin(checkpoint.compare()).await,
        None => None,
    };

    let mut builder = ResultBuilder::new(exit, cause.reason, timeout);
    if is_instance_lost {
        builder.note_lost_instance();
    }
    if had_transaction {
        let is_open = !closes_instance && instance.in_transaction();
        builder.note_transaction(if is_open { Transaction::Open } else { Transaction::RolledBack });
    }
    if !survivors.is_empty() {
        builder.note_survivors(&survivors);
        #[cfg(feature = "test-util")]
        if let Some(probe) = probe::current() {
            probe.note_survivors(&cx, &survivors);
        }
    }
    let mut result = builder.finish(&cx, duration);
    if let Some(changes) = changes {
        result.set_changes(changes);
        result.output = cut(&result.output, cx.max_output_bytes()).into();
    }
    FinishedCall {
        result,
        surviving_scope: (!survivors.is_empty()).then(|| scope.clone()),
        changed_fingerprints: Fingerprints::new(),
    }
}

/// Returns how long a call may run. `default` is the timeout of its agent or its caller.
fn call_timeout(
    tool: &ToolDefinition,
    nature: &Nature,
    default: Duration,
    origin: CallOrigin,
) -> Duration {
    // A call with `keep` runs until it is cancelled. If it is uninterruptible it still needs its
    // timeout, because nothing else could end it.
    if nature.keep && origin == CallOrigin::Session && !nature.uninterruptible {
        return Duration::MAX;
    }
    tool.timeout.unwrap_or(default).min(nature.timeout.unwrap_or(Duration::MAX))
}

/// Waits for the tool's own code to end. After a cancel or a timeout, it waits only for the grace
/// period.
async fn wait_for_handler(
    task: &mut JoinHandle<HandlerResult>,
    kind: HandlerKind,
    cancel_scope: &CancelScope,
    grace: Duration,
) -> HandlerExit {
    let cause = tokio::select! {
        biased;
        joined = &mut *task => return joined.into(),
        cause = cancel_scope.cancelled() => cause,
        () = cancel_scope.expired() => cancel_scope.cancel(CancelReason::TimedOut),
    };

    // A plain function cannot notice the cancel, so a grace period would be of no use to it.
    if kind == HandlerKind::Plain {
        task.abort();
    }
    timeout_at(cause.at + grace, task).await.map_or(HandlerExit::Dropped, HandlerExit::from)
}

/// Assembles a call's result from the tool's output and the runtime's notes.
struct ResultBuilder {
    status: CallStatus,
    /// The lines of the result's text. The runtime's notes come before the tool's own output.
    lines: Vec<String>,
    output: Output,
    /// The tool had no chance to put what it streamed into its result, so that is added here.
    includes_streamed: bool,
}

impl ResultBuilder {
    /// Decides the status. Completed work is `ok` and a halt is `halted`, even after a cancel. Any
    /// other failure of a call that was stopped is put down to the `reason` for stopping it.
    fn new(exit: HandlerExit, reason: CancelReason, timeout: Duration) -> Self {
        let was_stopped = reason != CancelReason::Returned;
        let mut status = CallStatus::Error;
        let mut lines = Vec::new();
        let mut output = None;
        match exit {
            HandlerExit::Returned(returned) => {
                status = CallStatus::Ok;
                output = Some(returned);
            }
            HandlerExit::Failed(mut error) => {
                output = error.partial.take().map(|partial| *partial);
                if let Some(message) = error.halt() {
                    status = CallStatus::Halted;
                    lines.push(message.to_owned());
                } else if error.is_unconfirmed {
                    status = CallStatus::Unknown;
                    lines.push(error.to_string());
                } else if !(was_stopped && error.is_cancelled()) {
                    lines.push(format!("Error: {error}"));
                }
            }
            HandlerExit::Panicked(message) => lines.push(format!("The tool panicked: {message}")),
            HandlerExit::Dropped => {}
        }

        let has_failed = status == CallStatus::Error;
        let includes_streamed = has_failed && (was_stopped || output.is_none());
        if has_failed && was_stopped {
            status = reason.status();
            let after = match reason {
                CancelReason::TimedOut => format!(" after {timeout:?}"),
                _ => String::new(),
            };
            let note = format!("{reason}{after}. It was stopped midway, and may have had effects.");
            lines.insert(0, note);
        }
        Self { status, lines, output: output.unwrap_or_default(), includes_streamed }
    }

    fn note_lost_instance(&mut self) {
        self.lines.push("The tool was restarted, and has lost its state.".into());
    }

    fn note_transaction(&mut self, transaction: Transaction) {
        let line = match transaction {
            Transaction::Open => "A transaction is open. End it with COMMIT or ROLLBACK.",
            Transaction::RolledBack => "The open transaction was rolled back.",
        };
        self.lines.push(line.into());
        self.output.metadata.insert(TRANSACTION_KEY.into(), serde_json::json!(transaction));
    }

    /// Makes the result `unknown`, because this work was not seen to end.
    fn note_survivors(&mut self, survivors: &[&str]) {
        self.status = CallStatus::Unknown;
        self.lines.push(format!(
            "The end of the call's work could not be confirmed, and it may yet take effect. \
             Not seen to end: {}.",
            survivors.join(", ")
        ));
    }

    /// Builds the result, with its secrets masked and its size limited.
    fn finish(mut self, cx: &ExecuteContext, duration: Duration) -> CallResult {
        cx.end_streams();
        self.lines.push(self.output.take_text());
        if self.includes_streamed {
            const HEADING: &str = "Output so far:\n";
            let limit = cx.max_output_bytes();
            let used = self.lines.iter().map(|line| line.len() + 1).sum::<usize>() + HEADING.len();
            let streamed = cx.streamed(limit - used.min(limit / 2));
            if !streamed.is_empty() {
                self.lines.push(format!("{HEADING}{streamed}"));
            }
        }
        self.lines.retain(|line| !line.is_empty());
        let text = if self.lines.is_empty() { "(no output)".into() } else { self.lines.join("\n") };

        let Output { mut data, mut metadata, images, .. } = self.output;
        fit(&mut data, cx.max_output_bytes());
        for value in metadata.values_mut() {
            mask_json(value);
        }
        metadata.insert(DURATION_KEY.into(), (duration.as_millis() as u64).into());

        let text = cut_and_save(&text, cx.max_output_bytes(), cx.env.output_owner);
        CallResult { data, metadata, images, ..CallResult::new(self.status, text) }
    }
}
