//! The error of a browser operation.

use std::fmt;

use haltable::tool::Cancelled;
use serde::Serialize;

/// A failure, with a code for programs and a message for people and models.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BrowserError {
    /// The kind of failure.
    pub code: ErrorCode,
    /// A message that names the cause and the remedy.
    pub message: String,
}

/// The kinds of failure. Their JSON names are in snake case, and are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The URL cannot be read, is too long, or holds credentials.
    InvalidUrl,
    /// The URL is neither http nor https.
    SchemeDenied,
    /// The host, or its port, is not listed.
    HostDenied,
    /// The host has an address that is neither public nor listed.
    AddressDenied,
    /// The page could not be loaded.
    LoadFailed,
    /// No page is open.
    NoPage,
    /// No element, or more than one, matches the selector.
    ElementNotFound,
    /// The element is covered, disabled or of the wrong kind.
    ElementUnusable,
    /// What a wait was for did not happen within its limit.
    WaitExpired,
    /// There is no such dialog, tab, key or page of a result.
    InvalidRequest,
    /// A file may not be uploaded or cannot be read, or the page does not ask for it.
    UploadRefused,
    /// The driver lacks the action.
    Unsupported,
    /// The policy's timeout expired.
    TimedOut,
    /// The call was cancelled.
    Cancelled,
    /// An action has no steps or too many, or a step lacks its value.
    InvalidSteps,
    /// The run has used up the bytes that the policy allows.
    BudgetExhausted,
    /// The extracted value does not match the schema.
    SchemaMismatch,
    /// The request to the extraction model failed.
    ModelFailed,
    /// The host issued no grant.
    GrantMissing,
    /// The grant has been used.
    GrantUsed,
    /// The grant has expired.
    GrantExpired,
    /// The grant is for another actor, run, URL or action.
    GrantMismatch,
    /// The granted URL led to another host.
    Redirected,
    /// The same action ended as `unknown` in this run, and has not been reviewed.
    NeedsReview,
    /// The operation store failed.
    StoreFailed,
    /// The browser is not installed, or does not start.
    Unavailable,
    /// The browser or the page died, or failed in some other way.
    Crashed,
}

impl BrowserError {
    /// Creates an error. Its message should name the cause and the remedy.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn no_page() -> Self {
        Self::new(ErrorCode::NoPage, "No page is open. Visit one first.")
    }

    /// Whether the error may have left the page in the middle of something, so that it must close.
    pub(super) fn is_interruption(&self) -> bool {
        matches!(self.code, ErrorCode::Cancelled | ErrorCode::TimedOut | ErrorCode::Crashed)
    }
}

impl From<Cancelled> for BrowserError {
    fn from(_: Cancelled) -> Self {
        Self::new(ErrorCode::Cancelled, "It was stopped, and its page is closed.")
    }
}

impl fmt::Display for BrowserError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BrowserError {}
