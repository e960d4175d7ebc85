//! The errors that arise inside the client, before they become an [`McpError`].

use crate::mcp::McpError;

/// A failure of a server, or of the connection to it.
///
/// The message is a phrase that continues "the MCP server `NAME`", such as "exited with code 1".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ServerError(String);

impl ServerError {
    pub fn new(phrase: impl Into<String>) -> Self {
        Self(phrase.into())
    }

    pub fn broke_off() -> Self {
        Self::new("broke off before it answered")
    }
}

/// Why a server's JSON entry is not valid. The messages name keys but never values, which may be
/// secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EntryError {
    #[error("an MCP server must be an object with a `command` or a `url`")]
    NotAnObject,
    #[error("`{key}` must be {expected}")]
    InvalidValue { key: String, expected: &'static str },
    #[error(
        "the `type` `sse` is not supported; use `http`, with the server's URL for streamable HTTP, which often ends in /mcp"
    )]
    SseUnsupported,
    #[error("there is both a `command` and a `url`; remove one")]
    BothCommandAndUrl,
    #[error("there is neither a `command` nor a `url`; add one")]
    NoCommandOrUrl,
    #[error("the OAuth settings also need `{0}`; add it")]
    MissingKey(&'static str),
    #[error("`{key}` has a `${{{kind}:...}}`, which only an editor knows; write the value out")]
    EditorVariable { key: String, kind: String },
    #[error(
        "`{key}` has `${{input:{id:.80}}}`, which only an editor can ask for; set the variable {variable:.90} to its value"
    )]
    UnsetInput { key: String, id: String, variable: String },
    #[error("the variable that `bearer_token_env_var` names is not set; set it to the token")]
    UnsetTokenVariable,
    #[error(
        "`{key}` needs the variable {name}, which is not set; set it, or write `${{{name}:-default}}`"
    )]
    UnsetVariable { key: String, name: String },
}

impl EntryError {
    pub fn invalid_value(key: &str, expected: &'static str) -> Self {
        Self::InvalidValue { key: key.into(), expected }
    }

    /// Converts the error for the public API, which has a single error type.
    pub fn into_public(self) -> McpError {
        McpError(self.to_string())
    }
}
