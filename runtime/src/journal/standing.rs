//! The facts in the journal of a standing agent: its schedules, what it waits for, and the messages
//! that it exchanges. All times are milliseconds since the Unix epoch.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{CallId, CallResult, MessageId, Question, RunId, Schedule, SessionId};

/// A schedule, with what a stop and the budgets need to know of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScheduleRecord {
    pub schedule: Schedule,
    /// The root session's run that made the schedule, and then those of its sub-agents. A cancel of
    /// any of them withdraws it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made_by: Vec<RunId>,
    /// The chain that pays for the schedule's runs. A schedule of the host's has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<Chain>,
}

/// A run together with all the runs that its schedules and messages cause, in any session. They
/// share the first run's budget, which is renewed each day.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The first run.
    pub id: RunId,
    /// When the chain's first day began.
    pub began: u64,
    pub budget: ChainLimits,
    /// What was left of the budget when the chain began.
    pub first_day: ChainLimits,
}

/// What the runs of a chain may use in one day.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChainLimits {
    pub steps: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

/// What a started call waits for, while no code of its tool is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wait {
    /// The client's result, until the call times out.
    Client { expires: u64 },
    /// The user's answer.
    Question(Question),
    /// The answer of the session with this name.
    Message { to: String },
}

/// An outside event or a message, which waits in a session's inbox for a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InboxItem {
    pub id: MessageId,
    pub content: InboxContent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxContent {
    Event { name: String, data: Value },
    Message(PeerMessage),
}

/// What one session says to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PeerMessage {
    pub from: SessionId,
    /// The name by which the receiver knows the sender.
    pub from_name: String,
    /// The name by which the sender knows the receiver.
    #[serde(default)]
    pub to_name: String,
    pub text: String,
    /// Whether the sender waits for the answer.
    pub waits: bool,
    pub chain: Chain,
}

/// What a sender keeps of a message until its run ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentMessage {
    pub id: MessageId,
    pub to: SessionId,
    pub to_name: String,
    /// The open runs whose cancel recalls the message.
    pub made_by: Vec<RunId>,
    /// The call that waits for the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
}

/// A message, an answer or a recall on its way to a session. Delivering it twice is harmless.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// The id of the message, which its answer and its recall have too.
    pub(crate) id: MessageId,
    /// The receiving session.
    pub to: SessionId,
    pub(crate) body: EnvelopeBody,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EnvelopeBody {
    Message(PeerMessage),
    /// The result for the call that waits.
    Answer(CallResult),
    /// The sender has been stopped, and calls its message back.
    Recall,
}

/// Names an envelope in its sender's outbox.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EnvelopeKey {
    Message(MessageId),
    Answer(MessageId),
    Recall(MessageId),
}

/// What the receiver of an [`Envelope`] reports, once it has stored what the envelope changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// The receiver has the message or the answer. After a recall, its model will never see the
    /// message.
    Accepted,
    /// The recall came after the message's run had begun. If the sender waited, that run is over.
    TooLate,
    /// The inbox has no room for the message, so it must be sent again. This is never journalled.
    Full,
    /// The envelope will never be accepted, for this reason.
    Refused(String),
}

impl Envelope {
    pub(crate) fn key(&self) -> EnvelopeKey {
        match self.body {
            EnvelopeBody::Message(_) => EnvelopeKey::Message(self.id),
            EnvelopeBody::Answer(_) => EnvelopeKey::Answer(self.id),
            EnvelopeBody::Recall => EnvelopeKey::Recall(self.id),
        }
    }
}

impl InboxItem {
    pub fn message(&self) -> Option<&PeerMessage> {
        match &self.content {
            InboxContent::Message(message) => Some(message),
            InboxContent::Event { .. } => None,
        }
    }
}
