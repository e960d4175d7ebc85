//! Interrupted runs: suspending one, resuming one after a crash, and abandoning one.
//!
//! Recovery does nothing twice. A call that was running is repeated only if its tool has declared
//! that safe, and otherwise gets the result `unknown`.

use crate::{
    journal::{EntryKind, Wait},
    machine::{
        Approval, CallVerdict, Effect, Machine,
        state::{PendingCall, Stage},
    },
    policy::APPROVAL_EXPIRED,
    protocol::{CallResult, Outcome, RunId, RunStatus},
};

/// How often a repeatable call is started at most, in case it is what brings the host down.
const MAX_STARTS: u32 = 3;

impl Machine<'_> {
    /// Releases the callers of a run that only waits, and of the prompts behind it.
    /// The run and the prompts stay in the journal, to be resumed later.
    pub fn suspend(&mut self) {
        if !self.state.is_waiting() || self.state.is_interrupted() {
            return;
        }
        let Some(run) = self.state.run() else { return };

        let awaited = if self.state.awaits_approval() { "approval" } else { "an answer" };
        let waiting = Outcome::new(RunStatus::Waiting, format!("The run waits for {awaited}."));
        let outcome = Outcome { usage: run.usage, ..waiting.clone() };
        self.emit(Effect::Finish(run.id, outcome.clone()));
        for queued in self.state.queue() {
            self.transition.effects.push(Effect::Finish(queued.run, waiting.clone()));
        }
        self.record(EntryKind::RunFinished(Box::new(outcome)));
    }

    /// Records what was lost when the session left memory: background calls, transactions, and
    /// whatever else its tools' instances held.
    pub fn on_reloaded(&mut self) {
        self.recover_deferred_calls();
        self.recover_background_calls();
        self.report_lost_transactions("because the session was restarted");
        if self.state.has_tool_state() {
            self.record_for(RunId::NONE, EntryKind::ToolStateLost);
        }
    }

    /// Resumes an interrupted run, or has `next_run` continue from one that failed or reached a
    /// limit.
    pub fn on_resume(&mut self, next_run: RunId) {
        if self.state.is_interrupted() {
            self.resume_interrupted();
        } else if self.state.is_resumable() {
            self.record_for(next_run, EntryKind::Resumed);
        }
    }

    /// Resumes the interrupted run, or starts the first queued prompt if no run was open.
    pub fn resume_interrupted(&mut self) {
        let Some(run) = self.state.runs().next() else { return };
        if self.state.current_run().is_none() {
            self.start_prompted_run(run);
            return;
        }
        self.record(EntryKind::Resumed);
        self.start_time_limit();
        self.recover_batch();
    }

    /// Continues each open call from its stage, under the tools and rules as they are now.
    fn recover_batch(&mut self) {
        let open_calls = self.state.batch().iter().filter(|pending| !pending.is_done()).cloned();
        // A call whose result waits for the hooks has no work left to recover.
        let (started, unstarted): (Vec<_>, Vec<_>) = open_calls
            .filter(|pending| self.state.unchecked.get(pending.call.id).is_none())
            .partition(PendingCall::is_running);
        let (delegated, direct): (Vec<_>, Vec<_>) =
            started.into_iter().partition(|pending| self.state.is_delegated(pending.call.id));

        // The started calls come first. A halt among the others would wait for any call that still
        // seemed to be running.
        for pending in &direct {
            self.recover_started(pending);
        }
        for pending in &delegated {
            self.resume_child(&pending.call);
        }
        for pending in &unstarted {
            if self.state.active_run().is_some() {
                self.recover_unstarted(pending);
            }
        }

        if self.state.active_run().is_none() {
            self.finish_unstarted_calls();
        }
    }

    /// Recovers a call that was running: goes on waiting, repeats it, or gives up on it.
    fn recover_started(&mut self, pending: &PendingCall) {
        let is_still_wanted = !pending.is_cancelled && self.state.active_run().is_some();
        match self.state.wait_of(pending) {
            Some(Wait::Message { .. }) => return,
            // Whoever resumes the run may not have seen the question.
            Some(question @ Wait::Question(_)) if is_still_wanted => {
                return self.begin_wait(pending.call.id, question.clone());
            }
            _ if is_still_wanted && self.is_awaiting_client(pending) => {
                return self.await_client(pending);
            }
            _ => {}
        }

        if !(is_still_wanted && !pending.nature.background && self.repeat_call(pending)) {
            self.finish_call(pending.call.id, CallResult::interrupted());
        }
    }

    /// Lets a call that was cut off start again, if that is safe. Returns whether it is.
    pub fn repeat_call(&mut self, pending: &PendingCall) -> bool {
        let id = pending.call.id;
        self.close_nested_calls(id);

        // The tool may have changed, so it must still call these very arguments repeatable.
        if pending.nature.repeatable
            && pending.starts < MAX_STARTS
            && let CallVerdict::Allow(call, nature) = self.review(&pending.call, pending.approval)
            && nature.repeatable
            && call == pending.call
        {
            let modified_by = pending.modified_by;
            let approved = pending.approval == Approval::Granted;
            self.record_for_call(id, EntryKind::Allowed { call, nature, modified_by, approved });
            return true;
        }
        false
    }

    fn recover_unstarted(&mut self, pending: &PendingCall) {
        let id = pending.call.id;
        if pending.stage == Stage::Proposed {
            // The hooks' verdict on the call was not recorded, so it must not run.
            self.finish_call(id, CallResult::never_started(self.stop_reason()));
        } else if pending.has_expired(self.now) {
            self.deny_call(id, APPROVAL_EXPIRED);
        } else {
            self.re_evaluate(pending, pending.approval);
        }
    }

    /// Ends an interrupted run at once, since none of its work is left to wait for. The run counts
    /// as cancelled, unless it was already stopping for another reason.
    pub fn abandon_run(&mut self) {
        if self.state.is_stopping() {
            self.cancel_work();
        } else {
            self.stop_run(RunStatus::Cancelled, String::new());
        }
        for call in self.state.delegated_calls() {
            self.abandon_child(call);
        }
        self.abandon_unchecked_background_calls();

        let running: Vec<_> = self.state.running_calls().map(|pending| pending.call.id).collect();
        for call in running {
            self.finish_call(call, CallResult::interrupted());
        }

        self.settle_messages();
        if let Some(outcome) = self.state.run().and_then(|run| self.final_outcome(run)) {
            self.finish_run(outcome);
        }
    }

    /// Ends all the work of a session that nothing is running.
    pub fn abandon_all(&mut self) {
        self.interrupt_background_calls();
        self.cancel_all_background_calls();
        self.cancel_all();
        self.abandon_run();
    }

    /// Abandons a sub-agent's run, and also drops a task that it had not begun.
    pub fn abandon_run_and_queue(&mut self) {
        self.abandon_run();
        self.drop_queue();
    }
}
