//! One connection to a server, from its handshake until it is lost or closed.

pub(super) mod backoff;
mod child;
pub(super) mod connector;
pub(super) mod handler;
mod handshake;
pub(super) mod http;
mod http_client;
mod listener;
pub(super) mod open_requests;
mod status;

use std::sync::Arc;

use haltable::tool::cut;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ErrorCode, ProgressNotificationParam, ServerPeerInfo},
};
use tokio::sync::{Mutex, broadcast, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{config::secrets::Secrets, error::ServerError};
use crate::mcp::transport::unreadable::Unreadable;
use child::ServerProcess;
use handshake::LatestHandshake;
use open_requests::OpenRequests;

/// How much of a server's own text an error or a progress report may contain.
pub(super) const MAX_QUOTED_BYTES: usize = 4096;

/// The version of a server's tool list, which goes up whenever the list may have changed.
#[derive(Clone, Default)]
pub(super) struct ToolsVersion(watch::Sender<u64>);

impl ToolsVersion {
    pub fn get(&self) -> u64 {
        *self.0.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<u64> {
        self.0.subscribe()
    }

    /// Has the tools listed again at once.
    fn bump(&self) {
        self.0.send_modify(|version| *version += 1);
    }

    /// Has the tools listed again once the server has answered a call.
    fn bump_quietly(&self) {
        self.0.send_if_modified(|version| {
            *version += 1;
            false
        });
    }
}

/// An open connection to a server. Dropping it closes it.
pub(super) struct Connection {
    pub peer: Peer<RoleClient>,
    pub open_requests: Arc<OpenRequests>,
    /// The progress reports of all calls.
    pub progress: broadcast::Sender<ProgressNotificationParam>,
    pub tools_version: ToolsVersion,
    /// The value of `tools_version` when the tools were last listed.
    pub listed_version: Mutex<Option<u64>>,
    /// This token is cancelled once the connection can no longer be used.
    pub lost: CancellationToken,
    latest_handshake: LatestHandshake,
    process: Option<ServerProcess>,
    secrets: Secrets,
    /// Stops rmcp's service when it is dropped.
    service_guard: DropGuard,
}

impl Connection {
    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled() || self.peer.is_transport_closed()
    }

    /// Returns what the server has said of itself in the current session.
    pub fn server_info(&self) -> Option<Arc<ServerPeerInfo>> {
        self.latest_handshake.get().or_else(|| self.peer.peer_info())
    }

    /// Returns the server's advice on using its tools, which may be empty.
    pub fn instructions(&self) -> String {
        let text = self.server_info().and_then(|server| server.instructions.clone());
        self.secrets.redact(&text.unwrap_or_default())
    }

    /// Marks the connection as lost. For a stdio server, it then waits until the processes have
    /// ended, and returns a phrase that says how.
    pub async fn abandon(&self) -> Option<String> {
        self.lost.cancel();
        Some(self.process.as_ref()?.wait_for_exit().await)
    }

    /// Closes the server's input or deletes its HTTP session, and waits for its processes to end.
    pub async fn close(&self) {
        self.service_guard.token().cancel();
        self.abandon().await;
    }

    /// Explains why a request failed. If no later one could succeed, the connection is abandoned.
    pub async fn explain(&self, error: &ServiceError) -> ServerError {
        let transport_error = match error {
            ServiceError::McpError(error) if Unreadable::of(error).is_some() => {
                return redacted_error(&error.message, None, &self.secrets);
            }
            ServiceError::McpError(error) => {
                // Another server has taken this one's place, so the handshake is needed again.
                if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION {
                    self.lost.cancel();
                }
                return redacted_error(
                    &format!("answered: {}", error.message),
                    None,
                    &self.secrets,
                );
            }
            ServiceError::TransportSend(error) => http::explain(error),
            ServiceError::TransportClosed => ServerError::broke_off().to_string(),
            error => return self.error(&format!("failed: {error}")),
        };

        // An HTTP session outlasts a request that fails.
        let failure = match error {
            ServiceError::TransportSend(failure) => Some(failure),
            _ => None,
        };
        if self.process.is_none() && !failure.is_some_and(http::has_lost_session) {
            // The server may be restarting, and one that has no sessions would not say so.
            let rejection = failure.and_then(http::as_rejection);
            if rejection.is_none_or(|rejection| rejection.status.is_server_error()) {
                self.tools_version.bump_quietly();
            }
            return self.error(&transport_error);
        }

        // How the process ended, if there is one, says more than the transport's error.
        let message = self.abandon().await.unwrap_or(transport_error);
        self.error(&message)
    }

    /// Returns an error with `message`, followed by the end of the server's stderr.
    pub fn error(&self, message: &str) -> ServerError {
        redacted_error(message, self.process.as_ref(), &self.secrets)
    }
}

/// Redacts and truncates `message`, and appends the end of the stderr of `process`, if given.
fn redacted_error(
    message: &str,
    process: Option<&ServerProcess>,
    secrets: &Secrets,
) -> ServerError {
    let message = cut(&secrets.redact(message), MAX_QUOTED_BYTES).into_owned();
    ServerError::new(match process {
        Some(process) => process.append_stderr(message, secrets),
        None => message,
    })
}
