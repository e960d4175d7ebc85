//! Tracks what each user has in use, so that the limits can be enforced.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use haltable::{Quota, Runtime, store::StoredQuota};
use tokio::sync::{Mutex, RwLock, Semaphore};

use super::{
    digest::sha256_hex,
    error::{ApiError, ErrorCode},
    limits::Limits,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How many of a user's cancels are handled at once beyond the limit on requests. Others wait.
const EXTRA_CANCELS: usize = 16;

/// One user's permits, locks and quota. Users share none of them, so none can starve another.
pub struct Account {
    pub request_permits: Arc<Semaphore>,
    pub cancel_permits: Arc<Semaphore>,
    pub subscriber_permits: Arc<Semaphore>,
    /// The number of the user's sessions, or `None` until they are counted.
    ///
    /// This lock is held while a session is created, deleted or given a run, so that two requests
    /// cannot both use the last of a limit.
    pub session_count: Mutex<Option<usize>>,
    /// Each run that has been admitted, but is not in the store yet, holds a read guard on this.
    pub starting_runs: Arc<RwLock<()>>,
    /// This lock is held while a journal is read for the user, whether whole or as past events.
    /// A store has one queue for all reads, and the lock keeps one user from filling it.
    pub read_lock: Arc<Mutex<()>>,
    pub token_quota: Option<StoredQuota>,
    /// How many streams of AG-UI attend each run. The last of them to leave cancels it.
    #[cfg(feature = "ag-ui")]
    pub attended_runs: parking_lot::Mutex<HashMap<haltable::RunId, usize>>,
}

impl Account {
    fn new(user: &str, limits: &Limits, runtime: &Runtime) -> Self {
        let semaphore = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let quota = |limit| runtime.token_quota(&sha256_hex(user), limit, DAY);
        Self {
            request_permits: semaphore(limits.requests),
            cancel_permits: semaphore(EXTRA_CANCELS),
            subscriber_permits: semaphore(limits.subscribers),
            session_count: Mutex::new(None),
            starting_runs: Arc::default(),
            read_lock: Arc::default(),
            token_quota: limits.tokens_a_day.map(quota),
            #[cfg(feature = "ag-ui")]
            attended_runs: Default::default(),
        }
    }

    /// Checks against the store's latest count that the user has tokens left for a run.
    pub async fn check_tokens(&self) -> Result<(), ApiError> {
        let Some(quota) = &self.token_quota else { return Ok(()) };
        let wait = quota.exhausted_for().await.map_err(haltable::Error::from)?.unwrap_or_default();
        let refusal = |message| ApiError::new(ErrorCode::TooManyTokens, message).retry_after(wait);
        quota.check().map_err(refusal)
    }

    /// Counts the guards on `starting_runs`, each of which owns a clone of its `Arc`.
    pub fn count_starting_runs(&self) -> usize {
        Arc::strong_count(&self.starting_runs) - 1
    }
}

/// The accounts of the users who are active, by name.
pub struct Accounts {
    by_user: parking_lot::Mutex<HashMap<String, Arc<Account>>>,
    runtime: Runtime,
}

impl Accounts {
    pub fn new(runtime: Runtime) -> Self {
        Self { by_user: parking_lot::Mutex::default(), runtime }
    }

    pub fn get_or_create(&self, user: &str, limits: &Limits) -> Arc<Account> {
        let create = || Arc::new(Account::new(user, limits, &self.runtime));
        self.by_user.lock().entry(user.into()).or_insert_with(create).clone()
    }

    /// Forgets the accounts that nothing uses.
    pub fn prune(&self) {
        self.by_user.lock().retain(|_, account| Arc::strong_count(account) > 1);
    }

    /// Waits until the store has all the tokens that were spent in this process.
    pub async fn flush_token_usage(&self) {
        let quotas: Vec<_> = {
            let accounts = self.by_user.lock();
            accounts.values().filter_map(|account| account.token_quota.clone()).collect()
        };
        for result in join_all(quotas.iter().map(StoredQuota::flush)).await {
            if let Err(error) = result {
                tracing::error!(%error, "a user's tokens cannot be stored");
            }
        }
    }
}
