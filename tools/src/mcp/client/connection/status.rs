//! What the HTTP status of a failed request says about the request and the session.

use std::{cell::Cell, fmt, io};

use reqwest::{StatusCode, Url, retry};
use rmcp::{
    model::{ErrorCode, ErrorData},
    transport::streamable_http_client::{AuthRequiredError, StreamableHttpError},
};

use super::http_client::HttpError;

tokio::task_local! {
    static STATUS: Cell<Option<StatusCode>>;
}

/// Returns the retry policy that lets [`with_status`] see each response. It repeats no request.
///
/// rmcp drops the status of a response whose body is a JSON-RPC error, and this policy is reqwest's
/// only hook for responses.
pub(super) fn observer(url: &Url) -> retry::Builder {
    let host = url.host_str().unwrap_or_default().to_owned();
    retry::for_host(host).no_budget().classify_fn(|exchange| {
        let _ = STATUS.try_with(|status| status.set(exchange.status()));
        exchange.success()
    })
}

/// Awaits a request of a client that has the [`observer`], and adds the status of its last response.
pub(super) async fn with_status<T>(request: impl Future<Output = T>) -> (T, Option<StatusCode>) {
    STATUS.scope(Cell::new(None), async { (request.await, STATUS.with(Cell::get)) }).await
}

/// A response whose status is a failure, and whose body is not the answer to the request.
#[derive(Debug, thiserror::Error)]
pub(super) struct Rejection {
    pub status: StatusCode,
    /// What the server has said, which may be nothing.
    pub reason: String,
}

impl Rejection {
    /// Finds the rejection that [`into_error`](Self::into_error) has wrapped.
    pub fn of(error: &HttpError) -> Option<&Self> {
        let StreamableHttpError::Io(error) = error else { return None };
        error.get_ref()?.downcast_ref()
    }

    /// Converts to the error on which rmcp, or a client that signs in, takes the right step.
    pub fn into_error(self) -> HttpError {
        if self.status == StatusCode::UNAUTHORIZED {
            StreamableHttpError::AuthRequired(AuthRequiredError::new(String::new()))
        } else {
            io::Error::other(self).into()
        }
    }

    /// Whether the status says that the server has not acted on the request. A gateway also sends
    /// 502, 503 and 504 for a request that it has passed on.
    pub fn was_not_processed(&self) -> bool {
        match self.status {
            StatusCode::SEE_OTHER => false,
            StatusCode::NOT_IMPLEMENTED
            | StatusCode::HTTP_VERSION_NOT_SUPPORTED
            | StatusCode::NETWORK_AUTHENTICATION_REQUIRED => true,
            status => status.is_redirection() || status.is_client_error(),
        }
    }

    /// Whether the server may be refusing the request's protocol version.
    pub fn may_be_for_version(&self) -> bool {
        self.status.is_client_error()
            && !matches!(self.status, StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS)
    }

    /// Whether the server has forgotten the session. Many servers say so with a 400 instead of a 404.
    pub fn ends_session(&self, error: Option<&ErrorData>) -> bool {
        // A complaint about the arguments may name one that is called `session`.
        let is_about_arguments = error.is_some_and(|error| error.code == ErrorCode::INVALID_PARAMS);
        let reason = self.reason.to_lowercase();
        self.status == StatusCode::BAD_REQUEST
            && !is_about_arguments
            && (reason.contains("session") || reason.contains("not initialized"))
    }
}

/// The text continues "the MCP server `NAME`".
impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "answered with HTTP {}", self.status)?;
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        f.write_str(match self.status {
            StatusCode::FORBIDDEN => "; check that its credentials allow this",
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => "; check its URL",
            StatusCode::PAYLOAD_TOO_LARGE => "; send less at once",
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "; try again later",
            status if status.is_redirection() => "; give it the URL that it has moved to",
            _ => "",
        })
    }
}
