//! Carries the protocol's messages over standard input and output.
//!
//! The protocol's crate parses and writes the messages. Its own connection is not used, because
//! that queues without limit in both directions. Here, sending never waits either, but whatever
//! produces messages first waits for room.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use agent_client_protocol::{
    Error, ErrorCode, JsonRpcNotification, JsonRpcRequest, RawJsonRpcId, RawJsonRpcMessage,
    RawJsonRpcResponse, TransportFrame,
    v1::schema::{CancelRequestNotification, RequestId},
};
use haltable::__private::repair_unicode;
use serde::Serialize;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::CliError,
    stdio::{
        console::{Console, print_error},
        json_lines,
        signals::Signals,
    },
};

/// The size of the longest message: the largest prompt, with its images.
const MAX_MESSAGE_BYTES: usize = 96 << 20;
/// How much output may be unwritten before events are left unread.
const EVENT_BACKLOG_BYTES: usize = 1 << 20;
/// How much output may be unwritten before the editor's messages are left unread. It is far more,
/// so that a cancel gets through while the editor is behind.
const INPUT_BACKLOG_BYTES: usize = 64 << 20;

/// The editor's reply to a request. It has no result if the editor has reported an error.
pub struct Reply {
    pub request: i64,
    pub result: Option<Value>,
}

pub struct Connection {
    outbox: mpsc::UnboundedSender<String>,
    /// How many bytes are in the outbox.
    backlog: watch::Sender<usize>,
    signals: Signals,
    last_request: Cell<i64>,
    /// Where the reply to each of this side's requests goes.
    awaited: RefCell<HashMap<i64, mpsc::UnboundedSender<Reply>>>,
    /// The tokens of the editor's requests that have no response yet.
    unanswered: RefCell<HashMap<RawJsonRpcId, CancellationToken>>,
}

/// Answers one of the editor's requests.
pub struct Responder {
    connection: Rc<Connection>,
    id: RawJsonRpcId,
    /// Is cancelled when the editor no longer wants the work.
    pub token: CancellationToken,
}

impl Connection {
    /// Also returns the task that writes. It ends once the connection is dropped and all is written.
    pub fn open(console: &Console, signals: &Signals) -> (Rc<Self>, JoinHandle<()>) {
        let (outbox, mut lines) = mpsc::unbounded_channel::<String>();
        let backlog = watch::Sender::new(0);
        let (console, unwritten) = (console.clone(), backlog.clone());
        let writer = tokio::spawn(async move {
            while let Some(line) = lines.recv().await {
                let length = line.len();
                console.out(line).await;
                unwritten.send_modify(|bytes| *bytes -= length);
            }
        });

        let connection = Self {
            outbox,
            backlog,
            signals: signals.clone(),
            last_request: Cell::new(0),
            awaited: RefCell::default(),
            unanswered: RefCell::default(),
        };
        (Rc::new(connection), writer)
    }

    /// Waits until another event may be turned into messages.
    pub async fn room_for_event(&self) {
        self.backlog_within(EVENT_BACKLOG_BYTES).await;
    }

    /// Waits until another of the editor's messages may be read.
    pub async fn room_for_input(&self) {
        self.backlog_within(INPUT_BACKLOG_BYTES).await;
    }

    /// Nothing waits for an editor that has gone.
    async fn backlog_within(&self, limit: usize) {
        let mut backlog = self.backlog.subscribe();
        let has_room = async { backlog.wait_for(|bytes| *bytes <= limit).await.is_ok() };
        let _ = self.signals.unless_raised(has_room).await;
    }

    pub fn notify(&self, notification: impl JsonRpcNotification) {
        self.send(notification.to_untyped_message().and_then(|message| {
            let (method, params) = message.into_parts();
            RawJsonRpcMessage::notification(method, params)
        }));
    }

