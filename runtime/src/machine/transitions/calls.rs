//! The calls of one reply: their review, their start, and exactly one result for each.
//!
//! The functions are in the order in which a call meets them. Between its review and its start, a
//! call that needs approval goes through `approval.rs`.

use std::sync::Arc;

use crate::{
    journal::{EntryKind, Grounds, ModifiedBy},
    machine::{
        Approval, CallFacts, CallReviewer, CallVerdict, Effect, HookResult, HookVerdict,
        InputError, Machine, ToolRoute, VerdictBasis,
        state::{PendingCall, SAME_RESULT_WARNING, is_failure},
    },
    policy::{Footprint, note_amended_arguments},
    protocol::{
        CallId, CallResult, CallStatus, CancelReason, Decision, Message, RunId, RunStatus,
        ToolCall, Transaction,
    },
    schema::with_shared_budget,
    text::truncate::shorten,
};

pub(crate) const TRUNCATED_CALL: &str = "Your reply reached the output token limit in the middle of this \
    call, so it did not run. Do the work in smaller pieces.";

/// How often a model is warned that it repeats a failing call, before its run is stopped.
const REPEAT_WARNINGS: u32 = 2;
/// How often a call can give the same result before the model is warned.
const MAX_SAME_RESULTS: u32 = 2;

/// Whether the model finished writing the last call of its reply.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::machine) enum LastCall {
    Complete,
    Truncated,
}

/// The verdict of the hooks and the rules on one call.
pub(super) struct ReviewedCall {
    pub id: CallId,
    pub verdict: CallVerdict,
    pub modified_by: Option<ModifiedBy>,
}

