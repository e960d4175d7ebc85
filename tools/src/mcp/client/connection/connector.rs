//! Opens connections, with whichever handshake the server's protocol version uses.

use std::{sync::Arc, time::Duration};

use rmcp::{
    ClientLifecycleMode, Peer, RoleClient,
    model::{
        JsonRpcMessage, ProgressNotificationParam, ProtocolVersion, ServerJsonRpcMessage,
        ServerNotification,
    },
    service::{ClientInitializeError, serve_client_with_lifecycle_and_ct},
    transport::Transport,
};
use tokio::{sync::broadcast, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Connection, MAX_QUOTED_BYTES, ToolsVersion,
    child::ServerProcess,
    handler::{ELICITATION_METHOD, Handler},
    handshake::LatestHandshake,
    http,
    listener::stay_subscribed,
    open_requests::OpenRequests,
    redacted_error,
    status::Rejection,
};
use crate::mcp::{
    client::{
        auth::{Authenticator, finish_token_refreshes},
        config::{Endpoint, McpConfig},
        error::ServerError,
    },
    transport::{Intercepted, OrderedTransport, unreadable::Unreadable},
};

/// How many progress reports can wait for their calls to read them.
const PROGRESS_CAPACITY: usize = 256;
/// How long the first listing of tools waits for the subscription to their changes.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens connections to one server.
pub(crate) struct Connector {
    pub config: McpConfig,
    /// The source of OAuth tokens, if the server may take any.
    pub auth: Option<Arc<Authenticator>>,
    /// Cancelling this token closes all of the connections.
    pub shutdown: CancellationToken,
    /// Every task that the connections start.
    pub tasks: TaskTracker,
}

enum HandshakeError {
    /// The server responded, but rejected this kind of handshake.
    Refused(ServerError),
    Failed(ServerError),
}

impl Connector {
    pub fn new(config: McpConfig, auth: Option<Arc<Authenticator>>) -> Self {
        Self { config, auth, shutdown: CancellationToken::new(), tasks: TaskTracker::new() }
    }

    /// Closes all connections for good, and waits for their tasks to finish.
    pub async fn close(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if self.auth.is_some() {
            finish_token_refreshes().await;
        }
    }

    /// Opens a connection. The `initialize` handshake is tried before the newer discovery, because
    /// some older servers exit on a request that they do not know.
    pub async fn open(&self) -> Result<Connection, ServerError> {
        let refusal = match self.open_with(ClientLifecycleMode::Initialize).await {
            Ok(connection) => return Ok(connection),
            Err(HandshakeError::Failed(error)) => return Err(error),
            Err(HandshakeError::Refused(refusal)) => refusal,
        };

        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let is_http = matches!(self.config.endpoint, Endpoint::Http(_));
        match self.open_with(ClientLifecycleMode::Discover { preferred_versions }).await {
            Ok(connection) => Ok(connection),
            // A gateway may check the version before the server gets to ask for credentials.
            Err(HandshakeError::Failed(error)) if is_http => Err(error),
            Err(_) => Err(refusal),
        }
    }

    async fn open_with(&self, mode: ClientLifecycleMode) -> Result<Connection, HandshakeError> {
        let McpConfig { endpoint, headers, secrets, .. } = &self.config;
        let failed = |message: &str| HandshakeError::Failed(redacted_error(message, None, secrets));
        let lost = CancellationToken::new();
        let tools_version = ToolsVersion::default();

        let command = match endpoint {
            Endpoint::Command(command) => command.clone(),
            Endpoint::Entry(launch) => launch.command(),
            Endpoint::Http(url) => {
                let (auth, latest) = (self.auth.clone(), LatestHandshake::default());
                let transport =
                    http::transport(url, headers, auth, tools_version.clone(), latest.clone())
                        .map_err(|error| failed(&error.to_string()))?;
                let mut connection =
                    self.handshake(mode, transport, None, lost, tools_version).await?;
                connection.latest_handshake = latest;
                return Ok(connection);
            }
        };
        if !headers.is_empty() {
            return Err(failed("is a program, and takes no headers; give it variables"));
        }

        let (process, transport) = ServerProcess::start(command, lost.clone(), &self.tasks)
            .map_err(|error| failed(&format!("cannot be started: {error}")))?;
        self.handshake(mode, transport, Some(process), lost, tools_version).await
    }

