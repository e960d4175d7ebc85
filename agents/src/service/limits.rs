//! What each user may have, and has.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{sync::Semaphore, time::Instant};

use super::error::{Code, Refusal};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A user's cancels that are handled at once beyond the limit on requests. More wait their turn.
const CANCELS: usize = 16;

/// What each user may have. Beyond it a request gets 413 or 429, but a cancel still gets through.
///
/// ```
/// let mut limits = haltable_agents::service::Limits::default();
/// limits.tokens_a_day = Some(2_000_000);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one request's body: 4 MiB by default.
    pub body_bytes: usize,
    /// Requests at once: 128.
    pub requests: usize,
    /// Stored sessions: 10,000.
    pub sessions: usize,
    /// Sessions with a run, even one that waits for approval: 256.
    pub runs: usize,
    /// Open event streams: 512.
    pub subscribers: usize,
    /// Tokens, in and out, in 24 hours. Those of a run count when it ends, and a restart forgets them.
    pub tokens_a_day: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        let (requests, sessions, runs, subscribers) = (128, 10_000, 256, 512);
        Self { body_bytes: 4 << 20, requests, sessions, runs, subscribers, tokens_a_day: None }
    }
}

/// One user's share. Nothing in it is shared with another, so no flood holds another up.
pub(super) struct Account {
    pub requests: Arc<Semaphore>,
    pub cancels: Arc<Semaphore>,
    pub subscribers: Arc<Semaphore>,
    /// The number of its sessions, once they have been counted. It is held while one is made,
    /// deleted or given a run, so that two requests cannot both take the last place.
    pub sessions: tokio::sync::Mutex<Option<usize>>,
    /// Since when, and how many.
    tokens: Mutex<(Instant, u64)>,
}

#[derive(Default)]
pub(super) struct Accounts(Mutex<HashMap<String, Arc<Account>>>);

impl Accounts {
    pub fn of(&self, user: &str, limits: &Limits) -> Arc<Account> {
        let places = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let open = || Account {
            requests: places(limits.requests),
            cancels: places(CANCELS),
            subscribers: places(limits.subscribers),
            sessions: None.into(),
            tokens: Mutex::new((Instant::now(), 0)),
        };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(user.into()).or_insert_with(|| open().into()).clone()
    }

    /// Forgets those that nothing uses, and that have nothing to remember.
    pub fn prune(&self) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, account| Arc::strong_count(account) > 1 || account.spend(0).1 > 0);
    }
}

impl Account {
    /// Counts tokens, and gives the day's start and total. A day starts with its first token.
    pub fn spend(&self, tokens: u64) -> (Instant, u64) {
        let mut day = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        if day.1 == 0 || day.0.elapsed() >= DAY {
            *day = (Instant::now(), 0);
        }
        day.1 = day.1.saturating_add(tokens);
        *day
    }

    pub fn check_tokens(&self, limits: &Limits) -> Result<(), Refusal> {
        let (since, spent) = self.spend(0);
        let Some(limit) = limits.tokens_a_day.filter(|limit| spent >= *limit) else {
            return Ok(());
        };
        let message = format!("you have used your {limit} tokens for the day");
        Err(Refusal::new(Code::TooManyTokens, message)
            .retry_after(DAY.saturating_sub(since.elapsed())))
    }
}
