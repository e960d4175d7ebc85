//! Serves one user over streamable HTTP. `haltable-agents` finds the user and checks the headers.
//!
//! The revisions before 2026-07-28 have sessions, and each session has its own state. Later ones
//! have none, so all of the user's requests in those revisions share one state.

use std::{collections::HashMap, convert::Infallible, fmt, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode, request::Parts};
use http_body_util::{Full, combinators::BoxBody};
use parking_lot::Mutex;
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest},
    transport::{
        StreamableHttpServerConfig, StreamableHttpService,
        common::http_header::HEADER_SESSION_ID,
        streamable_http_server::session::{SessionManager, local::LocalSessionManager},
    },
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::{bytes::Bytes, sync::CancellationToken, task::TaskTracker};

use super::{
    McpServer, approval::Roles, arguments, call::CallSlots, handler::RequestHandler,
    state::ServerState,
};
use crate::mcp::McpError;

type HttpResponse = Response<BoxBody<Bytes, Infallible>>;

/// What one user may have.
#[derive(Clone, Copy, Debug)]
pub struct EndpointLimits {
    /// The number of sessions.
    pub sessions: usize,
    /// The number of open calls, in all sessions and outside them.
    pub calls: usize,
    /// How long a session, or the state outside sessions, is kept unused.
    pub idle_timeout: Duration,
}

/// Why a request was not handled.
#[derive(Debug)]
pub enum EndpointError {
    /// The user has as many sessions as are allowed.
    TooManySessions,
    /// The tools cannot be offered.
    Server(McpError),
}

/// One user's sessions and calls. Another user's endpoint knows nothing of them.
pub struct McpEndpoint {
    make_server: Box<dyn Fn() -> McpServer + Send + Sync>,
    idle_timeout: Duration,
    call_slots: CallSlots,
    session_slots: Arc<Semaphore>,
    manager: Arc<LocalSessionManager>,
    sessions: Mutex<HashMap<String, HeldState>>,
    sessionless: Mutex<Option<Arc<ServerState>>>,
    /// For each state, a task that closes it once it is stopped.
    closers: TaskTracker,
    stop_calls: CancellationToken,
    stop_streams: CancellationToken,
}

struct HeldState {
    state: Arc<ServerState>,
    /// This token is cancelled once the state's work has ended and its tools are closed.
    closed: CancellationToken,
}