/// The review.
impl Machine<'_> {
    /// Reviews the whole batch before acting on any verdict, so that a halt keeps every other call
    /// from starting and from being shown to an approver.
    pub fn review_batch(&mut self, hook_results: &[HookResult], last_call: LastCall) {
        let mut reviews: Vec<_> = with_shared_budget(|| {
            let batch = self.state.batch().iter();
            batch.map(|pending| self.review_after_hooks(&pending.call, hook_results)).collect()
        });
        if last_call == LastCall::Truncated
            && let Some(last) = reviews.last_mut()
            && !matches!(last.verdict, CallVerdict::Halt(_))
        {
            last.verdict = CallVerdict::Invalid(TRUNCATED_CALL.into());
        }

        // A reply counts as one rejected answer, however many invalid outputs it holds. The model
        // needs no message about it, because the call's result says what is wrong.
        let output_error = reviews.iter().find_map(|review| match &review.verdict {
            CallVerdict::StructuredOutput(Err(error)) => Some(error.clone()),
            _ => None,
        });
        if let Some(error) = output_error {
            self.record(EntryKind::AnswerRejected { error, notify: false });
        }

        let halt_message = reviews.iter().find_map(|review| match &review.verdict {
            CallVerdict::Halt(message) => Some(message.clone()),
            _ => None,
        });
        if halt_message.is_some() {
            // The calls that would have gone ahead get their results from `stop_run`.
            reviews.retain(|review| !review.verdict.goes_ahead());
        }

        for review in reviews {
            // A request for approval has the footprint itself.
            if !matches!(review.verdict, CallVerdict::Ask(..)) {
                let pending = self.state.pending_call(review.id);
                let footprint = pending.and_then(|pending| pending.footprint.clone());
                self.record_grounds(review.id, Grounds { footprint, is_foreign: false });
            }
            self.act_on_review(review);
        }
        if let Some(message) = halt_message {
            self.stop_run(RunStatus::Halted, message);
        }
    }

    fn review_after_hooks(&self, call: &ToolCall, hook_results: &[HookResult]) -> ReviewedCall {
        let hook_result = hook_results.iter().find(|result| result.call == call.id);
        let hook_verdict = hook_result.map(|result| &result.verdict);

        let review = |call: &ToolCall| self.review(call, Approval::NotGranted);
        let verdict = hook_verdict.map_or_else(|| review(call), |hooks| hooks.apply(call, review));
        let is_changed = matches!(hook_verdict, Some(HookVerdict::Changed(_)));
        ReviewedCall { id: call.id, verdict, modified_by: is_changed.then_some(ModifiedBy::Hook) }
    }

    /// Has a call validated and the rules applied to it. A call that needs an approval which it
    /// cannot get is denied.
    pub fn review(&self, call: &ToolCall, approval: Approval) -> CallVerdict {
        let facts =
            CallFacts { remembered: self.allow_rules.rules(), footprint: self.footprint(call.id) };
        self.deny_if_unanswerable(call.id, self.reviewer(call.id).review(call, approval, facts))
    }

    pub fn deny_if_unanswerable(&self, call: CallId, verdict: CallVerdict) -> CallVerdict {
        if matches!(verdict, CallVerdict::Ask(..))
            && let Some(reason) = self.reason_not_to_ask(call)
        {
            return CallVerdict::Deny(reason);
        }
        verdict
    }

    /// Notes what a call was seen to touch, for its review.
    pub fn set_footprint(&mut self, call: CallId, footprint: Arc<Footprint>) {
        if let Some(pending) = self.state.pending_call_mut(call) {
            pending.footprint = Some(footprint);
        }
    }

    pub fn footprint(&self, call: CallId) -> Option<&Footprint> {
        self.state.pending_call(call)?.footprint.as_deref()
    }

    pub fn verdict_basis(&self, pending: &PendingCall) -> VerdictBasis {
        VerdictBasis {
            approval: pending.approval,
            remembered: self.allow_rules.clone(),
            footprint: pending.footprint.clone(),
        }
    }

    /// Returns a nested call's own reviewer, and otherwise the agent that made the call.
    pub fn reviewer(&self, call: CallId) -> &dyn CallReviewer {
        if let Some(reviewer) =
            self.state.nested.get(call).and_then(|nested| nested.reviewer.as_deref())
        {
            return reviewer;
        }
        match self.state.background.deferred(call) {
            Some(deferred) => self.initial_agent.handoff_target_or_self(deferred.agent.as_deref()),
            None => self.agent(),
        }
    }

    pub fn record_grounds(&mut self, call: CallId, grounds: Grounds) {
        if grounds != Grounds::default() {
            self.record_for_call(call, EntryKind::Examined { call, grounds });
        }
    }

    pub(super) fn act_on_review(&mut self, review: ReviewedCall) {
        let ReviewedCall { id, verdict, modified_by } = review;
        match verdict {
            CallVerdict::Allow(call, nature) => {
                let allowed = EntryKind::Allowed { call, nature, modified_by, approved: false };
                self.record_for_call(id, allowed);
            }
            CallVerdict::Ask(call, nature) if self.defers(&call, nature) => {
                self.defer(call, nature, modified_by)
            }
            CallVerdict::Ask(call, nature) => self.request_approval(call, nature, modified_by),
            CallVerdict::Deny(message) => self.deny_call(id, &message),
            CallVerdict::Halt(message) => {
                self.finish_call(id, CallResult::new(CallStatus::Halted, message))
            }
            CallVerdict::Invalid(error) | CallVerdict::StructuredOutput(Err(error)) => {
                self.fail_call(id, error)
            }
            CallVerdict::StructuredOutput(Ok(data)) => {
                self.record(EntryKind::OutputAccepted(data));
                self.finish_call(id, CallResult::new(CallStatus::Ok, "The answer is accepted."));
            }
        }
    }
}

/// The start.
impl Machine<'_> {
    /// Starts every allowed call whose turn has come, up to the limit on parallel calls.
    pub fn start_ready_calls(&mut self) {
        if self.is_paused {
            return;
        }
        let Some(run) = self.state.active_run() else { return };

        let running = self.state.running_calls().count();
        let ready = self.calls_to_start(running);
        for pending in &ready {
            self.start_call(run, pending);
        }

        // A call that got its result at once no longer holds up the calls behind it.
        if self.state.running_calls().count() < running + ready.len() {
            self.start_ready_calls();
        }
    }

    /// Returns the ready calls that fit under the limit on parallel calls, beside the `running`
    /// calls of the batch. The limit holds for the batch too, so that it limits sub-agents.
    fn calls_to_start(&self, running: usize) -> Vec<PendingCall> {
        let mut ready = ready_calls(self.state.batch()).peekable();
        let room = self.agent().limits().parallel_calls.saturating_sub(running);
        if room == 0 || ready.peek().is_none() {
            return Vec::new();
        }

        let mut free_slots = self.free_slots();
        let gets_slot = |pending: &&PendingCall| {
            let route = self.agent().route(&pending.call.tool);
            if pending.nature.background || !matches!(route, ToolRoute::Tool | ToolRoute::Client) {
                return true;
            }
            let has_slot = free_slots > 0;
            free_slots = free_slots.saturating_sub(1);
            has_slot
        };
        ready.filter(gets_slot).take(room).cloned().collect()
    }

    /// Records the start of a call, and hands it to whoever carries it out.
    fn start_call(&mut self, run: RunId, pending: &PendingCall) {
        let call = &pending.call;
        let nature = pending.nature;
        if let Some(refusal) = self.refusal_after_rollback(&call.tool) {
            self.fail_call(call.id, refusal);
            return;
        }

        self.record(EntryKind::CallStarted(call.clone()));
        if nature.background {
            if let Some(refusal) = self.refusal_of_background_call() {
                self.fail_call(call.id, refusal);
                return;
            }
            self.record(EntryKind::Backgrounded { call: call.clone(), keep_alive: nature.keep });
        }

        match self.agent().route(&call.tool) {
            ToolRoute::Tool => self.emit(Effect::StartCall {
                run,
                agent: self.state.active_agent.clone(),
                call: call.clone(),
                nature,
                expected: self.expected_fingerprints(call.id),
                basis: self.verdict_basis(pending),
            }),
            ToolRoute::Client => self.await_client(pending),
            ToolRoute::SubAgent => self.delegate(call),
            ToolRoute::Background => self.handle_background_tool(call),
            ToolRoute::Handoff(target) => self.hand_off(call.id, target),
        }

        if nature.background {
            self.finish_with_handle(call.id);
        }
    }
}

