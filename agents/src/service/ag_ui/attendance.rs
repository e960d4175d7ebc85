//! Cancels the runs that a front end has left.

use std::{collections::hash_map::Entry, sync::Arc};

use haltable::{Command, RunId, store::SessionInfo};
use tokio::{runtime::Handle, time::sleep};

use crate::{
    host::{account::Account, backend::CommandOrigin, error::ErrorCode, user::User},
    service::state::AppState,
};

/// Nobody is left to send a cancel again, so one that fails is tried this often.
const MAX_CANCEL_ATTEMPTS: u32 = 30;

/// Counts a stream among those that attend some runs. Unless it has been released, dropping it
/// cancels the runs that no other stream of this process attends.
pub struct Attendance {
    state: AppState,
    account: Arc<Account>,
    user: User,
    info: SessionInfo,
    runs: Vec<RunId>,
}

impl Attendance {
    pub fn new(state: AppState, user: User, info: SessionInfo, runs: Vec<RunId>) -> Self {
        let account = state.host.account(&user.name);
        for run in &runs {
            *account.attended_runs.lock().entry(*run).or_default() += 1;
        }
        Self { state, account, user, info, runs }
    }

    /// Stops attending, and cancels nothing. Returns the runs that nobody attends now.
    pub fn release(&mut self) -> Vec<RunId> {
        let mut attended = self.account.attended_runs.lock();
        let is_left = |run: &RunId| match attended.entry(*run) {
            Entry::Occupied(mut count) if *count.get() > 1 => {
                *count.get_mut() -= 1;
                false
            }
            Entry::Occupied(last) => last.remove() == 1,
            Entry::Vacant(_) => true,
        };
        self.runs.drain(..).filter(is_left).collect()
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let runs = self.release();
        if !runs.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(cancel(self.state.clone(), self.user.clone(), self.info.clone(), runs));
        }
    }
}

async fn cancel(state: AppState, user: User, info: SessionInfo, runs: Vec<RunId>) {
    let origin = CommandOrigin { user: &user, idempotency_key: None };
    let (session, user) = (info.id, user.name.as_str());
    // The queued runs go first, or they would start when the current one ends.
    for run in runs.into_iter().rev() {
        for attempt in 1..=MAX_CANCEL_ATTEMPTS {
            match state.backend.send(&info, origin, Command::cancel_run(run)).await {
                Ok(_) => tracing::info!(%session, user, %run, "a run's client has left"),
                // The session has been deleted, which has stopped it too.
                Err(error) if matches!(error.code(), ErrorCode::NotFound) => {}
                Err(error) if attempt < MAX_CANCEL_ATTEMPTS => {
                    sleep(error.retry_delay()).await;
                    continue;
                }
                Err(error) => {
                    tracing::error!(%session, user, %run, %error, "a run cannot be cancelled");
                }
            }
            break;
        }
    }
}
