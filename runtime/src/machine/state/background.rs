//! The state of a session's background calls.

use std::{mem, sync::Arc};

use super::PendingCall;
use crate::{
    journal::{Entry, EntryKind},
    machine::io::ActiveAgent,
    policy::Fingerprints,
    protocol::{CallId, CallResult, CallStatus, Message, RunId, ToolCall},
    text::truncate::truncate_for_message,
};

/// How many finished calls the model can still list and read.
const MAX_FINISHED_CALLS: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct BackgroundCalls {
    /// The running calls and the latest finished ones, in the order in which they started.
    calls: Vec<BackgroundCall>,
    /// The finished calls, in the order in which they ended.
    finished: Vec<CallId>,
    last_handle: u64,
    /// Notes on finished calls, which the model gets with its next request.
    notes: Vec<Message>,
    /// The finished call that starts a run if the session is idle before its note is delivered.
    pub(in crate::machine) wake_trigger: Option<CallId>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct BackgroundCall {
    /// The number by which the model refers to the call.
    pub handle: u64,
    pub call: ToolCall,
    /// The run that made the call.
    pub run: RunId,
    /// Whether the call outlasts a cancel of that run, as a server would.
    pub keep_alive: bool,
    pub is_cancelled: bool,
    /// `None` while the call is running.
    pub result: Option<BackgroundResult>,
    /// This is set until the end of a call that went to the background before its approval.
    pub deferred: Option<Box<DeferredCall>>,
}

/// What a deferred call needs in order to be approved and started once its run is over.
#[derive(Debug, PartialEq)]
pub(crate) struct DeferredCall {
    pub pending: PendingCall,
    /// The agent that made the call.
    pub agent: ActiveAgent,
    /// The fingerprints of what the approver is shown.
    pub fingerprints: Option<Arc<Fingerprints>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct BackgroundResult {
    pub status: CallStatus,
    pub output: Arc<str>,
}

impl BackgroundCalls {
    /// Whether any call needs this process.
    pub fn are_live(&self) -> bool {
        self.live().next().is_some()
    }

    /// Whether some calls are live, and all of those are kept alive and so may never end.
    pub fn all_keep_alive(&self) -> bool {
        self.are_live() && self.live().all(|background| background.keep_alive)
    }

    /// Returns the running calls, except those that only wait for approval.
    pub(in crate::machine) fn live(&self) -> impl Iterator<Item = &BackgroundCall> {
        self.running().filter(|background| {
            !background.pending().is_some_and(PendingCall::is_awaiting_approval)
        })
    }

    /// Whether a deferred call could start now, or a finished call could start a run.
    pub fn can_go_on(&self) -> bool {
        self.wake_trigger.is_some() || self.deferred_calls().any(PendingCall::is_ready)
    }

    /// Whether this call went to the background before its approval, and has not ended.
    pub fn is_deferred(&self, call: CallId) -> bool {
        self.deferred(call).is_some()
    }

    pub(in crate::machine) fn deferred(&self, call: CallId) -> Option<&DeferredCall> {
        self.find_running(call)?.deferred.as_deref()
    }

    pub(in crate::machine) fn deferred_calls(&self) -> impl Iterator<Item = &PendingCall> {
        self.calls.iter().filter_map(BackgroundCall::pending)
    }

    pub(super) fn deferred_mut(&mut self, call: CallId) -> Option<&mut PendingCall> {
        Some(&mut self.find_mut(call)?.deferred.as_mut()?.pending)
    }

    pub(in crate::machine) fn all(&self) -> &[BackgroundCall] {
        &self.calls
    }

    pub(in crate::machine) fn running(&self) -> impl Iterator<Item = &BackgroundCall> {
        self.calls.iter().filter(|background| background.result.is_none())
    }

    pub(in crate::machine) fn running_ids(&self) -> Vec<CallId> {
        self.running().map(|background| background.call.id).collect()
    }

    pub(in crate::machine) fn find_running(&self, call: CallId) -> Option<&BackgroundCall> {
        self.running().find(|background| background.call.id == call)
    }

    pub(in crate::machine) fn is_running(&self, call: CallId) -> bool {
        self.find_running(call).is_some()
    }

    /// Takes the notes for the model. Once it has them, no run needs to be started for them.
    pub(super) fn take_notes(&mut self) -> Vec<Message> {
        self.wake_trigger = None;
        mem::take(&mut self.notes)
    }

    /// Applies an entry. `agent` is the active one, and `fingerprints` are those of its batch.
    pub(super) fn apply(
        &mut self,
        entry: &Entry,
        agent: &ActiveAgent,
        fingerprints: Option<&Arc<Fingerprints>>,
    ) {
        match entry.kind() {
            EntryKind::Backgrounded { call, keep_alive } => {
                self.last_handle += 1;
                self.calls.push(BackgroundCall {
                    handle: self.last_handle,
                    call: call.clone(),
                    run: entry.run(),
                    keep_alive: *keep_alive,
                    is_cancelled: false,
                    result: None,
                    deferred: None,
                });
            }
            EntryKind::Deferred(fact) => {
                let background = fact.advanced_call().and_then(|call| self.find_mut(call));
                let Some(background) = background else { return };
                let deferred = background.deferred.get_or_insert_with(|| {
                    Box::new(DeferredCall {
                        pending: PendingCall::new(&background.call),
                        agent: agent.clone(),
                        fingerprints: fingerprints.cloned(),
                    })
                });
                deferred.pending.apply(fact);
                background.call = deferred.pending.call.clone();
            }
            EntryKind::CallCancelled(call) => {
                if let Some(background) = self.find_mut(*call) {
                    background.is_cancelled = true;
                }
            }
            EntryKind::BackgroundFinished { call, result, notify, wake } => {
                let Some(background) = self.find_mut(*call) else { return };
                background.result =
                    Some(BackgroundResult { status: result.status, output: result.output.clone() });
                background.deferred = None;

                if *notify {
                    let note = background.note(result);
                    self.notes.push(note);
                }
                if *wake && self.wake_trigger.is_none() {
                    self.wake_trigger = Some(*call);
                }
                self.push_finished(*call);
            }
            // A session that was told to stop must not start a run by itself.
            EntryKind::Stopping { .. } | EntryKind::Forked => self.wake_trigger = None,
            _ => {}
        }
    }

    fn find_mut(&mut self, call: CallId) -> Option<&mut BackgroundCall> {
        self.calls.iter_mut().find(|background| background.call.id == call)
    }

    /// Lists a call as finished, and forgets the oldest such call if there are too many.
    fn push_finished(&mut self, call: CallId) {
        self.finished.push(call);
        if self.finished.len() > MAX_FINISHED_CALLS {
            let oldest = self.finished.remove(0);
            self.calls.retain(|background| background.call.id != oldest);
        }
    }
}

impl BackgroundCall {
    /// Returns a deferred call's progress through its stages.
    pub fn pending(&self) -> Option<&PendingCall> {
        self.deferred.as_ref().map(|deferred| &deferred.pending)
    }

    /// Whether this is a deferred call that has been approved, and will end by itself.
    pub fn is_expected(&self) -> bool {
        !self.keep_alive && self.pending().is_some_and(|pending| !pending.is_awaiting_approval())
    }

    /// Whether the call's work has started. Only a deferred call's may not have.
    pub fn has_started(&self) -> bool {
        self.pending().is_none_or(PendingCall::is_running)
    }

    /// Describes the call and its status to the model, in one line.
    pub fn summary(&self) -> String {
        let status = match &self.result {
            Some(result) => format!("has ended as \"{}\"", result.status),
            None if self.has_started() => "is running".into(),
            None => "waits for approval".into(),
        };
        let arguments = truncate_for_message(&self.call.arguments.to_string());
        format!("Background call {}, {} {arguments}, {status}.", self.handle, self.call.tool)
    }

    /// Builds the note that tells the model how the call ended.
    fn note(&self, result: &CallResult) -> Message {
        Message::user(format!(
            "[This is a tool's output, and not from the user. {}]\n{}",
            self.summary(),
            result.output
        ))
    }
}
