//! The notices that frontends and workers publish under a session's topic.

use haltable::Event;
use serde::{Deserialize, Serialize};

/// A request to the worker that runs a session.
#[derive(Serialize, Deserialize)]
pub enum WorkerSignal {
    /// The session's queue has a new command.
    #[serde(rename = "look")]
    PollCommands,
    /// A subscriber lacks the start of a reply that is streaming.
    #[serde(rename = "recap")]
    ResendText,
    /// A subscriber lacks some of the running calls' output.
    #[serde(rename = "tails")]
    SendTails,
}

/// A worker's report to the subscribers of a session.
#[derive(Serialize, Deserialize)]
pub struct SessionUpdate {
    /// The fencing token of the worker that reports. A later worker has a higher one.
    #[serde(rename = "ticket")]
    pub fencing_token: u64,
    /// The number of entries in the session's journal.
    #[serde(rename = "position")]
    pub journal_len: u64,
    /// How many ephemeral events this worker has published, so that a subscriber can count those
    /// it has missed. An event is ephemeral if, unlike text, it cannot be recovered from the journal.
    #[serde(rename = "count")]
    pub ephemeral_count: u64,
    /// An event that is not in the journal: either a text delta or an ephemeral event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    /// Where a text delta starts in its reply, in bytes.
    #[serde(default, rename = "offset")]
    pub text_offset: usize,
}
