//! Decides when a session with nothing to do is unloaded, and when it may end.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::Driver;
use crate::{
    protocol::SessionStatus,
    session::messages::{SessionMsg, StatusWaiter, WaitUntil},
};

/// How long a session that waits for approval or an answer stays in memory, unless its tools hold
/// state.
const WAITING_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

impl Driver {
    /// Runs after each message. If the session has stopped working, this tells the callers that
    /// wait for that, and then unloads the session or starts the timer that will.
    pub(super) async fn on_quiescent(&mut self, is_idle_timeout: bool) {
        if self.drain_waiter.is_some()
            && self.journal.is_idle()
            && !self.state.is_busy(&*self.effects.agent.config)
        {
            self.drain_waiter = None;
        }
        if !self.is_loaded() {
            return;
        }

        self.timer = None;
        let status = self.status();
        if status == SessionStatus::Running || !self.journal.is_idle() {
            return;
        }

        let has_store_failed = self.journal.failure().is_some();
        if has_store_failed && !self.has_live_background_calls() {
            self.effects.fail_queued_runs();
        }
        self.notify_status_waiters(status);

        if self.has_live_background_calls() {
            return;
        }
        if is_idle_timeout || has_store_failed {
            Box::pin(self.unload()).await;
        } else {
            self.start_idle_timer();
        }
    }

    /// Returns the status that callers see. A prompt that waits for the hooks counts as work, and so
    /// does a wake-up that waits for its budgets.
    pub(super) fn status(&self) -> SessionStatus {
        let is_starting = !self.hook_queue.is_empty() || self.wakeups.is_checking();
        if is_starting { SessionStatus::Running } else { self.state.status() }
    }

    fn notify_status_waiters(&mut self, status: SessionStatus) {
        let is_idle = self.effects.runs.iter().all(|run| run.address.parent.is_some());
        let is_due = |waiter: &mut StatusWaiter| is_idle || waiter.until == WaitUntil::Settled;
        for waiter in self.status_waiters.extract_if(.., is_due) {
            let _ = waiter.reply.send(Ok(status));
        }
    }

    /// Whether no work is left and every entry has been written.
    pub fn is_done(&self) -> bool {
        self.effects.runs.is_empty()
            && self.hook_queue.is_empty()
            && !self.has_live_background_calls()
            && self.journal.is_idle()
            && !self.wakeups.is_checking()
            && self.deliveries.is_idle()
    }

    /// Whether the session stays open when no handle is left. A stored session stays while it holds
    /// something that the store lacks, or has a deadline for which nothing would open it again.
    pub fn keeps_alive(&self) -> bool {
        self.load_state.is_persistent() && (self.holds_state() || self.must_wake_itself())
    }

    /// Whether the session holds something that the store does not.
    pub(super) fn holds_state(&self) -> bool {
        let has_live_tools = !self.load_state.needs_reload_notice()
            && (self.state.has_tool_state() || self.has_live_background_calls());
        let asks_between_runs = self.effects.runs.is_empty() && self.effects.is_asking_approver();
        has_live_tools || asks_between_runs || self.is_in_outage()
    }

    /// Whether the only work left is background calls that run until the session ends.
    pub fn has_only_keep_alive_work(&self) -> bool {
        self.state.current_run().is_none()
            && self.hook_queue.is_empty()
            && self.state.background.all_keep_alive()
    }

    /// Whether background calls are running in this process. Those that a load has just found in
    /// the journal died with the previous process.
    pub(super) fn has_live_background_calls(&self) -> bool {
        self.state.background.are_live() && !self.load_state.needs_reload_notice()
    }

    fn start_idle_timer(&mut self) {
        let Some(mut timeout) = self.load_state.finite_idle_timeout() else { return };
        if self.state.is_waiting() && !self.state.has_tool_state() {
            timeout = timeout.min(WAITING_IDLE_TIMEOUT);
        }
        self.start_timer(timeout, SessionMsg::IdleTimeout);
    }

    /// Sends the session a message after a delay. This replaces any earlier timer.
    pub(super) fn start_timer(&mut self, delay: Duration, message: SessionMsg) {
        let addr = self.effects.addr();
        self.timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            addr.send(message);
        })));
    }
}
