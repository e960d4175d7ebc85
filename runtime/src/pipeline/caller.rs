//! What a call that no model makes inherits from the tool or the toolbox that makes it.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio_util::sync::DropGuard;

use super::{
    policy::{ApprovalMode, Policy},
    review::DirectReviewer,
};
use crate::{
    context::{CallEnv, CancelScope, NoAnswer, OutputListener},
    error::Error,
    hook::HookContext,
    machine::{HookVerdict, NewWait, Plan, VerdictBasis},
    policy::{DynApprover, Footprint, NO_APPROVER, Nature},
    protocol::{
        ApprovalRequest, CallResult, CancelReason, Charge, Decision, MessageId, Question,
        RequestId, Schedule, SessionId, ToolCall,
    },
    store::DynStore,
    tool::DynTool,
};

/// How many nested calls one call can have open. Further ones wait.
const MAX_OPEN_CALLS: usize = 1024;

/// A running call's link in the chain, which its nested calls find among its context's values.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(super) policy: Policy,
    pub(super) supervisor: Supervisor,
    /// The cancel scope of the outermost call, which a halt at any depth cancels.
    pub(super) outermost: CancelScope,
    /// How many calls are above this one.
    pub(super) depth: usize,
    pub(super) open_calls: Arc<Semaphore>,
}

/// Whoever approves a call's nested calls, and is told of their halts.
#[derive(Clone)]
pub(super) enum Supervisor {
    Session(Arc<dyn SessionCall>),
    Standalone(Arc<Standalone>),
}

/// Stands in for the session of a call that the host makes itself, alone or through a toolbox.
#[derive(Default)]
pub(super) struct Standalone {
    pub approver: Option<Arc<dyn DynApprover>>,
    /// The message of the first halt, which becomes the outermost call's result.
    pub halt_message: OnceLock<String>,
    /// A tool has tried something that works only in a session.
    pub has_lacked_session: AtomicBool,
}

/// A session, as one of its calls sees it.
pub(crate) trait SessionCall: DynApprover + OutputListener {
    /// Hands the session a call that this one makes, and returns the session as that call sees it.
    /// The new call must be [finished](Self::finish), whether or not it is admitted.
    fn submit(&self, request: NestedRequest) -> Arc<dyn SessionCall>;

    /// Asks the run's budgets to admit a model request. The request must be
    /// [ended](Self::end_request), whether or not it is admitted.
    fn begin_request(&self, id: RequestId) -> oneshot::Receiver<Result<(), String>>;

    fn end_request(&self, id: RequestId, charge: Option<Charge>);

    /// Returns the id for the next thing that this call sets up.
    fn next_plan_id(&self) -> MessageId;

    /// Has the session store a plan. The reply has the schedule, if the plan adds one.
    fn plan(&self, plan: Plan) -> oneshot::Receiver<Result<Option<Schedule>, Error>>;

    fn schedules(&self) -> oneshot::Receiver<Result<Vec<Schedule>, Error>>;

    /// Makes the call wait once its tool has returned, or says why it cannot.
    fn wait_for(&self, wait: NewWait) -> Result<(), &'static str>;

    /// Asks the user while the call's tool runs. Dropping the future withdraws the question.
    fn ask(&self, question: Question) -> BoxFuture<'_, Result<Value, NoAnswer>>;

    /// Returns the store that has the notes and the other sessions.
    fn store(&self) -> Arc<dyn DynStore>;

    /// Halts the run. The call's result follows.
    fn halt(&self, message: &str);

    fn finish(&self, result: CallResult);
}

/// A nested call that has passed the hooks, on its way to its session.
pub(crate) struct NestedRequest {
    pub call: ToolCall,
    /// The hooks' veto, if there is one. The call has their changes already.
    pub veto: Option<HookVerdict>,
    pub footprint: Option<Arc<Footprint>>,
    pub reviewer: DirectReviewer,
    pub hook_context: HookContext,
    /// The call's environment, with its own cancel scope.
    pub env: CallEnv,
    pub admission: oneshot::Sender<Admission>,
    /// The session holds this for as long as it waits for the call's result.
    pub awaited: DropGuard,
}

