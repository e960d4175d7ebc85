//! The errors that a caller gets, and [`Halt`], the error that stops a run.
//!
//! A tool's errors go to the model rather than to the caller. See `ToolError` for those.

mod halt;
mod model;
mod refusal;
mod store;

use std::{fmt, sync::Arc, time::Duration};

pub use halt::Halt;
pub use model::{ModelError, ModelErrorKind};
pub(crate) use refusal::{Culprit, Refusal};
pub use store::StoreError;

/// The error that caused another. It is shared so that the other can be cloned.
///
/// Errors that hold one implement `source` by hand. A derived implementation would return the `Arc`
/// itself, which cannot be downcast to the error inside it.
type Source = Arc<dyn std::error::Error + Send + Sync>;

/// Why a run failed, or a command was refused.
///
/// ```
/// use haltable::{Error, store::StoreError};
///
/// let error = Error::from(StoreError::failed("the disk is full"));
/// assert!(error.is_retryable());
/// assert_eq!(error.response_status(), 503);
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model could not be reached, or gave no usable reply.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The store failed or refused a request. The run can be resumed once the store works again.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A hook refused a prompt or a request, for the reason given.
    #[error("{0}")]
    Vetoed(String),
    /// The model was corrected, and still gave no answer that fits the schema and passes the hooks.
    #[error("{0}")]
    Unanswered(String),
    /// The command was not possible, for the reason given. Nothing has changed.
    #[error("{0}")]
    Refused(String),
    /// The session has ended.
    #[error("the session is closed; spawn a new one")]
    Closed,
}

impl Error {
    /// Whether the same operation may succeed later, with nothing changed.
    ///
    /// To try a run again once it has started, [resume](crate::Session::resume) it. Sending its
    /// prompt again would add the prompt to the conversation twice.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Model(error) => error.is_retryable(),
            Self::Store(error) => error.is_retryable(),
            Self::Vetoed(_) | Self::Unanswered(_) | Self::Refused(_) | Self::Closed => false,
        }
    }

    /// How long the model's server asked the client to wait before a retry.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Model(error) => error.retry_after(),
            _ => None,
        }
    }

    /// The HTTP status with which a web server should answer a request that met this error.
    ///
    /// This is never the [status from the model's server](ModelError::http_status). A 401 from that
    /// server, for example, does not mean that the web server's own client must sign in.
    pub fn response_status(&self) -> u16 {
        match self {
            Self::Store(StoreError::NotFound) => 404,
            Self::Store(StoreError::Busy | StoreError::Fenced | StoreError::NameTaken)
            | Self::Closed => 409,
            Self::Refused(_) | Self::Vetoed(_) => 422,
            Self::Store(StoreError::Damaged(_) | StoreError::Unusable(_)) => 500,
            Self::Model(error) if error.is_retryable() => 503,
            Self::Model(_) | Self::Unanswered(_) => 502,
            Self::Store(StoreError::Failed(_)) => 503,
        }
    }
}

/// An agent, a tool or a model was set up in a way that cannot work.
#[derive(Clone, Debug)]
pub struct BuildError {
    message: String,
    source: Option<Source>,
}

impl BuildError {
    /// Creates an error. The message should name the cause and the remedy.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None }
    }

    /// Sets the error that caused this one.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BuildError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Formats an error and its causes on one line, leaving out any cause that is already quoted.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in causes(error).skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The message of an error's deepest source, if it has any source.
///
/// A client library's top-level message is often vague, or quotes a URL.
pub fn root_cause(error: &dyn std::error::Error) -> Option<String> {
    causes(error.source()?).last().map(ToString::to_string)
}

/// Iterates over the error, then its source, and so on.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}
