//! The stock quota, whose count is kept in a store.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, time::timeout};

use super::{Allowance, DynStore, allowance::unix_seconds};
use crate::{
    error::StoreError,
    policy::{Quota, QuotaError},
    protocol::Usage,
    sys::clock::Clock,
};

/// Cost is counted in billionths, so that the store adds whole numbers.
const UNITS_PER_COST: f64 = 1e9;
/// The largest amount that one request counts for. It keeps sums far from overflowing.
const MAX_AMOUNT: i64 = 1 << 50;
/// How long a request waits for another to settle. Two requests that each hold one of two quotas
/// would otherwise wait for each other for ever.
const MAX_WAIT: Duration = Duration::from_secs(600);

/// A [`Quota`] of tokens or cost for each period, which is kept in a runtime's store. Make one with
/// [`Runtime::token_quota`](crate::Runtime::token_quota) or
/// [`Runtime::cost_quota`](crate::Runtime::cost_quota).
///
/// A period starts with the first request after the last period has ended, by the runtime's
/// [`Clock`]. All quotas with the same name and unit share one count, in every process that uses the
/// store.
///
/// An estimate is stored before each request, so only the last request can overdraw the quota,
/// unless replies are much longer than estimated. If the rest is reserved by clones of this quota, a
/// request waits for them. If others have reserved it, the request is refused.
#[derive(Clone)]
pub struct StoredQuota {
    shared: Arc<Shared>,
}

/// The limit of a quota, in its unit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QuotaLimit {
    /// A number of model requests.
    Steps(u32),
    Tokens(u64),
    Cost(f64),
}

struct Shared {
    store: Arc<dyn DynStore>,
    clock: Clock,
    key: String,
    limit: QuotaLimit,
    period: Duration,
    counts: Mutex<Counts>,
    /// Lets one write reach the store at a time, so that nothing is added twice.
    write_lock: Arc<tokio::sync::Mutex<()>>,
    settled: Notify,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// The count as the store last returned it.
    stored: Allowance,
    /// What the store has yet to add.
    unsaved: i64,
    /// How much of the count is reserved for this quota's requests in flight.
    reserved: i64,
}

/// A reservation that is given back when it is dropped, unless it has been kept.
struct Pending<'a> {
    quota: &'a StoredQuota,
    amount: Option<i64>,
}

impl StoredQuota {
    pub(crate) fn new(
        store: Arc<dyn DynStore>,
        clock: Clock,
        name: &str,
        limit: QuotaLimit,
        period: Duration,
    ) -> Self {
        let key = match limit {
            QuotaLimit::Steps(_) => format!("steps-{name}"),
            QuotaLimit::Tokens(_) => format!("tokens-{name}"),
            QuotaLimit::Cost(_) => format!("cost-{name}"),
        };
        let shared = Shared {
            store,
            clock,
            key,
            limit,
            period,
            counts: Mutex::default(),
            write_lock: Arc::default(),
            settled: Notify::new(),
        };
        Self { shared: Arc::new(shared) }
    }

    /// Reads the store's count. Returns the time until the next period if the quota is used up.
    pub async fn exhausted_for(&self) -> Result<Option<Duration>, StoreError> {
        self.sync().await?;
        Ok(self.check().err().map(|_| self.time_left()))
    }

