//! Opens a connection. The store, the cluster and `database_tool` all connect through this.
//!
//! As in libpq, each address of each host is tried in turn, with TLS and without it as far as
//! `sslmode` allows, until a server of the right kind accepts the client or one refuses it.

use std::{error::Error as _, fmt, io};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_postgres::{CancelToken, Client, Connection, SimpleQueryMessage, config::SslMode};

use super::{
    failure::{ConnectError, Failure},
    hosts::Host,
    socket::{Address, PostgresSocket, TcpSettings},
    target::{PostgresTarget, ServerKind},
    tls::{TlsConnector, TlsStream},
};

/// An open connection over a stream of the type `S`.
pub struct Connected<S> {
    pub client: Client,
    /// The client makes progress only while this is polled.
    pub connection: Connection<S, TlsStream<S>>,
    pub canceller: Canceller,
}

/// Asks the very server that accepted a connection to cancel that connection's statement.
pub struct Canceller {
    token: CancelToken,
    address: Address,
    tcp: TcpSettings,
    tls: TlsConnector,
}

/// A stream that a connection can use.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// One server to try.
struct Candidate<'a> {
    host: &'a Host,
    address: Address,
    kind: ServerKind,
}

impl PostgresTarget {
    /// Connects. `wrap` turns each socket into the stream that is used.
    pub async fn connect<S: Stream>(
        &self,
        wrap: impl Fn(PostgresSocket) -> S + Sync,
    ) -> Result<Connected<S>, ConnectError> {
        let mut error = ConnectError::default();
        let hosts = self.in_order(self.hosts.iter().collect());
        for &kind in self.server_kinds {
            for &host in &hosts {
                let context = if hosts.len() > 1 { format!("{host}: ") } else { String::new() };
                let addresses = self.resolve(host).await.unwrap_or_else(|failure| {
                    error.push(&context, failure);
                    Vec::new()
                });

                for address in addresses {
                    let candidate = Candidate { host, address, kind };
                    let trying = self.try_server(&candidate, &wrap, &context, &mut error);
                    match timeout(self.connect_timeout, trying).await {
                        Ok(Some(connected)) => return Ok(connected),
                        Ok(None) if error.allows_next_host() => {}
                        Ok(None) => return Err(error),
                        Err(_) => error.push(&context, Failure::TimedOut(self.connect_timeout)),
                    }
                }
            }
        }
        Err(error)
    }

    fn in_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.balances_load {
            fastrand::shuffle(&mut items);
        }
        items
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<Address>, Failure> {
        let resolved = timeout(self.connect_timeout, host.resolve()).await;
        Ok(self.in_order(resolved.map_err(|_| Failure::TimedOut(self.connect_timeout))??))
    }

    /// Tries one server in each way that `sslmode` allows, and records each failure in `error`.
    async fn try_server<S: Stream>(
        &self,
        candidate: &Candidate<'_>,
        wrap: &(impl Fn(PostgresSocket) -> S + Sync),
        context: &str,
        error: &mut ConnectError,
    ) -> Option<Connected<S>> {
        for (index, &mode) in self.tls.attempts(candidate.host).iter().enumerate() {
            let tls = TlsConnector::new(self.tls.clone(), &candidate.host.name);
            let failure = match self.attempt(candidate, mode, &tls, wrap).await {
                Ok(connected) => return Some(connected),
                Err(failure) => failure,
            };

            // If the server has turned TLS down, this attempt was already the one without it.
            let has_other_way =
                failure.may_depend_on_tls() && (mode == SslMode::Disable || tls.was_used());
            let way = match (index, mode) {
                (0, _) => "",
                (_, SslMode::Disable) => "without TLS: ",
                _ => "with TLS: ",
            };
            let source = if failure.is_wrong_password() && self.password_file.is_some() {
                "with the password file's entry, in which spaces count: "
            } else {
                ""
            };
            error.push(&format!("{context}{way}{source}"), failure);
            if !has_other_way {
                break;
            }
        }
        None
    }

    async fn attempt<S: Stream>(
        &self,
        Candidate { host, address, kind }: &Candidate<'_>,
        mode: SslMode,
        tls: &TlsConnector,
        wrap: &(impl Fn(PostgresSocket) -> S + Sync),
    ) -> Result<Connected<S>, Failure> {
        let stream = wrap(address.open(&self.tcp).await?);

        let mut config = self.config.clone();
        config.ssl_mode(mode).ssl_negotiation(self.tls.negotiation);
        let from_file = self.password_from_file(host);
        if let Ok(Some(password)) = &from_file {
            config.password(password);
        }
        let (client, mut connection) = match config.connect_raw(stream, tls.clone()).await {
            Ok(opened) => opened,
            // tokio-postgres tells this error from others only by its text.
            Err(error) if error.source().is_some_and(|it| it.to_string() == "password missing") => {
                let reason = from_file.err().map(|error| format!(" ({error})"));
                return Err(Failure::NoPassword(reason.unwrap_or_default()));
            }
            Err(error) => return Err(error.into()),
        };

        tokio::select! {
            biased;
            checked = check_kind(&client, *kind) => checked?,
            _ = &mut connection => return Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
        }
        let token = client.cancel_token();
        let canceller =
            Canceller { token, address: address.clone(), tcp: self.tcp, tls: tls.clone() };
        Ok(Connected { client, connection, canceller })
    }
}

async fn check_kind(client: &Client, kind: ServerKind) -> Result<(), Failure> {
    const IS_READ_ONLY: &str = "SELECT pg_catalog.current_setting('transaction_read_only')::bool";
    const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";

    let (query, expected, otherwise) = match kind {
        ServerKind::Any => return Ok(()),
        ServerKind::ReadWrite => (IS_READ_ONLY, "f", "is read-only"),
        ServerKind::ReadOnly => (IS_READ_ONLY, "t", "is not read-only"),
        ServerKind::Primary => (IS_STANDBY, "f", "is a standby"),
        ServerKind::Standby => (IS_STANDBY, "t", "is no standby"),
    };
    let messages = client
        .simple_query(query)
        .await
        .map_err(|_| Failure::WrongKind("does not tell its kind"))?;
    let is_expected = messages.iter().any(|message| {
        matches!(message, SimpleQueryMessage::Row(row) if row.try_get(0).ok() == Some(Some(expected)))
    });
    if is_expected { Ok(()) } else { Err(Failure::WrongKind(otherwise)) }
}

impl Canceller {
    /// Sends one cancel request, to which the server gives no answer.
    pub async fn cancel<S: Stream>(&self, wrap: impl FnOnce(PostgresSocket) -> S) {
        if let Ok(socket) = self.address.open(&self.tcp).await {
            let _ = self.token.cancel_query_raw(wrap(socket), self.tls.clone()).await;
        }
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Canceller").field(&self.address).finish()
    }
}

impl<S> fmt::Debug for Connected<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connected").field(&self.canceller.address).finish()
    }
}
