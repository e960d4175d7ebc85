//! Builds the headers that authenticate a request.

use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};

use crate::{error::BuildError, text::secret::is_secret_name};

/// The header in which a server expects the key.
#[derive(Clone, Copy)]
pub(super) enum KeyHeader {
    Bearer,
    /// Anthropic's `x-api-key`.
    Anthropic,
    /// Azure's `api-key`.
    Azure,
}

impl KeyHeader {
    /// Returns the header that carries `key`. It is never `None`, as a scheme is valid in a header.
    pub fn with_key(self, key: &HeaderValue) -> Option<(HeaderName, HeaderValue)> {
        let (name, scheme) = match self {
            Self::Bearer => (AUTHORIZATION, "Bearer "),
            Self::Anthropic => (HeaderName::from_static("x-api-key"), ""),
            Self::Azure => (HeaderName::from_static("api-key"), ""),
        };
        let mut value = HeaderValue::try_from([scheme.as_bytes(), key.as_bytes()].concat()).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    }
}

/// Parses the user's headers, whose values are all hidden from logs.
pub(super) fn parse_headers(headers: &[(String, String)]) -> Result<HeaderMap, BuildError> {
    let mut parsed = HeaderMap::new();
    for (name, value) in headers {
        let name = HeaderName::try_from(name.trim()).map_err(|_| {
            BuildError::new("a header's name may hold only letters, digits and hyphens")
        })?;
        let value = sensitive_value(&format!("the header {name}"), value)?;
        parsed
            .try_insert(name, value)
            .map_err(|_| BuildError::new("there are too many headers"))?;
    }
    Ok(parsed)
}

/// Returns what must be masked in these headers or query parameters.
pub(super) fn header_secrets(headers: &[(String, String)]) -> impl Iterator<Item = &str> {
    let secret = headers.iter().filter(|(name, _)| is_secret_name(name));
    // A scheme such as `Bearer` may come before the secret.
    secret.flat_map(|(_, value)| value.split_whitespace())
}

/// Makes a header value that is hidden from logs. An error calls it `description`.
pub(super) fn sensitive_value(description: &str, text: &str) -> Result<HeaderValue, BuildError> {
    match HeaderValue::try_from(text.trim()) {
        Ok(mut value) if text.is_ascii() => {
            value.set_sensitive(true);
            Ok(value)
        }
        _ => Err(BuildError::new(format!(
            "{description} holds a line break or another stray character; copy it again"
        ))),
    }
}
