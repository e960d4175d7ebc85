//! The table of how providers differ in the requests that they accept.
//!
//! `docs/models.md` gives the evidence for each row.

use std::str::FromStr;

use reqwest::Url;

use crate::{
    error::BuildError,
    schema::Flavor,
    text::{suggest::hint, truncate::truncate_for_message},
};

/// The provider or server software that requests are adapted to.
///
/// It is detected from the base URL unless it is set. It can be parsed from its name.
///
/// ```
/// use haltable::model::Dialect;
///
/// assert_eq!("llama.cpp".parse::<Dialect>()?, Dialect::LlamaCpp);
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
#[non_exhaustive]
pub enum Dialect {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
    Mistral,
    DeepSeek,
    Groq,
    Xai,
    OpenRouter,
    Ollama,
    Vllm,
    LlamaCpp,
    /// Any other server.
    Generic,
}

/// How one dialect is recognised, and what its requests must look like.
#[derive(Debug)]
pub(super) struct Quirks {
    pub dialect: Dialect,
    /// The name that users write.
    name: &'static str,
    /// The provider's name in OpenTelemetry's conventions, if it differs from `name`.
    trace_name: Option<&'static str>,
    /// The domains, including their subdomains, by which the dialect is detected.
    domains: &'static [&'static str],
    /// The field that limits the output tokens in Chat Completions.
    pub max_tokens_field: &'static str,
    /// Whether `stream_options` may be sent, to ask for the usage.
    pub accepts_stream_options: bool,
    pub reasoning_replay: ReasoningReplay,
    pub tool_choice_support: ToolChoiceSupport,
    pub schema_flavor: Flavor,
    /// The most tools that a request in Chat Completions may offer.
    pub max_tools: usize,
    /// Whether an assistant message must come between a tool result and a user message.
    pub needs_assistant_after_results: bool,
    /// Whether consecutive user messages are joined, because some chat templates refuse them.
    pub joins_user_messages: bool,
    /// Whether Gemini's two demands apply: the first tool call of each reply carries a
    /// `thought_signature` (a placeholder if it has none), and each result names its tool.
    pub needs_signatures: bool,
}

/// How a model's reasoning is sent back to it in Chat Completions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReasoningReplay {
    /// Reasoning is sent in the field that it came in, and only to the model that it came from.
    AsReceived,
    Never,
    /// Every assistant message has `reasoning_content`, even if that is empty.
    Always,
}

/// How much of `tool_choice` a server understands. If it cannot be told the choice, `ToolOffer`
/// leaves out the tools that the choice rules out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ToolChoiceSupport {
    Full,
    /// The server can be told to call a tool, but not which one.
    WithoutNames,
    Unsupported,
}

const GENERIC: Quirks = Quirks {
    dialect: Dialect::Generic,
    name: "generic",
    trace_name: Some("openai"),
    domains: &[],
    max_tokens_field: "max_tokens",
    accepts_stream_options: true,
    reasoning_replay: ReasoningReplay::AsReceived,
    tool_choice_support: ToolChoiceSupport::Full,
    schema_flavor: Flavor::Portable,
    max_tools: usize::MAX,
    needs_assistant_after_results: false,
    joins_user_messages: false,
    needs_signatures: false,
};

