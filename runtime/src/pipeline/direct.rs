//! Takes a call that no model makes through the pipeline: a nested call, a toolbox's call, or a
//! standalone one.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{
    caller::{Admission, Caller, NestedRequest, SessionCall, Standalone, Supervisor, ToolboxLink},
    policy::Policy,
    review::DirectReviewer,
};
use crate::{
    context::{CallEnv, ExecuteContext, OutputListener, ScopeGuard},
    hook::HookContext,
    machine::{Approval, CallFacts, CallReviewer, CallVerdict, HookVerdict, VerdictBasis},
    policy::{
        DynApprover, ExpectedFingerprints, Fingerprints, NO_APPROVER, Nature,
        note_amended_arguments,
    },
    protocol::{ApprovalRequest, CallResult, CallStatus, CancelReason, Decision, ToolCall},
    telemetry,
    tool::{DynTool, Execution, Invocation, StaleCheck},
};

/// How many calls can be above a nested call.
const MAX_DEPTH: usize = 32;

impl Execution {
    /// Runs the call with the token, approver and values of `cx`. Dropping the future cancels it.
    ///
    /// With the context of a running tool, this is a [nested call](crate::DynTool::call_with).
    pub async fn run_with(self, cx: &ExecuteContext) -> CallResult {
        let mut call = Box::new(DirectCall::new(self, cx));
        let cancel_scope = call.env.cancel_scope.clone();
        let _cancel_guard = cancel_scope.cancel_on_drop();

        let nature = match cancel_scope.token().run_until_cancelled(Box::pin(call.admit())).await {
            Some(Ok(nature)) => nature,
            Some(Err(rejection)) => return call.reject(*rejection),
            None => {
                let result = call.never_started();
                return call.finish(result);
            }
        };

        // The call gets a task of its own, so that its clean-up runs even if this future is
        // dropped.
        let span = telemetry::call_span(&Span::current(), &call.call, false);
        let task = call.run(nature, cx.scope().enter("a call of another tool"));
        tokio::spawn(task.instrument(span)).await.unwrap_or_else(|_| CallResult::lost())
    }
}

/// The result of a call that will not run.
type Rejection = Box<CallResult>;

/// A call on its way through the pipeline.
struct DirectCall {
    /// The call, with the latest of its arguments.
    call: ToolCall,
    reviewer: DirectReviewer,
    /// The arguments that the caller gave, after coercion.
    requested_arguments: Arc<Value>,
    env: CallEnv,
    hook_context: HookContext,
    /// The call that makes this one, if this one is nested.
    caller: Option<Caller>,
    toolbox: Option<ToolboxLink>,
    /// This call's own link. Its supervisor is the caller's until the call has been submitted.
    link: Caller,
    /// The session as this call sees it, from the call's submission until its result.
    session: Option<Arc<dyn SessionCall>>,
    /// Cancelled if the session gives up on the call, because its caller has ended without it.
    given_up: CancellationToken,
    /// The call's place among its caller's open calls.
    permit: Option<OwnedSemaphorePermit>,
    /// The call's turn among a toolbox's calls that run one at a time.
    exclusive_guard: Option<OwnedMutexGuard<()>>,
    /// The call's permits from its toolbox's limit on parallel calls, and from its tool's own limit.
    concurrency_permits: Vec<OwnedSemaphorePermit>,
    /// The stream on which the caller reads the call's output.
    stream: Option<Arc<dyn OutputListener>>,
    /// The fingerprints of what an approver was shown.
    fingerprints: Option<Fingerprints>,
    /// What the call's verdict rests on.
    basis: VerdictBasis,
    has_started: bool,
}

