//! The loop itself: prompts, model requests, and the end of a run.

use super::{Effect, Machine, ReplyEnd, state::Phase};
use crate::{
    entry::Fact,
    id::RunId,
    message::Message,
    outcome::{CancelReason, Outcome, RunStatus, Usage},
};

/// The most prompts, and the most steers, that wait in one session.
const MAX_WAITING: usize = 256;
/// The longest prompt or steer.
const MAX_PROMPT_BYTES: usize = 16 << 20;

impl Machine<'_> {
    /// Does whatever comes next, until something has to be waited for.
    pub(super) fn advance(&mut self) {
        loop {
            self.start_calls();
            let Some(run) = self.state.run() else {
                let Some(&(next, _)) = self.state.queue().front() else { return };
                self.record_for(next, Fact::RunStarted);
                continue;
            };
            let limit = self.gate.limits().steps;
            match (&run.phase, &run.stopping) {
                (Phase::Requesting, _) => return,
                _ if !run.batch.is_empty() => return,
                (_, Some((RunStatus::Cancelled, _))) => {
                    self.finish(RunStatus::Cancelled, self.answer_text())
                }
                (_, Some((status, text))) => self.finish(*status, text.clone()),
                (Phase::Answered(_), _) if run.unsent.is_empty() || run.steps >= limit => {
                    self.finish(RunStatus::Completed, self.answer_text());
                }
                _ if run.steps >= limit => {
                    let text = format!("The run reached its limit of {limit} model requests.");
                    self.finish(RunStatus::Limit, text);
                }
                _ => {
                    self.effect(Effect::Request(run.id));
                    self.record(Fact::Requested);
                }
            }
        }
    }

    pub(super) fn prompt(&mut self, run: RunId, message: Message) -> Result<(), String> {
        admit(&message, self.state.queue().len())?;
        self.record_for(run, Fact::Queued(message));
        Ok(())
    }

    pub(super) fn steer(&mut self, message: Message) -> Result<(), String> {
        admit(&message, self.state.run().map_or(0, |run| run.unsent.len()))?;
        self.record(Fact::Steered(message));
        Ok(())
    }

    pub(super) fn replied(&mut self, message: Option<Message>, usage: Usage, end: ReplyEnd) {
        self.record(Fact::Replied { message, usage });
        if self.state.active().is_none() {
            return self.close_unstarted();
        }
        match end {
            ReplyEnd::Cut if self.state.batch().is_empty() => {
                self.finish(RunStatus::Limit, self.answer_text());
            }
            ReplyEnd::Cut => self.review_batch(true),
            ReplyEnd::Whole => self.review_batch(false),
            ReplyEnd::Cancelled => self.stop(RunStatus::Cancelled, String::new()),
            ReplyEnd::Failed(error) => self.finish(RunStatus::Failed, error),
        }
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
        self.step
            .effects
            .extend(self.state.queue().iter().map(|(id, prompt)| dropped(*id, prompt)));
        // A later stop changes nothing, but for dropping the prompts that came in between.
        let earlier = self.state.run().and_then(|run| run.stopping.clone());
        if earlier.is_none() || !self.state.queue().is_empty() {
            let (status, text) = earlier.unwrap_or((status, text));
            self.record(Fact::Stopping { status, text });
        }
        self.effect(Effect::CancelRun(run, self.stop_reason()));
        self.close_unstarted();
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

    fn finish(&mut self, status: RunStatus, text: String) {
        let Some(run) = self.state.run() else { return };
        let unsent = run.unsent.iter().map(Message::text).collect();
        let outcome = Outcome { usage: run.usage, unsent, ..Outcome::new(status, text) };
        self.effect(Effect::Finish(run.id, outcome.clone()));
        self.record(Fact::RunFinished(Box::new(outcome)));
    }
}

fn admit(message: &Message, waiting: usize) -> Result<(), String> {
    let text = message.text();
    if text.trim().is_empty() {
        Err("the text is empty; say what the agent should do".into())
    } else if text.len() > MAX_PROMPT_BYTES {
        Err(format!("the text is over {} MiB; put it in a file instead", MAX_PROMPT_BYTES >> 20))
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
