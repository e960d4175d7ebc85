//! The events that a session sends to its subscribers.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    call_result::CallResult,
    id::{CallId, RunId, SessionId},
    image::Image,
    message::ToolCall,
    outcome::{Outcome, RunCause},
    question::Question,
    schedule::{Schedule, UnscheduleReason},
    undo::Undone,
};

/// Something that happened in a session. Its JSON is what `haltable --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The run that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// In a sub-agent's events, the call that started it, and the run is the sub-agent's own. In
    /// the events of a nested call, the call that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<CallId>,
    /// Whether the event is about a nested call, which a tool has made and not a model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nested: bool,
    /// When it happened, in milliseconds since 1970, if the journal keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<u64>,
}

impl Event {
    /// The event that reports a bad command to a remote client.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            kind: EventKind::Error { message: message.into() },
            run: None,
            parent: None,
            nested: false,
            time: None,
        }
    }

    pub(crate) fn new(run: RunId, kind: EventKind) -> Self {
        let run = (run != RunId::NONE).then_some(run);
        Self { kind, run, parent: None, nested: false, time: None }
    }
}

/// The kinds of [`Event`]. Only deltas and call output can be missed by a slow subscriber.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A prompt was queued. Only a subscriber [`with_prompts`](crate::Events::with_prompts) hears it.
    #[non_exhaustive]
    Prompted {
        /// What the user said.
        text: String,
        /// What the user showed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    /// A steer waits for the next request. It is heard as a prompt is.
    #[non_exhaustive]
    Steered {
        /// What the user said.
        text: String,
    },
    /// A queued prompt was cancelled. It is heard as a prompt is.
    #[non_exhaustive]
    Withdrawn {},
    /// A run starts, or is resumed.
    #[non_exhaustive]
    RunStarted {
        /// The session that runs it.
        session: SessionId,
        /// It goes on from where it, or the run before it, stopped.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        resumed: bool,
        /// What has started the run. It is absent if the run is resumed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<RunCause>,
    },
    /// More of the model's text.
    #[non_exhaustive]
    TextDelta {
        /// The new text.
        text: String,
        /// How many bytes of this reply came before, for a cluster's relay. It is no public API.
        #[doc(hidden)]
        #[serde(skip)]
        offset: usize,
    },
    /// More of the model's reasoning.
    #[non_exhaustive]
    ReasoningDelta {
        /// The new text.
        text: String,
    },
    /// The model is being asked again, or its reply was changed: forget the deltas of this request.
    #[non_exhaustive]
    AttemptDiscarded {
        /// What went wrong.
        reason: String,
        /// How long it is until the next attempt.
        wait_ms: u64,
    },
    /// What the model is sent has been shortened. The transcript stays whole.
    #[non_exhaustive]
    Compacted {
        /// How many messages gave way to a summary. With 0, only results were elided or cut.
        summarised: usize,
    },
    /// Something looks wrong, though the run goes on.
    #[non_exhaustive]
    Warning {
        /// The cause and the remedy.
        message: String,
    },
    /// A call waits for an answer. [`Agent::preview`](crate::Agent::preview) shows what it would do.
    #[non_exhaustive]
    ApprovalRequested {
        /// The call, with its validated arguments.
        #[serde(flatten)]
        call: ToolCall,
        /// What a running tool asks. `None` if the call has not started.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        question: Option<String>,
        /// The roles that its approver needs.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        roles: Vec<String>,
        /// What an approval with `always` and no pattern would allow, in words for a person.
        #[serde(default)]
        always: String,
        /// Whether the call waits in the background. It then has its `call_finished` already, and
        /// ends with `background_finished`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        background: bool,
    },
    /// A call waits for the user's answer, which the command `result` gives.
    #[non_exhaustive]
    QuestionAsked {
        /// The call.
        call: CallId,
        /// What it asks.
        #[serde(flatten)]
        question: Question,
        /// Whether the call's tool is still running, and will go on with the answer. Such a question
        /// does not outlast the process, and the call may ask again.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        running: bool,
    },
    /// The question of a running tool was answered, declined or withdrawn.
    #[non_exhaustive]
    QuestionClosed {
        /// The call.
        call: CallId,
    },
    /// A [`Sender`](crate::Sender) has answered an approval.
    #[non_exhaustive]
    ApprovalAnswered {
        /// The call.
        call: CallId,
        /// The sender's name.
        by: Arc<str>,
        /// Whether the answer was yes.
        approved: bool,
    },
    /// A call was handed to its tool.
    #[non_exhaustive]
    CallStarted {
        /// The call, with the arguments that run.
        #[serde(flatten)]
        call: ToolCall,
    },
    /// A running call has something to show.
    #[non_exhaustive]
    CallOutput {
        /// The call.
        call: CallId,
        /// What it shows.
        #[serde(flatten)]
        chunk: Chunk,
    },
    /// The end of what a running call has shown so far, for a subscriber that has joined late. It
    /// replaces the output that the subscriber has of the call, and `call_output` goes on from it.
    #[non_exhaustive]
    CallTail {
        /// The call.
        call: CallId,
        /// The last 16 KiB of its output and its diagnostics, in the order in which they came.
        text: String,
        /// How many bytes came before `text`.
        omitted: u64,
        /// Its latest report on how far it has got.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        progress: Option<Progress>,
    },
    /// A call has its result, and its work is over. Every call gets exactly one of these.
    #[non_exhaustive]
    CallFinished {
        /// The call.
        #[serde(flatten)]
        call: ToolCall,
        /// Its result.
        #[serde(flatten)]
        result: CallResult,
    },
    /// The work of a background call is over. It may come between runs.
    #[non_exhaustive]
    BackgroundFinished {
        /// The call, whose own result was its handle.
        call: CallId,
        /// How the work ended.
        #[serde(flatten)]
        result: CallResult,
    },
    /// Another agent has the conversation from the next request on.
    #[non_exhaustive]
    HandedOff {
        /// The name of that agent. It is absent if the first agent has the conversation back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<Arc<str>>,
    },
    /// A schedule was made, or has replaced the one with its id.
    Scheduled(Schedule),
    /// A schedule has started this run.
    #[non_exhaustive]
    ScheduleFired {
        /// The schedule's id.
        id: String,
        /// What the model is told.
        text: String,
        /// When it fires next, in milliseconds since 1970. It is absent if the schedule has ended.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        next: Option<u64>,
    },
    /// A schedule has ended before it was due.
    #[non_exhaustive]
    Unscheduled {
        /// The schedule's id.
        id: String,
        /// Why it has ended.
        reason: UnscheduleReason,
    },
    /// An outside event is in the session's inbox.
    #[non_exhaustive]
    EventReceived {
        /// Its source.
        name: String,
        /// What the source has sent.
        #[serde(default)]
        data: Value,
    },
    /// A message from another session is in the session's inbox.
    #[non_exhaustive]
    MessageReceived {
        /// The name of that session, or its id if it has no name.
        from: String,
        /// What it says.
        text: String,
        /// Whether it waits for the answer.
        waits: bool,
    },
    /// Files were brought back to how they were before this run.
    Undone(Box<Undone>),
    /// This subscriber was too slow for some deltas or call output.
    #[non_exhaustive]
    Lagged {
        /// How many events it missed.
        missed: u64,
    },
    /// The run's last event, unless it is `waiting` and then resumed or cancelled.
    RunFinished(Outcome),
    /// A command was not understood or not possible, and nothing else has changed. Or the journal
    /// could not be read for this subscriber, whose events then end.
    #[non_exhaustive]
    Error {
        /// The cause and the remedy.
        message: String,
    },
}

/// A piece of a running call's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Chunk {
    /// Ordinary output.
    Stdout(String),
    /// Diagnostics.
    Stderr(String),
    /// How far the call has got.
    #[serde(rename = "status")]
    Progress(Progress),
}

/// How far a call has got.
///
/// ```
/// let progress = haltable::tool::Progress::new("3 of 4 files").phase("upload").percent(75);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[must_use]
pub struct Progress {
    /// What is going on.
    pub message: String,
    /// The stage of the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// From 0 to 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
}

impl Progress {
    /// An update with only a message.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), phase: None, percent: None }
    }

    /// Names the stage of the work.
    pub fn phase(self, phase: impl Into<String>) -> Self {
        Self { phase: Some(phase.into()), ..self }
    }

    /// Says how much of the work is done. More than 100 counts as 100.
    pub fn percent(self, percent: u8) -> Self {
        Self { percent: Some(percent.min(100)), ..self }
    }
}
