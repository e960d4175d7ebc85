//! The tokens that model requests use, and what they cost.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to the model, those of the provider's cache included.
    pub input_tokens: u64,
    /// Tokens that the model made, reasoning included.
    pub output_tokens: u64,
    /// How many of the input tokens were read from the provider's cache.
    pub cached_tokens: u64,
    /// How many of the input tokens were written to the provider's cache.
    pub cache_write_tokens: u64,
    /// How many of the output tokens were reasoning.
    pub reasoning_tokens: u64,
    /// What they cost, if that is known from the server or the model's
    /// [prices](crate::model::DynModel::prices).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// A request was cut off or came without a count, so the true figures are higher.
    pub incomplete: bool,
}

impl Usage {
    /// A complete count of input and output tokens.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// The input and output tokens together.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.cost = match (self.cost, other.cost) {
            (Some(cost), Some(other_cost)) => Some(cost + other_cost),
            (cost, other_cost) => cost.or(other_cost),
        };
        self.incomplete |= other.incomplete;
    }
}

/// What model requests are charged to budgets and quotas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    /// The tokens that the provider counted, and the cost of all tokens.
    pub usage: Usage,
    /// The further tokens that were estimated, where the provider's count is incomplete.
    pub estimated: Usage,
}

impl Charge {
    /// Returns the counted and the estimated tokens together.
    pub fn total(mut self) -> Usage {
        self.usage += self.estimated;
        self.usage
    }
}

impl AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.estimated += other.estimated;
    }
}
