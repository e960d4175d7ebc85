//! Decides under which provider, if any, the table of public models may list an endpoint's model.

use reqwest::Url;
use serde_json::Value;

use super::{dialect::Dialect, endpoint::Endpoint};
use crate::model::table::TableQuery;

/// How the names of models with closed weights begin, and the table's id of their maker. Nobody
/// else can run such a model, so an unknown server that offers it is a gateway to its maker.
const CLOSED_MODELS: [(&str, &str); 8] = [
    ("gpt-", "openai"),
    ("chatgpt-", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("claude-", "anthropic"),
    ("gemini-", "google"),
    ("grok-", "x-ai"),
];

/// Returns `None` if the table cannot apply, so that it is never parsed for this model.
pub(super) fn table_query(endpoint: &Endpoint) -> Option<TableQuery> {
    let base_url = endpoint.server.base_url();
    let provider = match endpoint.quirks.dialect {
        // These servers run whatever their owner has loaded, under any name.
        Dialect::Ollama | Dialect::Vllm | Dialect::LlamaCpp => return None,
        _ if is_bedrock(base_url) => Some("aws"),
        Dialect::Azure => Some("azure"),
        Dialect::Gemini => Some("google"),
        Dialect::Mistral => Some("mistral"),
        Dialect::DeepSeek => Some("deepseek"),
        Dialect::Groq => Some("groq"),
        Dialect::Xai => Some("x-ai"),
        Dialect::OpenRouter => Some("openrouter"),
        // Any server may speak OpenAI's or Anthropic's dialect.
        _ => maker_of_closed_model(&endpoint.model),
    };
    let url = public_url(base_url);
    if provider.is_none() && url.is_none() {
        return None;
    }

    let field = |name: &str| endpoint.body_fields.get(name).unwrap_or(&Value::Null);
    Some(TableQuery {
        model: endpoint.model.clone(),
        url,
        provider,
        service_tier: field("service_tier").as_str().map(String::from),
        caches_for_an_hour: field("cache_control")["ttl"] == "1h",
    })
}

fn maker_of_closed_model(model: &str) -> Option<&'static str> {
    let name = model.rsplit('/').next()?.to_lowercase();
    if name.starts_with("gpt-oss") {
        return None;
    }
    CLOSED_MODELS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, maker)| *maker)
}

/// The table knows only some of Bedrock's hosts.
fn is_bedrock(url: &Url) -> bool {
    url.domain().is_some_and(|domain| {
        domain.contains("bedrock-")
            && (domain.ends_with(".api.aws") || domain.ends_with(".amazonaws.com"))
    })
}

/// Returns the URL without its query, if it looks like that of a public provider.
fn public_url(url: &Url) -> Option<String> {
    let domain = url.domain().filter(|domain| url.scheme() == "https" && domain.contains('.'))?;
    Some(format!("https://{domain}{}", url.path()))
}