/// Returns the allowed calls that need not wait for an earlier call of the batch.
fn ready_calls(batch: &[PendingCall]) -> impl Iterator<Item = &PendingCall> {
    batch.iter().enumerate().filter_map(|(index, pending)| {
        let is_ready = pending.is_ready()
            && !batch[..index].iter().any(|earlier| must_wait_for(pending, earlier));
        is_ready.then_some(pending)
    })
}

/// Whether `later` cannot start before `earlier` has its result.
fn must_wait_for(later: &PendingCall, earlier: &PendingCall) -> bool {
    let shares_instance = later.nature.takes_turns && later.call.tool == earlier.call.tool;
    !earlier.is_done() && (earlier.nature.exclusive || later.nature.exclusive || shares_instance)
}

/// The result.
impl Machine<'_> {
    /// Takes the result of a call whose work is over.
    pub fn on_call_ended(&mut self, id: CallId, mut result: CallResult) {
        // The transcript shows the model's own arguments, so the result must say if others ran.
        if let Some(pending) = self.state.pending_call(id)
            && pending.modified_by.is_some()
            && !pending.is_done()
            && self.state.nested.get(id).is_none()
        {
            result.output = note_amended_arguments(&pending.call.arguments, &result.output).into();
        }

        if self.state.background.is_running(id) {
            self.on_background_call_ended(id, result);
        } else {
            self.finish_call(id, result);
        }
    }

    /// Records a call's result. Every result passes through here, and a second one is ignored.
    pub fn finish_call(&mut self, id: CallId, mut result: CallResult) {
        if self.state.nested.get(id).is_some() {
            self.finish_nested_call(id, result);
            return;
        }
        if self.state.background.is_deferred(id) {
            self.on_background_call_ended(id, result);
            return;
        }

        let Some(pending) = self.state.pending_call(id).filter(|pending| !pending.is_done()) else {
            return;
        };
        let pending = pending.clone();
        self.close_nested_calls(id);

        // A call that was not repeated after a crash must not be reported as if it had never run,
        // because its first start may have had effects.
        if pending.has_earlier_start() && !result.has_started() && result.status != CallStatus::Ok {
            result = CallResult::interrupted();
        }
        self.add_recovered_changes(id, &mut result);
        if pending.is_asking() || pending.awaits_hooks {
            self.emit(Effect::ResolveApproval {
                call: id,
                decision: Decision::Deny(String::new()),
            });
        }

        let call = pending.call;
        if let Some(warning) = self.repeat_warning(&call, result.status) {
            result.output = format!("{}\n\n{warning}", result.output).into();
        }
        let max_bytes = self.agent().limits().call.output_bytes;
        if result.output.len() > max_bytes {
            result.output = shorten(&result.output, max_bytes).into();
        }
        if self.keeps_giving(&call, &result) {
            let output =
                shorten(&result.output, max_bytes.saturating_sub(SAME_RESULT_WARNING.len()));
            result.output = format!("{output}{SAME_RESULT_WARNING}").into();
        }

        let has_rolled_back = result.transaction() == Some(Transaction::RolledBack);
        let tool = call.tool.clone();
        let status = result.status;
        let found = self.agent().tools_found_by(&call, &result);
        self.record(EntryKind::CallFinished { call, result: Box::new(result) });
        // A further call of a tool that has been found needs no entry of its own.
        if found.iter().any(|name| *name != tool || !self.state.found_tools.contains(name)) {
            self.record(EntryKind::ToolsFound(found));
        }
        if has_rolled_back {
            self.report_call_rollback(tool, status);
        }
    }

    /// Returns a warning for the model if this failure brings it close to the limit on repeats.
    pub fn repeat_warning(&self, call: &ToolCall, status: CallStatus) -> Option<String> {
        if !is_failure(status) {
            return None;
        }

        let failures = self.state.run()?.failures.count(call) + 1;
        let limit = self.agent().limits().repeats;
        let is_near_limit = failures > 1 && failures.saturating_add(REPEAT_WARNINGS) >= limit;
        is_near_limit.then(|| {
            format!(
                "This very call has now failed {failures} times. Do something else: at {limit} the run is stopped."
            )
        })
    }

    /// Whether the model has had this very result of this very call too often. Polling a background
    /// call does not count.
    fn keeps_giving(&self, call: &ToolCall, result: &CallResult) -> bool {
        let Some(run) = self.state.run().filter(|_| result.status == CallStatus::Ok) else {
            return false;
        };
        run.results.count(call, &result.output, &result.images) >= MAX_SAME_RESULTS
            && self.agent().route(&call.tool) != ToolRoute::Background
    }

    pub fn fail_call(&mut self, id: CallId, error: String) {
        self.finish_call(id, CallResult::new(CallStatus::Error, error));
    }

    pub fn deny_call(&mut self, id: CallId, message: &str) {
        self.finish_call(id, CallResult::denied(message));
    }
}