impl DirectCall {
    fn new(execution: Execution, cx: &ExecuteContext) -> Self {
        let Execution { mut tool, call, listener, extensions } = execution;
        let call = coerced(&tool, call);
        let toolbox = extensions.get::<ToolboxLink>().cloned();
        let caller = cx.value::<Caller>().cloned();
        let policy = match (&toolbox, &caller) {
            (Some(toolbox), Some(caller)) => {
                toolbox.policy.below(&caller.policy, caller.policy.agent_name().cloned())
            }
            (Some(toolbox), None) => toolbox.policy.clone(),
            (None, Some(caller)) => caller.policy.clone(),
            (None, None) => Policy::default(),
        };

        let mut env = cx.env.clone();
        env.cancel_scope = env.cancel_scope.child();
        if let Some(toolbox) = &toolbox {
            // A toolbox's agent has no name in the team, so only this tells it from another's.
            tool = tool.with_resource(toolbox.session.to_string());
            env.session = Some(toolbox.session);
            env.root_session.get_or_insert(toolbox.session);
            env.limits = policy.limits().call;
            env.extensions = toolbox.policy.values().merged_with(&env.extensions);
        }

        // The hooks see only the result as it was cut.
        env.output_owner.take_if(|_| policy.has_hooks());

        let link = match &caller {
            Some(Caller { supervisor, outermost, depth, .. }) => {
                Caller::new(policy.clone(), supervisor.clone(), outermost.clone(), depth + 1)
            }
            None => Caller::outermost(&policy, &tool, &call, &mut env),
        };
        // A nested call's stream goes to a tool's own code, and not to a subscriber.
        let stream = listener.filter(|_| caller.is_some() || !policy.without_deltas());
        let approved_caller = cx.is_approved().then(|| cx.call().clone());

        Self {
            requested_arguments: call.arguments.clone(),
            call,
            hook_context: hook_context(&policy, &env),
            reviewer: DirectReviewer {
                tool,
                policy,
                approved_caller,
                approval: Approval::NotGranted,
            },
            env,
            caller,
            toolbox,
            link,
            session: None,
            given_up: CancellationToken::new(),
            permit: None,
            exclusive_guard: None,
            concurrency_permits: Vec::new(),
            stream,
            fingerprints: None,
            basis: VerdictBasis::default(),
            has_started: false,
        }
    }

    fn never_started(&self) -> CallResult {
        let reason = self.env.cancel_scope.cause().map(|cause| cause.reason);
        CallResult::never_started(reason.unwrap_or(CancelReason::Cancelled))
    }

    /// Ends a call that will not run.
    fn reject(&mut self, mut result: CallResult) -> CallResult {
        result.mask_secrets();
        if let Some(message) = result.halt_message() {
            self.link.halt(&message);
        }
        self.finish(result)
    }

    /// Reports the result to the call's session. Without a session there is no run to halt, so a
    /// halt at any depth becomes the result of the outermost call.
    fn finish(&mut self, mut result: CallResult) -> CallResult {
        if let Some(session) = self.session.take() {
            session.finish(result.clone());
        } else if self.caller.is_none()
            && let Supervisor::Standalone(root) = &self.link.supervisor
            && let Some(message) = root.halt_message.get()
            && !matches!(result.status, CallStatus::Halted | CallStatus::Unknown)
        {
            let halted = CallResult::new(CallStatus::Halted, message.as_str());
            result = CallResult { metadata: result.metadata, ..halted };
            result.mask_secrets();
        }
        result
    }
}

/// Gives the session a result even if the caller stops waiting for the call.
impl Drop for DirectCall {
    fn drop(&mut self) {
        if let Some(session) = self.session.take() {
            session.finish(if self.has_started {
                CallResult::lost()
            } else {
                self.never_started()
            });
        }
    }
}

/// The stages before the call runs. A cancel drops them wherever they are.
impl DirectCall {
    /// Returns the call's nature once the call may start.
    async fn admit(&mut self) -> Result<Nature, Rejection> {
        if self.link.depth > MAX_DEPTH {
            let error = format!("Error: Calls cannot be nested over {MAX_DEPTH} deep.");
            return Err(CallResult::new(CallStatus::Error, error).into());
        }
        if let Some(open_calls) = self.caller.as_ref().map(|caller| caller.open_calls.clone()) {
            self.permit = open_calls.acquire_owned().await.ok();
            self.ask_caller().await?;
        }

        let DirectReviewer { tool, policy, .. } = &self.reviewer;
        let veto = match policy.before_call(Some(tool), &self.call, &self.hook_context).await {
            Some(HookVerdict::Changed(arguments)) => {
                self.call = coerced(tool, self.call.with_arguments(arguments));
                None
            }
            veto => veto,
        };

        self.basis.footprint = policy.footprint(tool, &self.call).await;

        let nature = match self.link.supervisor.clone() {
            Supervisor::Session(session) => self.admit_in_session(&*session, veto).await?,
            Supervisor::Standalone(root) => self.admit_alone(&root, veto).await?,
        };
        if let Some(toolbox) = &self.toolbox
            && (nature.takes_turns || nature.exclusive)
        {
            self.exclusive_guard = Some(toolbox.exclusive_lock.clone().lock_owned().await);
        }
        self.acquire_concurrency_permits().await;
        Ok(nature)
    }

