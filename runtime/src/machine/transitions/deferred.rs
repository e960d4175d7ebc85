//! Deferred calls, which a rule sends to the background to wait for their approval.
//!
//! Such a call gets a handle as its result, so its run goes on. It is approved as any other call
//! is, perhaps days and restarts later, and then runs as a background call. Somebody has approved it
//! and expects it to happen, so after a crash it is repeated, or else the agent is woken and told.

use serde_json::json;

use crate::{
    journal::{EntryKind, ModifiedBy},
    machine::{
        Effect, Machine, ToolRoute,
        state::{BackgroundCall, PendingCall},
    },
    policy::{ExpectedFingerprints, Nature},
    protocol::{CallResult, CallStatus, ToolCall},
};

impl Machine<'_> {
    /// Whether a call that needs approval waits for it in the background.
    pub fn defers(&self, call: &ToolCall, nature: Nature) -> bool {
        // A session's own instance of a tool does not outlast a restart, and a sub-agent or a tool
        // that makes a call does not outlast its answer.
        nature.may_defer
            && !nature.takes_turns
            && self.is_root()
            && self.state.nested.get(call.id).is_none()
            && self.agent().route(&call.tool) == ToolRoute::Tool
            && self.refusal_of_background_call().is_none()
    }

    /// Gives a call its handle as its result, and asks an approver about it.
    pub fn defer(&mut self, call: ToolCall, nature: Nature, modified_by: Option<ModifiedBy>) {
        let id = call.id;
        // The request is made first, because the call's footprint is forgotten with its batch.
        let request = self.approval_request(call.clone(), nature, modified_by, None, Vec::new());
        self.record(EntryKind::Backgrounded { call, keep_alive: nature.keep });

        let handle = self.state.background.find_running(id).map(|background| background.handle);
        let text = "The call has not run. It waits for approval in the background, and you will be \
            told when it has run or has been denied. Do not make it again, and go on meanwhile.";
        let data = json!({"handle": handle});
        self.finish_call(id, CallResult { data, ..CallResult::new(CallStatus::Ok, text) });
        self.record_for_call(id, request);
    }

    /// Starts the deferred calls that have been approved.
    pub fn start_deferred_calls(&mut self) {
        if self.is_paused {
            return;
        }
        let deferred = self.state.background.deferred_calls();
        let ready: Vec<_> = deferred.filter(|pending| pending.is_ready()).cloned().collect();
        for pending in ready {
            self.start_deferred_call(pending);
        }
    }

    fn start_deferred_call(&mut self, pending: PendingCall) {
        let id = pending.call.id;
        let Some((run, _)) = self.state.origin_of(id) else { return };
        let Some(deferred) = self.state.background.deferred(id) else { return };

        let expected = deferred.fingerprints.clone().map(|fingerprints| ExpectedFingerprints {
            fingerprints,
            is_binding: true,
            later_calls: Vec::new(),
        });
        self.emit(Effect::StartCall {
            run,
            agent: deferred.agent.clone(),
            call: pending.call.clone(),
            nature: pending.nature.in_background(),
            expected,
            basis: self.verdict_basis(&pending),
        });
        self.record_for_call(id, EntryKind::CallStarted(pending.call));
    }

    /// Takes up the deferred calls after the session has left memory. One that was cut off and
    /// cannot be repeated is left to end with the other background calls.
    pub fn recover_deferred_calls(&mut self) {
        for id in self.state.background.running_ids() {
            let background = self.state.background.find_running(id);
            let wanted = background.filter(|background| !background.is_cancelled);
            let Some(pending) = wanted.and_then(BackgroundCall::pending).cloned() else { continue };

            if pending.is_running() {
                self.repeat_call(&pending);
            } else if pending.is_awaiting_approval() {
                let roles = pending.approval_details.map(|details| details.roles);
                let roles = roles.unwrap_or_default();
                self.emit(Effect::RenewApproval { call: pending.call, roles });
            } else {
                self.re_evaluate(&pending, pending.approval);
            }
        }
    }
}
