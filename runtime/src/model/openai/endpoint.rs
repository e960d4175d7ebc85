//! Where a server is, and the key to it.

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use crate::error::{BuildError, ModelError};

/// The longest error message, which may quote a server.
const MAX_MESSAGE_CHARS: usize = 1000;

/// Stands in for async-openai's own configuration, which reads the environment by itself, always
/// sends a key, and panics on some.
pub(super) struct Endpoint {
    pub url: Url,
    key: SecretString,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(url: &str, key: Option<String>) -> Result<Self, BuildError> {
        // The URL is not quoted, as it may hold a secret.
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            BuildError::new(
                "the base URL is not an http or https URL; write it like http://localhost:11434/v1",
            )
        })?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(BuildError::new(
                "the base URL holds credentials; give them as the API key instead",
            ));
        }
        let key = key.as_deref().unwrap_or_default().trim();
        let mut headers = HeaderMap::new();
        if !key.is_empty() {
            let value =
                HeaderValue::try_from(format!("Bearer {key}")).ok().filter(|_| key.is_ascii());
            let mut value = value.ok_or_else(|| {
                BuildError::new(
                    "the API key holds a line break or another stray character; copy it again",
                )
            })?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { url, key: key.into(), headers })
    }

    /// The error on one line of bounded length, without the key, which some servers quote back.
    pub fn redact(&self, error: ModelError) -> ModelError {
        let mut message = error.to_string();
        // Local servers are given keys such as `x` or `ollama`, which are words, not secrets.
        let key = self.key.expose_secret();
        if key.len() >= 8 {
            message = message.replace(key, "[key]");
        }
        let line = Vec::from_iter(message.split_whitespace()).join(" ");
        ModelError::new(error.kind(), String::from_iter(line.chars().take(MAX_MESSAGE_CHARS)))
    }
}

impl async_openai::config::Config for Endpoint {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, path: &str) -> String {
        let url = self.url.as_str();
        let (base, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
        format!("{}{path}{query}", base.trim_end_matches('/'))
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        self.url.as_str()
    }

    fn api_key(&self) -> &SecretString {
        &self.key
    }
}
