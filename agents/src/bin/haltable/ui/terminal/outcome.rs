//! Picks the outcome that the terminal reports.

use haltable::{Event, EventKind, Outcome, RunId, RunStatus};

use crate::ui::context::Mode;

/// Picks the outcome to report, among those of the runs that finish while `run` is followed.
pub struct OutcomeTracker {
    run: Option<RunId>,
    mode: Mode,
    /// Whether a run has started. The prompt may have resumed an earlier run, which then belongs to
    /// this process too.
    has_started: bool,
    pub outcome: Option<Outcome>,
}

impl OutcomeTracker {
    pub fn new(run: Option<RunId>, mode: Mode) -> Self {
        Self { run, mode, has_started: false, outcome: None }
    }

    pub fn observe(&mut self, event: &Event) {
        if event.parent.is_some() {
            return;
        }
        let is_followed_run = self.run.is_none() || event.run == self.run;
        match &event.kind {
            EventKind::RunStarted { .. } => self.has_started = true,
            EventKind::RunFinished(outcome) if self.has_started || is_followed_run => {
                let counts = if self.mode == Mode::Chat {
                    // The followed run never starts if the one before it waits, or drops the queue.
                    is_followed_run
                        || outcome.status == RunStatus::Waiting
                        || !outcome.unsent.is_empty()
                } else {
                    // A later run that completes does not make up for an earlier one that did not.
                    self.outcome.as_ref().is_none_or(|last| last.status == RunStatus::Completed)
                };
                if counts {
                    self.outcome = Some(outcome.clone());
                }
            }
            _ => {}
        }
    }
}
