//! Collects a reply's token counts, under whichever names a provider reports them.

use super::json::{Json, JsonExt};
use crate::protocol::Usage;

/// The latest value of each count. Servers report running totals, so a report replaces the last
/// one.
#[derive(Default)]
pub(crate) struct TokenCounts {
    input: Option<u64>,
    output: Option<u64>,
    total: Option<u64>,
    reasoning: Option<u64>,
    /// Tokens read from the cache that are included in `input`.
    cache_read: Option<u64>,
    /// Tokens written to the cache that are included in `input`.
    cache_write: Option<u64>,
    /// Tokens read from the cache that Anthropic reports in addition to `input`.
    extra_cache_read: Option<u64>,
    /// Tokens written to the cache that Anthropic reports in addition to `input`.
    extra_cache_write: Option<u64>,
    /// What a gateway such as OpenRouter charges for the request, in US dollars.
    cost: Option<f64>,
}

impl TokenCounts {
    /// Reads a `usage` object of any wire format.
    pub fn update(&mut self, usage: &Json<'_>) {
        if usage.is_null() {
            return;
        }

        let count = |name: &str| usage.field(name).whole_number();
        update(&mut self.input, count("prompt_tokens").or(count("input_tokens")));
        update(&mut self.output, count("completion_tokens").or(count("output_tokens")));
        update(&mut self.total, count("total_tokens"));
        self.cost = reported_cost(usage).or(self.cost);

        let input_details = either_field(usage, "prompt_tokens_details", "input_tokens_details");
        let cache_read = input_details.field("cached_tokens").whole_number();
        update(&mut self.cache_read, cache_read.or(count("prompt_cache_hit_tokens")));
        update(&mut self.cache_write, input_details.field("cache_write_tokens").whole_number());

        let output_details =
            either_field(usage, "completion_tokens_details", "output_tokens_details");
        update(&mut self.reasoning, output_details.field("reasoning_tokens").whole_number());

        // Anthropic's `input_tokens` excludes these two, whereas `prompt_tokens` already has them.
        if usage.field("prompt_tokens").is_null() {
            update(&mut self.extra_cache_read, count("cache_read_input_tokens"));
            update(&mut self.extra_cache_write, count("cache_creation_input_tokens"));
        }
    }

    /// Returns the usage so far, or `None` if the server has reported none.
    pub fn to_usage(&self) -> Option<Usage> {
        if self.input.is_none() && self.output.is_none() {
            return None;
        }

        let extra_cache_read = self.extra_cache_read.unwrap_or(0);
        let extra_cache_write = self.extra_cache_write.unwrap_or(0);
        let input = self.input.unwrap_or(0) + extra_cache_read + extra_cache_write;
        let output = self.output.unwrap_or(0);
        // Gemini and xAI count reasoning only in the total.
        let unlisted_output = self.total.unwrap_or(0).saturating_sub(input + output);

        Some(Usage {
            cached_tokens: self.cache_read.unwrap_or(0) + extra_cache_read,
            cache_write_tokens: self.cache_write.unwrap_or(0) + extra_cache_write,
            reasoning_tokens: self.reasoning.unwrap_or(0).max(unlisted_output),
            cost: self.cost,
            ..Usage::new(input, output + unlisted_output)
        })
    }
}

fn reported_cost(usage: &Json<'_>) -> Option<f64> {
    let cost = usage.field("cost").as_f64()?;
    // With the user's own key for the provider, `cost` is only the gateway's fee.
    if usage.field("is_byok").as_bool() == Some(true) {
        return Some(cost + usage.field("cost_details").field("upstream_inference_cost").as_f64()?);
    }
    Some(cost)
}

fn update(count: &mut Option<u64>, reported: Option<u64>) {
    match reported {
        None => {}
        // A zero that follows a real count is only a placeholder.
        Some(0) if count.is_some() => {}
        Some(_) => *count = reported,
    }
}

fn either_field<'j, 'a>(object: &'j Json<'a>, name: &str, other_name: &str) -> &'j Json<'a> {
    let value = object.field(name);
    if value.is_null() { object.field(other_name) } else { value }
}