    /// Waits until the store has what the ended requests have used.
    ///
    /// That is written in the background, so call this before the process exits. Otherwise the
    /// last requests may count with their estimates.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let _guard = self.shared.write_lock.lock().await;
        if self.shared.counts.lock().unsaved == 0 {
            return Ok(());
        }
        self.shared.write().await
    }

    /// Stores what is unsaved, and learns what others have used.
    async fn sync(&self) -> Result<(), StoreError> {
        let guard = self.shared.write_lock.clone().lock_owned().await;
        self.write_in_task(guard).await.map(drop)
    }

    /// Writes in a task that holds the lock, because a write that was dropped halfway might or might
    /// not have been added.
    async fn write_in_task<G: Send + 'static>(&self, guard: G) -> Result<G, StoreError> {
        let shared = self.shared.clone();
        let task = tokio::spawn(async move { shared.write().await.map(|()| guard) });
        task.await.map_err(StoreError::failed)?
    }

    /// Reserves `amount` in the store if anything is left there. Returns whether it has.
    async fn try_reserve(&self, amount: i64) -> Result<bool, StoreError> {
        let mut guard = self.shared.write_lock.clone().lock_owned().await;
        // A reservation that is given back could get others refused meanwhile, so look first.
        if self.is_full(0) {
            guard = self.write_in_task(guard).await?;
            if self.is_full(0) {
                return Ok(false);
            }
        }

        self.shared.add(amount, amount);
        let mut pending = Pending { quota: self, amount: Some(amount) };
        let _guard = self.write_in_task(guard).await?;
        let is_reserved = !self.is_full(amount);
        if is_reserved {
            pending.amount = None;
        }
        drop(pending);
        Ok(is_reserved)
    }

    /// Frees a reservation, counts what was used in its place, and has that stored.
    fn replace(&self, reserved: i64, used: i64) {
        self.shared.add(used - reserved, -reserved);
        self.shared.settled.notify_waiters();

        let Ok(runtime) = Handle::try_current() else { return };
        let quota = self.clone();
        runtime.spawn(async move {
            if let Err(error) = quota.flush().await {
                tracing::error!(%error, "a quota's count cannot be stored");
            }
        });
    }

    /// Whether the count has reached the limit, without `ignored` of it.
    fn is_full(&self, ignored: i64) -> bool {
        let counts = *self.shared.counts.lock();
        self.is_full_at(counts, ignored)
    }

    fn is_full_at(&self, counts: Counts, ignored: i64) -> bool {
        let Shared { period, clock, .. } = &*self.shared;
        let used = counts.stored.plus(counts.unsaved - ignored, *period, clock.now()).used;
        match self.shared.limit {
            QuotaLimit::Steps(limit) => used >= limit.into(),
            QuotaLimit::Tokens(limit) => used >= limit,
            QuotaLimit::Cost(limit) => used >= (limit * UNITS_PER_COST) as u64,
        }
    }

    fn amount(&self, usage: &Usage) -> i64 {
        let amount = match self.shared.limit {
            QuotaLimit::Steps(_) => (usage.total_tokens() > 0).into(),
            QuotaLimit::Tokens(_) => usage.total_tokens().try_into().unwrap_or(MAX_AMOUNT),
            QuotaLimit::Cost(_) => (usage.cost.unwrap_or_default() * UNITS_PER_COST).round() as i64,
        };
        amount.clamp(0, MAX_AMOUNT)
    }

    fn time_left(&self) -> Duration {
        let Counts { stored, unsaved, .. } = *self.shared.counts.lock();
        let now = self.shared.clock.now();
        let ends = stored.plus(unsaved, self.shared.period, now).ends;
        Duration::from_secs(ends.saturating_sub(unix_seconds(now)))
    }

    fn refusal(&self) -> QuotaError {
        let minutes = self.time_left().as_secs().div_ceil(60);
        let wait = format!("{} h {} min", minutes / 60, minutes % 60);
        let period = if self.shared.period.as_secs() == 24 * 3600 { "day" } else { "period" };
        match self.shared.limit {
            QuotaLimit::Steps(limit) => QuotaError::Steps(format!(
                "you have used your {limit} steps for the {period}; there are more in {wait}"
            )),
            QuotaLimit::Tokens(limit) => QuotaError::Tokens(format!(
                "you have used your {limit} tokens for the {period}; there are more in {wait}"
            )),
            QuotaLimit::Cost(limit) => QuotaError::Cost(format!(
                "you have used your {limit} in cost for the {period}; there is more in {wait}"
            )),
        }
    }
}

impl Quota for StoredQuota {
    fn spend(&self, usage: &Usage) {
        self.replace(0, self.amount(usage));
    }

    /// Checks the count as it was last read, without this quota's own reservations.
    fn check(&self) -> Result<(), String> {
        let counts = *self.shared.counts.lock();
        if self.is_full_at(counts, counts.reserved) {
            Err(self.refusal().to_string())
        } else {
            Ok(())
        }
    }

    async fn reserve(&self, estimate: &Usage) -> Result<(), QuotaError> {
        loop {
            if self.try_reserve(self.amount(estimate)).await? {
                return Ok(());
            }

            // Many requests may wait, so they go back to the store only once there may be room.
            loop {
                let settled = self.shared.settled.notified();
                if !self.is_full(0) {
                    break;
                }
                if self.check().is_err() || timeout(MAX_WAIT, settled).await.is_err() {
                    return Err(self.refusal());
                }
            }
        }
    }

    fn settle(&self, estimate: &Usage, usage: &Usage) {
        self.replace(self.amount(estimate), self.amount(usage));
    }

    fn needs_prices(&self) -> bool {
        matches!(self.shared.limit, QuotaLimit::Cost(_))
    }

    fn shared_address(&self) -> Option<usize> {
        Some(Arc::as_ptr(&self.shared).addr())
    }
}

impl Shared {
    fn add(&self, unsaved: i64, reserved: i64) {
        let mut counts = self.counts.lock();
        counts.unsaved = counts.unsaved.saturating_add(unsaved);
        counts.reserved = counts.reserved.saturating_add(reserved);
    }

    /// Adds what is unsaved to the store's count. The caller holds `write_lock`.
    async fn write(&self) -> Result<(), StoreError> {
        let amount = self.counts.lock().unsaved;
        let now = self.clock.now();
        let stored = self.store.add_to_allowance(&self.key, amount, self.period, now).await?;

        let mut counts = self.counts.lock();
        counts.stored = stored;
        counts.unsaved -= amount;
        Ok(())
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let Some(amount) = self.amount {
            self.quota.replace(amount, 0);
        }
    }
}

impl fmt::Debug for StoredQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { key, limit, period, .. } = &*self.shared;
        f.debug_tuple("StoredQuota").field(key).field(limit).field(period).finish()
    }
}
