//! The entries that the rules append.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::{
    journal::{Entry, EntryKind},
    protocol::{
        CallResult, CallStatus, Message, Outcome, Part, Role, RunId, RunStatus, ToolCall, Usage,
    },
    sys::clock,
};

/// The time of each entry, since the Unix epoch. It is a minute after a whole hour.
pub(super) const TIME: Duration = Duration::from_secs(500_000 * 3600 + 60);

fn entry(kind: EntryKind) -> Entry {
    Entry::new(RunId::new(), kind, TIME)
}

pub(super) fn text(text: impl Into<String>) -> Entry {
    entry(EntryKind::Queued(Message::user(text)))
}

pub(super) fn numbered(count: usize) -> Vec<Entry> {
    (0..count).map(|number| text(format!("Entry {number}."))).collect()
}

/// Returns a reply in which the model calls a tool with these arguments.
pub(super) fn call(arguments: Value) -> Entry {
    let message = Message::new(Role::Assistant, [Part::Call(ToolCall::new("tool", arguments))]);
    reply(Some(message), Usage::default())
}

pub(super) fn reply(message: Option<Message>, usage: Usage) -> Entry {
    entry(EntryKind::Replied { message, usage, estimated: 0, size: 0, model: None })
}

pub(super) fn run_started() -> Entry {
    entry(EntryKind::RunStarted)
}

pub(super) fn run_finished(status: RunStatus) -> Entry {
    entry(EntryKind::RunFinished(Box::new(Outcome::new(status, "It's \0 over.".into()))))
}

/// Returns the entries with which one background call starts and ends.
pub(super) fn background_call() -> [Entry; 2] {
    let call = ToolCall::new("tool", Value::Null);
    let result = Box::new(CallResult::new(CallStatus::Ok, "Done."));
    let end = EntryKind::BackgroundFinished { call: call.id, result, notify: false, wake: false };
    [entry(EntryKind::Backgrounded { call, keep_alive: false }), entry(end)]
}

pub(super) fn wake_at(time: Option<SystemTime>) -> Entry {
    entry(EntryKind::WakeAt(time.map(clock::from_system_time)))
}
