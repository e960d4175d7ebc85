//! The errors in a connection string and in the variables that complete it.
//!
//! No error quotes the string, because it may contain a password.

use std::path::PathBuf;

use super::files::FileError;

const FORMS: &str =
    "write it as postgres://user:password@host:port/database, or as `host=… user=… dbname=…`";

/// Why a connection string and the environment do not describe a server to connect to.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("the connection string {0}; {FORMS}")]
    InvalidString(ParameterError),
    /// The string was completed from environment variables, so the mistake may be in one of those.
    #[error("the connection string, with {}, {error}", .variables.join(" and "))]
    InvalidWithVariables { variables: Vec<&'static str>, error: ParameterError },
    #[error("{0} is not UTF-8; change or unset it")]
    VariableNotUtf8(&'static str),
    #[error(
        "the connection string, or PGSERVICE, names the service `{0:.80}`, which no service file defines; add it to ~/.pg_service.conf"
    )]
    UnknownService(String),
    #[error("line {line} of the service file `{}` {error}", .file.display())]
    InvalidService { file: PathBuf, line: usize, error: ParameterError },
    #[error(transparent)]
    Unreadable(#[from] FileError),
    #[error("the connection string names no user, and this process's user has no name; add `user`")]
    NoUser,
}

/// A mistake in the parameters. Each message is a phrase that follows "the connection string".
#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("has another scheme than PostgreSQL's")]
    WrongScheme,
    #[error("needs %40, %2F and %3F for a `@`, `/` or `?` within a value")]
    UnescapedCharacter,
    #[error("has a part that is not `keyword=value`")]
    NotAPair,
    #[error("has a quote that is not closed")]
    UnclosedQuote,
    #[error("has the keyword `{0:.40}`, which PostgreSQL does not know")]
    UnknownKeyword(String),
    #[error(
        "has no known keyword after its password (a password needs %26 for a `&` in a URL, and \
         otherwise 'quotes' if it has a space)"
    )]
    UnknownKeywordAfterPassword,
    #[error("has a `{0}` that is not UTF-8")]
    ValueNotUtf8(&'static str),
    #[error("has other parameters within its value for `{0}`")]
    ParametersInValue(&'static str),
    #[error("sets `{0}`, which is not supported and must be unset")]
    Unsupported(&'static str),
    #[error("has a list in `{0}` that is not as long as the list of hosts")]
    ListLength(&'static str),
    #[error("has a `port` that is no number from 1 to 65535")]
    InvalidPort,
    #[error("has a `{keyword}` that is not {expected}")]
    InvalidValue { keyword: &'static str, expected: String },
    #[error("allows no version of TLS; allow TLSv1.2 or TLSv1.3")]
    NoTlsVersion,
    #[error("needs an `sslmode` of require or stricter for `sslnegotiation=direct`")]
    WeakDirectTls,
    #[error("needs a `host` beside `hostaddr`, for `sslmode=verify-full` to check")]
    NoHostName,
    #[error("needs `sslrootcert`, or the file ~/.postgresql/root.crt, for `sslmode=verify-ca`")]
    NoRootCertificate,
}
