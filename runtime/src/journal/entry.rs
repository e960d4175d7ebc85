//! The entries of a session's journal. Applying them in order rebuilds the session's state.
//!
//! Their JSON is the store's format, so a variant or field that is renamed keeps its serde name.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    request::{Edits, Setup},
    standing::{
        Chain, Delivery, Envelope, EnvelopeKey, InboxItem, ScheduleRecord, SentMessage, Wait,
    },
};
use crate::{
    policy::{Fingerprints, Footprint, Nature, RememberedApproval},
    protocol::{
        CallId, CallResult, Message, MessageId, Outcome, Question, RunCause, RunId, RunStatus,
        SessionId, ToolCall, Undone, UnscheduleReason, Usage,
    },
    transcript::{Compaction, Repairs},
};

/// One fact in a session's journal. A store keeps it whole, as it is or through serde.
// It is a tuple of run, kind and time because the store's format has it as an array.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry(Arc<(RunId, EntryKind, u64)>);

impl Entry {
    pub(crate) fn new(run: RunId, kind: EntryKind, now: Duration) -> Self {
        Self(Arc::new((run, kind, now.as_millis() as u64)))
    }

    /// Returns when the entry was recorded, in milliseconds since the Unix epoch.
    pub(crate) fn time(&self) -> u64 {
        let (_, _, time) = &*self.0;
        *time
    }

    /// Returns the run that the entry belongs to. An entry that belongs to none has
    /// [`RunId::NONE`] or, in format 1, an id of its own.
    pub(crate) fn run(&self) -> RunId {
        let (run, _, _) = &*self.0;
        *run
    }

    pub(crate) fn kind(&self) -> &EntryKind {
        let (_, kind, _) = &*self.0;
        kind
    }
}