/// Returns a row of the table that behaves like the generic dialect.
const fn row(dialect: Dialect, name: &'static str, domains: &'static [&'static str]) -> Quirks {
    Quirks { dialect, name, domains, trace_name: None, ..GENERIC }
}

const AZURE_DOMAINS: &[&str] =
    &["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"];

static QUIRKS: [Quirks; 13] = [
    Quirks {
        max_tokens_field: "max_completion_tokens",
        reasoning_replay: ReasoningReplay::Never,
        max_tools: 128,
        ..row(Dialect::OpenAi, "openai", &["api.openai.com"])
    },
    Quirks {
        trace_name: Some("azure.ai.openai"),
        max_tokens_field: "max_completion_tokens",
        max_tools: 128,
        ..row(Dialect::Azure, "azure", AZURE_DOMAINS)
    },
    Quirks {
        reasoning_replay: ReasoningReplay::Never,
        ..row(Dialect::Anthropic, "anthropic", &["api.anthropic.com"])
    },
    Quirks {
        trace_name: Some("gcp.gemini"),
        reasoning_replay: ReasoningReplay::Never,
        schema_flavor: Flavor::OpenApi,
        needs_signatures: true,
        ..row(Dialect::Gemini, "gemini", &["generativelanguage.googleapis.com"])
    },
    Quirks {
        trace_name: Some("mistral_ai"),
        accepts_stream_options: false,
        needs_assistant_after_results: true,
        ..row(Dialect::Mistral, "mistral", &["mistral.ai"])
    },
    Quirks {
        reasoning_replay: ReasoningReplay::Always,
        tool_choice_support: ToolChoiceSupport::Unsupported,
        ..row(Dialect::DeepSeek, "deepseek", &["api.deepseek.com"])
    },
    Quirks {
        max_tokens_field: "max_completion_tokens",
        max_tools: 128,
        ..row(Dialect::Groq, "groq", &["api.groq.com"])
    },
    Quirks {
        trace_name: Some("x_ai"),
        reasoning_replay: ReasoningReplay::Never,
        ..row(Dialect::Xai, "xai", &["api.x.ai"])
    },
    row(Dialect::OpenRouter, "openrouter", &["openrouter.ai"]),
    Quirks {
        tool_choice_support: ToolChoiceSupport::Unsupported,
        ..row(Dialect::Ollama, "ollama", &["ollama.com"])
    },
    Quirks { joins_user_messages: true, ..row(Dialect::Vllm, "vllm", &[]) },
    Quirks {
        tool_choice_support: ToolChoiceSupport::WithoutNames,
        joins_user_messages: true,
        ..row(Dialect::LlamaCpp, "llama.cpp", &[])
    },
    GENERIC,
];

const OLLAMA_PORT: u16 = 11434;

impl Dialect {
    /// Detects the dialect from a base URL's host or port.
    pub(super) fn detect(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_provider =
            |quirks: &&Quirks| quirks.domains.iter().any(|domain| is_in_domain(host, domain));

        match QUIRKS.iter().find(is_provider) {
            Some(quirks) => quirks.dialect,
            None if url.port() == Some(OLLAMA_PORT) => Self::Ollama,
            None => Self::Generic,
        }
    }

    pub(super) fn quirks(self) -> &'static Quirks {
        QUIRKS.iter().find(|quirks| quirks.dialect == self).unwrap_or(&GENERIC)
    }
}

impl Quirks {
    /// Returns the provider's name for traces.
    pub fn trace_name(&self) -> &'static str {
        self.trace_name.unwrap_or(self.name)
    }
}

impl FromStr for Dialect {
    type Err = BuildError;

    fn from_str(name: &str) -> Result<Self, BuildError> {
        if let Some(quirks) = QUIRKS.iter().find(|quirks| quirks.name.eq_ignore_ascii_case(name)) {
            return Ok(quirks.dialect);
        }

        let hint = hint(name, "dialects", QUIRKS.iter().map(|quirks| quirks.name));
        let name = truncate_for_message(name);
        Err(BuildError::new(format!("there is no dialect `{name}`. {hint}")))
    }
}

fn is_in_domain(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dialect_is_detected_from_the_host_and_from_no_lookalike() {
        for (url, dialect) in [
            ("https://eu.api.openai.com/v1", Dialect::OpenAi),
            ("https://mine.openai.azure.com/openai/v1", Dialect::Azure),
            ("https://codestral.mistral.ai/v1", Dialect::Mistral),
            ("http://box:11434/v1", Dialect::Ollama),
            ("https://notmistral.ai/v1", Dialect::Generic),
            ("https://example.com/api.x.ai/v1", Dialect::Generic),
        ] {
            assert_eq!(Dialect::detect(&url.parse().unwrap()), dialect, "{url}");
        }
    }
}