impl McpEndpoint {
    /// Creates an endpoint that calls `make_server` for each state. `stop_streams` ends all of its
    /// responses and sessions.
    pub fn new(
        make_server: impl Fn() -> McpServer + Send + Sync + 'static,
        limits: EndpointLimits,
        stop_streams: CancellationToken,
    ) -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(limits.idle_timeout);
        // This drops the empty first event of a stream, which older clients fail to parse as JSON.
        manager.session_config.sse_retry = None;
        Self {
            make_server: Box::new(make_server),
            idle_timeout: limits.idle_timeout,
            call_slots: CallSlots::new(limits.calls),
            session_slots: Arc::new(Semaphore::new(limits.sessions.min(Semaphore::MAX_PERMITS))),
            manager: Arc::new(manager),
            sessions: Mutex::default(),
            sessionless: Mutex::default(),
            closers: TaskTracker::new(),
            stop_calls: stop_streams.child_token(),
            stop_streams,
        }
    }

    /// Handles a request of a user who has these roles. In the revision 2026-07-28, dropping the
    /// future or the response's body cancels the request.
    pub async fn handle(
        &self,
        mut parts: Parts,
        body: Vec<u8>,
        roles: Vec<String>,
    ) -> Result<HttpResponse, EndpointError> {
        let session = session_id(&parts.headers);
        if let (&Method::DELETE, Some(session)) = (&parts.method, &session) {
            return Ok(self.delete(session).await);
        }

        let body = arguments::preserve(body);
        let new_session = if session.is_none() && is_initialize(&body) {
            let slot = self.session_slots.clone().try_acquire_owned();
            Some(self.new_state(Some(slot.map_err(|_| EndpointError::TooManySessions)?))?)
        } else {
            None
        };
        let known = session.and_then(|id| Some(self.sessions.lock().get(&id)?.state.clone()));
        let handler = match (&new_session, known) {
            (Some(held), _) => RequestHandler::for_session(held.state.clone()),
            (None, Some(state)) => RequestHandler::new(state),
            (None, None) => RequestHandler::new(self.sessionless_state()?),
        };

        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_max_request_body_bytes(body.len())
            .with_cancellation_token(self.stop_streams.clone());
        let service =
            StreamableHttpService::new(move || Ok(handler.clone()), self.manager.clone(), config);
        parts.extensions.insert(Roles(roles));
        let response =
            service.handle(Request::from_parts(parts, Full::new(Bytes::from(body)))).await;

        if let Some((id, held)) = session_id(response.headers()).zip(new_session) {
            self.sessions.lock().insert(id, held);
        }
        Ok(response)
    }

    /// Ends a session, and answers once its work has ended. rmcp alone would let that go on for
    /// some seconds.
    async fn delete(&self, session: &str) -> HttpResponse {
        let held = self.sessions.lock().remove(session);
        let mut response = HttpResponse::default();
        *response.status_mut() = match held.filter(|held| !held.closed.is_cancelled()) {
            Some(HeldState { state, closed }) => {
                state.stop.cancel();
                let _ = self.manager.close_session(&session.into()).await;
                closed.cancelled().await;
                StatusCode::NO_CONTENT
            }
            None => StatusCode::NOT_FOUND,
        };
        response
    }

    fn new_state(&self, slot: Option<OwnedSemaphorePermit>) -> Result<HeldState, EndpointError> {
        let stop = self.stop_calls.child_token();
        let state = ServerState::new((self.make_server)(), self.call_slots.clone(), stop)
            .map_err(EndpointError::Server)?;
        let held = HeldState { state: state.clone(), closed: CancellationToken::new() };

        let closed = held.closed.clone();
        self.closers.spawn(async move {
            state.stop.cancelled().await;
            state.close().await;
            drop(slot);
            closed.cancel();
        });
        Ok(held)
    }

    fn sessionless_state(&self) -> Result<Arc<ServerState>, EndpointError> {
        let mut sessionless = self.sessionless.lock();
        let state = match sessionless.take() {
            Some(state) => state,
            None => self.new_state(None)?.state,
        };
        state.mark_used();
        Ok(sessionless.insert(state).clone())
    }

    /// Closes what has been idle for too long, and returns whether anything is left.
    pub fn sweep(&self) -> bool {
        self.sessions.lock().retain(|_, held| !held.closed.is_cancelled());
        let idle = self.sessionless.lock().take_if(|state| state.is_idle_for(self.idle_timeout));
        if let Some(state) = idle {
            state.stop.cancel();
        }
        !self.closers.is_empty()
    }

    /// Gives the running calls `time` to finish, and cancels the rest. Returns when all work has
    /// ended and the tools are closed.
    pub async fn drain(&self, time: Duration) {
        // No request can bring the answers for which these calls wait.
        if let Some(state) = &*self.sessionless.lock() {
            state.suspended.cancel_all();
        }
        let _ = tokio::time::timeout(time, self.call_slots.all_free()).await;
        self.stop_calls.cancel();
        self.closers.close();
        self.closers.wait().await;
    }
}

impl Drop for McpEndpoint {
    fn drop(&mut self) {
        self.stop_calls.cancel();
    }
}

impl fmt::Debug for McpEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpEndpoint").finish_non_exhaustive()
    }
}

fn session_id(headers: &http::HeaderMap) -> Option<String> {
    Some(headers.get(HEADER_SESSION_ID)?.to_str().ok()?.into())
}

/// This parses as rmcp does, so that no spelling of the request gets round the limit on sessions.
fn is_initialize(body: &[u8]) -> bool {
    matches!(
        serde_json::from_slice(body),
        Ok(ClientJsonRpcMessage::Request(request)) if matches!(request.request, ClientRequest::InitializeRequest(_))
    )
}
