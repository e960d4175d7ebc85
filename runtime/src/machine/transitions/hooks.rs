//! Waiting for the hooks on what has not passed them on its way into the machine: arguments that
//! an approver has amended, and the results of sub-agents and of calls that have waited.

use crate::{
    machine::{Effect, HookVerdict, Machine},
    protocol::{CallId, CallStatus, RunStatus},
};

impl Machine<'_> {
    /// Keeps an allowed call from starting until the hooks have seen its amended arguments.
    pub fn check_amendment(&mut self, id: CallId) {
        if self.reviewer(id).has_hooks()
            && let Some(pending) = self.state.pending_call_mut(id)
        {
            pending.awaits_hooks = true;
            let call = pending.call.clone();
            if let Some((run, _)) = self.state.origin_of(id) {
                self.emit(Effect::CheckAmendment(run, call));
            }
        }
    }

    pub fn on_amendment_checked(&mut self, id: CallId, veto: Option<HookVerdict>) {
        let pending = self.state.pending_call_mut(id).filter(|pending| pending.awaits_hooks);
        match (pending, veto) {
            (Some(pending), None) => pending.awaits_hooks = false,
            (Some(_), Some(HookVerdict::Refused(reason))) => self.deny_call(id, &reason),
            (Some(_), Some(HookVerdict::Halted(message))) => self.halt_on_call(id, message),
            // A halt holds even if the call has been cancelled in the meantime.
            (None, Some(HookVerdict::Halted(message))) => self.stop_run(RunStatus::Halted, message),
            _ => {}
        }
    }

    /// Has the driver show the hooks each result that waits for them.
    pub fn check_results(&mut self) {
        let is_interrupted = self.state.is_interrupted();
        for unchecked in self.state.unchecked.iter_mut() {
            let background = self.state.background.find_running(unchecked.call.id);
            // The results of an interrupted run wait for its resume.
            if unchecked.is_being_checked || (is_interrupted && background.is_none()) {
                continue;
            }

            unchecked.is_being_checked = true;
            self.transition.effects.push(Effect::CheckResult {
                run: unchecked.run,
                agent: unchecked.agent.clone(),
                call: unchecked.call.clone(),
                result: unchecked.result.clone(),
                background: background.is_some(),
                is_cancelled: unchecked.result.status == CallStatus::Cancelled
                    || background.is_some_and(|background| background.is_cancelled),
            });
        }
    }
}
