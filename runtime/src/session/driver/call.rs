//! Connects a running call to its session, which gets its output, its questions and its result.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tracing::Span;

use crate::{
    context::{CancelScope, Cancelled, NoAnswer, OutputListener},
    error::Error,
    hook::HookContext,
    machine::{Input, NewWait, Plan},
    pipeline::{ApprovalMode, NestedRequest, Policy, SessionCall},
    policy::{DynApprover, Fingerprints, IN_BACKGROUND, NO_APPROVER},
    protocol::{
        ApprovalRequest, CallId, CallResult, Charge, Chunk, Decision, Event, EventKind, MessageId,
        Question, RequestId, Schedule, ToolCall,
    },
    recording::Recording,
    session::{
        event_bus::EventBus,
        messages::{AnswerTx, HandleMsg, SessionAddr, SessionMsg},
        run_address::RunAddress,
    },
    store::DynStore,
    telemetry,
    tool::{DispatchedCall, DynTool, Invocation, Reporter},
};

/// The session as one running call sees it. It is the call's output listener and its approver.
pub(super) struct CallBridge {
    pub policy: Policy,
    pub addr: SessionAddr,
    pub event_bus: Arc<EventBus>,
    pub store: Arc<dyn DynStore>,
    pub address: RunAddress,
    pub call: ToolCall,
    /// The call whose tool has made this one, if this one is nested.
    pub caller: Option<CallId>,
    pub cancel_scope: CancelScope,
    pub progress: CallProgress,
    /// The output so far, for the model to read. Only a background call and the calls that it
    /// makes have this.
    pub background_output: Option<Arc<Mutex<Recording>>>,
}

/// How many questions a call has put to the user, and how many of them were answered or declined.
#[derive(Default)]
struct QuestionCounts {
    asked: u32,
    answered: u32,
}

/// What changes while a call runs.
#[derive(Default)]
pub(super) struct CallProgress {
    /// Set once the result has been sent. A tool may keep its context, but no output may follow.
    has_ended: AtomicBool,
    /// The lock allows one open question at a time.
    questions: tokio::sync::Mutex<QuestionCounts>,
    /// How many ids for plans the call has taken.
    plan_ids: AtomicU32,
    /// What the call is to wait for when its tool has returned.
    wait: Mutex<Option<NewWait>>,
}

impl CallBridge {
    /// Sends the message that ends the call's task, unless one has been sent already.
    fn end_with(&self, message: impl FnOnce(CallId, CancelScope) -> SessionMsg) {
        if !self.progress.has_ended.swap(true, Ordering::AcqRel) {
            self.event_bus.drop_tail(self.call.id);
            self.addr.send(message(self.call.id, self.cancel_scope.clone()));
        }
    }

    fn has_ended(&self) -> bool {
        self.progress.has_ended.load(Ordering::Acquire)
    }
}

impl SessionCall for CallBridge {
    fn submit(&self, request: NestedRequest) -> Arc<dyn SessionCall> {
        let bridge = Arc::new(Self {
            policy: request.reviewer.policy.clone(),
            addr: self.addr.clone(),
            event_bus: self.event_bus.clone(),
            store: self.store.clone(),
            address: self.address,
            call: request.call.masked(),
            caller: Some(self.call.id),
            cancel_scope: request.env.cancel_scope.clone(),
            progress: CallProgress::default(),
            background_output: self.background_output.clone(),
        });
        self.addr.send(SessionMsg::NestedCall { parent: self.call.id, request: Box::new(request) });
        bridge
    }

    fn begin_request(&self, id: RequestId) -> oneshot::Receiver<Result<(), String>> {
        let (admission, admitted) = oneshot::channel();
        self.addr.send(SessionMsg::ToolRequest { id, call: self.call.id, admission });
        admitted
    }

    fn end_request(&self, id: RequestId, charge: Option<Charge>) {
        self.addr.send(SessionMsg::ToolRequestEnded { id, call: self.call.id, charge });
    }

    fn next_plan_id(&self) -> MessageId {
        self.call.id.plan_id(self.progress.plan_ids.fetch_add(1, Ordering::Relaxed))
    }

    fn plan(&self, plan: Plan) -> oneshot::Receiver<Result<Option<Schedule>, Error>> {
        let (reply, receiver) = oneshot::channel();
        self.addr.send(SessionMsg::FromHandle(HandleMsg::Plan(self.call.id, plan.into(), reply)));
        receiver
    }

    fn schedules(&self) -> oneshot::Receiver<Result<Vec<Schedule>, Error>> {
        let (reply, receiver) = oneshot::channel();
        self.addr.send(SessionMsg::FromHandle(HandleMsg::Schedules(reply)));
        receiver
    }

