//! TLS with the checks that libpq and OpenSSL make.
//!
//! rustls does the handshake and all cryptography. Its own checks of certificates follow the rules
//! of the web, and so refuse much that PostgreSQL's manual has administrators make: certificates of
//! X.509 version 1, self-signed ones, and those that name their host only in the subject.

mod certificate;
mod chain;
mod connector;
mod credentials;
mod encoding;
mod names;
mod revocation;
mod settings;
mod stream;
mod verifier;

pub(super) use connector::{TlsConnector, TlsError};
pub(super) use settings::{TlsSettings, paths};
pub(super) use stream::TlsStream;