    async fn acquire_concurrency_permits(&mut self) {
        match (&self.toolbox, &self.caller) {
            // A standalone call belongs to no agent, and has no limits.
            (None, None) => return,
            (Some(toolbox), None) => {
                let slot = toolbox.slots.clone().acquire_owned().await;
                self.concurrency_permits.extend(slot);
            }
            // A nested call runs in its caller's slot.
            (_, Some(_)) => {}
        }
        let permit = self.reviewer.tool.acquire_permit(&mut self.env).await;
        self.concurrency_permits.extend(permit);
    }

    /// Lets the toolbox or the approver that a tool brings itself answer for a nested call. That is
    /// the innermost link, so it comes first, and cannot lift a rule.
    async fn ask_caller(&mut self) -> Result<(), Rejection> {
        let own_policy = self.toolbox.as_ref().map(|toolbox| toolbox.policy.clone());
        if own_policy.is_none() && self.env.own_approver.is_none() {
            return Ok(());
        }

        let own_policy = own_policy.unwrap_or_default();
        let footprint = own_policy.footprint(&self.reviewer.tool, &self.call).await;
        let facts = CallFacts { remembered: &[], footprint: footprint.as_deref() };
        match own_policy.review(&self.reviewer.tool, &self.call, Approval::NotGranted, facts) {
            CallVerdict::Allow(_, nature) if nature.approved => {}
            CallVerdict::Ask(..) if self.env.own_approver.is_some() => {
                self.ask(self.env.own_approver.clone()).await?;
            }
            _ => return Ok(()),
        }
        self.reviewer.approval = Approval::ByCaller;
        Ok(())
    }

    /// Has the session's machine apply the rules, get approval, and say when the call may start.
    async fn admit_in_session(
        &mut self,
        session: &dyn SessionCall,
        veto: Option<HookVerdict>,
    ) -> Result<Nature, Rejection> {
        // The fingerprints are taken before anyone can see the request for approval.
        let mut fingerprints = None;
        if veto.is_none()
            && self.reviewer.tool.has_fingerprints()
            && let CallVerdict::Ask(call, _) = self.review(Approval::NotGranted)
        {
            fingerprints = Some(self.reviewer.tool.fingerprints(&call).await);
        }

        let (admission, admitted) = oneshot::channel();
        let session = session.submit(NestedRequest {
            call: self.call.clone(),
            veto,
            footprint: self.basis.footprint.clone(),
            reviewer: self.reviewer.clone(),
            hook_context: self.hook_context.clone(),
            env: self.env.clone(),
            admission,
            awaited: self.given_up.clone().drop_guard(),
        });
        self.env.approver = Some(session.clone());
        self.env.listener = Some(session.clone());
        self.link.supervisor = Supervisor::Session(session.clone());
        self.session = Some(session);

        match admitted.await {
            Ok(Admission::Start { call, nature, was_asked, basis }) => {
                self.basis = VerdictBasis { footprint: self.basis.footprint.take(), ..basis };
                self.call = call;
                if was_asked && self.fingerprints.is_none() {
                    self.fingerprints = fingerprints;
                }
                Ok(nature)
            }
            Ok(Admission::Refused(result)) => Err(result.into()),
            Err(_) => Err(self.never_started().into()),
        }
    }

    /// Applies the rules and gets approval, for a call that has no session.
    async fn admit_alone(
        &mut self,
        root: &Standalone,
        veto: Option<HookVerdict>,
    ) -> Result<Nature, Rejection> {
        let mut verdict = match veto {
            Some(veto) => veto.apply(&self.call, |_| self.review(Approval::NotGranted)),
            None => self.review(Approval::NotGranted),
        };

        if let CallVerdict::Ask(shown, _) = verdict {
            self.call = shown.clone();
            self.ask(root.approver.clone()).await?;
            self.basis.approval = Approval::Granted;
            verdict = self.review(Approval::Granted);

            let policy = &self.reviewer.policy;
            if self.call != shown
                && matches!(verdict, CallVerdict::Allow(..))
                && let Err(veto) = policy.before_amended_call(&self.call, &self.hook_context).await
            {
                verdict = veto.into();
            }
        }

        let rejection = match verdict {
            CallVerdict::Allow(call, nature) => {
                self.call = call;
                return Ok(nature);
            }
            CallVerdict::Invalid(errors) => CallResult::new(CallStatus::Error, errors),
            CallVerdict::Deny(reason) => CallResult::denied(&reason),
            CallVerdict::Halt(message) => CallResult::new(CallStatus::Halted, message),
            CallVerdict::Ask(..) | CallVerdict::StructuredOutput(_) => CallResult::denied(""),
        };
        Err(rejection.into())
    }

    fn review(&self, approval: Approval) -> CallVerdict {
        let facts = CallFacts { remembered: &[], footprint: self.basis.footprint.as_deref() };
        self.reviewer.review(&self.call, approval, facts)
    }

