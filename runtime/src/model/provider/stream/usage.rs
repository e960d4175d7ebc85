//! Collects a reply's token counts, under whichever names a provider reports them.

use super::{
    MAX_PARTS,
    json::{Json, JsonExt},
};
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
    iterations: Iterations,
}

/// The passes over a conversation that Anthropic reports for one request.
#[derive(Default)]
struct Iterations {
    /// The sum of the passes that wrote the reply.
    replying: Usage,
    /// The sum of the others, such as compactions, which are billed on top of the reply's counts.
    additional: Usage,
    /// The tokens of the last pass that wrote the reply.
    context_tokens: Option<u64>,
}

impl Iterations {
    fn read(entries: &[Json<'_>]) -> Self {
        let mut iterations = Self::default();
        for entry in entries.iter().take(MAX_PARTS) {
            let mut counts = TokenCounts::default();
            counts.update_counts(entry);
            let Some(usage) = counts.reply_usage() else { continue };

            match entry.field("type").as_str() {
                // A model that declined before it wrote anything is not billed.
                Some("message") if usage.output_tokens == 0 => {}
                Some("message" | "fallback_message") => {
                    iterations.replying += usage;
                    iterations.context_tokens = Some(usage.total_tokens());
                }
                _ => iterations.additional += usage,
            }
        }
        iterations
    }
}

impl TokenCounts {
    /// Reads a `usage` object of any wire format.
    pub fn update(&mut self, usage: &Json<'_>) {
        if usage.is_null() {
            return;
        }

        self.update_counts(usage);
        if let entries @ [_, ..] = usage.field("iterations").items() {
            self.iterations = Iterations::read(entries);
        }
    }

    fn update_counts(&mut self, usage: &Json<'_>) {
        let count = |name: &str| usage.field(name).whole_number();
        update(&mut self.input, count("prompt_tokens").or(count("input_tokens")));
        update(&mut self.output, count("completion_tokens").or(count("output_tokens")));
        update(&mut self.total, count("total_tokens"));
        self.cost = reported_cost(usage).or(self.cost);

        let input_details = either_field(usage, "prompt_tokens_details", "input_tokens_details");
        let detail = |name: &str| input_details.field(name).whole_number();
        let cache_reads = [
            detail("cached_tokens"),
            count("cached_tokens"),
            count("num_cached_tokens"),
            count("prompt_cache_hit_tokens"),
        ];
        let cache_writes = [
            detail("cache_write_tokens"),
            detail("cache_creation_tokens"),
            detail("cache_creation_input_tokens"),
        ];
        // A server may report one count under several names, and leave some of them at zero.
        let mut cache_read = cache_reads.into_iter().max().flatten();
        let mut cache_write = cache_writes.into_iter().max().flatten();

        // Anthropic's `input_tokens` excludes these two, whereas `prompt_tokens` already has them.
        let anthropic_read = count("cache_read_input_tokens");
        let anthropic_write = count("cache_creation_input_tokens");
        if usage.field("prompt_tokens").is_null() {
            update(&mut self.extra_cache_read, anthropic_read);
            update(&mut self.extra_cache_write, anthropic_write);
        } else {
            cache_read = cache_read.max(anthropic_read);
            cache_write = cache_write.max(anthropic_write);
        }
        update(&mut self.cache_read, cache_read);
        update(&mut self.cache_write, cache_write);

        let output_details =
            either_field(usage, "completion_tokens_details", "output_tokens_details");
        let reasoning = [
            output_details.field("reasoning_tokens").whole_number(),
            output_details.field("thinking_tokens").whole_number(),
            count("reasoning_tokens"),
        ];
        update(&mut self.reasoning, reasoning.into_iter().max().flatten());
    }

    /// Returns all that is billed so far, or `None` if the server has reported nothing.
    pub fn to_usage(&self) -> Option<Usage> {
        let mut usage = self.reply_usage()?;
        let Iterations { replying, additional, .. } = self.iterations;
        if replying.total_tokens() > usage.total_tokens() {
            usage = Usage { reasoning_tokens: usage.reasoning_tokens, ..replying };
        }
        if additional.total_tokens() > 0 {
            usage += additional;
        }
        Some(Usage { cost: self.cost, ..usage })
    }

    /// Returns the size of the conversation with the reply, if the usage may be more than that.
    pub fn context_tokens(&self) -> Option<u64> {
        let Iterations { additional, context_tokens, .. } = self.iterations;
        let reply_usage = self.reply_usage().filter(|_| additional.total_tokens() > 0);
        context_tokens.or(reply_usage.map(|usage| usage.total_tokens()))
    }

    fn reply_usage(&self) -> Option<Usage> {
        if self.input.is_none() && self.output.is_none() {
            return None;
        }

        let extra_cache_read = self.extra_cache_read.unwrap_or(0);
        let extra_cache_write = self.extra_cache_write.unwrap_or(0);
        let input = self.input.unwrap_or(0) + extra_cache_read + extra_cache_write;
        let output = self.output.unwrap_or(0);
        // Gemini and xAI count reasoning only in the total.
        let reasoning = self.reasoning.unwrap_or(0);
        let unlisted_output = match self.total {
            Some(total) => total.saturating_sub(input + output),
            None if reasoning > output => reasoning,
            None => 0,
        };

        Some(Usage {
            cached_tokens: self.cache_read.unwrap_or(0).max(extra_cache_read),
            cache_write_tokens: self.cache_write.unwrap_or(0).max(extra_cache_write),
            reasoning_tokens: reasoning.max(unlisted_output),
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
