//! Asks a server for the size of its model's context window.

use reqwest::Url;

use super::{
    client::ModelClient,
    credentials::SentCredentials,
    dialect::Dialect,
    settings::WireFormat,
    stream::json::{Json, JsonExt},
};
use crate::model::window::NoAnswer;

const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// The most pages of a list of models that are read.
const MAX_PAGES: usize = 20;
/// The name of the size in the model lists of vLLM, OpenRouter, Groq, Mistral and
/// Anthropic.
const WINDOW_FIELDS: [&str; 5] =
    ["max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens"];

/// The size in tokens, or `None` if the server has answered and does not say.
type Answer = Result<Option<u64>, NoAnswer>;

impl ModelClient {
    /// Returns the size in tokens, or `None` if the server has answered and does not say.
    pub(in crate::model) async fn ask_context_window(&self) -> Result<Option<usize>, NoAnswer> {
        let server = &self.endpoint.server;
        let Ok(models_url) = Url::parse(&server.url("/models")) else { return Ok(None) };
        let tokens = match self.endpoint.quirks.dialect {
            // These providers do not include the size in their lists.
            Dialect::OpenAi
            | Dialect::Azure
            | Dialect::Gemini
            | Dialect::DeepSeek
            | Dialect::Xai => None,
            _ if server.is_vertex() => None,
            Dialect::Ollama => from_ollama(self, &models_url).await?,
            _ => from_model_list(self, &models_url).await?,
        };
        Ok(tokens.and_then(|tokens| tokens.try_into().ok()))
    }
}

async fn from_model_list(client: &ModelClient, models_url: &Url) -> Answer {
    let endpoint = &client.endpoint;
    let mut page_url = models_url.clone();
    for _ in 0..MAX_PAGES {
        let body = get(client, page_url).await?;
        let page = parse(&body);
        if let Some(model) = find_model(page.field("data").items(), &endpoint.model) {
            // llama.cpp and Ollama list at most the size that a model was trained for, which may
            // not be the size that they run it with.
            return match model.field("owned_by").as_str() {
                Some("llamacpp") => from_llama_cpp(client, models_url).await,
                Some("library") => from_ollama(client, models_url).await,
                _ => Ok(window_of(model)),
            };
        }

        let has_more = page.field("has_more").as_bool() == Some(true);
        let Some(last_id) = page.field("last_id").as_str().filter(|_| has_more) else { break };
        page_url = models_url.clone();
        page_url.query_pairs_mut().append_pair("after_id", last_id);
    }

    if endpoint.format == WireFormat::Messages || endpoint.quirks.dialect == Dialect::Anthropic {
        from_alias(client, models_url).await
    } else {
        Ok(None)
    }
}

/// Asks for the one model by its name, because Anthropic's list has no aliases.
async fn from_alias(client: &ModelClient, models_url: &Url) -> Answer {
    let mut url = models_url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.push(&client.endpoint.model);
    }
    let body = get(client, url).await?;
    Ok(window_of(&parse(&body)))
}

async fn from_llama_cpp(client: &ModelClient, models_url: &Url) -> Answer {
    let Ok(url) = models_url.join("../props") else { return Ok(None) };
    let body = get(client, url).await?;
    Ok(parse(&body).field("default_generation_settings").field("n_ctx").whole_number())
}

/// Reads the size from Ollama's list of the models that it has loaded.
async fn from_ollama(client: &ModelClient, models_url: &Url) -> Answer {
    let Ok(url) = models_url.join("../api/ps") else { return Ok(None) };
    let body = get(client, url).await?;
    let loaded = parse(&body);
    Ok(find_model(loaded.field("models").items(), &client.endpoint.model).and_then(window_of))
}

/// Returns a page's body, which is empty if the server has refused it for good.
async fn get(client: &ModelClient, url: Url) -> Result<Vec<u8>, NoAnswer> {
    let http = client.connections.client().map_err(|_| NoAnswer)?;
    let mut response = match client.send(http.get(url), &mut SentCredentials::new()).await {
        Ok(response) => response,
        Err(error) if error.http_status().is_some() && !error.is_retryable() => {
            return Ok(Vec::new());
        }
        Err(_) => return Err(NoAnswer),
    };

    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Some(bytes) = response.chunk().await.map_err(|_| NoAnswer)?
    {
        body.extend_from_slice(&bytes);
    }
    Ok(body)
}

fn parse(body: &[u8]) -> Json<'_> {
    serde_json::from_slice(body).unwrap_or(Json::Null)
}

fn find_model<'l, 'a>(models: &'l [Json<'a>], name: &str) -> Option<&'l Json<'a>> {
    // A llama.cpp server with one model serves it under any name.
    if let [only] = models
        && only.field("owned_by").as_str() == Some("llamacpp")
    {
        return Some(only);
    }

    let matches_name = |id: &Json<'_>| {
        id.as_str().is_some_and(|id| id == name || id.strip_suffix(":latest") == Some(name))
    };
    models.iter().find(|model| matches_name(model.field("id")) || matches_name(model.field("name")))
}

fn window_of(model: &Json<'_>) -> Option<u64> {
    WINDOW_FIELDS.iter().find_map(|name| model.field(name).whole_number())
}