    fn wait_for(&self, wait: NewWait) -> Result<(), &'static str> {
        let mut current = self.progress.wait.lock();
        if self.caller.is_some() {
            Err("a call that a tool makes cannot wait for an answer; let the model make it")
        } else if self.background_output.is_some() {
            Err("a background call cannot wait for an answer; make it in the foreground")
        } else if current.is_some() {
            Err("a call can wait for only one answer; make a call for each")
        } else {
            *current = Some(wait);
            Ok(())
        }
    }

    fn ask(&self, question: Question) -> BoxFuture<'_, Result<Value, NoAnswer>> {
        Box::pin(async move {
            if self.background_output.is_some() {
                let reason =
                    "a background call cannot wait for an answer; make it in the foreground";
                return Err(NoAnswer::NotAsked(reason.into()));
            }

            let asking = async {
                let mut counts = self.progress.questions.lock().await;
                let _question_guard = QuestionGuard { bridge: self };
                let (sender, answered) = oneshot::channel();
                let answer =
                    AnswerTx { sender, follows_withdrawal: counts.answered < counts.asked };
                counts.asked += 1;
                let question = Box::new(Question { number: Some(counts.asked), ..question });
                self.addr.send(SessionMsg::ToolAsksUser { call: self.call.id, question, answer });
                let answer = answered.await.ok()?;
                counts.answered += 1;
                Some(answer)
            };
            // An uninterruptible call's own token would let it wait for ever after a cancel.
            let answer = self.cancel_scope.token().run_until_cancelled(asking).await.flatten();
            answer.ok_or(Cancelled)?.map_err(NoAnswer::Declined)
        })
    }

    fn store(&self) -> Arc<dyn DynStore> {
        self.store.clone()
    }

    fn halt(&self, message: &str) {
        self.addr.send(SessionMsg::Input(Input::Halted(self.call.id, message.into())));
    }

    fn finish(&self, result: CallResult) {
        self.end_with(|call, cancel_scope| SessionMsg::CallFinished { call, result, cancel_scope });
    }
}

impl OutputListener for CallBridge {
    fn chunk(&self, chunk: Chunk) {
        if let Some(output) = &self.background_output
            && let Chunk::Stdout(text) | Chunk::Stderr(text) = &chunk
        {
            output.lock().push(text);
        }

        if !self.has_ended() && !self.policy.without_deltas() {
            let event = self.address.event(EventKind::CallOutput { call: self.call.id, chunk });
            let parent = self.caller.or(event.parent);
            let event = Event { parent, nested: self.caller.is_some(), ..event };
            self.event_bus.publish(self.address.root, event);
            // If another thread has ended the call meanwhile, this chunk has begun a new tail.
            if self.has_ended() {
                self.event_bus.drop_tail(self.call.id);
            }
        }
    }
}

impl DynApprover for CallBridge {
    fn decide(&self, request: ApprovalRequest) -> BoxFuture<'_, Decision> {
        Box::pin(async move {
            match self.policy.approvals() {
                ApprovalMode::Nobody => return Decision::Deny(NO_APPROVER.into()),
                ApprovalMode::AllApproved if request.roles.is_empty() => return Decision::Approve,
                ApprovalMode::AllApproved | ApprovalMode::Commands | ApprovalMode::Approver(_) => {}
            }
            if self.background_output.is_some() {
                return Decision::Deny(IN_BACKGROUND.into());
            }

            let question = request.question.unwrap_or_default();
            let _lock = self.progress.questions.lock().await;
            let _question_guard = QuestionGuard { bridge: self };
            let (answer, answered) = oneshot::channel();
            let (call, roles) = (self.call.id, request.roles);
            self.addr.send(SessionMsg::QuestionAsked { call, question, roles, answer });
            answered.await.unwrap_or_else(|_| Decision::Deny("The run is ending.".into()))
        })
    }
}

/// Withdraws a question when the call stops waiting for it.
struct QuestionGuard<'a> {
    bridge: &'a CallBridge,
}

impl Drop for QuestionGuard<'_> {
    fn drop(&mut self) {
        let withdrawal = Input::Decision {
            call: self.bridge.call.id,
            decision: Decision::Deny(String::new()),
            by: None,
        };
        self.bridge.addr.send(SessionMsg::Input(withdrawal));
    }
}

/// Sends the session exactly one result for a call, even if the call's task is lost.
pub(super) struct ResultSender {
    pub bridge: Arc<CallBridge>,
    pub hook_context: HookContext,
    pub span: Span,
    pub trace_content: bool,
}

impl ResultSender {
    /// Hands the call to its tool's actor, which reports back through this sender.
    pub fn dispatch(self, tool: &DynTool, invocation: Invocation) {
        let span = self.span.clone();
        tool.dispatch(DispatchedCall { invocation, span, reporter: Box::new(self) });
    }

    fn send(&self, result: CallResult) {
        telemetry::end_call(&self.span, &result, self.trace_content);
        self.bridge.finish(result);
    }

    /// Lets the hooks change or withhold the result, and then sends it.
    async fn send_after_hooks(self: Box<Self>, result: CallResult) {
        let CallBridge { policy, call, cancel_scope, .. } = &*self.bridge;
        let on_halt = |message: &str| self.bridge.halt(message);
        self.send(policy.after_call(call, result, &self.hook_context, cancel_scope, on_halt).await);
    }
}

impl Reporter for ResultSender {
    fn on_halt(&self, message: &str) {
        self.bridge.halt(message);
    }

    fn on_fingerprints_changed(&self, fingerprints: Fingerprints) {
        let input = Input::Fingerprinted { call: self.bridge.call.id, fingerprints, renews: true };
        self.bridge.addr.send(SessionMsg::Input(input));
    }

    fn on_result(self: Box<Self>, result: CallResult) {
        // The session learns of an open transaction only from a result, so that one is kept.
        let wait = self.bridge.progress.wait.lock().take();
        if let Some(wait) = wait.filter(|_| result.is_ok() && result.transaction().is_none()) {
            telemetry::end_call(&self.span, &result, self.trace_content);
            self.bridge.end_with(|call, cancel_scope| SessionMsg::CallWaits {
                call,
                wait,
                cancel_scope,
            });
        } else if self.bridge.policy.has_hooks() && result.has_started() {
            tokio::spawn(self.send_after_hooks(result));
        } else {
            self.send(result);
        }
    }
}

impl Drop for ResultSender {
    fn drop(&mut self) {
        if !self.bridge.has_ended() {
            self.send(CallResult::lost());
        }
    }
}
