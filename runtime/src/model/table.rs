//! Looks public models up in genai-prices' table of prices and context windows.
//!
//! The first look-up parses the table, which takes tens of milliseconds. Nothing else here does.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, ProviderInfo, UsageKey};
use tokio::task::spawn_blocking;

use crate::protocol::Usage;

/// From GPT-5 on, this much of a context window is kept for the output, and takes no input.
const GPT_OUTPUT_TOKENS: u64 = 128_000;
/// The smallest window in which GPT keeps a part for the output.
const GPT_DIVIDED_WINDOW: u64 = 400_000;

/// What a model is looked up by. It has a `url`, a `provider` or both.
#[derive(Clone)]
pub(super) struct TableQuery {
    pub model: String,
    /// The server's URL, if that may be a public provider's.
    pub url: Option<String>,
    /// The table's id of the provider to assume if the table does not know the URL.
    pub provider: Option<&'static str>,
    pub service_tier: Option<String>,
    /// Whether the cache is written for an hour, which costs more than the usual five minutes.
    pub caches_for_an_hour: bool,
}

/// A model that the table lists.
pub(super) struct TableEntry {
    provider: ProviderInfo<'static>,
    /// The query, with the model's name in the form that the table knows.
    query: TableQuery,
}

impl TableQuery {
    /// Finds the model. This blocks the thread if the table has not been parsed yet.
    pub fn find_blocking(&self) -> Option<TableEntry> {
        let find_provider = |id, url| Calculator::bundled().find_provider(id, url).ok().flatten();
        let provider = find_provider(None, self.url.as_deref())
            .or_else(|| find_provider(self.provider, None))?;

        // Gateways and Vertex put the maker before the name, as in `google/gemini-2.5-flash`.
        let without_maker = self.model.rsplit_once('/').map(|(_, name)| name);
        let names = [Some(self.model.as_str()), without_maker].into_iter().flatten();
        names
            .map(|name| TableEntry { provider, query: Self { model: name.into(), ..self.clone() } })
            .find(|entry| entry.calculate(Usage::default()).is_some())
    }

    /// Finds the model on another thread, so that parsing the table holds up no cancel.
    pub async fn find(&self) -> Option<TableEntry> {
        let query = self.clone();
        spawn_blocking(move || query.find_blocking()).await.ok().flatten()
    }
}

impl TableEntry {
    /// Returns the cost of one request in US dollars. Its size decides the tier of the prices.
    pub fn cost(&self, usage: Usage) -> Option<f64> {
        Some(self.calculate(usage)?.total_price)
    }

    /// Returns how many tokens of input the model takes.
    pub fn context_window(&self) -> Option<usize> {
        let id = self.calculate(Usage::default())?.model_id;
        // A cloud's entry may lack the window, or the cloud may be priced by the maker's entry.
        let providers = [self.provider].into_iter().chain(Calculator::bundled().providers());
        let window = providers
            .flat_map(ProviderInfo::models)
            .filter(|model| model.id() == id)
            .find_map(|model| model.context_window())?;

        let is_divided =
            id.contains("gpt-") && !id.contains("gpt-4") && window >= GPT_DIVIDED_WINDOW;
        let input = if is_divided { window - GPT_OUTPUT_TOKENS } else { window };
        input.try_into().ok()
    }

    fn calculate(&self, usage: Usage) -> Option<PriceCalculation> {
        // The table refuses parts that exceed their whole, which a server may well report.
        let cached = usage.cached_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - cached);
        let written_for_an_hour = if self.query.caches_for_an_hour { written } else { 0 };
        let counts = [
            (UsageKey::INPUT_TOKENS, usage.input_tokens),
            (UsageKey::CACHE_READ_TOKENS, cached),
            (UsageKey::CACHE_WRITE_TOKENS, written),
            (UsageKey::CACHE_WRITE_1H_TOKENS, written_for_an_hour),
            (UsageKey::OUTPUT_TOKENS, usage.output_tokens),
            (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning_tokens.min(usage.output_tokens)),
        ];
        let counts: genai_prices::Usage =
            counts.into_iter().map(|(key, tokens)| (key, tokens as f64)).collect();

        let mut request =
            PriceRequest::new(&self.query.model, &counts).with_provider_id(self.provider.id());
        if let Some(tier) = &self.query.service_tier {
            request = request.with_price_context("service_tier", tier);
        }
        Calculator::bundled().calculate(&request).ok()
    }
}
