//! Nested calls, which a running tool makes with `call_with`.
//!
//! A nested call is reviewed, approved and cancelled as a model's call is. The tool that made it
//! runs it, and gets its result. It does not outlast that tool's call, so it is never resumed.
//!
//! A stop of the run reaches a nested call only through its token. That lets an uninterruptible
//! call or a clean-up go on making calls.

use std::sync::Arc;

use super::calls::ReviewedCall;
use crate::{
    journal::EntryKind,
    machine::{Approval, CallReviewer, CallVerdict, Effect, HookVerdict, InputError, Machine},
    protocol::{CallId, CallResult, Decision, RunId, ToolCall},
};

impl Machine<'_> {
    /// Reviews a call that the tool of the call `parent` has made.
    pub fn on_nested_call(
        &mut self,
        parent: CallId,
        call: ToolCall,
        veto: Option<HookVerdict>,
        reviewer: Arc<dyn CallReviewer + Send + Sync>,
    ) -> Result<(), InputError> {
        let run = self.run_of_running_call(parent).ok_or(InputError::CallerEnded)?;
        let grounds = reviewer.grounds();
        self.state.nested.add(parent, run, &call, Some(reviewer));
        self.record_grounds(call.id, grounds);

        let review = |call: &ToolCall| self.review(call, Approval::NotGranted);
        let verdict = veto.map_or_else(|| review(&call), |veto| veto.apply(&call, review));
        match verdict {
            CallVerdict::Halt(message) => self.halt_on_call(call.id, message),
            verdict => self.act_on_review(ReviewedCall { id: call.id, verdict, modified_by: None }),
        }
        Ok(())
    }

    /// Returns the run that a call belongs to, if the call's work is in progress.
    pub fn run_of_running_call(&self, call: CallId) -> Option<RunId> {
        if let Some(background) = self.state.background.find_running(call) {
            return Some(background.run);
        }
        self.state.pending_call(call).filter(|pending| pending.is_running())?;
        self.state.nested.get(call).map(|nested| nested.run).or(self.state.current_run())
    }

    /// Starts the allowed nested calls, as far as there are slots. One call of each caller runs on
    /// the caller's own slot, so nested calls cannot deadlock.
    pub fn start_nested_calls(&mut self) {
        let waiting = self.state.nested.iter();
        let mut waiting = waiting
            .filter(|nested| nested.pending.is_ready() && nested.reviewer.is_some())
            .peekable();
        if waiting.peek().is_none() {
            return;
        }

        let mut lenders = self.state.nested.lenders();
        let mut free_slots = self.free_slots();
        let mut ready = Vec::new();
        for nested in waiting {
            if !lenders.insert(nested.parent) {
                let Some(rest) = free_slots.checked_sub(1) else { continue };
                free_slots = rest;
            }
            ready.push(nested.pending.clone());
        }

        for pending in ready {
            self.record_for_call(pending.call.id, EntryKind::CallStarted(pending.call.clone()));
            self.emit(Effect::StartNestedCall {
                was_asked: pending.approval_details.is_some(),
                basis: self.verdict_basis(&pending),
                nature: pending.nature,
                call: pending.call,
            });
        }
    }

    /// Records a nested call's result.
    pub fn finish_nested_call(&mut self, id: CallId, mut result: CallResult) {
        self.close_nested_calls(id);
        self.add_recovered_changes(id, &mut result);
        let Some(nested) = self.state.nested.get(id) else { return };
        let pending = nested.pending.clone();

        if pending.is_asking() || pending.awaits_hooks {
            let decision = Decision::Deny(String::new());
            self.emit(Effect::ResolveApproval { call: id, decision });
        }
        if !pending.is_running() {
            self.emit(Effect::EndNestedCall(id, result.clone()));
        }
        let result = Box::new(result);
        self.record_for_call(id, EntryKind::CallFinished { call: pending.call, result });
    }

    /// Gives results to the calls that `parent` leaves open, after a crash or because their work
    /// was not seen to end.
    pub fn close_nested_calls(&mut self, parent: CallId) {
        let open = self.state.nested.made_by(parent).map(|nested| &nested.pending);
        let open: Vec<_> = open.map(|pending| (pending.call.id, pending.is_running())).collect();
        for (id, is_running) in open {
            let result = if is_running {
                self.emit(Effect::EndNestedCall(id, CallResult::interrupted()));
                CallResult::interrupted()
            } else {
                CallResult::never_started(self.stop_reason())
            };
            self.finish_nested_call(id, result);
        }
    }
}
