//! The loop itself: prompts, model requests, budgets, and the end of a run.

use super::{
    Effect, Machine, Replied, ReplyEnd,
    state::{Phase, Run},
};
use crate::{
    compaction::Compaction,
    entry::Fact,
    id::RunId,
    message::{Message, Role},
    outcome::{CancelReason, Limit, Outcome, RunStatus, Usage},
};

/// The most prompts, and the most steers, that wait in one session.
const MAX_WAITING: usize = 256;
/// The longest prompt or steer, and the most that its images take as text.
const MAX_PROMPT_BYTES: usize = 16 << 20;
const MAX_IMAGE_BYTES: usize = 64 << 20;
/// How often in a run the model is asked to mend an answer.
const MAX_CORRECTIONS: u32 = 3;

impl Machine<'_> {
    /// Does whatever comes next, until something has to be waited for.
    pub(super) fn advance(&mut self) {
        loop {
            self.start_calls();
            if self.advance_children() {
                continue;
            }
            let Some(run) = self.state.run() else {
                match (self.state.queue().front(), self.state.jobs.waker) {
                    (Some(&(next, _)), _) => self.record_for(next, Fact::RunStarted),
                    (None, Some(call)) => self.record_for(RunId::woken_by(call), Fact::Woken),
                    (None, None) => return,
                }
                continue;
            };
            let awaits_jobs =
                run.stopping.is_some() && self.state.jobs.running().any(|job| job.cancelled);
            if run.phase == Phase::Requesting || !run.batch.is_empty() || awaits_jobs {
                return;
            }
            match self.end_of(run) {
                Some(outcome) => self.finish(outcome),
                None if self.paused => return,
                None => {
                    self.effect(Effect::Request(run.id));
                    self.record(Fact::Requested);
                }
            }
        }
    }

    /// How a run with no work under way ends, or `None` if the model is to be asked again.
    pub(super) fn end_of(&self, run: &Run) -> Option<Outcome> {
        let limit = self.limit_met(run);
        // A waiting steer keeps an answered run going, as far as the budgets allow.
        let may_complete = run.unsent.is_empty() || limit.is_some();
        match (&run.stopping, &run.conclusion, &run.phase) {
            (Some((RunStatus::Cancelled, _)), ..) => {
                Some(Outcome::new(RunStatus::Cancelled, self.answer_text()))
            }
            (Some((RunStatus::Limit, text)), ..) => {
                Some(Outcome::at_limit(Limit::Time, text.clone()))
            }
            (Some((status, text)), ..) => Some(Outcome::new(*status, text.clone())),
            (_, Some(data), _) if may_complete => Some(Outcome {
                data: data.clone(),
                ..Outcome::new(RunStatus::Completed, data.to_string())
            }),
            (_, _, Phase::Answered(_)) if may_complete => {
                Some(Outcome::new(RunStatus::Completed, self.answer_text()))
            }
            _ if run.corrections > MAX_CORRECTIONS => {
                let fault = run.fault.as_deref().unwrap_or_default();
                Some(Outcome::new(
                    RunStatus::Failed,
                    format!(
                        "the model gave no acceptable answer in {} tries: {fault}",
                        run.corrections
                    ),
                ))
            }
            _ => limit,
        }
    }

    fn limit_met(&self, run: &Run) -> Option<Outcome> {
        let repeated =
            run.repeats.worst().filter(|(_, count)| *count >= self.gate().limits().repeats).map(
                |(call, count)| {
                    let text = format!(
                        "The model made the same failing call of {} {count} times.",
                        crate::spelling::brief(&call.tool)
                    );
                    Outcome::at_limit(Limit::Repeats, text)
                },
            );
        repeated.or_else(|| self.budget_spent())
    }

    /// The budgets are shared with all that is below the run.
    pub(super) fn budget_spent(&self) -> Option<Outcome> {
        let (limits, spent) = (self.gate().limits(), self.state.spent);
        let (limit, budget) = if spent.steps >= limits.steps {
            (Limit::Steps, format!("{} model requests", limits.steps))
        } else if spent.tokens >= limits.tokens {
            (Limit::Tokens, format!("{} tokens", limits.tokens))
        } else if let Some(cost) = limits.cost.filter(|limit| spent.cost >= *limit) {
            (Limit::Cost, format!("{cost} in cost"))
        } else if let Err(text) = self.gate().check_quotas() {
            return Some(Outcome::at_limit(Limit::Tokens, text));
        } else {
            return self.exhausted.clone();
        };
        Some(Outcome::at_limit(limit, format!("The run reached its limit of {budget}.")))
    }

    pub(super) fn prompt(&mut self, run: RunId, message: Message) -> Result<(), String> {
        admit(&message, self.state.queue().len())?;
        if self.state.is_dormant() {
            self.abandon();
        }
        self.record_for(run, Fact::Queued(message));
        Ok(())
    }

    pub(super) fn steer(&mut self, message: Message) -> Result<(), String> {
        admit(&message, self.state.run().map_or(0, |run| run.unsent.len()))?;
        self.record(Fact::Steered(message));
        Ok(())
    }

    pub(super) fn compacted(&mut self, compaction: Compaction, usage: Usage) {
        self.record(Fact::Compacted { compaction: Box::new(compaction), usage });
    }

    pub(super) fn replied(&mut self, Replied { message, usage, size, end, screened }: Replied) {
        self.record(Fact::Replied { message, usage, size });
        if matches!(end, ReplyEnd::Vetoed { .. }) {
            self.record(Fact::Withheld);
        }
        if self.state.active().is_none() {
            return self.close_unstarted();
        }
        let has_calls = !self.state.batch().is_empty();
        match end {
            ReplyEnd::Cut if !has_calls => {
                self.finish(Outcome::at_limit(Limit::OutputTokens, self.answer_text()))
            }
            ReplyEnd::Whole if !has_calls => self
                .gate()
                .reminder()
                .into_iter()
                .for_each(|reminder| self.correct(reminder.into(), true)),
            ReplyEnd::Cut => self.review_batch(screened, true),
            ReplyEnd::Whole => self.review_batch(screened, false),
            ReplyEnd::Refused(reason) => {
                self.correct(format!("Your last reply was withheld. {reason}"), true)
            }
            ReplyEnd::Cancelled => self.stop(RunStatus::Cancelled, String::new()),
            ReplyEnd::Halted(text) | ReplyEnd::Vetoed { halts: true, text } => {
                self.stop(RunStatus::Halted, text)
            }
            ReplyEnd::Failed(text) | ReplyEnd::Vetoed { halts: false, text } => {
                self.finish(Outcome::new(RunStatus::Failed, text))
            }
        }
    }

    /// Counts an answer that will not do. Unless a call's result says why, a message does.
    pub(super) fn correct(&mut self, fault: String, tell: bool) {
        self.record(Fact::Corrected { fault, tell });
    }

    pub(super) fn cancel_run(&mut self, run: Option<RunId>) {
        if run.is_none() || run == self.state.current() {
            self.stop(RunStatus::Cancelled, String::new());
        } else if let Some((run, prompt)) =
            self.state.queue().iter().find(|(id, _)| Some(*id) == run)
        {
            let (run, effect) = (*run, dropped(*run, prompt));
            self.record_for(run, Fact::Withdrawn);
            self.effect(effect);
        }
    }

    /// Begins the end of the run. The first reason to arrive is the one that counts.
    pub(super) fn stop(&mut self, status: RunStatus, text: String) {
        let Some(run) = self.state.current() else { return };
        let earlier = self.state.run().and_then(|run| run.stopping.clone());
        // A budget is one run's own, so the prompts behind that run keep their turn.
        let drops_queue = status != RunStatus::Limit && !self.state.queue().is_empty();
        if drops_queue {
            self.step
                .effects
                .extend(self.state.queue().iter().map(|(id, prompt)| dropped(*id, prompt)));
        }
        if earlier.is_none() || drops_queue {
            let (status, text) = earlier.unwrap_or((status, text));
            self.record(Fact::Stopping { status, text, drops_queue });
        }
        self.effect(Effect::CancelRun(run, self.stop_reason()));
        self.close_unstarted();
        self.stop_children();
        self.cancel_jobs(self.stop_reason() == CancelReason::Halted);
    }

    pub(super) fn stop_reason(&self) -> CancelReason {
        match self.state.run().and_then(|run| run.stopping.as_ref()) {
            Some((RunStatus::Halted, _)) => CancelReason::Halted,
            _ => CancelReason::Cancelled,
        }
    }

    fn answer_text(&self) -> String {
        match self.state.run().map(|run| &run.phase) {
            Some(Phase::Answered(Some(message))) => message.text(),
            _ => String::new(),
        }
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        let Some(run) = self.state.run() else { return };
        let outcome = Outcome {
            usage: run.usage,
            unsent: run.unsent.iter().map(Message::text).collect(),
            ..outcome
        };
        self.effect(Effect::Finish(run.id, outcome.clone()));
        self.record(Fact::RunFinished(Box::new(outcome)));
    }
}

fn admit(message: &Message, waiting: usize) -> Result<(), String> {
    let (text, images) =
        (message.text(), message.images().map(|image| image.url().len()).sum::<usize>());
    if message.role() != Role::User
        || message.calls().next().is_some()
        || message.result().is_some()
    {
        Err("a prompt must be a user's message; make one with `Message::user`".into())
    } else if text.trim().is_empty() {
        Err("the text is empty; say what the agent should do".into())
    } else if text.len() > MAX_PROMPT_BYTES {
        Err(format!("the text is over {} MiB; put it in a file instead", MAX_PROMPT_BYTES >> 20))
    } else if images > MAX_IMAGE_BYTES {
        Err(format!("the images take over {} MiB together; send fewer", MAX_IMAGE_BYTES >> 20))
    } else if waiting >= MAX_WAITING {
        Err(format!("{MAX_WAITING} messages are waiting already; send this one again later"))
    } else {
        Ok(())
    }
}

/// Tells the caller of a queued run that it will never start.
fn dropped(run: RunId, prompt: &Message) -> Effect {
    let outcome = Outcome::new(RunStatus::Cancelled, String::new());
    Effect::Finish(run, Outcome { unsent: vec![prompt.text()], ..outcome })
}
