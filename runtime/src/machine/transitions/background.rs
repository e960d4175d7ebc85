//! Background calls, whose work goes on while the run does.
//!
//! Such a call gets a handle as its one result, at once. When its work ends, the model gets a note
//! with its next request, and an idle session starts a run for that note.

use serde_json::json;

use super::sub_agent::UNSEEN_RESULT;
use crate::{
    journal::EntryKind,
    machine::{
        Effect, Machine, Target,
        state::{BackgroundCall, PendingCall},
    },
    protocol::{CallId, CallResult, CallStatus, CancelReason, Decision, RunStatus},
    text::truncate::shorten,
};

impl Machine<'_> {
    /// Returns the error for one more background call, if the session has too many already.
    pub fn refusal_of_background_call(&self) -> Option<String> {
        let limit = self.agent().limits().parallel_calls;
        let is_full = self.state.background.running().count() >= limit;
        is_full.then(|| {
            format!("{limit} background calls are running already. Wait for one, or cancel one.")
        })
    }

    /// Gives a call that has gone to the background its handle as its result.
    pub fn finish_with_handle(&mut self, call: CallId) {
        let mut calls = self.state.background.all().iter();
        let Some(background) = calls.find(|background| background.call.id == call) else { return };

        let handle = background.handle;
        let text = format!(
            "It runs in the background, with the handle {handle}. You will be told when it ends, so do not poll."
        );
        let result =
            CallResult { data: json!({"handle": handle}), ..CallResult::new(CallStatus::Ok, text) };
        self.finish_call(call, result);
    }

    /// Whether the target is a background call, or belongs to a sub-agent that works on one.
    pub fn is_in_background(&self, target: Target) -> bool {
        let own_call = match target {
            Target::Call(call) => Some(self.state.nested.outermost(call)),
            Target::Run(_) => None,
        };
        let call = self.route_to_child(target).or(own_call);
        call.is_some_and(|call| self.state.background.is_running(call))
    }

    /// Advances the work in the background. It must be able to reach its end even while the
    /// session's own run is interrupted.
    pub fn advance_background_calls(&mut self) {
        loop {
            for call in self.state.background.running_ids() {
                self.in_child(call, |child| child.advance());
            }
            if !self.settle_messages() {
                break;
            }
        }
        self.start_deferred_calls();
        self.start_nested_calls();
        self.start_tool_requests();
        self.check_results();
    }

    /// Records the end of a background call's work, and sees to it that the model learns of it.
    pub fn on_background_call_ended(&mut self, call: CallId, mut result: CallResult) {
        let Some(background) = self.state.background.find_running(call) else { return };
        let run = background.run;
        let was_cancelled = background.is_cancelled;
        let is_expected = background.is_expected();
        // A call that was not repeated must not be reported as if it had never run.
        let was_cut_off = self.is_recovering
            || (!result.has_started()
                && background.pending().is_some_and(PendingCall::has_earlier_start));
        if !background.has_started() {
            self.emit(Effect::ResolveApproval { call, decision: Decision::Deny(String::new()) });
        }
        self.close_nested_calls(call);

        if was_cut_off {
            result = match self.stored_answer(call) {
                Some(answer) => CallResult::withheld(answer.status, UNSEEN_RESULT),
                None => CallResult::interrupted(),
            };
        }
        self.add_recovered_changes(call, &mut result);
        result.output = shorten(&result.output, self.agent().limits().call.output_bytes).into();
        let halt_message = result.halt_message();

        // A call that waits for this one delivers the result, so the model needs no note. Work that
        // was stopped is worth a note but no run, unless it was approved and nobody has stopped it.
        let waiting_calls = self.calls_waiting_for(call);
        let notify = waiting_calls.is_empty();
        let is_unfinished = was_cut_off || result.status == CallStatus::Cancelled;
        let was_stopped =
            was_cancelled || result.status == CallStatus::Halted || (is_unfinished && !is_expected);
        let wake = notify && !was_stopped && !self.state.is_stopping();
        let result = Box::new(result);
        self.record_for(run, EntryKind::BackgroundFinished { call, result, notify, wake });

        for waiting in waiting_calls {
            // The driver's wait is ended, and the tool is asked again now that there is a result.
            self.emit_for_run(|run| Effect::CancelCall(run, waiting.id));
            self.handle_background_tool(&waiting);
        }
        if let Some(message) = halt_message {
            self.halt_from_background(message);
        }
    }

    /// Halts on behalf of a background call. The run that made the call may be long over, so this
    /// stops whatever is under way now.
    pub fn halt_from_background(&mut self, message: String) {
        self.stop_run(RunStatus::Halted, message);
        self.cancel_all_background_calls();
        self.withdraw_all_schedules();
        self.hold_inbox();
    }

    pub fn cancel_background_call(&mut self, call: CallId) {
        let Some(background) = self.state.background.find_running(call) else { return };
        if background.is_cancelled {
            return;
        }

        let has_started = background.has_started();
        self.record_for(background.run, EntryKind::CallCancelled(call));
        if !has_started {
            self.on_background_call_ended(call, CallResult::never_started(CancelReason::Cancelled));
        } else if self.state.is_delegated(call) {
            self.stop_child(call);
        } else {
            self.emit(Effect::CancelBackground(call));
        }
    }

    pub fn cancel_all_background_calls(&mut self) {
        for call in self.state.background.running_ids() {
            self.cancel_background_call(call);
        }
    }

    /// Cancels all background calls but those that only wait for approval, which the store keeps.
    pub fn cancel_live_background_calls(&mut self) {
        let live = self.state.background.live();
        let calls: Vec<_> = live.map(|background| background.call.id).collect();
        for call in calls {
            self.cancel_background_call(call);
        }
    }

    /// Cancels the background calls that the current run made, except those that are kept alive.
    pub fn cancel_background_calls_of_run(&mut self) {
        let run = self.state.current_run();
        // A pending approval outlasts a failure or a limit, as the run's schedules do.
        let is_cancelled =
            self.state.stopping().is_some_and(|stopping| stopping.status == RunStatus::Cancelled);
        let ends_with_run = |background: &&BackgroundCall| {
            Some(background.run) == run
                && !background.keep_alive
                && (is_cancelled || background.has_started())
        };

        let running = self.state.background.running();
        let calls: Vec<_> =
            running.filter(ends_with_run).map(|background| background.call.id).collect();
        for call in calls {
            self.cancel_background_call(call);
        }
    }

    /// Ends the background calls that had started, because the process that ran them is gone.
    pub fn interrupt_background_calls(&mut self) {
        self.interrupt_background_calls_except(|_, _| false);
    }

    /// The same, except for the sub-agents that had finished. The hooks are shown their answers anew.
    pub fn recover_background_calls(&mut self) {
        self.interrupt_background_calls_except(|machine, background| {
            !background.is_cancelled && machine.stored_answer(background.call.id).is_some()
        });
    }

    /// Ends the cancelled background calls of which only the hooks' look at the result is left.
    pub fn abandon_unchecked_background_calls(&mut self) {
        self.interrupt_background_calls_except(|machine, background| {
            !background.is_cancelled || machine.state.unchecked.get(background.call.id).is_none()
        });
    }

    /// Returns the answer or the error of a sub-agent that has finished, if the hooks have yet to
    /// see it.
    fn stored_answer(&self, call: CallId) -> Option<&CallResult> {
        let result = &self.state.unchecked.get(call)?.result;
        matches!(result.status, CallStatus::Ok | CallStatus::Error).then_some(result)
    }

    fn interrupt_background_calls_except(&mut self, goes_on: fn(&Self, &BackgroundCall) -> bool) {
        self.is_recovering = true;
        let started = self.state.background.running().filter(|background| background.has_started());
        let cut_off = started.filter(|background| !goes_on(self, background));
        for call in cut_off.map(|background| background.call.id).collect::<Vec<_>>() {
            self.in_child(call, |child| child.abandon_run_and_queue());
            self.on_background_call_ended(call, CallResult::interrupted());
        }
        self.is_recovering = false;
    }
}
