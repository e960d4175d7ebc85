//! The public builder for `OpenAi` and `Anthropic`.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{
    OpenAi,
    client::ModelClient,
    credentials::Credentials,
    dialect::Dialect,
    settings::{EndpointSettings, WireFormat},
};
use crate::error::BuildError;

/// Builds an [`OpenAi`] or an [`Anthropic`](super::Anthropic) model.
///
/// A setting that is left unset is not sent. For retries, timeouts and fallbacks, see
/// [`DynModel`](crate::model::DynModel).
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder<M> {
    settings: EndpointSettings,
    /// The constructor of the model's type.
    wrap: fn(Arc<ModelClient>) -> M,
}

impl<M> ModelBuilder<M> {
    pub(super) fn new(model: String, format: WireFormat, wrap: fn(Arc<ModelClient>) -> M) -> Self {
        Self { settings: EndpointSettings { model, format, ..EndpointSettings::default() }, wrap }
    }

    /// Sets the server's URL, which usually ends in `/v1`. The default is the provider's own.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.settings.base_url = Some(url.into());
        self
    }

    /// Sets the API key. A local server needs none.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.settings.api_key = Some(key.into());
        self
    }

    /// Adds a function that gives the key or headers, for credentials that expire. Its key is used
    /// in place of [`api_key`](Self::api_key).
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.settings.credentials.push(credentials);
        self
    }

    /// Sends the requests with your own client of reqwest 0.13, such as one with a proxy or a
    /// certificate.
    ///
    /// Build it with `redirect(Policy::none())`, because a redirect would take a key that is not a
    /// bearer token to another server. Use it on only one tokio runtime.
    pub fn http_client(mut self, client: reqwest::Client) -> Self {
        self.settings.http_client = Some(client);
        self
    }

    /// Takes the base URL and the API key from the environment, unless they are already set.
    ///
    /// The variables are `OPENAI_BASE_URL` and `OPENAI_API_KEY` or, for Anthropic,
    /// `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`.
    pub fn env(mut self) -> Self {
        self.settings.fill_from_env();
        self
    }

    /// Sets the dialect, for a server that cannot be recognised by its URL.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.settings.dialect = Some(dialect);
        self
    }

    /// Sets the sampling temperature.
    pub fn temperature(self, temperature: f64) -> Self {
        self.body_field("temperature", temperature)
    }

    /// Sets the probability mass that is sampled from.
    pub fn top_p(self, top_p: f64) -> Self {
        self.body_field("top_p", top_p)
    }

    /// Limits the tokens in one reply. Anthropic requires a limit, which is 16,384 by default.
    pub fn max_output_tokens(mut self, tokens: u64) -> Self {
        self.settings.max_output_tokens = Some(tokens);
        self
    }

    /// Sets how hard the model thinks, in the provider's own terms, such as `low` or `high`.
    pub fn reasoning_effort(mut self, effort: impl Into<String>) -> Self {
        self.settings.reasoning_effort = Some(effort.into());
        self
    }

    /// Adds a header to each request, or replaces one. Its value is treated as a secret.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.headers.push((name.into(), value.into()));
        self
    }

    /// Adds a field to each request's body, or replaces one. Null leaves the field out.
    pub fn body_field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.settings.body_fields.insert(name.into(), value.into());
        self
    }

    /// Checks the settings and builds the model. No request is sent.
    pub fn build(self) -> Result<M, BuildError> {
        let client = ModelClient::new(self.settings)?;
        Ok((self.wrap)(Arc::new(client)))
    }
}

impl ModelBuilder<OpenAi> {
    /// Uses the Responses API in place of Chat Completions. Nothing is stored at the provider.
    pub fn responses(mut self) -> Self {
        self.settings.format = WireFormat::Responses;
        self
    }
}

impl<M> fmt::Debug for ModelBuilder<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelBuilder").field("model", &self.settings.model).finish_non_exhaustive()
    }
}
