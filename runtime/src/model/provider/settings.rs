//! A model's settings as the user gave them, before they are checked.

use std::env;

use serde_json::{Map, Value};

use super::{credentials::Credentials, dialect::Dialect};

/// The API that a server is spoken to in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum WireFormat {
    /// OpenAI's Chat Completions.
    #[default]
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

impl WireFormat {
    /// Returns the prefix of the environment variables that hold the base URL and the API key.
    pub fn env_prefix(self) -> &'static str {
        match self {
            Self::Chat | Self::Responses => "OPENAI",
            Self::Messages => "ANTHROPIC",
        }
    }

    /// Returns the format's name in the origin of opaque data. It is stored, so it must not change.
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Chat => "Chat",
            Self::Responses => "Responses",
            Self::Messages => "Messages",
        }
    }
}

/// What a `ModelBuilder` collects.
#[derive(Clone, Default)]
pub(super) struct EndpointSettings {
    pub model: String,
    pub format: WireFormat,
    pub base_url: Option<String>,
    pub api_key: Option<String>,
    pub credentials: Vec<Credentials>,
    pub http_client: Option<reqwest::Client>,
    pub dialect: Option<Dialect>,
    pub max_output_tokens: Option<u64>,
    pub reasoning_effort: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body_fields: Map<String, Value>,
}

impl EndpointSettings {
    /// Takes the base URL and the API key from the environment, unless they are already set.
    pub fn fill_from_env(&mut self) {
        if self.base_url.is_none() {
            self.base_url = self.base_url_from_env();
        }
        if self.api_key.is_none() {
            self.api_key = self.env_var("API_KEY");
        }
    }

    fn base_url_from_env(&self) -> Option<String> {
        let url = self.env_var("BASE_URL")?;
        let url = url.trim().trim_end_matches('/');

        // Anthropic's own clients expect this variable without the version.
        if self.format == WireFormat::Messages && !url.ends_with("/v1") {
            Some(format!("{url}/v1"))
        } else {
            Some(url.into())
        }
    }

    fn env_var(&self, suffix: &str) -> Option<String> {
        let name = format!("{}_{suffix}", self.format.env_prefix());
        env::var(name).ok().filter(|value| !value.trim().is_empty())
    }
}