    /// Sends a request, and returns its id. Its reply goes to `replies`, unless it is withdrawn.
    pub fn request(
        &self,
        request: impl JsonRpcRequest,
        replies: &mpsc::UnboundedSender<Reply>,
    ) -> i64 {
        let id = self.last_request.get() + 1;
        self.last_request.set(id);
        self.awaited.borrow_mut().insert(id, replies.clone());
        self.send(request.to_untyped_message().and_then(|message| {
            let (method, params) = message.into_parts();
            RawJsonRpcMessage::request(method, params, id)
        }));
        id
    }

    /// Tells the editor that a request needs no reply any more.
    pub fn withdraw(&self, request: i64) {
        if self.awaited.borrow_mut().remove(&request).is_some() {
            self.notify(CancelRequestNotification::new(RequestId::Number(request)));
        }
    }

    /// Passes the editor's reply on to whoever waits for it.
    pub fn route_reply(&self, response: RawJsonRpcResponse) {
        let (id, result) = match response {
            RawJsonRpcResponse::Result { id, result } => (id, Some(result)),
            RawJsonRpcResponse::Error { id, .. } => (id, None),
        };
        if let RawJsonRpcId::Number(request) = id
            && let Some(replies) = self.awaited.borrow_mut().remove(&request)
        {
            let _ = replies.send(Reply { request, result });
        }
    }

    /// Takes on one of the editor's requests, whose work `token` cancels.
    pub fn accept(self: &Rc<Self>, id: RawJsonRpcId, token: CancellationToken) -> Responder {
        self.unanswered.borrow_mut().insert(id.clone(), token.clone());
        Responder { connection: self.clone(), id, token }
    }

    /// Cancels the work for one of the editor's requests.
    pub fn cancel(&self, id: &RawJsonRpcId) {
        if let Some(token) = self.unanswered.borrow().get(id) {
            token.cancel();
        }
    }

    pub fn respond(&self, id: RawJsonRpcId, result: Result<Value, Error>) {
        self.send(Ok(RawJsonRpcMessage::response(id, result)));
    }

    fn send(&self, message: Result<RawJsonRpcMessage, Error>) {
        if self.signals.current().is_some() && *self.backlog.borrow() > INPUT_BACKLOG_BYTES {
            return;
        }
        match message.and_then(|message| TransportFrame::Single(message).to_json()) {
            Ok(json) => {
                let line = json + "\n";
                self.backlog.send_modify(|bytes| *bytes += line.len());
                let _ = self.outbox.send(line);
            }
            Err(error) => print_error(&format!("a message to the editor is left out: {error}")),
        }
    }
}

impl Responder {
    pub fn respond(self, result: Result<impl Serialize, Error>) {
        let json = result
            .and_then(|result| serde_json::to_value(result).map_err(Error::into_internal_error));
        self.connection.unanswered.borrow_mut().remove(&self.id);
        self.connection.respond(self.id, json);
    }

    pub fn fail(self, error: Error) {
        self.respond(Err::<Value, _>(error));
    }
}

/// Reads the editor's messages. A line that is none comes as the error that answers it.
pub fn read_messages() -> mpsc::Receiver<Result<RawJsonRpcMessage, Error>> {
    json_lines::read(MAX_MESSAGE_BYTES, |line| {
        let Some(line) = line else {
            let limit = MAX_MESSAGE_BYTES >> 20;
            let message = format!("the message is over the limit of {limit} MiB; attach less");
            return Err(Error::new(ErrorCode::INVALID_REQUEST, message));
        };
        match TransportFrame::parse_json(&repair_unicode(line)) {
            TransportFrame::Single(message) => Ok(message),
            TransportFrame::Malformed { error, .. } => Err(without_echo(error)),
            _ => Err(Error::invalid_request()),
        }
    })
}

/// Moves the cause of a parser's error into its message, and drops its copy of the input. That may
/// be huge or hold secrets, and editors log errors.
pub fn without_echo(error: Error) -> Error {
    match error.data.as_ref().and_then(|data| data["error"].as_str()) {
        Some(cause) => Error::new(error.code, format!("{}: {cause:.200}", error.message)),
        None => Error::new(error.code, error.message),
    }
}

pub fn invalid_params(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, message)
}

/// Returns an error whose message the editor can show as it is.
pub fn failure(error: impl Into<CliError>) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, error.into().message)
}