/// What an entry records.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EntryKind {
    /// A prompt waits for its turn.
    Queued(Message),
    /// A queued prompt was cancelled.
    Withdrawn,
    /// The first queued prompt starts its run, and joins the transcript.
    RunStarted,
    /// An interrupted run continues, or a new run continues from one that failed or reached a
    /// limit.
    Resumed,
    /// A run starts that only summarises the conversation, because the host has asked for that.
    CompactionStarted,
    /// The host added messages between runs. The entry belongs to no run.
    Imported(Vec<Message>),
    /// The session's tools have new instances, without the old ones' state. The entry belongs to no
    /// run.
    ToolStateLost,
    /// A tool's transaction has ended without a commit. The model and the user are told `message`.
    RolledBack { tool: Arc<str>, message: String },
    /// A steer waits for the run's next request.
    Steered(Message),
    /// A request goes to the model. Waiting steers join the transcript first.
    Requested,
    /// The model is told this date, from the request that has just been recorded on.
    Dated(Arc<str>),
    /// A search has found these tools, or the model has called one of a registry. They stay offered.
    ToolsFound(Vec<Arc<str>>),
    /// The requests have this setup, from the one whose reply follows on.
    SetUp {
        digest: u32,
        /// This is `None` if an earlier entry of the session, or of any in its tree, has it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Arc<Setup>>,
    },
    /// The hooks change the requests in this way, from the one whose reply follows on.
    Edited(Edits),
    /// The request has ended, with all, part or none of a reply. The reply's calls open a batch.
    Replied {
        message: Option<Message>,
        usage: Usage,
        /// The tokens that are estimated to have been used beyond `usage`.
        #[serde(default, skip_serializing_if = "is_zero")]
        estimated: u64,
        /// The tokens in the request and its reply together. They are estimated if the provider did
        /// not count them, and 0 if the reply is incomplete.
        size: u64,
        /// The model that answered, unless that is the same as for the reply before.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<Arc<str>>,
    },
    /// The model accepted the request only with these repairs, which its later requests keep. The
    /// reply follows.
    Repaired { model: Arc<str>, repairs: Box<Repairs>, warning: Option<String> },
    /// The model accepted the request only after this compaction. The reply follows.
    CompactedToFit(Box<Compaction>),
    /// The provider paused the model's turn, which goes on in another request.
    TurnPaused,
    /// The provider would not pass on a malformed call. This text tells the model so.
    CallMalformed(String),
    /// The request has ended in a compaction, and will be made again with fewer tokens.
    Compacted {
        compaction: Box<Compaction>,
        usage: Usage,
        /// The tokens that are estimated to have been used beyond `usage`.
        #[serde(default, skip_serializing_if = "is_zero")]
        estimated: u64,
    },
    /// The tool of this call sends a request to a model.
    ToolRequested(CallId),
    /// A request of the tool of `call` has ended.
    ToolReplied {
        call: CallId,
        usage: Usage,
        /// The tokens that are estimated to have been used beyond `usage`.
        #[serde(default, skip_serializing_if = "is_zero")]
        estimated: u64,
    },
    /// A hook kept the user's latest messages from the model.
    Withheld,
    /// The provider's usage policy blocked the request. What was new in it is not sent again.
    Blocked,
    /// The model's answer is not acceptable, so it must try again.
    #[serde(rename = "corrected")]
    AnswerRejected {
        #[serde(rename = "fault")]
        error: String,
        /// Whether the error joins the transcript as a message. If not, a call's result has it.
        #[serde(rename = "tell")]
        notify: bool,
    },
    /// The model delivered valid structured output.
    #[serde(rename = "concluded")]
    OutputAccepted(Value),
    /// The verdict on a call rests on these grounds. Its entry follows.
    Examined { call: CallId, grounds: Grounds },
    /// A call waits for a decision: before it starts or, with a `question`, while it runs.
    ApprovalRequested {
        call: ToolCall,
        nature: Nature,
        #[serde(rename = "changed_by")]
        modified_by: Option<ModifiedBy>,
        question: Option<String>,
        /// When the request expires, as a time since the Unix epoch.
        expires: Option<Duration>,
        /// The roles that a sender needs in order to approve.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        roles: Vec<String>,
        /// What the call's paths led to.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        footprint: Option<Arc<Footprint>>,
    },
    /// The fingerprints of what the batch's approvers were shown, or of what its approved calls
    /// left.
    Fingerprinted(Fingerprints),
    /// A sender other than the host decided on a call. The decision's own entries follow.
    Decided { call: CallId, by: Arc<str>, approved: bool },
    /// The preceding entries came from a command with an idempotency key. The entry belongs to no
    /// run.
    Received(Arc<Receipt>),
    /// The question of a running call was answered.
    #[serde(rename = "answered")]
    QuestionAnswered(CallId),
    /// The calls that this approval covers need no other from now on.
    #[serde(rename = "remembered")]
    AllowRuleAdded(Box<RememberedApproval>),
    /// A call may start, with these arguments, when its turn comes.
    #[serde(rename = "cleared")]
    Allowed {
        call: ToolCall,
        nature: Nature,
        #[serde(rename = "changed_by")]
        modified_by: Option<ModifiedBy>,
        /// Whether an approver said yes to these very arguments.
        approved: bool,
    },
    /// A call was handed to whoever carries it out.
    CallStarted(ToolCall),
    /// A started call waits for a client, for the user or for another session.
    Awaiting { call: CallId, wait: Box<Wait> },
    /// The running tool of a call asks the user.
    QuestionOpened { call: CallId, question: Box<Question> },
    /// The question of a running tool was answered, declined or withdrawn.
    QuestionClosed(CallId),
    /// A started call is now the task of a sub-agent's session.
    Delegated {
        call: CallId,
        session: SessionId,
        /// The name under which a later call can continue the conversation.
        name: Option<String>,
    },
    /// An entry of the sub-agent that works on `call`.
    Child { call: CallId, session: SessionId, entry: Entry },
    /// A sub-agent has ended its work on `call`, and the hooks have yet to see the `result`.
    ChildFinished { call: CallId, result: Box<CallResult> },
    /// A fact about a nested call, which the tool of the call `parent` has made.
    Nested { parent: CallId, fact: Box<EntryKind> },
    /// A started call's work goes on in the background, after the call has its result.
    Backgrounded {
        call: ToolCall,
        /// Whether the work outlasts a cancel of its run.
        #[serde(rename = "keep")]
        keep_alive: bool,
    },
    /// A fact about a call that was sent to the background to wait for its approval.
    Deferred(Box<EntryKind>),
    /// The work of a background call is over.
    BackgroundFinished {
        call: CallId,
        result: Box<CallResult>,
        /// Whether the model gets a note on this with its next request.
        #[serde(rename = "tell")]
        notify: bool,
        /// Whether an idle session starts a run for that note.
        wake: bool,
    },
    /// A run starts without a prompt, to tell the model that a background call has ended.
    Woken,
    /// From the next request on, the named agent has the conversation. `None` is the initial agent.
    HandedOff(Option<Arc<str>>),
    /// A running call was told to stop, so it is not repeated after a crash.
    CallCancelled(CallId),
    /// A call has its one result.
    CallFinished { call: ToolCall, result: Box<CallResult> },
    /// The run will end with this status and text once its work has stopped.
    Stopping {
        status: RunStatus,
        text: String,
        /// Whether the queued prompts are dropped too.
        drops_queue: bool,
    },
    /// The run has ended or, with the status `waiting`, has been suspended.
    RunFinished(Box<Outcome>),
    /// The run is stopped at `ends`, which is `limit` after its first request.
    TimeLimit { ends: u64, limit: Duration },

    // Only a root session has the entries below. Times are milliseconds since the Unix epoch.
    /// Files were brought back to how they were before the entry's run.
    Undone(Box<Undone>),
    /// The time at which the session next has something to do has changed. Stores index it.
    WakeAt(Option<u64>),
    /// A run starts without a prompt, for the schedule or the inbox items in the entries after it.
    WokenBy { cause: RunCause, chain: Option<Box<Chain>> },
    /// The current run's first schedule or message has begun a chain.
    ChainBegan(Box<Chain>),
    /// A budget is spent, so nothing of this chain, or else nothing at all, starts before `until`.
    Postponed { chain: Option<RunId>, until: u64, warning: Option<String> },
    /// A schedule was made, in place of any that had its id.
    Scheduled(Box<ScheduleRecord>),
    /// A schedule's text joins the transcript. The schedule ends unless it has a `next` time.
    ScheduleFired { id: String, text: String, next: Option<u64> },
    /// A schedule has ended before it was due.
    Unscheduled { id: String, reason: UnscheduleReason },
    /// An outside event or a message is in the inbox.
    Arrived(Box<InboxItem>),
    /// After a stop, the items that are in the inbox start no run, and come with the next one.
    InboxHeld,
    /// These items leave the inbox, and join the transcript.
    Taken(Vec<MessageId>),
    /// This message gets no run and no further answer, whether or not it has arrived yet.
    Discarded(MessageId),
    /// A run has sent a message. Its envelope follows.
    Sent(Box<SentMessage>),
    /// An envelope is in the outbox.
    Posted(Box<Envelope>),
    /// An envelope has left the outbox.
    Delivered { envelope: EnvelopeKey, delivery: Delivery },
    /// The stopping run no longer waits for the recall of this message, which stays in the outbox.
    RecallUnconfirmed(MessageId),
    /// The answer to a message has come. The call that waits gets it when its run can go on.
    AnswerArrived { id: MessageId, result: Box<CallResult> },
    /// The session is a copy from here on, with no schedules, messages, remembered approvals or
    /// repairs.
    Forked,
    /// The session is a copy from here on, and leaves the messages under way to its original.
    Copied,
}