    async fn handshake(
        &self,
        mode: ClientLifecycleMode,
        transport: impl Transport<RoleClient> + 'static,
        process: Option<ServerProcess>,
        lost: CancellationToken,
        tools_version: ToolsVersion,
    ) -> Result<Connection, HandshakeError> {
        let progress = broadcast::Sender::new(PROGRESS_CAPACITY);
        let open_requests = Arc::new(OpenRequests::default());
        let intercept = interceptor(progress.clone(), tools_version.clone(), open_requests.clone());
        let transport = OrderedTransport { inner: transport, intercept, ended: lost.clone() };

        let service_token = self.shutdown.child_token();
        let client = Handler { open_requests: open_requests.clone() };
        let start = async {
            let service =
                serve_client_with_lifecycle_and_ct(client, transport, mode, service_token.clone())
                    .await?;
            let peer = service.peer().clone();
            self.tasks.spawn(service.waiting());
            Ok(peer)
        };

        let peer = match timeout(self.config.startup_timeout, start).await {
            Ok(Ok(peer)) => peer,
            Ok(Err(error)) => return Err(self.explain(Some(error), process).await),
            Err(_) => return Err(self.explain(None, process).await),
        };
        let service_guard = service_token.drop_guard();
        if needs_subscription(&peer) {
            let mut subscribed = tools_version.watch();
            let subscribing = stay_subscribed(peer.clone(), tools_version.clone());
            self.tasks.spawn(lost.clone().run_until_cancelled_owned(subscribing));
            let _ = timeout(SUBSCRIBE_TIMEOUT, subscribed.changed()).await;
        }
        Ok(Connection {
            peer,
            open_requests,
            progress,
            tools_version,
            listed_version: None.into(),
            lost,
            latest_handshake: LatestHandshake::default(),
            process,
            secrets: self.config.secrets.clone(),
            service_guard,
        })
    }

    /// Waits for the process to end, and explains why the handshake failed. An `error` of `None`
    /// means that it timed out.
    async fn explain(
        &self,
        error: Option<ClientInitializeError>,
        process: Option<ServerProcess>,
    ) -> HandshakeError {
        use ClientInitializeError::{ConnectionClosed, JsonRpcError, TransportError};

        let exit = match &process {
            Some(process) => Some(process.wait_for_exit().await),
            None => None,
        };
        let to_error =
            |message: String| redacted_error(&message, process.as_ref(), &self.config.secrets);

        let message = match (error, exit) {
            (None, _) => format!(
                "did not answer within {:?}; check that it speaks MCP, or give it more time",
                self.config.startup_timeout
            ),
            (Some(JsonRpcError(error)), _) if Unreadable::of(&error).is_some() => {
                error.message.into()
            }
            (Some(JsonRpcError(error)), _) => {
                return HandshakeError::Refused(to_error(format!(
                    "would not start: {}",
                    error.message
                )));
            }
            (Some(ConnectionClosed(_) | TransportError { .. }), Some(exit)) => {
                format!("{exit} before it was ready")
            }
            (Some(TransportError { error, .. }), None)
                if http::as_rejection(&error).is_some_and(Rejection::may_be_for_version) =>
            {
                return HandshakeError::Refused(to_error(http::explain(&error)));
            }
            (Some(TransportError { error, .. }), None) => http::explain(&error),
            (Some(error), _) => format!("does not speak MCP as expected: {error}"),
        };
        HandshakeError::Failed(to_error(message))
    }
}

/// Whether the server announces changes of its tools, but only to a client that subscribes.
fn needs_subscription(peer: &Peer<RoleClient>) -> bool {
    peer.peer_info().is_some_and(|server| {
        let tools = server.capabilities.tools.as_ref();
        !server.protocol_version.has_initialize()
            && tools.is_some_and(|tools| tools.list_changed == Some(true))
    })
}

/// Returns the interceptor for progress reports, changes of the tool list and elicitations. These are
/// seen as they arrive, so that the result which follows them cannot overtake them.
fn interceptor(
    progress: broadcast::Sender<ProgressNotificationParam>,
    tools_version: ToolsVersion,
    open_requests: Arc<OpenRequests>,
) -> impl FnMut(&ServerJsonRpcMessage) -> Intercepted {
    move |message| {
        if matches!(message, JsonRpcMessage::Request(sent) if sent.request.method() == ELICITATION_METHOD)
        {
            open_requests.expect_elicitation();
        }
        let JsonRpcMessage::Notification(message) = message else { return Intercepted::PassOn };
        match &message.notification {
            ServerNotification::ProgressNotification(report) => {
                let mut report = report.params.clone();
                report.meta = None;
                report.message = report
                    .message
                    .map(|text| text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].into());
                // Sending fails only when no call is open.
                let _ = progress.send(report);
            }
            ServerNotification::ToolListChangedNotification(_) => tools_version.bump(),
            _ => return Intercepted::PassOn,
        }
        Intercepted::Handled
    }
}
