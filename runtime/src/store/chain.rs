//! The daily budget of a [`Chain`]. Its runs may be in any session and any process, so the store
//! keeps the count.

use std::{sync::Arc, time::Duration};

use super::{DynStore, QuotaLimit, StoredQuota};
use crate::{
    journal::Chain,
    policy::{Quota, QuotaError, Quotas},
    protocol::{Usage, format_time},
    sys::clock::Clock,
};

const DAY_MILLIS: u64 = 24 * 3600 * 1000;
/// Each day has a count of its own, which the store may forget once it is this old.
const COUNT_LIFETIME: Duration = Duration::from_millis(2 * DAY_MILLIS);

/// What a chain's runs may use on one day.
pub(crate) struct ChainBudget {
    pub quotas: Quotas,
    /// When the next day begins, in milliseconds since the Unix epoch.
    pub renews: u64,
}

/// One limit of a [`ChainBudget`].
struct ChainQuota {
    count: StoredQuota,
    refusal: QuotaError,
}

impl ChainBudget {
    /// Returns the budget for the day that `clock` shows.
    pub fn new(store: &Arc<dyn DynStore>, clock: &Clock, chain: &Chain) -> Self {
        let day = clock.millis().saturating_sub(chain.began) / DAY_MILLIS;
        let renews = chain.began.saturating_add((day + 1) * DAY_MILLIS);
        let name = format!("chain-{}-{day}", chain.id);
        let limits = if day == 0 { chain.first_day } else { chain.budget };

        let mut quotas = Quotas::default();
        let mut add = |limit, unit: &str, to_error: fn(String) -> QuotaError| {
            let text = format!(
                "The prompt that set this work in motion has used its {unit} for the day. There \
                 are more at {}.",
                format_time(renews.next_multiple_of(1000))
            );
            let count =
                StoredQuota::new(store.clone(), clock.clone(), &name, limit, COUNT_LIFETIME);
            quotas.add(ChainQuota { count, refusal: to_error(text) });
        };
        add(QuotaLimit::Steps(limits.steps), "steps", QuotaError::Steps);
        if let Some(tokens) = limits.tokens {
            add(QuotaLimit::Tokens(tokens), "tokens", QuotaError::Tokens);
        }
        if let Some(cost) = limits.cost {
            add(QuotaLimit::Cost(cost), "funds", QuotaError::Cost);
        }
        Self { quotas, renews }
    }
}

impl Quota for ChainQuota {
    fn spend(&self, usage: &Usage) {
        self.count.spend(usage);
    }

    fn check(&self) -> Result<(), String> {
        self.count.check().map_err(|_| self.refusal.to_string())
    }

    async fn reserve(&self, estimate: &Usage) -> Result<(), QuotaError> {
        // The chain may have begun with another agent, so this one was not checked for prices.
        if self.count.needs_prices() && estimate.total_tokens() > 0 && estimate.cost.is_none() {
            let text = "The prompt that set this work in motion has a limit on cost, and this \
                agent's model has no prices. Give it prices.";
            return Err(QuotaError::Cost(text.into()));
        }
        self.count.reserve(estimate).await.map_err(|error| match error {
            QuotaError::Store(_) => error,
            _ => self.refusal.clone(),
        })
    }

    fn settle(&self, estimate: &Usage, usage: &Usage) {
        self.count.settle(estimate, usage);
    }

    fn needs_prices(&self) -> bool {
        self.count.needs_prices()
    }
}