impl EntryKind {
    /// Whether this fact starts its run, or continues one that was interrupted.
    pub fn starts_run(&self) -> bool {
        matches!(
            self,
            Self::RunStarted
                | Self::Resumed
                | Self::CompactionStarted
                | Self::Woken
                | Self::WokenBy { .. }
        )
    }

    /// Returns the call that this fact moves from one stage to the next, if there is one.
    pub fn advanced_call(&self) -> Option<CallId> {
        match self {
            Self::ApprovalRequested { call, .. }
            | Self::Allowed { call, .. }
            | Self::CallStarted(call)
            | Self::CallFinished { call, .. } => Some(call.id),
            Self::QuestionAnswered(call)
            | Self::QuestionOpened { call, .. }
            | Self::QuestionClosed(call)
            | Self::CallCancelled(call)
            | Self::Awaiting { call, .. } => Some(*call),
            _ => None,
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What a verdict on a call rests on, beside the call and the agent. Only a replay reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Grounds {
    /// What the call's paths led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Arc<Footprint>>,
    /// The call is nested, and its caller has brought a tool, a toolbox or an approval of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_foreign: bool,
}

/// Who replaced the arguments that the model gave a call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ModifiedBy {
    Hook,
    Approver,
}

/// The record of a command with an idempotency key, which keeps a retry from being carried out
/// again.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// The name of the sender.
    pub by: Arc<str>,
    pub key: String,
    /// A hash of the command, which tells a retry from another command with the same key.
    pub digest: u32,
    /// The run that the command started, queued or resumed. A retry is answered with it.
    pub run: Option<RunId>,
    /// The run that the command steered, if it was a steer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steered: Option<RunId>,
}
