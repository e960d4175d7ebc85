//! What a list of sessions says about each one's journal. A store keeps it beside the journal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Entry, EntryKind},
    protocol::{CallId, Limit, Message, Outcome, RunStatus},
};

const MAX_TITLE_CHARS: usize = 80;
const MAX_REASON_CHARS: usize = 300;

/// What a session is about, and whether it needs attention.
///
/// ```
/// use haltable::store::{Entry, Summary};
///
/// let mut summary = Summary::default();
/// summary.update(&[Entry::message("Where is\norder 4711?")]);
/// assert_eq!(summary.title.as_deref(), Some("Where is order 4711?"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The first 80 characters of the first prompt, on one line.
    pub title: Option<String>,
    /// Why the last run failed or reached a limit. It is cleared when another run starts.
    pub failure: Option<Failure>,
    /// The background calls that are running. They end with their process, so a store leaves them
    /// out once the session's writer has changed or is gone.
    pub background_calls: Vec<CallId>,
}

/// Why a run did not get to its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// Either `failed` or `limit`.
    pub status: RunStatus,
    /// The first 300 characters of the error, or the limit that was reached, on one line.
    pub reason: String,
}

/// How some entries change a [`Summary`].
#[derive(Default)]
pub(super) struct SummaryChange {
    /// The title of a session that has none yet.
    pub title: Option<String>,
    /// This is `None` if the entries leave the failure as it is.
    pub failure: Option<Option<Failure>>,
    pub started_calls: Vec<CallId>,
    /// These are removed after `started_calls` have been added.
    pub ended_calls: Vec<CallId>,
}

impl Summary {
    /// Takes in the entries that have been appended to the session's journal.
    pub fn update(&mut self, entries: &[Entry]) {
        let change = SummaryChange::of(entries);
        change.apply_to_calls(&mut self.background_calls);
        self.title = self.title.take().or(change.title);
        if let Some(failure) = change.failure {
            self.failure = failure;
        }
    }
}

impl Failure {
    /// Returns `None` unless the run has failed or reached a limit.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let reason = match (outcome.status, outcome.limit) {
            // This outcome's text is the answer as far as it got.
            (RunStatus::Limit, Some(Limit::OutputTokens)) => {
                "The model's limit on output tokens cut its answer."
            }
            (RunStatus::Failed | RunStatus::Limit, _) => &outcome.text,
            _ => return None,
        };
        Some(Self { status: outcome.status, reason: first_line(reason, MAX_REASON_CHARS) })
    }
}

impl SummaryChange {
    pub fn of(entries: &[Entry]) -> Self {
        let mut change = Self::default();
        for entry in entries {
            change.add(entry.kind());
        }
        change
    }

    pub fn apply_to_calls(&self, calls: &mut Vec<CallId>) {
        calls.retain(|call| !self.started_calls.contains(call));
        calls.extend(&self.started_calls);
        calls.retain(|call| !self.ended_calls.contains(call));
    }

    fn add(&mut self, fact: &EntryKind) {
        match fact {
            EntryKind::Queued(prompt) => self.add_title(Some(prompt)),
            EntryKind::Imported(messages) => self.add_title(messages.first()),
            EntryKind::RunFinished(outcome) => self.failure = Some(Failure::of(outcome)),
            EntryKind::Backgrounded { call, .. } => self.start_call(call.id),
            EntryKind::BackgroundFinished { call, .. } => self.end_call(*call),
            // A call that waits for its approval in the background is not running yet.
            EntryKind::Deferred(fact) => match &**fact {
                EntryKind::ApprovalRequested { call, .. } => self.end_call(call.id),
                EntryKind::CallStarted(call) => self.start_call(call.id),
                _ => {}
            },
            fact if fact.starts_run() => self.failure = Some(None),
            _ => {}
        }
    }

    fn add_title(&mut self, message: Option<&Message>) {
        if self.title.is_none() {
            self.title = message.map(|message| first_line(&message.text(), MAX_TITLE_CHARS));
        }
    }

    fn start_call(&mut self, call: CallId) {
        self.ended_calls.retain(|ended| *ended != call);
        self.started_calls.push(call);
    }

    fn end_call(&mut self, call: CallId) {
        self.started_calls.retain(|started| *started != call);
        self.ended_calls.push(call);
    }
}

/// Puts the start of a text on one line. That has no NUL either, which PostgreSQL cannot store.
fn first_line(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let spaced = words.filter(|word| !word.is_empty()).flat_map(|word| [" ", word]);
    spaced.skip(1).flat_map(str::chars).take(max_chars).collect()
}
