//! Releases the claim on a session that only waits, so that another process can open it.
//!
//! The driver keeps the session's timer and the run's values. If it claims the session again and
//! nobody else has written to the journal, the run goes on as if it had never been released.

use super::Driver;
use crate::{protocol::SessionStatus, session::messages::SessionMsg};

impl Driver {
    /// Releases the session if it only waits and has no subscriber. The caller has found that the
    /// session has no handle.
    pub async fn release_if_waiting(&mut self) {
        if !self.only_waits() || self.effects.event_bus.watch_subscribers(self.effects.weak_addr())
        {
            return;
        }

        if self.is_loaded() {
            Box::pin(self.unload()).await;
        }
        Box::pin(self.journal.release()).await;
        self.load_state.is_released = true;
        if let Some(timeout) = self.load_state.finite_idle_timeout() {
            self.start_timer(timeout, SessionMsg::IdleTimeout);
        }
    }

    /// Ends a released session that is idle, unless that would lose something.
    pub(super) fn forget_released_runs(&mut self) {
        if self.load_state.is_released
            && self.model_override.is_none()
            && !self.effects.holds_unstored_state()
            && !self.must_wake_itself()
        {
            self.effects.forget_waiting_runs();
        }
    }

    /// Whether the session waits for a command or a deadline that any process could take.
    fn only_waits(&self) -> bool {
        let is_waiting = if self.effects.runs.is_empty() {
            self.must_wake_itself() && self.status() != SessionStatus::Running
        } else {
            // A session that has runs is unloaded only while they wait.
            !self.is_loaded() || self.status() == SessionStatus::Waiting
        };
        self.load_state.is_persistent()
            && !self.load_state.is_released
            && is_waiting
            && self.deliveries.is_idle()
            && self.journal.is_idle()
            && self.journal.failure().is_none()
            && !self.holds_state()
            && !self.cancel_scope.is_cancelled()
            && !self.effects.is_asking_approver()
    }
}
