//! The error of a model request.

use std::{error::Error, fmt, time::Duration};

use super::{Culprit, Refusal, Source};

/// A model request failed.
///
/// ```
/// use haltable::model::{ModelError, ModelErrorKind};
///
/// let error = ModelError::new(ModelErrorKind::Unavailable, "the server is busy").with_http_status(429);
/// assert!(error.is_retryable());
/// assert_eq!(error.http_status(), Some(429));
/// ```
#[derive(Clone, Debug)]
pub struct ModelError {
    kind: ModelErrorKind,
    message: String,
    retry_after: Option<Duration>,
    http_status: Option<u16>,
    source: Option<Source>,
    refusal: Option<Refusal>,
}

/// The ways in which a model request can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// No connection could be made.
    Unreachable,
    /// The API key is missing or wrong, or lacks permission.
    Unauthorized,
    /// The server rejected the request.
    Rejected,
    /// The request is longer than the model's context.
    ContextExceeded,
    /// The server is temporarily overloaded or failing.
    Unavailable,
    /// The reply broke off, or stalled.
    Interrupted,
    /// The reply cannot be used.
    Malformed,
}

impl ModelError {
    /// Creates an error. The message should name the cause, and must not contain an API key.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message, retry_after: None, http_status: None, source: None, refusal: None }
    }

    /// Sets the error that caused this one. It must not contain an API key either.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    /// Sets the HTTP status with which the server reported the failure.
    ///
    /// With 400 or 422, a [`Rejected`](ModelErrorKind::Rejected) request counts as invalid. A
    /// session then tries it again without reasoning or images, or after a compaction.
    #[must_use]
    pub fn with_http_status(self, status: u16) -> Self {
        Self { http_status: Some(status), ..self }
    }

    /// The HTTP status with which the server reported the failure, either as the status of its
    /// response or inside a reply that had already begun.
    pub fn http_status(&self) -> Option<u16> {
        self.http_status
    }

    /// Sets how long the server asked the client to wait before a retry.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// How long the server asked the client to wait before a retry.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the same request may succeed later: the server was unreachable or unavailable, or
    /// the reply was interrupted.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self.kind,
            ModelErrorKind::Unreachable | ModelErrorKind::Unavailable | ModelErrorKind::Interrupted
        )
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(crate) fn with_kind(self, kind: ModelErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_refusal(self, refusal: Option<Refusal>) -> Self {
        Self { refusal, ..self }
    }

    /// Whether the provider's usage policy or content filter has blocked the request.
    #[doc(hidden)]
    pub fn is_policy_block(&self) -> bool {
        self.refusal == Some(Refusal::PolicyBlock)
    }

    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref()
    }

    /// Returns whether the request is too long for the model itself, and so needs a compaction
    /// rather than a fallback.
    pub(crate) fn is_overflow(&self) -> bool {
        self.kind == ModelErrorKind::ContextExceeded
            && self.refusal != Some(Refusal::OverMinuteBudget)
    }

    /// Returns what the error blames, if the request was refused as invalid.
    pub(crate) fn culprit(&self) -> Option<&Culprit> {
        match (&self.refusal, self.kind, self.http_status) {
            (Some(Refusal::Invalid(culprit)), ..) => Some(culprit),
            // A user's own model gives only a kind and a status.
            (None, ModelErrorKind::Rejected, Some(400 | 422)) => Some(&Culprit::Unknown),
            _ => None,
        }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ModelError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