/// Whether a call runs.
pub(crate) enum Admission {
    Start {
        call: ToolCall,
        nature: Nature,
        /// Whether an approver was asked, so that the call is held to what they were shown.
        was_asked: bool,
        basis: VerdictBasis,
    },
    /// The call does not run, and has this result.
    Refused(CallResult),
}

/// What a toolbox's calls inherit from the toolbox and its agent.
#[derive(Clone)]
pub(crate) struct ToolboxLink {
    pub policy: Policy,
    /// The id under which the tools keep their per-session state.
    pub session: SessionId,
    /// Held by each call that is exclusive or uses per-session state, so that they run one at a
    /// time.
    pub exclusive_lock: Arc<Mutex<()>>,
    /// Enforces the agent's limit on parallel calls.
    pub slots: Arc<Semaphore>,
}

impl Caller {
    /// Creates the link of a call that a session's model has made.
    pub fn in_session(policy: Policy, call: Arc<dyn SessionCall>, scope: CancelScope) -> Self {
        Self::new(policy, Supervisor::Session(call), scope, 0)
    }

    /// Returns the link of a call that the host makes itself, and gives the call its approver: that of
    /// its context, or else its agent's.
    pub fn outermost(policy: &Policy, tool: &DynTool, call: &ToolCall, env: &mut CallEnv) -> Self {
        let approver = env.own_approver.take().or_else(|| policy.approvals().approver().cloned());
        let approves_questions = matches!(policy.approvals(), ApprovalMode::AllApproved)
            && policy.roles(tool, call, None).is_empty();
        if approves_questions {
            let for_roles = approver.clone();
            env.approver = Some(Arc::new(move |request: ApprovalRequest| {
                let for_roles = for_roles.clone();
                async move {
                    match for_roles {
                        _ if request.roles.is_empty() => Decision::Approve,
                        Some(approver) => approver.decide(request).await,
                        None => Decision::Deny(NO_APPROVER.into()),
                    }
                }
            }));
        } else {
            env.approver.clone_from(&approver);
        }

        let root = Standalone { approver, ..Standalone::default() };
        Self::new(
            policy.clone(),
            Supervisor::Standalone(Arc::new(root)),
            env.cancel_scope.clone(),
            0,
        )
    }

    pub(super) fn new(
        policy: Policy,
        supervisor: Supervisor,
        outermost: CancelScope,
        depth: usize,
    ) -> Self {
        let open_calls = Arc::new(Semaphore::new(MAX_OPEN_CALLS));
        Self { policy, supervisor, outermost, depth, open_calls }
    }

    /// Whether this call has no session, and it or a call below it has needed one.
    pub fn has_lacked_session(&self) -> bool {
        match &self.supervisor {
            Supervisor::Session(_) => false,
            Supervisor::Standalone(root) => root.has_lacked_session.load(Ordering::Relaxed),
        }
    }

    /// Halts the run on behalf of this call.
    pub(super) fn halt(&self, message: &str) {
        match &self.supervisor {
            Supervisor::Session(session) => session.halt(message),
            Supervisor::Standalone(root) => _ = root.halt_message.set(message.into()),
        }
        // The calls above this one must be cancelled before they get its result.
        self.outermost.cancel(CancelReason::Halted);
    }
}

impl Policy {
    /// Makes a call's preview. A call that the preview makes passes this policy too, and has nobody
    /// to ask.
    pub async fn preview(&self, tool: &DynTool, call: &ToolCall, env: CallEnv) -> Option<String> {
        let mut env = CallEnv { cancel_scope: env.cancel_scope.child(), ..env };
        let supervisor = Supervisor::Standalone(Arc::default());
        env.extensions.insert(Caller::new(self.clone(), supervisor, env.cancel_scope.clone(), 0));
        let mut lines = self.describe_links(tool, call).await;
        lines.extend(tool.preview_call(call, env).await);
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
