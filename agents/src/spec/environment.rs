//! The settings that come from environment variables.

use std::env;

/// Returns the name of the model for an agent whose settings name none.
pub fn model_from_environment() -> Option<String> {
    variable("HALTABLE_MODEL")
}

/// Returns the URL of the server for a model whose settings name none.
pub(crate) fn server_from_environment(is_anthropic: bool) -> Option<String> {
    let anthropic = variable("ANTHROPIC_BASE_URL").filter(|_| is_anthropic);
    anthropic.or_else(|| variable("OPENAI_BASE_URL"))
}

/// Reads an environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
