//! The record of all that happens in one trial, across its processes.

use super::points::{Fault, Moment};
use crate::{
    journal::{Entry, EntryKind},
    machine::State,
    policy::Nature,
    protocol::{CallId, CallResult, RunId, SessionId, ToolCall},
    store::SessionInfo,
};

#[derive(Default)]
pub(super) struct Log {
    pub records: Vec<Record>,
    /// The moments from the start of the scenario to its end or its fault.
    pub moments: Vec<Moment>,
    pub sessions: Vec<LoggedSession>,
}

pub(super) struct LoggedSession {
    pub info: SessionInfo,
    /// The state that the stored entries add up to.
    pub state: State,
}

pub(super) enum Record {
    Stored(SessionId, Vec<Entry>),
    /// A tool's code begins to run.
    Ran(ToolCall, Nature),
    /// A tool's code waits for something.
    Waited(ToolCall),
    Panicked(ToolCall, String),
    /// This work of a call was not seen to end.
    Survived(ToolCall, String),
    /// The fault strikes.
    Struck(Fault),
    /// The crash has kept this write from the store.
    Lost(SessionId, Vec<Entry>),
    /// A process has shut down, and this many tasks are still alive.
    Exited(usize),
    Restarted,
    /// What the scenario does that the journal does not show.
    Remark(String),
}

/// What an entry says, without the wrappers of sub-agents, nested calls and deferred calls.
#[derive(Clone, Copy)]
pub(super) struct Fact<'a> {
    pub run: RunId,
    pub kind: &'a EntryKind,
    pub in_sub_agent: bool,
    /// The call whose tool has made the call that this fact is about.
    pub caller: Option<CallId>,
    pub is_deferred: bool,
}

impl<'a> Fact<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        let (run, kind) = (entry.run(), entry.kind());
        let mut fact = Self { run, kind, in_sub_agent: false, caller: None, is_deferred: false };
        loop {
            fact = match fact.kind {
                EntryKind::Child { entry, .. } => Self { in_sub_agent: true, ..Self::of(entry) },
                EntryKind::Nested { parent, fact: kind } => {
                    Self { kind, caller: Some(*parent), ..fact }
                }
                EntryKind::Deferred(kind) => Self { kind, is_deferred: true, ..fact },
                _ => return fact,
            };
        }
    }
}

impl Log {
    pub fn new(sessions: &[SessionInfo]) -> Self {
        let empty =
            |info: &SessionInfo| LoggedSession { info: info.clone(), state: State::default() };
        Self { sessions: sessions.iter().map(empty).collect(), ..Self::default() }
    }

    pub fn store(&mut self, id: SessionId, entries: &[Entry]) {
        if let Some(session) = self.sessions.iter_mut().find(|session| session.info.id == id) {
            entries.iter().for_each(|entry| session.state.apply(entry));
        }
        self.records.push(Record::Stored(id, entries.to_vec()));
    }

    pub fn state(&self, id: SessionId) -> Option<&State> {
        let session = self.sessions.iter().find(|session| session.info.id == id)?;
        Some(&session.state)
    }

    /// Returns the stored facts of all sessions, in order.
    pub fn facts(&self) -> impl Iterator<Item = Fact<'_>> {
        facts_in(&self.records)
    }

    /// Returns each call with its result. That of a background call is the one that its work has
    /// ended with, and not its handle.
    pub fn results(&self) -> Vec<(&ToolCall, &CallResult)> {
        let mut background: Vec<&ToolCall> = Vec::new();
        let mut results = Vec::new();
        for fact in self.facts() {
            match fact.kind {
                EntryKind::Backgrounded { call, .. } => background.push(call),
                EntryKind::CallFinished { call, result }
                    if background.iter().all(|known| known.id != call.id) =>
                {
                    results.push((call, &**result));
                }
                EntryKind::BackgroundFinished { call, result, .. } => {
                    let call = background.iter().find(|known| known.id == *call);
                    results.extend(call.map(|call| (*call, &**result)));
                }
                _ => {}
            }
        }
        results
    }

    /// Returns the index of the record of the fault, if that has struck.
    pub fn strike(&self) -> Option<usize> {
        self.records.iter().position(|record| matches!(record, Record::Struck(_)))
    }

    /// Whether the fault has struck, and has not come too late to stop anything.
    pub fn has_fault_taken_effect(&self) -> bool {
        let Some(strike) = self.strike() else { return false };
        let is_stop = |fact: Fact<'_>| {
            matches!(fact.kind, EntryKind::Stopping { .. } | EntryKind::CallCancelled(_))
        };
        matches!(self.records[strike], Record::Struck(Fault::Crash | Fault::Shutdown))
            || facts_in(&self.records[strike..]).any(is_stop)
    }
}

fn facts_in(records: &[Record]) -> impl Iterator<Item = Fact<'_>> {
    let writes = records.iter().filter_map(|record| match record {
        Record::Stored(_, entries) => Some(entries),
        _ => None,
    });
    writes.flatten().map(Fact::of)
}
