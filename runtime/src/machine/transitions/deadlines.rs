//! Expiries: a run's limit on time, and the ends of waits for approvers, clients and recalls.
//!
//! Each is a time in the journal, so a restart resets none of them.

use crate::{
    journal::EntryKind,
    machine::Machine,
    policy::APPROVAL_EXPIRED,
    protocol::{CancelReason, RunStatus},
    sys::clock::to_millis,
};

impl Machine<'_> {
    /// Starts the current run's limit on time, unless one that ends sooner has been started.
    pub fn start_time_limit(&mut self) {
        let Some(limit) = self.agent().limits().time else { return };
        let ends = to_millis(self.now.saturating_add(limit));
        let current = self.state.run().and_then(|run| run.time_limit);
        if current.is_none_or(|current| ends < current.ends) {
            self.record(EntryKind::TimeLimit { ends, limit });
        }
    }

    /// Returns the text with which the run must be stopped, if its time is up.
    pub fn out_of_time(&self) -> Option<String> {
        let time_limit = self.state.run()?.time_limit?;
        (time_limit.ends <= self.now_millis() && !self.state.is_stopping())
            .then(|| format!("The run reached its limit of {:?}.", time_limit.limit))
    }

    /// Ends whatever has run out of time in this session.
    pub fn expire(&mut self) {
        if let Some(text) = self.out_of_time() {
            self.stop_run(RunStatus::Limit, text);
        }

        let now = self.now_millis();
        let pending_calls = self.state.pending_calls();
        let expired: Vec<_> = pending_calls
            .filter(|pending| self.state.expiry_of(pending).is_some_and(|time| time <= now))
            .cloned()
            .collect();
        for pending in expired {
            if pending.is_asking() {
                // The call has no decision to wait for if it has ended with an earlier one.
                let _ = self.on_unanswered(pending.call.id, APPROVAL_EXPIRED.into());
            } else {
                self.stop_running_call(&pending, CancelReason::TimedOut);
            }
        }

        let recalls = self.state.outbox.pending_recalls();
        let expired: Vec<_> = recalls.filter(|(_, expires)| *expires <= now).collect();
        for (message, _) in expired {
            self.give_up_recall(message);
        }
    }
}
