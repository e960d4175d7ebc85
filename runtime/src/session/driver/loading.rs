//! Loads a session's state from the store, unloads it again, and ends the session.

use std::{mem, sync::Arc, time::Duration};

use futures::future::join_all;

use super::{Driver, writer::Claim};
use crate::{
    agent::DynAgentSource,
    error::{Error, StoreError},
    machine::{self, State},
    protocol::CancelReason,
    recording::saved,
    session::{config::SessionConfig, messages::SessionMsg},
    store::read_state,
};

/// Tracks whether a session's state is in memory, and holds what is needed to bring it back.
pub(super) struct LoadState {
    is_loaded: bool,
    /// The machine has not been told yet that the session was reloaded, with new tool instances.
    needs_reload_notice: bool,
    /// The session has been unloaded, so each later load asks `source` for a new agent.
    agent_is_stale: bool,
    /// The claim was given up while a run waited, and the driver still knows that run.
    pub is_released: bool,
    source: Option<Arc<dyn DynAgentSource>>,
    /// See [`SessionConfig::idle_timeout`].
    pub idle_timeout: Option<Duration>,
}

impl LoadState {
    pub fn new(config: &SessionConfig) -> Self {
        Self {
            // An empty journal leaves nothing to load.
            is_loaded: config.is_new,
            needs_reload_notice: false,
            agent_is_stale: false,
            is_released: false,
            source: config.source.clone(),
            idle_timeout: config.idle_timeout,
        }
    }

    pub fn needs_reload_notice(&self) -> bool {
        self.needs_reload_notice
    }

    pub fn take_reload_notice(&mut self) -> bool {
        mem::take(&mut self.needs_reload_notice)
    }

    /// Returns the idle timeout, unless the session stays in memory for ever.
    pub fn finite_idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout.filter(|timeout| *timeout != Duration::MAX)
    }

    /// Whether the journal outlasts the session.
    pub fn is_persistent(&self) -> bool {
        self.idle_timeout.is_some()
    }
}

impl Driver {
    /// Whether the session's state is in memory.
    pub fn is_loaded(&self) -> bool {
        self.load_state.is_loaded
    }

    /// Whether the session must be loaded before this message can be handled.
    pub(super) fn needs_load(&self, message: &SessionMsg) -> bool {
        let needs_state = match message {
            SessionMsg::IdleTimeout | SessionMsg::Drain(_) => false,
            SessionMsg::RetryStore => self.is_in_outage() && !self.cancel_scope.is_cancelled(),
            SessionMsg::CheckShutdown => {
                self.cancel_scope.is_cancelled() && !self.effects.runs.is_empty()
            }
            _ => true,
        };
        needs_state && !self.is_loaded()
    }

    /// Claims the session in the store, and rebuilds its state from the journal.
    pub(super) async fn load(&mut self) -> Result<(), Error> {
        self.refresh_agent().await?;
        let event_bus = self.effects.event_bus.clone();
        // Another process may have deleted a released session, and a claim would create it again.
        if self.load_state.is_released {
            event_bus
                .store
                .find(&event_bus.session.to_string())
                .await?
                .ok_or(StoreError::NotFound)?;
        }
        let claim = self.journal.claim().await?;

        let (mut state, length) = read_state(&*event_bus.store, event_bus.session).await?;

        let was_released = mem::take(&mut self.load_state.is_released);
        if was_released && length != self.journal.length() {
            self.effects.forget_waiting_runs();
        }
        // If nobody else has written to the journal and this driver knows the open run, that run is
        // only waiting. Otherwise it was cut off.
        if (claim == Claim::Acquired && !was_released) || self.effects.runs.is_empty() {
            state.interrupt();
        }

        if let Some(checkpoints) = &self.effects.checkpoints {
            state.recovered_changes = checkpoints.recover(state.running_call_ids()).await;
        }

        self.journal.set_length(length);
        self.wakeups.announced = state.wake_at;
        self.state = state;
        self.load_state.is_loaded = true;
        self.load_state.needs_reload_notice = true;
        self.recover_from_outage(length).await;
        Ok(())
    }

    /// Replaces a stale agent with one made from the session's current metadata.
    async fn refresh_agent(&mut self) -> Result<(), Error> {
        if self.load_state.agent_is_stale
            && let Some(source) = &self.load_state.source
        {
            let event_bus = &self.effects.event_bus;
            let info = event_bus.store.find(&event_bus.session.to_string()).await?;
            self.effects.agent = source.agent(info.ok_or(StoreError::NotFound)?).await?;
            self.journal.observer = self.effects.agent.config.observer.clone();
        }
        Ok(())
    }

    /// Passes the error of a failed load to everyone who waits on the session, and to the sender
    /// of `message`. The runs stay in the store, where they can be resumed.
    pub(super) fn on_load_error(&mut self, message: SessionMsg, error: Error) {
        // A released run has not failed. It belongs to whoever claims the session next.
        if self.load_state.is_released {
            self.effects.forget_waiting_runs();
        }
        self.effects.fail_all_runs(&error);
        self.end_outage_unless_transient(&error);
        self.schedule_retry();
        self.retry_wakeup(&error);

        for waiter in self.status_waiters.drain(..) {
            let _ = waiter.reply.send(Err(error.clone()));
        }
        if let SessionMsg::FromHandle(request) = message {
            request.reject(error, &self.effects.event_bus);
        }
    }

    /// Frees the conversation and the tools' instances. After a failed write it also releases the
    /// claim, so that the next command starts from what the store has.
    pub(super) async fn unload(&mut self) {
        self.effects.forget_all_calls();
        self.held_replies.clear();
        self.close_tools().await;
        self.close_checkpoints().await;

        self.state = State::default();
        self.load_state.is_loaded = false;
        self.load_state.agent_is_stale = true;

        if self.journal.failure().is_some() {
            self.journal.release().await;
        }
        self.schedule_retry();
    }

    /// Ends the session: closes its tools, releases its claim and ends its subscriptions.
    pub async fn end(mut self: Box<Self>) {
        // A stored session that nobody has closed only leaves memory, and may soon be opened again.
        if !self.load_state.is_persistent() || self.cancel_scope.is_cancelled() {
            saved::forget(self.effects.event_bus.session);
        }
        self.cancel_scope.cancel(CancelReason::Cancelled);
        self.close_tools().await;
        self.close_checkpoints().await;
        self.journal.release().await;
        self.effects.event_bus.close();
    }

    /// Frees the checkpoints' memory. Those of a session that no store keeps are removed.
    async fn close_checkpoints(&mut self) {
        match self.effects.checkpoints.clone() {
            Some(checkpoints) if self.load_state.is_persistent() => {
                Box::pin(checkpoints.unload()).await
            }
            Some(checkpoints) => Box::pin(checkpoints.discard()).await,
            None => {}
        }
    }

    /// Closes the tools' instances, and records the transactions that this has rolled back.
    async fn close_tools(&mut self) {
        self.effects.agent.config.release_tools(self.effects.event_bus.session).await;
        join_all(mem::take(&mut self.effects.closing_tools)).await;

        // If the rollbacks cannot be recorded now, the next load reports them.
        let can_record = self.journal.is_idle()
            && self.journal.failure().is_none()
            && !self.load_state.needs_reload_notice;
        if !can_record {
            return;
        }

        let (agent, now) = (self.effects.agent.snapshot(), self.now());
        let entries = machine::tools_closed(&mut self.state, &*agent.config, now);
        if !entries.is_empty() {
            self.journal.write_now(entries, self.state.listed_status()).await;
        }
    }
}
