//! Computes the cost of a request from its usage.

use std::sync::{Arc, OnceLock};

use super::table::{TableEntry, TableQuery};
use crate::protocol::{Charge, Usage};

/// The bound on a valid price, which keeps every cost finite.
const MAX_PRICE: f64 = 1e12;

/// The prices of a model's tokens, in any currency. Use US dollars if another model's cost comes from
/// its server or from the table of public models, because costs are added as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Prices {
    input: f64,
    output: f64,
    cached: f64,
    cache_write: f64,
}

impl Prices {
    /// Creates prices for a million input tokens and for a million output tokens.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self { input, output, cached: input, cache_write: input }
    }

    /// Sets the price of a million input tokens that are read from the provider's cache.
    pub fn cached(self, cached: f64) -> Self {
        Self { cached, ..self }
    }

    /// Sets the price of a million input tokens that are written to the provider's cache.
    pub fn cache_write(self, cache_write: f64) -> Self {
        Self { cache_write, ..self }
    }

    fn are_valid(self) -> bool {
        [self.input, self.output, self.cached, self.cache_write]
            .iter()
            .all(|price| (0.0..MAX_PRICE).contains(price))
    }

    fn cost(self, usage: Usage) -> f64 {
        let uncached = usage
            .input_tokens
            .saturating_sub(usage.cached_tokens)
            .saturating_sub(usage.cache_write_tokens);
        let tokens_and_prices = [
            (uncached, self.input),
            (usage.cached_tokens, self.cached),
            (usage.cache_write_tokens, self.cache_write),
            (usage.output_tokens, self.output),
        ];

        let total: f64 =
            tokens_and_prices.iter().map(|(tokens, price)| *tokens as f64 * price).sum();
        total / 1e6
    }
}

/// Where a model's costs come from: the user's prices, the server's report, or else the table.
#[derive(Clone, Default)]
pub(super) struct Pricing {
    pub prices: Option<Prices>,
    /// The table's entry. It is looked up only once a limit on cost needs it.
    listed: Arc<OnceLock<Option<TableEntry>>>,
}

impl Pricing {
    pub fn is_valid(&self) -> bool {
        self.prices.is_none_or(Prices::are_valid)
    }

    /// Returns whether the model has prices, after looking in the table if the user has set none.
    pub fn find_blocking(&self, query: Option<&TableQuery>) -> bool {
        self.prices.is_some() || self.listed.get_or_init(|| query?.find_blocking()).is_some()
    }

    /// Looks in the table if the user has set no prices, without blocking the thread.
    pub async fn find(&self, query: Option<&TableQuery>) {
        if let Some(query) = query
            && self.prices.is_none()
            && self.listed.get().is_none()
            && let Some(entry) = query.find().await
        {
            let _ = self.listed.set(Some(entry));
        }
    }

    /// Returns what a request with this usage costs at the user's prices, or else at the table's.
    pub fn estimate(&self, usage: Usage) -> Option<f64> {
        match self.prices {
            Some(prices) => Some(prices.cost(usage)),
            None => self.listed.get()?.as_ref()?.cost(usage),
        }
    }

    /// Returns the cost of one request. Any cost in its usage is the one that the server reported.
    pub fn cost(&self, charge: Charge) -> Option<f64> {
        let reported = charge.usage.cost.filter(|cost| (0.0..MAX_PRICE).contains(cost));
        if reported.is_some() && self.prices.is_none() && !charge.usage.incomplete {
            return reported;
        }
        self.estimate(charge.total()).or(reported)
    }
}
