//! The machine's inputs, and the effects that it asks the driver to perform.

use std::{sync::Arc, time::Duration};

use jiff::tz::TimeZone;
use serde_json::Value;

use super::agent_view::{CallReviewer, CallVerdict, VerdictBasis};
use crate::{
    journal::{Delivery, Entry, Envelope, EnvelopeKey, SentRequest},
    policy::{ExpectedFingerprints, Fingerprints, Footprint, Nature},
    protocol::{
        CallId, CallResult, CancelReason, Charge, Decision, Limit, Message, MessageId, Outcome,
        Question, RequestId, RunId, RunStatus, Sender, SessionId, ToolCall, Undone,
    },
    timing::ZonedSchedule,
    transcript::{Compaction, Repairs},
};

/// The error for a call whose tool is no longer the one that the call was checked against.
pub(crate) const TOOL_CHANGED: &str = "The tool has just changed. Make the call again.";

/// A command to the session, or a report from work that an [`Effect`] started.
///
/// The machine makes no random ids, so an input brings any new id that it may need.
#[derive(Debug)]
pub(crate) enum Input {
    /// Queues a prompt, which will start the run with this id.
    Prompt { run: RunId, message: Message, on_interrupted: OnInterrupted },
    /// Adds a message to this run's next request.
    Steer(RunId, Message),
    /// Adds messages to the transcript between runs. Their calls must be paired with results, and
    /// have unused ids.
    Import(Vec<Message>),
    /// Starts a run with this id that only summarises the conversation.
    Compact(RunId),

    /// The model request of this run has ended.
    Replied(RunId, ModelResponse),
    /// The model request ended in a compaction instead of a reply, and is to be made again.
    Compacted(RunId, Compaction, Charge),

    /// The tool of the running call `parent` makes a call, which has passed the hooks.
    NestedCall {
        parent: CallId,
        call: ToolCall,
        veto: Option<HookVerdict>,
        reviewer: Arc<dyn CallReviewer + Send + Sync>,
    },

    /// The tool of a running call wants to make a model request.
    ToolRequest { id: RequestId, call: CallId },
    /// A tool's request is over. It has no `charge` if the tool gave up before it was admitted.
    ToolRequestEnded { id: RequestId, call: CallId, charge: Option<Charge> },

    /// An approver has decided on a call.
    Decision {
        call: CallId,
        decision: Decision,
        /// The sender of the decision, or `None` for the host.
        by: Option<Sender>,
    },
    /// Denies a call that got no usable decision. Unlike a decision, this is accepted after the
    /// approval has expired.
    Unanswered { call: CallId, reason: String },
    /// The hooks have seen the arguments that an approver gave a call of this run.
    AmendmentChecked { run: RunId, call: CallId, veto: Option<HookVerdict> },
    /// A running call has a question for an approver who holds these roles.
    Asked { call: CallId, question: String, roles: Vec<String> },
    /// A running call has a question for the user.
    AskedUser { call: CallId, question: Box<Question> },
    /// The fingerprints of what a call changes have been taken.
    Fingerprinted {
        call: CallId,
        fingerprints: Fingerprints,
        /// Whether these replace the known fingerprints of the same things.
        renews: bool,
    },

    /// A call's work is over.
    CallEnded { call: CallId, result: CallResult },
    /// A call's tool has returned, and the call's result is to be an answer from someone else.
    CallWaits { call: CallId, wait: NewWait },
    /// The client has answered a question or a call of one of its tools, with data or an error.
    ClientResult(CallId, Result<Value, String>),
    /// An [`Effect::RollBack`] is done.
    RolledBack { run: Option<RunId>, tool: Arc<str> },

    /// Ends the run with this status and text, once its work has stopped.
    Stop { run: RunId, status: RunStatus, text: String },
    /// A running call, or a hook on its result, has raised a halt. The call's end is still to come.
    Halted(CallId, String),
    /// Cancels this call alone.
    CancelCall(CallId),
    /// Cancels this run alone.
    CancelRun(RunId),
    /// Cancels the current run, and drops the queued prompts.
    CancelAll,
    /// Cancels every background call that needs this process, because the session is ending.
    CancelAllBackground,

    /// Files have been brought back to how they were before a run.
    Undone(Box<Undone>),

    /// The session is being closed while its run only waits.
    Suspend,
    /// The session has been loaded from its store.
    Reloaded,
    /// Resumes the last run. The id is for a new run, if one is needed.
    Resume(RunId),

    /// Time has passed, so something may have expired.
    Tick,
    /// The budgets have room for a run of this chain, so the next wake-up starts if it is one.
    WakeUp {
        run: RunId,
        chain: Option<RunId>,
        /// The time zone of the schedule that is next, if that zone is known.
        zone: Option<TimeZone>,
    },
    /// A budget is spent, so no run of this chain, or else none at all, starts before `until`.
    Postpone { chain: Option<RunId>, until: u64, reason: String },