    /// Asks an approver about the call, and takes over the arguments that they approve.
    async fn ask(&mut self, approver: Option<Arc<dyn DynApprover>>) -> Result<(), Rejection> {
        let approver = approver.ok_or_else(|| CallResult::denied(NO_APPROVER))?;
        let DirectReviewer { tool, policy, .. } = &self.reviewer;
        if self.fingerprints.is_none() {
            self.fingerprints = Some(tool.fingerprints(&self.call).await);
        }

        let preview = policy.preview(tool, &self.call, self.env.clone()).await;
        let roles = policy.roles(tool, &self.call, self.basis.footprint.as_deref());
        let request = ApprovalRequest { call: self.call.clone(), question: None, preview, roles };
        match approver.decide(request).await {
            Decision::Approve | Decision::ApproveAlways(_) => Ok(()),
            Decision::ApproveWith(arguments) => {
                let (call, _) = tool
                    .validate(&self.call.with_arguments(arguments.into()))
                    .map_err(|invalid| CallResult::denied(&invalid.to_string()))?;
                self.call = call;
                Ok(())
            }
            Decision::Deny(message) => Err(CallResult::denied(&message).into()),
            Decision::Halt(message) => Err(CallResult::new(CallStatus::Halted, message).into()),
        }
    }
}

/// The stages from the call's start to its result.
impl DirectCall {
    /// Runs the admitted call, and shows its result to the hooks. `scope_guard` is the call's
    /// membership of its caller's scope, which keeps the caller's result from overtaking this one.
    async fn run(
        mut self: Box<Self>,
        nature: Nature,
        scope_guard: Option<ScopeGuard>,
    ) -> CallResult {
        self.has_started = true;
        let invocation = self.invocation(nature);
        let DirectReviewer { tool, policy, .. } = &self.reviewer;
        let toolbox_session = self.toolbox.as_ref().map(|toolbox| toolbox.session);
        let on_halt = |message: &str| self.link.halt(message);
        let finished = tool.run_without_actor(invocation, toolbox_session, on_halt).await;
        self.exclusive_guard = None;
        self.concurrency_permits.clear();

        let mut result = finished.result;
        if policy.has_hooks() && result.has_started() {
            let status = result.status;
            let cancel_scope = &self.env.cancel_scope;
            let hooks =
                policy.after_call(&self.call, result, &self.hook_context, cancel_scope, on_halt);
            let checked = self.given_up.run_until_cancelled(hooks).await;
            result =
                checked.unwrap_or_else(|| CallResult::withheld(status, "Its caller has ended."));
        }
        if self.call.arguments != self.requested_arguments {
            let shown = self.call.masked();
            result.output = note_amended_arguments(&shown.arguments, &result.output).into();
        }

        let result = self.finish(result);
        telemetry::end_call(&Span::current(), &result, false);
        if let Some(scope_guard) = scope_guard
            && finished.surviving_scope.is_some()
        {
            scope_guard.mark_unconfirmed("the work of another tool");
        }
        result
    }

    fn invocation(&mut self, nature: Nature) -> Invocation {
        let mut env = self.env.clone();
        env.approved = nature.approved;
        env.listener = self.stream.take().or(env.listener);
        env.extensions.insert(self.link.clone());
        let stale_check = self.fingerprints.take().map(|fingerprints| {
            let expected = ExpectedFingerprints {
                fingerprints: Arc::new(fingerprints),
                is_binding: true,
                later_calls: Vec::new(),
            };
            Box::new(StaleCheck { expected, tools: Vec::new() })
        });
        let DirectReviewer { tool, policy, .. } = &self.reviewer;
        let start_check = policy.start_check(tool, &self.call, self.basis.clone());
        Invocation { call: self.call.clone(), nature, env, stale_check, start_check }
    }
}

/// Coerces a call's arguments to its tool's schema. Invalid ones are left for the review to report.
fn coerced(tool: &DynTool, call: ToolCall) -> ToolCall {
    tool.validate(&call).map_or(call, |(valid_call, _)| valid_call)
}

/// Returns the context for a call's hooks. A call outside a session or a run gets fresh ids.
fn hook_context(policy: &Policy, env: &CallEnv) -> HookContext {
    let fresh = HookContext::default();
    HookContext {
        session: env.session.unwrap_or(fresh.session),
        root_session: env.root_session.unwrap_or(fresh.root_session),
        run: env.run.unwrap_or(fresh.run),
        agent_name: policy.agent_name().cloned(),
        call: None,
        extensions: env.extensions.clone(),
    }
}
