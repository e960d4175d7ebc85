//! Bringing the journal up to date after an outage of the store.
//!
//! The store has the session as a crash would have left it. Unlike after a crash, this process
//! still knows how the calls ended, and those results are written first once the store works.

use crate::{
    journal::{Entry, EntryKind, EnvelopeKey},
    machine::{Machine, Target, state::PendingCall},
    protocol::{CallId, CallResult, MessageId, RunId, RunStatus, UnscheduleReason},
};

/// What happened while the store took no writes, and must not be forgotten.
#[derive(Debug, Default)]
pub(crate) struct Unwritten {
    /// The store's error, which becomes the text of the failed run.
    store_error: String,
    /// Queued prompts that must not start: they were cancelled, or their callers saw them fail.
    pub withdrawn: Vec<RunId>,
    /// A cancel or a halt has dropped all the queued prompts.
    pub drops_queue: bool,
    /// The schedules that a cancel or a halt has withdrawn.
    withdrawn_schedules: Vec<String>,
    /// The messages that a stop has called back.
    recalled: Vec<MessageId>,
    /// A cancel or a halt has held the inbox.
    holds_inbox: bool,
    /// The results of the calls that ran.
    results: Vec<(CallId, CallResult)>,
    /// The messages of the halts that calls raised. A call's result may have another text, because
    /// a hook can withhold it and a note can be added to it.
    pub halted_calls: Vec<(CallId, String)>,
    /// The messages of the halts that had reached a run before the failure was known.
    halted_runs: Vec<(RunId, String)>,
}

impl Unwritten {
    pub fn new(store_error: String) -> Self {
        Self { store_error, ..Self::default() }
    }

    /// Keeps what matters of an entry that the store did not take.
    pub fn add(&mut self, entry: &Entry) {
        self.add_halt(entry);
        match entry.kind() {
            EntryKind::Withdrawn => self.withdrawn.push(entry.run()),
            EntryKind::Stopping { drops_queue: true, .. } => self.drops_queue = true,
            EntryKind::Unscheduled { id, reason: UnscheduleReason::Withdrawn } => {
                self.withdrawn_schedules.push(id.clone())
            }
            EntryKind::Posted(envelope) if envelope.key() == EnvelopeKey::Recall(envelope.id) => {
                self.recalled.push(envelope.id)
            }
            EntryKind::InboxHeld => self.holds_inbox = true,
            fact => self.add_result(fact),
        }
    }

    fn add_halt(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::Child { entry, .. } => self.add_halt(entry),
            EntryKind::Stopping { status: RunStatus::Halted, text, .. } => {
                self.halted_runs.push((entry.run(), text.clone()));
            }
            _ => {}
        }
    }

    /// Returns the message with which a call, or else its run, was halted.
    fn halt_message(&self, call: CallId, run: Option<RunId>) -> Option<String> {
        let of_call = self.halted_calls.iter().find(|(id, _)| *id == call).map(|(_, text)| text);
        of_call.or(self.halt_of_run(run)).cloned()
    }

    fn halt_of_run(&self, run: Option<RunId>) -> Option<&String> {
        self.halted_runs.iter().find(|(id, _)| Some(*id) == run).map(|(_, text)| text)
    }

    /// Keeps the first result of a call that ran, whether in this session or in a sub-agent's.
    fn add_result(&mut self, fact: &EntryKind) {
        let (call, result) = match fact {
            EntryKind::Child { entry, .. } => return self.add_result(entry.kind()),
            EntryKind::Nested { fact, .. } => return self.add_result(fact),
            EntryKind::CallFinished { call, result } => (call.id, result),
            EntryKind::BackgroundFinished { call, result, .. } => (*call, result),
            _ => return,
        };

        if result.has_started() && self.results.iter().all(|(known, _)| *known != call) {
            self.results.push((call, CallResult::clone(result)));
        }
    }
}

impl Machine<'_> {
    /// Gives the calls their results, and ends the run as failed. A run that waits for an approval
    /// or an answer is left to wait.
    pub fn recover_from_outage(&mut self, unwritten: &Unwritten) {
        for (call, result) in &unwritten.results {
            self.restore_result(*call, result.clone(), unwritten);
        }
        self.interrupt_background_calls();
        // A halt by a rule or a hook may have left no result that repeats it.
        if let Some(message) = unwritten.halt_of_run(self.state.current_run()) {
            self.stop_run(RunStatus::Halted, message.clone());
        }
        self.report_lost_transactions("because the store failed");

        for &run in &unwritten.withdrawn {
            if self.state.current_run() != Some(run) {
                self.cancel_run(run);
            }
        }
        if unwritten.drops_queue {
            self.drop_queue();
        }

        // A run that goes on has not been stopped, so it keeps what it has set up.
        if !self.state.awaits_reply() {
            self.stop_run(RunStatus::Failed, unwritten.store_error.clone());
            self.restore_withdrawals(unwritten);
            self.abandon_run();
        }
    }

    /// Withdraws again what a cancel or a halt has withdrawn.
    fn restore_withdrawals(&mut self, unwritten: &Unwritten) {
        self.end_schedules(UnscheduleReason::Withdrawn, |record| {
            unwritten.withdrawn_schedules.contains(&record.schedule.id)
        });
        self.recall_messages(|outgoing| unwritten.recalled.contains(&outgoing.message.id));
        if unwritten.holds_inbox {
            self.hold_inbox();
        }
    }

    /// Records the result of a call that the journal still shows as running.
    fn restore_result(&mut self, call: CallId, result: CallResult, unwritten: &Unwritten) {
        // An uninterruptible call's nested call runs even if the store has not taken its start.
        let has_started = self.state.nested.get(call).is_some()
            || self.state.pending_call(call).is_some_and(PendingCall::is_running);

        let raised = unwritten.halt_message(call, self.state.current_run());
        let halt_message = result.halt_message().map(|shown| raised.unwrap_or(shown));

        if let Some(delegated_call) = self.route_to_child(Target::Call(call)) {
            self.in_child(delegated_call, |child| child.restore_result(call, result, unwritten));
        } else if self.state.background.is_running(call) {
            // The call's end would halt the run with the result's text.
            if let Some(message) = halt_message {
                self.halt_from_background(message);
            }
            self.on_background_call_ended(call, result);
        } else if has_started {
            let outermost = self.state.nested.outermost(call);
            self.finish_call(call, result);
            if let Some(message) = halt_message {
                self.halt_from(outermost, message);
            }
        }
    }
}