    /// Adds a schedule of the host's. It has an id.
    Schedule(Box<ZonedSchedule>),
    /// The host ends the schedule with this id.
    Unschedule(String),
    /// An outside event has come.
    Event { id: MessageId, name: String, data: Value },
    /// The tool of a running call sets something up that outlasts the call.
    Plan { call: CallId, plan: Box<Plan> },

    /// Another session has sent this.
    Receive(Box<Envelope>),
    /// The receiver of one of this session's envelopes has reported.
    Delivered(EnvelopeKey, Delivery),
    /// The recall of this message cannot be delivered for now.
    RecallUnconfirmed(MessageId),
}

/// What a tool can set up for later.
#[derive(Debug)]
pub(crate) enum Plan {
    /// Adds a schedule, which has an id.
    Schedule(ZonedSchedule),
    Unschedule(String),
    /// Sends a message without waiting for its answer.
    Send(NewMessage),
}

/// A message that a tool sends to another session.
#[derive(Debug)]
pub(crate) struct NewMessage {
    pub id: MessageId,
    pub from: SessionId,
    pub from_name: String,
    pub to: SessionId,
    pub to_name: String,
    pub text: String,
}

/// What a tool leaves its call to wait for.
#[derive(Debug)]
pub(crate) enum NewWait {
    Question(Box<Question>),
    /// The answer to this message, which has yet to be sent.
    Message(Box<NewMessage>),
}

impl Input {
    /// Returns the run or call that the input is about, which may be a sub-agent's.
    pub fn target(&self) -> Option<Target> {
        match self {
            Self::Steer(run, _)
            | Self::Stop { run, .. }
            | Self::AmendmentChecked { run, .. }
            | Self::CancelRun(run)
            | Self::RolledBack { run: Some(run), .. }
            | Self::Replied(run, _)
            | Self::Compacted(run, ..) => Some(Target::Run(*run)),
            Self::CancelCall(call)
            | Self::NestedCall { parent: call, .. }
            | Self::ToolRequest { call, .. }
            | Self::ToolRequestEnded { call, .. }
            | Self::Decision { call, .. }
            | Self::Unanswered { call, .. }
            | Self::ClientResult(call, _)
            | Self::Halted(call, _)
            | Self::Asked { call, .. }
            | Self::AskedUser { call, .. }
            | Self::Fingerprinted { call, .. }
            | Self::CallEnded { call, .. } => Some(Target::Call(*call)),
            _ => None,
        }
    }
}

/// The run or call that an input is about.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Run(RunId),
    Call(CallId),
}

/// What a new prompt does to a run that was interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnInterrupted {
    /// The prompt ends the run, unless that would throw an approval away.
    End,
    /// The prompt resumes the run, and waits behind it.
    Resume,
}

/// All that came of one model request.
#[derive(Debug)]
pub(crate) struct ModelResponse {
    /// The reply, or as much of it as arrived.
    pub message: Option<Message>,
    pub charge: Charge,
    /// The tokens in the request and its reply together, or 0 if the reply is incomplete.
    pub size: u64,
    pub end: ReplyEnd,
    /// How the request came to be accepted, if a model has answered it.
    pub acceptance: Option<Acceptance>,
    pub hook_results: Vec<HookResult>,
    /// What the calls would touch, for those whose tools can tell.
    pub footprints: Vec<(CallId, Arc<Footprint>)>,
    /// The fingerprints of the calls that will need approval.
    pub fingerprints: Fingerprints,
}

/// Which model accepted a request, and what had to be given up for that.
#[derive(Debug)]
pub(crate) struct Acceptance {
    pub model: Arc<str>,
    /// The model's repairs if they have changed, with the warning that reports any new ones.
    pub repairs: Option<(Box<Repairs>, Option<String>)>,
    pub compaction: Option<Box<Compaction>>,
    pub request: SentRequest,
}

/// How a model request ended.
#[derive(Debug)]
pub(crate) enum ReplyEnd {
    Complete,
    /// The reply reached the model's limit of output tokens.
    Truncated,
    /// The provider interrupted a long turn, which the next request continues.
    Paused,
    /// The provider withheld the reply for a malformed call, with this error.
    MalformedCall(String),
    Cancelled,
    Failed(String),
    /// The provider's usage policy blocked the request or its reply, with this error.
    Blocked(String),
    /// A quota kept the request from being made.
    OverQuota(Limit, String),
    /// A hook kept the request from being made, which either halts the run or fails it.
    Vetoed {
        halts: bool,
        text: String,
    },
    /// A hook refused the reply.
    Refused(String),
    /// A hook halted the run on seeing the reply.
    Halted(String),
}

/// The hooks' verdict on one call. A call that they let pass unchanged has none.
#[derive(Debug)]
pub(crate) struct HookResult {
    pub call: CallId,
    pub verdict: HookVerdict,
}

#[derive(Debug)]
pub(crate) enum HookVerdict {
    /// The call is to run with these arguments.
    Changed(Arc<Value>),
    Refused(String),
    Halted(String),
    /// The call was invalid or had no tool, so the hooks were not shown it.
    Unseen,
}