/// Halts and cancels, which can come at any stage.
impl Machine<'_> {
    /// Finishes a call as halted, and halts the run.
    pub fn halt_on_call(&mut self, id: CallId, message: String) {
        let outermost = self.state.nested.outermost(id);
        let is_deferred = self.state.background.is_deferred(id);
        self.finish_call(id, CallResult::new(CallStatus::Halted, message.as_str()));
        if is_deferred {
            self.halt_from_background(message);
        } else {
            self.halt_from(outermost, message);
        }
    }

    /// Halts the run for a call that is still running. The call's result comes later.
    pub fn on_call_halted(&mut self, id: CallId, message: String) {
        // A nested call that has outlived its result must not halt some later run.
        if self.state.background.is_running(id) || self.state.pending_call(id).is_some() {
            self.halt_from(self.state.nested.outermost(id), message);
        }
    }

    /// Halts on behalf of a call that a model has made.
    pub fn halt_from(&mut self, call: CallId, message: String) {
        if self.state.background.is_running(call) {
            self.halt_from_background(message);
        } else {
            self.stop_run(RunStatus::Halted, message);
        }
    }

    /// Cancels one call. Cancelling a call that is over does nothing.
    pub fn cancel_call(&mut self, id: CallId) -> Result<(), InputError> {
        if self.state.background.is_running(id) {
            self.cancel_background_call(id);
            return Ok(());
        }
        let Some(pending) = self.state.pending_call(id) else {
            return if self.may_be_past_call(id) {
                Ok(())
            } else {
                Err(InputError::UnknownCall(id))
            };
        };

        if self.state.is_delegated(id) {
            self.stop_child(id);
        } else if !pending.is_running() {
            self.finish_call(id, CallResult::never_started(CancelReason::Cancelled));
        } else {
            self.stop_running_call(&pending.clone(), CancelReason::Cancelled);
        }
        Ok(())
    }

    fn may_be_past_call(&self, id: CallId) -> bool {
        let transcript = self.state.history().transcript();
        // Nested calls and sub-agents' calls are forgotten once they end, so any id could be one.
        self.state.has_hidden_calls
            || transcript.iter().rev().flat_map(Message::calls).any(|call| call.id == id)
    }

    /// Finishes the calls of a stopping run that will never start. Running ones report their own
    /// end.
    pub fn finish_unstarted_calls(&mut self) {
        let unstarted: Vec<_> = self
            .state
            .batch()
            .iter()
            .filter(|pending| !pending.is_running() && !pending.is_done())
            .map(|pending| pending.call.id)
            .collect();
        for id in unstarted {
            self.finish_call(id, CallResult::never_started(self.stop_reason()));
        }
    }
}
