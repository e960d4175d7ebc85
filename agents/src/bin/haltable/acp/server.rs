//! Routes the editor's messages, and opens and closes its sessions.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use agent_client_protocol::{
    Error, ErrorCode, JsonRpcMessage, RawJsonRpcId, RawJsonRpcMessage, RawJsonRpcParams,
    schema::ProtocolVersion,
    v1::schema::{
        AgentCapabilities, CancelNotification, CancelRequestNotification, ClientCapabilities,
        ClientRequest, CloseSessionResponse, DeleteSessionResponse, Implementation,
        InitializeResponse, LoadSessionResponse, McpServer, NewSessionResponse, PromptRequest,
        ResumeSessionResponse, SessionCloseCapabilities, SessionDeleteCapabilities, SessionId,
        SessionListCapabilities, SessionResumeCapabilities,
    },
};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use haltable::Session;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, Responder, failure, invalid_params, read_messages, without_echo},
    conversation::{Conversation, Turn},
    mcp, stored,
    updates::Updates,
};
use crate::{
    cli::{AgentArgs, SessionArgs},
    exit::Exit,
    session::open::{OpenSession, Purpose},
    stdio::signals::Signals,
};

/// How many sessions can be open, counting the requests about stored ones that are under way.
const MAX_TASKS: usize = 128;
/// How many prompts can wait behind a session's current one.
const MAX_QUEUED_PROMPTS: usize = 16;

pub struct Server<'a> {
    args: &'a AgentArgs,
    which: &'a SessionArgs,
    connection: Rc<Connection>,
    /// What the editor can do. It is `None` before `initialize`.
    capabilities: RefCell<Option<ClientCapabilities>>,
    sessions: RefCell<HashMap<SessionId, Handle>>,
    /// The [`closed`](Handle::closed) tokens of the sessions whose work is still being stopped.
    closing: RefCell<HashMap<SessionId, CancellationToken>>,
    /// The parent of all requests' tokens.
    shutdown: CancellationToken,
}

/// The server's side of an open session, which closes when this is dropped.
struct Handle {
    session: Session,
    turns: mpsc::Sender<Turn>,
    /// The parent of the tokens of the prompts that were sent since the last cancel.
    stop: CancellationToken,
    /// Is cancelled once the session's work is over and it is closed.
    closed: CancellationToken,
}

/// Which session is opened, and whether the editor needs its history.
enum Opening {
    New,
    Load(SessionId),
    Resume(SessionId),
}

type Task<'a> = LocalBoxFuture<'a, ()>;

impl<'a> Server<'a> {
    pub fn new(args: &'a AgentArgs, which: &'a SessionArgs, connection: Rc<Connection>) -> Self {
        Self {
            args,
            which,
            connection,
            capabilities: RefCell::default(),
            sessions: RefCell::default(),
            closing: RefCell::default(),
            shutdown: CancellationToken::new(),
        }
    }

    pub async fn run(self, signals: &Signals) -> Exit {
        let mut messages = read_messages();
        let mut tasks = FuturesUnordered::new();
        let exit = loop {
            let next_message = async {
                self.connection.room_for_input().await;
                messages.recv().await
            };
            // Messages come before tasks, so that a flood of output cannot hold up a cancel.
            tokio::select! {
                biased;
                exit = signals.raised() => break exit,
                message = next_message => match message {
                    Some(message) => {
                        let task = self.receive(message, tasks.len());
                        tasks.extend(task);
                    }
                    None => signals.raise(Exit::Success),
                },
                Some(()) = tasks.next() => {}
            }
        };

        self.shutdown.cancel();
        self.sessions.borrow_mut().clear();
        while tasks.next().await.is_some() {}
        exit
    }

