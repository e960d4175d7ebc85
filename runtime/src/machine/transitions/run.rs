//! A run from its start to its end: model requests, replies, limits, and stopping.
//!
//! The functions are in the order in which a run meets them. Between a reply and the next request,
//! `calls.rs` takes over.

use std::{ops::ControlFlow, sync::Arc};

use super::calls::LastCall;
use crate::{
    journal::{EntryKind, SentRequest},
    machine::{
        Acceptance, Effect, Machine, ModelResponse, ReplyEnd,
        state::{Phase, Run, Stopping},
    },
    protocol::{CancelReason, Charge, Limit, Message, Outcome, RunId, RunStatus},
    text::truncate::truncate_for_message,
    transcript::Compaction,
};

/// How often in one run the model is asked to correct a rejected answer.
const MAX_CORRECTIONS: u32 = 3;

impl Machine<'_> {
    /// Does whatever comes next, until the session is idle or has to wait for an input. The steps
    /// below say so by returning [`ControlFlow::Break`].
    pub fn advance(&mut self) {
        self.expire();
        loop {
            self.start_ready_calls();
            self.start_deferred_calls();

            // A child's end gives its call a result, which may let other calls start.
            let has_child_finished = self.advance_children();
            if has_child_finished || self.settle_messages() {
                continue;
            }
            self.start_nested_calls();
            self.start_tool_requests();
            self.check_results();
            if self.state.transactions.is_rolling_back() {
                return;
            }

            let flow = match self.state.current_run() {
                None => self.start_next_run(),
                Some(_) => self.continue_run(),
            };
            if flow.is_break() {
                return;
            }
        }
    }

    /// Starts a run for the first queued prompt, or else for a background call that has ended.
    fn start_next_run(&mut self) -> ControlFlow<()> {
        if let Some(queued) = self.state.queue().front() {
            self.start_prompted_run(queued.run);
        } else if let Some(call) = self.state.background.wake_trigger {
            self.take_held_items(RunId::woken_by(call));
            self.record_for(RunId::woken_by(call), EntryKind::Woken);
        } else {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    /// Starts the run of the first queued prompt.
    pub fn start_prompted_run(&mut self, run: RunId) {
        self.take_held_items(run);
        self.record_for(run, EntryKind::RunStarted);
        self.call_off_reminders();
    }

    /// Once the current run has no work in flight, makes its next request or finishes it.
    fn continue_run(&mut self) -> ControlFlow<()> {
        let Some(run) = self.state.run().filter(|run| !self.has_work_in_flight(run)) else {
            return ControlFlow::Break(());
        };
        if run.stopping.is_some() && self.state.transactions.any_open() {
            self.roll_back_transactions();
            return ControlFlow::Break(());
        }

        let Some(outcome) = self.final_outcome(run) else {
            return self.request_reply();
        };

        // Only a failure of the store stops a run with this status.
        let has_store_failed =
            matches!(run.stopping, Some(Stopping { status: RunStatus::Failed, .. }));
        self.finish_run(outcome);
        if has_store_failed {
            // The queued prompts stay in the store, and wait until it works again.
            self.state.interrupt();
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn has_work_in_flight(&self, run: &Run) -> bool {
        // A stopping run also waits for the background calls and the messages that it has stopped.
        let is_cleaning_up = run.stopping.is_some()
            && (self.state.background.running().any(|background| background.is_cancelled)
                || self.awaits_recalls(run.id));
        run.phase == Phase::Requesting || !run.batch.is_empty() || is_cleaning_up
    }

    /// Has the transcript sent to the model, unless it must wait for a pause, for the requests that
    /// have reserved the rest of a budget, or for a rollback.
    fn request_reply(&mut self) -> ControlFlow<()> {
        if self.is_paused || self.is_budget_reserved() {
            return ControlFlow::Break(());
        }
        // The next agent has its own instances of the tools, so it could never commit.
        if self.state.is_handing_off() && self.state.transactions.any_open() {
            self.roll_back_transactions();
            return ControlFlow::Break(());
        }

        self.emit_for_run(Effect::Request);
        self.record(EntryKind::Requested);
        if let Some(date) = self.agent().date(self.now)
            && self.state.date.as_deref() != Some(&*date)
        {
            self.record(EntryKind::Dated(date.into()));
        }
        self.start_time_limit();
        ControlFlow::Continue(())
    }

    /// Records that the request ended in a compaction. The run then makes the request again.
    pub fn on_compacted(&mut self, compaction: Compaction, charge: Charge) {
        let usage = charge.usage;
        let estimated = charge.estimated.total_tokens();
        self.record(EntryKind::Compacted { compaction: Box::new(compaction), usage, estimated });
    }

    /// Records the model's reply, and has its calls reviewed if it has any.
    pub fn on_reply(&mut self, response: ModelResponse) {
        let ModelResponse {
            message,
            charge,
            size,
            end,
            acceptance,
            hook_results,
            footprints,
            fingerprints,
        } = response;
        let model = acceptance.and_then(|acceptance| self.record_acceptance(acceptance));
        let estimated = charge.estimated.total_tokens();
        self.record(EntryKind::Replied { message, usage: charge.usage, estimated, size, model });
        if !fingerprints.is_empty() {
            self.record(EntryKind::Fingerprinted(fingerprints));
        }
        if matches!(end, ReplyEnd::Vetoed { .. }) {
            self.record(EntryKind::Withheld);
        }
        if matches!(end, ReplyEnd::Blocked(_)) {
            self.record(EntryKind::Blocked);
        }

        // The reply can cross a cancel. Its calls still need their results.
        if self.state.active_run().is_none() {
            self.finish_unstarted_calls();
            return;
        }

        for (call, footprint) in footprints {
            self.set_footprint(call, footprint);
        }

        let has_calls = !self.state.batch().is_empty();
        match end {
            ReplyEnd::Complete | ReplyEnd::Paused if has_calls => {
                self.review_batch(&hook_results, LastCall::Complete)
            }
            ReplyEnd::Paused => self.record(EntryKind::TurnPaused),
            ReplyEnd::MalformedCall(error) => self.record(EntryKind::CallMalformed(format!(
                "Your last reply had a malformed tool call, so no call of it ran. Make the call \
                 again, with a tool that you were given and arguments that fit its schema. The \
                 error was: {error}"
            ))),
            ReplyEnd::Complete => {
                if let Some(reminder) = self.agent().reminder() {
                    self.reject_answer(reminder.into());
                }
            }
            ReplyEnd::Truncated if has_calls => {
                self.review_batch(&hook_results, LastCall::Truncated)
            }
            ReplyEnd::Truncated => {
                self.finish_run(Outcome::at_limit(Limit::OutputTokens, self.answer_text()))
            }
            ReplyEnd::OverQuota(limit, text) => self.finish_run(Outcome::at_limit(limit, text)),
            ReplyEnd::Refused(reason) => {
                self.reject_answer(format!("Your last reply was withheld. {reason}"))
            }
            ReplyEnd::Cancelled => self.stop_run(RunStatus::Cancelled, String::new()),
            ReplyEnd::Halted(text) | ReplyEnd::Vetoed { halts: true, text } => {
                self.stop_run(RunStatus::Halted, text)
            }
            ReplyEnd::Failed(text)
            | ReplyEnd::Blocked(text)
            | ReplyEnd::Vetoed { halts: false, text } => {
                self.finish_run(Outcome::new(RunStatus::Failed, text))
            }
        }
    }

    /// Records what a request was made of and had to give up. Returns the model that answered, if the
    /// journal does not yet have it as the latest.
    fn record_acceptance(&mut self, acceptance: Acceptance) -> Option<Arc<str>> {
        let Acceptance { model, repairs, compaction, request } = acceptance;
        let SentRequest { digest, setup, edits } = request;
        if self.state.requests.setup != Some(digest) {
            self.record(EntryKind::SetUp { digest, setup });
        }
        if self.state.requests.edits != edits {
            self.record(EntryKind::Edited(edits));
        }
        if let Some(compaction) = compaction {
            self.record(EntryKind::CompactedToFit(compaction));
        }
        if let Some((repairs, warning)) = repairs {
            self.record(EntryKind::Repaired { model: model.clone(), repairs, warning });
        }
        (self.state.models.latest() != Some(&*model)).then_some(model)
    }

    /// Tells the model why its answer is not acceptable, so that it tries again.
    fn reject_answer(&mut self, error: String) {
        self.record(EntryKind::AnswerRejected { error, notify: true });
    }

    /// Decides how a run with no work in flight ends. `None` means that it makes another request.
    pub fn final_outcome(&self, run: &Run) -> Option<Outcome> {
        let limit = self.too_many_repeats(run).or_else(|| self.budget_exhausted());
        if let Some(stopping) = &run.stopping {
            return Some(self.stopped_outcome(stopping));
        }

        // A waiting steer keeps an answered run going, as far as the limits allow.
        let may_complete = run.unsent.is_empty() || limit.is_some();
        if may_complete && let Some(outcome) = self.completed_outcome(run) {
            return Some(outcome);
        }

        if run.rejected_answers > MAX_CORRECTIONS {
            let tries = run.rejected_answers;
            let error = run.last_rejection.as_deref().unwrap_or_default();
            let text = format!("the model gave no acceptable answer in {tries} tries: {error}");
            return Some(Outcome::new(RunStatus::Failed, text));
        }
        limit
    }

    fn stopped_outcome(&self, stopping: &Stopping) -> Outcome {
        match stopping.status {
            RunStatus::Cancelled => Outcome::new(RunStatus::Cancelled, self.answer_text()),
            // Time is the only limit that stops a run in the middle of its work.
            RunStatus::Limit => Outcome::at_limit(Limit::Time, stopping.text.clone()),
            status => Outcome::new(status, stopping.text.clone()),
        }
    }

    /// Returns the outcome for the model's answer, if the model has given one.
    fn completed_outcome(&self, run: &Run) -> Option<Outcome> {
        if let Some(data) = &run.structured_output {
            let outcome = Outcome::new(RunStatus::Completed, data.to_string());
            Some(Outcome { data: data.clone(), ..outcome })
        } else if matches!(run.phase, Phase::Answered(_)) {
            Some(Outcome::new(RunStatus::Completed, self.answer_text()))
        } else {
            None
        }
    }

    /// Returns the text of the latest reply if that had no calls, and otherwise an empty text.
    fn answer_text(&self) -> String {
        match self.state.run().map(|run| &run.phase) {
            Some(Phase::Answered(Some(message))) => message.text(),
            _ => String::new(),
        }
    }

    /// Returns the outcome for a run whose model has made the same failing call too often.
    fn too_many_repeats(&self, run: &Run) -> Option<Outcome> {
        let failed = run.failures.most_repeated()?;
        if failed.count < self.agent().limits().repeats {
            return None;
        }

        let tool = truncate_for_message(&failed.call.tool);
        let text =
            format!("The model made the same failing call of {tool} {} times.", failed.count);
        Some(Outcome::at_limit(Limit::Repeats, text))
    }

    /// Ends the current run, and gives its caller the outcome.
    pub fn finish_run(&mut self, outcome: Outcome) {
        // A sub-agent's tools keep their state for only one run.
        if self.agent().is_sub_agent() {
            self.report_lost_transactions("because the agent ended without a commit");
        }

        let Some(run) = self.state.run() else { return };
        let outcome = Outcome {
            usage: run.usage,
            unsent: run.unsent.iter().map(Message::text).collect(),
            withdrawn: run.withdrawn.clone(),
            not_recalled: if run.stopping.is_some() {
                self.not_recalled(run.id)
            } else {
                Vec::new()
            },
            ..outcome
        };
        self.emit(Effect::Finish(run.id, outcome.clone()));
        self.answer_sender(&outcome);
        self.record(EntryKind::RunFinished(Box::new(outcome)));
    }
}

/// Stopping a run early, which can happen at any point.
impl Machine<'_> {
    /// Cancels all the work of the current run. The run finishes when that work has ended, with the
    /// status and text of the first stop.
    ///
    /// A cancel or a halt also holds the inbox, so that nothing which has come already starts a run.
    pub fn stop_run(&mut self, status: RunStatus, text: String) {
        if self.state.current_run().is_some() {
            self.stop_run_alone(status, text);
            if matches!(status, RunStatus::Cancelled | RunStatus::Halted) {
                self.hold_inbox();
            }
        }
    }

    /// Like [`Self::stop_run`], but leaves the inbox as it is.
    ///
    /// A cancel or a halt withdraws the run's schedules and messages. A halt also withdraws the
    /// schedules of earlier runs, and drops the queued prompts.
    pub fn stop_run_alone(&mut self, status: RunStatus, text: String) {
        let Some(run) = self.state.current_run() else { return };
        if !self.state.is_stopping() {
            self.record(EntryKind::Stopping { status, text, drops_queue: false });
        }
        if status == RunStatus::Halted {
            self.drop_queue();
            self.withdraw_all_schedules();
        }
        if matches!(status, RunStatus::Cancelled | RunStatus::Halted) {
            self.withdraw_plans_of(run);
        }
        self.cancel_work();
    }

    /// Cancels whatever a stopping run has in progress.
    pub fn cancel_work(&mut self) {
        let Some(run) = self.state.current_run() else { return };
        self.emit(Effect::CancelRun(run, self.stop_reason()));
        self.finish_unstarted_calls();
        self.stop_waiting_calls();
        self.stop_foreground_children();
        if self.stop_reason() == CancelReason::Halted {
            self.cancel_all_background_calls();
        } else {
            self.cancel_background_calls_of_run();
        }
    }

    /// Returns the reason that the calls of a stopping run are given.
    pub fn stop_reason(&self) -> CancelReason {
        match self.state.stopping() {
            Some(Stopping { status: RunStatus::Halted, .. }) => CancelReason::Halted,
            _ => CancelReason::Cancelled,
        }
    }
}