impl HookVerdict {
    /// Reviews a call as the hooks have left it. A refusal or a halt by a hook is final.
    pub fn apply(
        &self,
        call: &ToolCall,
        review: impl FnOnce(&ToolCall) -> CallVerdict,
    ) -> CallVerdict {
        match self {
            Self::Changed(arguments) => review(&call.with_arguments(arguments.clone())),
            Self::Refused(reason) => CallVerdict::Deny(reason.clone()),
            Self::Halted(message) => CallVerdict::Halt(message.clone()),
            // A registry may have gained the tool since, and the call must not skip the hooks.
            Self::Unseen => match review(call) {
                verdict if verdict.goes_ahead() => CallVerdict::Invalid(TOOL_CHANGED.into()),
                verdict => verdict,
            },
        }
    }
}

/// The name of the handoff target that has the conversation, or `None` for the initial agent.
///
/// An effect carries the name as of when its call was made, because another agent may have taken
/// over by the time that a background call is carried out.
pub(crate) type ActiveAgent = Option<Arc<str>>;

/// Work that the driver must do for the machine.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Send the transcript to the model. [`Input::Replied`] or [`Input::Compacted`] must follow.
    Request(RunId),
    /// Tell a tool that it may make its request, or why it may not.
    AdmitToolRequest(RequestId, Result<(), String>),

    /// Ask an approver about the call. [`Input::Decision`] may follow.
    RequestApproval {
        call: ToolCall,
        /// The question of a running call, or `None` if the call has not started.
        question: Option<String>,
        roles: Vec<String>,
    },
    /// Like [`Effect::RequestApproval`] for a deferred call, unless the approver is being asked.
    RenewApproval { call: ToolCall, roles: Vec<String> },
    /// Stop asking about the call. If the call is running and asked a question, pass it the
    /// decision.
    ResolveApproval { call: CallId, decision: Decision },
    /// Give a running call the user's answer to its question, or their reason for declining.
    AnswerQuestion(CallId, Result<Value, String>),
    /// Show the hooks the arguments that an approver has amended. [`Input::AmendmentChecked`] must
    /// follow, unless an [`Effect::ResolveApproval`] comes first.
    CheckAmendment(RunId, ToolCall),
    /// Take the fingerprints of a call that turned out to need approval only after a resume.
    Fingerprint(ToolCall),

    /// Run the call. [`Input::CallEnded`] must follow.
    StartCall {
        run: RunId,
        agent: ActiveAgent,
        call: ToolCall,
        nature: Nature,
        expected: Option<ExpectedFingerprints>,
        basis: VerdictBasis,
    },
    /// Let the tool that made this nested call run it. [`Input::CallEnded`] must follow.
    StartNestedCall { call: ToolCall, nature: Nature, was_asked: bool, basis: VerdictBasis },
    /// The machine has given this nested call its result. If the call has not started, pass that to
    /// the tool that made it. Otherwise stop the hooks on the call's own result, which is too late.
    EndNestedCall(CallId, CallResult),
    /// Set up `run` for the sub-agent that starts or resumes work on a call of `parent_run`.
    StartSubAgent {
        run: RunId,
        session: SessionId,
        parent_run: RunId,
        agent: ActiveAgent,
        background: bool,
        call: CallId,
        tool: Arc<str>,
    },
    /// End `call` with the output so far of `background_call`, unless that ends within `time`.
    WaitForBackground { run: RunId, call: CallId, background_call: CallId, time: Duration },

    /// Show the hooks a result that a client or a sub-agent has given. [`Input::CallEnded`] must
    /// follow.
    CheckResult {
        run: RunId,
        agent: ActiveAgent,
        call: ToolCall,
        result: CallResult,
        background: bool,
        /// Whether the call has been told to stop, so that the hooks get only the grace period.
        is_cancelled: bool,
    },

    /// Cancel the token of one call.
    CancelCall(RunId, CallId),
    /// Cancel the token of a background call, which is not tied to a run.
    CancelBackground(CallId),
    /// Cancel the run's token, and with it the run's request and calls.
    CancelRun(RunId, CancelReason),
    /// Roll a tool's transaction back, in this run or between runs. [`Input::RolledBack`] must
    /// follow.
    RollBack { run: Option<RunId>, agent: ActiveAgent, tool: Arc<str> },

    /// Give the run's caller its outcome.
    Finish(RunId, Outcome),
}

impl Effect {
    /// Whether the effect must be performed without waiting for the store, which may be slow or
    /// down.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self,
            Self::StartSubAgent { .. }
                | Self::EndNestedCall(..)
                | Self::AnswerQuestion(..)
                | Self::CheckResult { .. }
                | Self::RollBack { .. }
                | Self::CancelCall(..)
                | Self::CancelBackground(_)
                | Self::CancelRun(..)
        )
    }
}

/// The machine's answer to one input: entries to append to the journal, and effects to perform.
#[derive(Debug, Default)]
pub(crate) struct Transition {
    pub entries: Vec<Entry>,
    pub effects: Vec<Effect>,
}

impl Transition {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.effects.is_empty()
    }
}