    /// Handles a message, and returns the task that does the rest of its work, if there is any.
    fn receive(&self, message: Result<RawJsonRpcMessage, Error>, tasks: usize) -> Option<Task<'_>> {
        let value = |params: Option<RawJsonRpcParams>| {
            params.map_or_else(|| Value::Object(Default::default()), RawJsonRpcParams::into_value)
        };
        match message {
            Ok(RawJsonRpcMessage::Request(raw)) => {
                match ClientRequest::parse_message(&raw.method, &value(raw.params)) {
                    Ok(request) => return self.dispatch(raw.id, request, tasks),
                    Err(error) => self.connection.respond(raw.id, Err(without_echo(error))),
                }
            }
            Ok(RawJsonRpcMessage::Notification(raw)) => {
                self.take_notification(&raw.method, &value(raw.params));
            }
            Ok(RawJsonRpcMessage::Response(response)) => self.connection.route_reply(response),
            Err(error) => self.connection.respond(RawJsonRpcId::Null, Err(error)),
        }
        None
    }

    /// Carries out a cancel. JSON-RPC gives no way to refuse any other notification.
    fn take_notification(&self, method: &str, params: &Value) {
        if let Ok(cancel) = CancelNotification::parse_message(method, params) {
            if let Some(handle) = self.sessions.borrow_mut().get_mut(&cancel.session_id) {
                handle.cancel();
                handle.stop = self.shutdown.child_token();
            }
        } else if let Ok(cancel) = CancelRequestNotification::parse_message(method, params) {
            self.connection.cancel(&cancel.request_id.into());
        }
    }

    fn dispatch(&self, id: RawJsonRpcId, request: ClientRequest, tasks: usize) -> Option<Task<'_>> {
        let accept = |id| self.connection.accept(id, self.shutdown.child_token());
        let is_initialized = self.capabilities.borrow().is_some();
        let refusal = match request {
            ClientRequest::InitializeRequest(request) => {
                self.capabilities.replace(Some(request.client_capabilities));
                accept(id).respond(Ok(self.introduction()));
                return None;
            }
            _ if !is_initialized => {
                Error::new(ErrorCode::INVALID_REQUEST, "send `initialize` first")
            }
            ClientRequest::PromptRequest(request) => {
                self.queue_prompt(id, request);
                return None;
            }
            ClientRequest::CloseSessionRequest(request) => match self.close(&request.session_id) {
                Some(closed) => {
                    let responder = accept(id);
                    let respond = move |()| responder.respond(Ok(CloseSessionResponse::default()));
                    return Some(closed.cancelled_owned().map(respond).boxed_local());
                }
                None => not_open(&request.session_id),
            },
            _ if tasks >= MAX_TASKS => Error::new(
                ErrorCode::INTERNAL_ERROR,
                format!("at most {MAX_TASKS} sessions can be open; close one first"),
            ),
            request => return Some(self.carry_out(request, accept(id)).boxed_local()),
        };
        self.connection.respond(id, Err(refusal));
        None
    }

    async fn carry_out(&self, request: ClientRequest, responder: Responder) {
        match request {
            ClientRequest::NewSessionRequest(new) => {
                self.hold(Opening::New, new.cwd, new.mcp_servers, responder).await;
            }
            ClientRequest::LoadSessionRequest(load) => {
                let opening = Opening::Load(load.session_id);
                self.hold(opening, load.cwd, load.mcp_servers, responder).await;
            }
            ClientRequest::ResumeSessionRequest(resume) => {
                let opening = Opening::Resume(resume.session_id);
                self.hold(opening, resume.cwd, resume.mcp_servers, responder).await;
            }
            ClientRequest::ListSessionsRequest(list) => {
                responder.respond(stored::list(self.which, list).await);
            }
            ClientRequest::DeleteSessionRequest(delete) => {
                self.close_if_open(&delete.session_id).await;
                let deleted = stored::delete(self.which, &delete.session_id).await;
                responder.respond(deleted.map(|()| DeleteSessionResponse::default()));
            }
            _ => responder.fail(Error::method_not_found()),
        }
    }

    fn introduction(&self) -> InitializeResponse {
        let mut capabilities = AgentCapabilities::new();
        capabilities.prompt_capabilities.image = true;
        capabilities.prompt_capabilities.embedded_context = true;
        capabilities.mcp_capabilities.http = true;
        capabilities.session_capabilities.close = Some(SessionCloseCapabilities::new());
        if !self.which.no_store {
            capabilities.load_session = true;
            let sessions = &mut capabilities.session_capabilities;
            sessions.list = Some(SessionListCapabilities::new());
            sessions.resume = Some(SessionResumeCapabilities::new());
            sessions.delete = Some(SessionDeleteCapabilities::new());
        }
        InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(Implementation::new("haltable", env!("CARGO_PKG_VERSION")))
    }

    fn queue_prompt(&self, id: RawJsonRpcId, request: PromptRequest) {
        let sessions = self.sessions.borrow();
        let Some(handle) = sessions.get(&request.session_id) else {
            return self.connection.respond(id, Err(not_open(&request.session_id)));
        };
        let responder = self.connection.accept(id, handle.stop.child_token());
        if let Err(full) = handle.turns.try_send(Turn { blocks: request.prompt, responder }) {
            let message = format!("{MAX_QUEUED_PROMPTS} prompts are waiting; send this one later");
            full.into_inner().responder.fail(Error::new(ErrorCode::INTERNAL_ERROR, message));
        }
    }

    /// Starts to close a session if it is open, and returns the token that says when that is done.
    fn close(&self, id: &SessionId) -> Option<CancellationToken> {
        let mut closing = self.closing.borrow_mut();
        if let Some(handle) = self.sessions.borrow_mut().remove(id) {
            handle.cancel();
            closing.insert(id.clone(), handle.closed);
        }
        closing.get(id).cloned()
    }

    async fn close_if_open(&self, id: &SessionId) {
        if let Some(closed) = self.close(id) {
            closed.cancelled().await;
        }
    }

    /// Opens a session, answers the request for it, and holds its conversation until it is closed.
    async fn hold(
        &self,
        opening: Opening,
        cwd: PathBuf,
        servers: Vec<McpServer>,
        responder: Responder,
    ) {
        let token = responder.token.clone();
        let open = match token.run_until_cancelled(self.open(&opening, &cwd, servers)).await {
            Some(Ok(open)) => open,
            Some(Err(error)) => return responder.fail(error),
            None => return responder.fail(Error::request_cancelled()),
        };

        let id = SessionId::new(open.session.id().to_string());
        let (sender, turns) = mpsc::channel(MAX_QUEUED_PROMPTS);
        let closed = CancellationToken::new();
        let handle = Handle {
            session: open.session.clone(),
            turns: sender,
            stop: self.shutdown.child_token(),
            closed: closed.clone(),
        };
        // A handle that came after the shutdown would keep its session open.
        if self.shutdown.is_cancelled() {
            drop(handle);
        } else {
            self.sessions.borrow_mut().insert(id.clone(), handle);
        }

        let capabilities = self.capabilities.borrow().clone().unwrap_or_default();
        let updates = Updates::new(self.connection.clone(), id.clone(), &capabilities);
        let mut conversation = Conversation::new(&open, updates, cwd);
        match opening {
            Opening::New => responder.respond(Ok(NewSessionResponse::new(id.clone()))),
            Opening::Resume(_) => responder.respond(Ok(ResumeSessionResponse::default())),
            Opening::Load(_) => {
                conversation.replay_history().await;
                responder.respond(Ok(LoadSessionResponse::default()));
            }
        }
        conversation.hold(turns, self.which).await;
        open.close().await;
        self.closing.borrow_mut().remove(&id);
        closed.cancel();
    }

    async fn open(
        &self,
        opening: &Opening,
        cwd: &Path,
        servers: Vec<McpServer>,
    ) -> Result<OpenSession, Error> {
        if !cwd.is_absolute() || !cwd.is_dir() {
            let cwd = cwd.display();
            return Err(invalid_params(format!(
                "`cwd` must be a folder's absolute path, not {cwd}"
            )));
        }
        let mut args = self.args.clone();
        args.settings.tools.root = Some(cwd.into());
        args.editor_servers = mcp::entries(servers, cwd);

        let mut which = self.which.clone();
        if let Opening::Load(id) | Opening::Resume(id) = opening {
            stored::require(self.which, id, cwd).await?;
            // The editor may have other servers for the session now.
            self.close_if_open(id).await;
            which.session = Some(id.to_string());
        }
        OpenSession::open(&args, &which, Purpose::Editor).await.map_err(failure)
    }
}

impl Handle {
    /// Cancels the prompts that have been sent, and also a run that no prompt has started.
    fn cancel(&self) {
        self.stop.cancel();
        self.session.cancel();
    }
}

fn not_open(id: &SessionId) -> Error {
    let message = format!("the session `{:.80}` is not open; load it, or start a new one", id.0);
    Error::new(ErrorCode::RESOURCE_NOT_FOUND, message)
}
