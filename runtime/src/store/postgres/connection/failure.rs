//! Why connecting or a statement has failed, and whether another try could succeed.

use std::{error::Error as _, fmt, io, time::Duration};

use tokio_postgres::{
    Error,
    error::{DbError, SqlState},
};

use super::tls::TlsError;
use crate::error::describe;

/// The prefixes of the SQLSTATE codes after which a retry may succeed.
const TRANSIENT_CODES: [&str; 5] = [
    "08",    // The connection failed.
    "40",    // The transaction was rolled back, as after a deadlock.
    "57P",   // The server is starting or stopping.
    "53300", // The server has too many connections.
    "25006", // The server is read-only, so it is no longer the primary.
];

/// Why one attempt to connect has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Unreachable(#[from] io::Error),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("it {0}, and `target_session_attrs` asks for another")]
    WrongKind(&'static str),
    #[error("it asks for a password; set PGPASSWORD, or use the password file{0}")]
    NoPassword(String),
    #[error("{}", error_message(.0))]
    Rejected(#[from] Error),
}

/// Why no server of a connection string could be used.
#[derive(Debug, Default)]
pub struct ConnectError {
    /// What went wrong in each attempt, without repeats.
    reasons: Vec<String>,
    last: Option<Failure>,
}

impl Failure {
    /// Whether the next server is tried. As in libpq, it is not after one has refused the client.
    pub fn allows_next_host(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::TimedOut(_) | Self::WrongKind(_) => true,
            Self::NoPassword(_) => false,
            Self::Rejected(error) => error.code() == Some(&SqlState::CANNOT_CONNECT_NOW),
        }
    }

    pub fn is_wrong_password(&self) -> bool {
        matches!(self, Self::Rejected(error) if error.code() == Some(&SqlState::INVALID_PASSWORD))
    }

    /// Whether the same server might accept the client if TLS were turned on, or off.
    pub fn may_depend_on_tls(&self) -> bool {
        let Self::Rejected(error) = self else { return false };
        // This routine refuses a role after its password was accepted. libpq then tries no more.
        if error.as_db_error().and_then(DbError::routine) == Some("InitializeSessionUserId") {
            return false;
        }
        match error.code().map(SqlState::code) {
            // PostgreSQL refuses a client with a code of class 28, and PgBouncer with one of 08.
            Some(code) => code.starts_with("28") || code.starts_with("08"),
            None => tls_error(error).is_some_and(TlsError::allows_fallback),
        }
    }
}

impl ConnectError {
    /// Records a failed attempt. `context` tells it from the others, and may be empty.
    pub(super) fn push(&mut self, context: &str, failure: Failure) {
        let reason = format!("{context}{failure}");
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
        self.last = Some(failure);
    }

    pub(super) fn allows_next_host(&self) -> bool {
        self.last.as_ref().is_none_or(Failure::allows_next_host)
    }

    pub(super) fn is_transient(&self) -> bool {
        self.allows_next_host()
            || matches!(&self.last, Some(Failure::Rejected(error)) if is_transient(error))
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reasons.join("; "))
    }
}

impl std::error::Error for ConnectError {}

/// Whether a statement that failed with this error may succeed if it is retried.
pub(super) fn is_transient(error: &Error) -> bool {
    match error.code().map(SqlState::code) {
        Some(code) => TRANSIENT_CODES.iter().any(|prefix| code.starts_with(prefix)),
        None => {
            error.is_closed()
                || error.source().is_some_and(|cause| cause.is::<io::Error>())
                || matches!(tls_error(error), Some(TlsError::Handshake(_)))
        }
    }
}

fn tls_error(error: &Error) -> Option<&TlsError> {
    error.source()?.downcast_ref()
}

/// Describes an error without the server's details, which may quote a row.
pub(crate) fn error_message(error: &Error) -> String {
    error.as_db_error().map_or_else(|| describe(error), |error| error.message().into())
}
