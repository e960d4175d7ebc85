//! Builds the transport for streamable HTTP, and explains its errors in plain words.

use std::{sync::Arc, time::Duration};

use haltable::__private::root_cause;
use reqwest::{
    Client, StatusCode, Url,
    header::{HeaderName, HeaderValue},
    redirect::{Action, Attempt, Policy},
};
use rmcp::transport::{
    DynamicTransportError, StreamableHttpClientTransport,
    common::client_side_sse::ExponentialBackoff,
    streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
};

use super::{
    ToolsVersion,
    handshake::LatestHandshake,
    http_client::{HttpError, StrictHttpClient},
    status::{self, Rejection},
};
use crate::mcp::client::auth::{Authenticator, AuthorizedClient, as_refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
/// The most requests that can wait for their response to begin. Further ones are queued.
const MAX_REQUESTS: usize = 64;

/// Why the transport cannot be built. Each message continues "the MCP server `NAME`".
#[derive(Debug, thiserror::Error)]
pub(super) enum HttpSetupError {
    #[error("needs a whole URL that starts with http:// or https://")]
    InvalidUrl,
    #[error("has a header whose name is not valid; use only letters, digits and `-`")]
    InvalidHeaderName,
    #[error("has a control character in its header `{0}`; remove that")]
    InvalidHeaderValue(HeaderName),
    #[error("cannot be reached: {0}")]
    Client(String),
}

pub(super) fn transport(
    url: &str,
    headers: &[(String, String)],
    auth: Option<Arc<Authenticator>>,
    tools_version: ToolsVersion,
    latest_handshake: LatestHandshake,
) -> Result<StreamableHttpClientTransport<StrictHttpClient>, HttpSetupError> {
    let url = Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(HttpSetupError::InvalidUrl)?;
    let headers = headers.iter().map(|(name, value)| parse_header(name, value));
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.collect::<Result<_, _>>()?)
        .max_concurrent_requests(MAX_REQUESTS);

    // By default rmcp tries to resume a broken stream for ever, and its call would wait as long.
    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(4);
    backoff.base_duration = Duration::from_millis(250);
    config.retry_config = Arc::new(backoff);

    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::custom(redirect_policy))
        .retry(status::observer(&url))
        // Connections are not reused, because a call on one that the server has just closed would
        // have an unknown effect.
        .pool_max_idle_per_host(0)
        .build()
        .map_err(|error| HttpSetupError::Client(cause_of(&error)))?;
    let client =
        StrictHttpClient::new(AuthorizedClient::new(client, auth), tools_version, latest_handshake);
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// Explains an error as a phrase that follows the server's name. It leaves out the URL.
pub(super) fn explain(error: &DynamicTransportError) -> String {
    if let Some(rejection) = as_rejection(error) {
        return rejection.to_string();
    }
    if let Some(refusal) = as_http_error(error).and_then(as_refusal) {
        return refusal.into();
    }
    match as_http_error(error) {
        Some(StreamableHttpError::Client(error)) if error.is_connect() => {
            format!("cannot be reached ({}); check that it runs, and its URL", cause_of(error))
        }
        Some(StreamableHttpError::Client(error)) => format!("broke off: {}", cause_of(error)),
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            "refused access; give it a valid token in an `Authorization` header".into()
        }
        Some(StreamableHttpError::SessionExpired) => {
            "has ended the session, and does not keep a new one; try again later".into()
        }
        _ => format!("failed: {}", error.error),
    }
}

/// Whether the server is known not to have acted on the request.
pub(crate) fn was_not_processed(error: &DynamicTransportError) -> bool {
    match as_http_error(error) {
        Some(StreamableHttpError::Client(error)) => error.is_connect(),
        Some(
            StreamableHttpError::AuthRequired(_)
            | StreamableHttpError::InsufficientScope(_)
            | StreamableHttpError::SessionExpired
            | StreamableHttpError::ReinitializationFailed(_),
        ) => true,
        Some(error) if as_refusal(error).is_some() => true,
        _ => as_rejection(error).is_some_and(Rejection::was_not_processed),
    }
}

/// Whether the session has ended, and rmcp has not been able to replace it.
pub(super) fn has_lost_session(error: &DynamicTransportError) -> bool {
    matches!(
        as_http_error(error),
        Some(
            StreamableHttpError::SessionExpired
                | StreamableHttpError::SessionRecoveryTimeout
                | StreamableHttpError::ReinitializationFailed(_)
        )
    )
}

pub(super) fn as_rejection(error: &DynamicTransportError) -> Option<&Rejection> {
    Rejection::of(as_http_error(error)?)
}

fn as_http_error(error: &DynamicTransportError) -> Option<&HttpError> {
    error.error.downcast_ref()
}

/// Returns the root cause. The error's own message has the URL, which may hold a secret.
fn cause_of(error: &reqwest::Error) -> String {
    root_cause(error).unwrap_or_else(|| "the request failed".into())
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), HttpSetupError> {
    let name = HeaderName::try_from(name).map_err(|_| HttpSetupError::InvalidHeaderName)?;
    let Ok(mut value) = HeaderValue::try_from(value.trim()) else {
        return Err(HttpSetupError::InvalidHeaderValue(name));
    };
    value.set_sensitive(true);
    Ok((name, value))
}

/// Follows only redirects that keep the request's body, and do not send its headers to another
/// origin.
fn redirect_policy(attempt: Attempt) -> Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let previous = attempt.previous();
    let is_same_origin = previous.iter().all(|url| url.origin() == attempt.url().origin());

    if keeps_body && is_same_origin && previous.len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
