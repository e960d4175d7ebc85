//! Where a model's requests go, and the headers and secrets that they carry.

use async_openai::config::OPENAI_API_BASE;
use http::{HeaderMap, HeaderValue};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::{
    auth::{KeyHeader, header_secrets, parse_headers, sensitive_value},
    credentials::{Credentials, SentCredentials},
    dialect::Dialect,
    settings::{EndpointSettings, WireFormat},
    vertex,
};
use crate::{
    error::{BuildError, ModelError},
    text::secret::add_secret,
};

const ANTHROPIC_API_BASE: &str = "https://api.anthropic.com/v1";
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// The length at which an error message is truncated, since it may quote a server.
const MAX_ERROR_CHARS: usize = 1000;
/// Shorter keys are not redacted. Local servers are given ordinary words, such as `x` or `ollama`.
const MIN_SECRET_BYTES: usize = 8;
/// How every JSON Web Token begins, such as those of Microsoft Entra.
const JWT_START: &str = "eyJ";

/// The address of a model's server, and the credentials for it.
pub(super) struct ModelServer {
    pub dialect: Dialect,
    base_url: Url,
    key_header: KeyHeader,
    /// The headers that never change.
    headers: HeaderMap,
    /// The key, which is empty if there is none. An error may quote it even if no header has it.
    api_key: SecretString,
    credentials: Vec<Credentials>,
}

impl ModelServer {
    pub fn new(settings: &EndpointSettings) -> Result<Self, BuildError> {
        let base_url = base_url(settings)?;
        let dialect = settings.dialect.unwrap_or_else(|| detect_dialect(&base_url, settings));
        register_secrets(settings, &base_url);

        let api_key = settings.api_key.as_deref().unwrap_or_default().trim();
        let has_key_function = settings.credentials.iter().any(Credentials::gives_key);
        let key_header = match (settings.format, dialect) {
            _ if vertex::is_vertex(&base_url) => KeyHeader::Bearer,
            // Azure takes Entra's tokens only as bearer tokens.
            (_, Dialect::Azure) if has_key_function || api_key.starts_with(JWT_START) => {
                KeyHeader::Bearer
            }
            (WireFormat::Messages, _) => KeyHeader::Anthropic,
            (_, Dialect::Azure) => KeyHeader::Azure,
            _ => KeyHeader::Bearer,
        };

        let mut headers = HeaderMap::new();
        if settings.format == WireFormat::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        if !api_key.is_empty() && !has_key_function {
            headers.extend(key_header.with_key(&sensitive_value("the API key", api_key)?));
        }
        headers.extend(parse_headers(&settings.headers)?);

        let credentials = settings.credentials.clone();
        Ok(Self { dialect, base_url, key_header, headers, api_key: api_key.into(), credentials })
    }

    pub fn base_url(&self) -> &Url {
        &self.base_url
    }

    pub fn is_vertex(&self) -> bool {
        vertex::is_vertex(&self.base_url)
    }

    /// Returns the URL of `path` below the base URL, whose query is kept.
    pub fn url(&self, path: &str) -> String {
        let base = self.base_url.as_str().split(['?', '#']).next().unwrap_or_default();
        let base = base.trim_end_matches('/');
        match self.base_url.query() {
            None | Some("") => format!("{base}{path}"),
            Some(query) => format!("{base}{path}?{query}"),
        }
    }

    /// Returns the URL of the Messages API for this model.
    pub fn messages_url(&self, model: &str) -> String {
        vertex::messages_url(&self.base_url, model)
            .map_or_else(|| self.url("/messages"), String::from)
    }

    pub fn has_changing_credentials(&self) -> bool {
        !self.credentials.is_empty()
    }

    /// Returns the headers for one try of a request, and adds their credentials to `sent`. Those
    /// that are in `sent` already count as refused.
    pub async fn headers(&self, sent: &mut SentCredentials) -> Result<HeaderMap, ModelError> {
        let mut headers = self.headers.clone();
        let refused = sent.len();
        for credentials in &self.credentials {
            let issued = credentials.get(&sent[..refused]).await?;
            headers.extend(issued.headers(self.key_header));
            sent.push(issued);
        }
        Ok(headers)
    }

    /// Makes an error one short line without secrets, which some servers quote back.
    pub fn redact(&self, error: ModelError, sent: &SentCredentials) -> ModelError {
        let changing: Vec<_> = sent.iter().map(|issued| issued.headers(self.key_header)).collect();
        let header_secrets = changing
            .iter()
            .chain([&self.headers])
            .flat_map(HeaderMap::values)
            .filter(|value| value.is_sensitive())
            // A scheme such as `Bearer` may come before the secret.
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next());

        let mut message = error.to_string();
        for secret in header_secrets.chain([self.api_key.expose_secret()]) {
            if secret.len() >= MIN_SECRET_BYTES {
                message = message.replace(secret, "[key]");
            }
        }

        let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
        error.with_message(line.chars().take(MAX_ERROR_CHARS).collect())
    }
}

/// Parses the base URL, or picks the provider's own. No error quotes it, as it may hold a secret.
fn base_url(settings: &EndpointSettings) -> Result<Url, BuildError> {
    let url = match &settings.base_url {
        Some(url) => url.trim(),
        None if settings.api_key.is_none() && settings.credentials.is_empty() => {
            let prefix = settings.format.env_prefix();
            return Err(BuildError::new(format!(
                "there is no key; set {prefix}_API_KEY, or set {prefix}_BASE_URL to use another server"
            )));
        }
        None if settings.format == WireFormat::Messages => ANTHROPIC_API_BASE,
        None => OPENAI_API_BASE,
    };

    match Url::parse(url) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(BuildError::new("the base URL holds credentials; give them as the API key instead"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(BuildError::new(
            "the base URL is not an http or https URL; write it like http://localhost:11434/v1",
        )),
    }
}

/// Registers the API key for masking, whether it was given as the key, in the query or in a header.
fn register_secrets(settings: &EndpointSettings, base_url: &Url) {
    add_secret(settings.api_key.as_deref().unwrap_or_default());

    let query: Vec<_> = base_url.query_pairs().into_owned().collect();
    for secret in header_secrets(&query).chain(header_secrets(&settings.headers)) {
        add_secret(secret);
    }
}

fn detect_dialect(base_url: &Url, settings: &EndpointSettings) -> Dialect {
    // Vertex serves the models of many makers at one URL.
    if vertex::is_vertex(base_url) && settings.model.starts_with("google/gemini") {
        Dialect::Gemini
    } else {
        Dialect::detect(base_url)
    }
}
