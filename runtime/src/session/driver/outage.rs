//! Handles an outage, which lasts from a failed write until the journal is up to date again.
//!
//! The failed write stops the run, and the session is unloaded. It then retries loading itself,
//! with exponential backoff, and on success writes what it has remembered in the meantime.

use std::time::Duration;

use super::Driver;
use crate::{
    error::{Error, StoreError},
    machine::{self, Input},
    protocol::{Command, RunId},
    session::messages::{HandleMsg, SessionMsg},
    sys::backoff::backoff,
    text::secret::masked,
};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);

impl Driver {
    /// Whether a run has failed on a write to the store, which therefore still lists it as running.
    pub fn is_in_outage(&self) -> bool {
        self.journal.outage.is_some()
    }

    /// Sets the store's error as the result of every run. A caller that gets this error will send
    /// its prompt again, so the copy in the store is withdrawn, or it would run twice.
    pub(super) fn record_store_failure(&mut self, failure: &StoreError) {
        for run in &mut self.effects.runs {
            run.error = Some(failure.clone().into());
            if let Some(outage) = &mut self.journal.outage
                && run.is_waiters_prompt
                && !outage.unwritten.withdrawn.contains(&run.address.run)
            {
                outage.unwritten.withdrawn.push(run.address.run);
            }
        }
    }

    /// Remembers a cancel that cannot be written now, so that the runs that it names do not start
    /// when the store is back.
    pub(super) fn remember_cancel_during_outage(&mut self, message: &SessionMsg) {
        if let Some(outage) = &mut self.journal.outage
            && let SessionMsg::FromHandle(HandleMsg::Command { command, .. }) = message
            && let Command::Cancel { call: None, run } = command
        {
            match run {
                Some(run) => outage.unwritten.withdrawn.push(*run),
                None => outage.unwritten.drops_queue = true,
            }
        }
    }

    /// Remembers the message of a halt that cannot be written now, for the run's outcome.
    pub(super) fn remember_halt_during_outage(&mut self, message: &SessionMsg) {
        if let Some(outage) = &mut self.journal.outage
            && let SessionMsg::Input(Input::Halted(call, text)) = message
        {
            outage.unwritten.halted_calls.push((*call, masked(text).into_owned()));
        }
    }

    /// Tries to load the session. No caller is waiting for this load, so it is dropped on a cancel:
    /// a store that hangs must not delay the session's closing.
    pub(super) async fn retry_store(&mut self) -> Result<(), Error> {
        let cancel_scope = self.cancel_scope.clone();
        cancel_scope.token().run_until_cancelled(self.load()).await.unwrap_or(Err(Error::Closed))
    }

    /// Tries to end the outage, if there is one, after a load has found `length` entries.
    pub(super) async fn recover_from_outage(&mut self, length: u64) {
        // If another writer has continued the session, what was remembered here is out of date.
        self.journal.outage.take_if(|outage| !outage.possible_lengths.contains(&length));
        let Some(outage) = &self.journal.outage else { return };

        let (agent, now) = (self.effects.agent.snapshot(), self.now());
        let entries = machine::recover(&mut self.state, &*agent.config, now, &outage.unwritten);
        self.journal.write_now(entries, self.state.listed_status()).await;
    }

    /// Starts the prompts that were queued behind a failed run, as after any other failure, and the
    /// work in the background that the outage has held up.
    pub(super) fn continue_after_outage(&mut self) {
        if self.check_accepts_work().is_err() {
            return;
        }
        if self.state.is_interrupted() && self.state.current_run().is_none() {
            let _ = self.step(Input::Resume(RunId::new()));
        } else if self.state.background.can_go_on() {
            let _ = self.step(Input::Tick);
        }
    }

    /// Gives up on the outage unless `error` says that the store is down. After any other error the
    /// session is no longer this driver's to repair.
    pub(super) fn end_outage_unless_transient(&mut self, error: &Error) {
        if !matches!(error, Error::Store(StoreError::Failed(_))) {
            self.journal.outage = None;
        }
    }

    /// Schedules the next attempt to load the session, if there is an outage.
    pub(super) fn schedule_retry(&mut self) {
        let Some(outage) = &mut self.journal.outage else { return };
        let delay = backoff(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY, outage.retries);
        outage.retries = outage.retries.saturating_add(1);
        self.start_timer(delay, SessionMsg::RetryStore);
    }
}
