//! The error that a client gets: a stable code, and a message for people.
//!
//! The doc comments on these types and their fields appear in the OpenAPI document.

use std::{fmt, time::Duration};

use haltable::{Error, store::StoreError};
use schemars::JsonSchema;
use serde::Serialize;

const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Why a request was refused.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Refusal")]
pub struct ApiError {
    error: ErrorDetail,
    #[serde(skip)]
    retry_delay: Duration,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
struct ErrorDetail {
    code: ErrorCode,
    /// The cause and the remedy.
    message: String,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Busy,
    TooLarge,
    UnsupportedMediaType,
    Refused,
    TooManyRequests,
    TooManySessions,
    TooManyRuns,
    TooManySubscribers,
    TooManyTokens,
    Internal,
    Draining,
    StoreUnavailable,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    NoWorker,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let error = ErrorDetail { code, message: message.into() };
        Self { error, retry_delay: DEFAULT_RETRY_DELAY }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Forbidden, message)
    }

    /// Another user's session gets this error too, so that its existence is not revealed.
    pub fn session_not_found() -> Self {
        Self::new(ErrorCode::NotFound, "there is no such session")
    }

    pub fn session_unreadable() -> Self {
        Self::new(ErrorCode::Internal, "the session cannot be read; the log says why")
    }

    pub fn draining() -> Self {
        Self::new(ErrorCode::Draining, "the service is stopping; try again")
    }

    /// Sets how long the client should wait before it tries again.
    pub fn retry_after(self, retry_delay: Duration) -> Self {
        Self { retry_delay, ..self }
    }

    pub fn code(&self) -> ErrorCode {
        self.error.code
    }

    pub fn retry_delay(&self) -> Duration {
        self.retry_delay
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(reason) | Error::Vetoed(reason) => Self::new(ErrorCode::Refused, reason),
            Error::Store(StoreError::NotFound) => Self::session_not_found(),
            Error::Store(StoreError::Busy | StoreError::Fenced) | Error::Closed => Self::new(
                ErrorCode::Busy,
                "the session is closing, or is with another process; try again",
            ),
            Error::Store(StoreError::NameTaken) => {
                Self::new(ErrorCode::Busy, "another request has just taken the name; try again")
            }
            error => {
                // The cause goes only to the log, because it may name the operator's files.
                tracing::error!(%error, "a request failed");
                if matches!(error, Error::Store(StoreError::Failed(_))) {
                    Self::new(ErrorCode::StoreUnavailable, "the store failed; try again")
                } else {
                    Self::session_unreadable()
                }
            }
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error.message)
    }
}
