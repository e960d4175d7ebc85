//! The Chrome DevTools Protocol (CDP) over a pipe: JSON messages, each terminated by a NUL byte.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
};

use crate::browser::error::{BrowserError, ErrorCode};

/// The session ID that addresses the browser itself, rather than a page.
pub(super) const BROWSER_SESSION: &str = "";
/// Longer messages are skipped. The results of the script stay below this size.
const MAX_MESSAGE_BYTES: u64 = 128 << 20;
const OUTBOX_CAPACITY: usize = 4096;

type CdpResult = Result<Value, BrowserError>;
/// A callback that is given the method and the parameters of each event.
type Listener = Arc<dyn Fn(&CdpConnection, &str, &Value) + Send + Sync>;

/// A handle to the connection with the browser. Clones share the connection.
#[derive(Clone)]
pub(super) struct CdpConnection {
    outbox: mpsc::Sender<String>,
    /// The state is `None` once the connection has closed.
    state: Arc<Mutex<Option<ConnectionState>>>,
}

#[derive(Default)]
struct ConnectionState {
    last_id: u64,
    /// The commands that await a reply, by their IDs.
    pending: HashMap<u64, PendingCommand>,
    /// The listener of each session, and of each browser context.
    listeners: HashMap<String, Listener>,
}

struct PendingCommand {
    session: String,
    reply: oneshot::Sender<CdpResult>,
}

/// The reply to a command if it has an `id`, and otherwise an event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IncomingMessage<'a> {
    id: Option<u64>,
    #[serde(default)]
    session_id: &'a str,
    #[serde(default)]
    method: &'a str,
    #[serde(borrow, alias = "params")]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl CdpConnection {
    /// Returns the connection, and a future that drives it until the browser closes the pipe.
    pub fn new(mut input: ChildStdin, output: ChildStdout) -> (Self, impl Future<Output = ()>) {
        let (outbox, mut queue) = mpsc::channel::<String>(OUTBOX_CAPACITY);
        let connection =
            Self { outbox, state: Arc::new(Mutex::new(Some(ConnectionState::default()))) };

        let write = async move {
            while let Some(message) = queue.recv().await
                && input.write_all(message.as_bytes()).await.is_ok()
            {}
        };
        let reader = connection.clone();
        let serve = async move {
            tokio::select! {
                () = write => {}
                () = reader.read(BufReader::with_capacity(1 << 16, output)) => {}
            }
            reader.close();
        };
        (connection, serve)
    }

    /// Sends a command at once, even if the returned future is never awaited.
    pub fn call(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = CdpResult> + Send + use<> {
        let (reply, receiver) = oneshot::channel();
        if let Some(state) = &mut *self.state.lock() {
            state.last_id += 1;
            let mut message = json!({"id": state.last_id, "method": method, "params": params});
            if session != BROWSER_SESSION {
                message["sessionId"] = session.into();
            }
            if self.outbox.try_send(format!("{message}\0")).is_ok() {
                state
                    .pending
                    .insert(state.last_id, PendingCommand { session: session.into(), reply });
            }
        }

        async {
            let message = "The browser or its page has crashed. The next visit starts it again.";
            receiver.await.unwrap_or_else(|_| Err(BrowserError::new(ErrorCode::Crashed, message)))
        }
    }

    /// Calls `listener` for each event of a session, in order with its replies. It must not block.
    pub fn listen(
        &self,
        session: &str,
        listener: impl Fn(&Self, &str, &Value) + Send + Sync + 'static,
    ) {
        if let Some(state) = &mut *self.state.lock() {
            state.listeners.insert(session.into(), Arc::new(listener));
        }
    }

    /// Hands an event to the listener of a session or a context, and returns whether there is one.
    pub fn notify(&self, session: &str, method: &str, event: &Value) -> bool {
        // The listener may send commands, so it is called without the lock.
        let listener =
            self.state.lock().as_ref().and_then(|state| state.listeners.get(session).cloned());
        listener.map(|listener| listener(self, method, event)).is_some()
    }

    /// Whether the connection is open, and the session still has its listener.
    pub fn is_listening_to(&self, session: &str) -> bool {
        self.state.lock().as_ref().is_some_and(|state| state.listeners.contains_key(session))
    }

    /// Removes a session's listener, and fails its pending commands.
    pub fn remove_session(&self, session: &str) {
        if let Some(state) = &mut *self.state.lock() {
            state.listeners.remove(session);
            state.pending.retain(|_, command| command.session != session);
        }
    }

    /// Fails all pending commands, and all later ones.
    pub fn close(&self) {
        self.state.lock().take();
    }

    async fn read(&self, mut output: BufReader<ChildStdout>) {
        // This is set while the rest of a message that is too long is being skipped.
        let mut is_skipping = false;
        loop {
            let mut message = Vec::new();
            let mut limited = (&mut output).take(MAX_MESSAGE_BYTES);
            let Ok(1..) = limited.read_until(0, &mut message).await else { return };

            let is_terminated = message.pop() == Some(0);
            if is_terminated
                && !is_skipping
                && let Ok(message) = serde_json::from_slice(&message)
            {
                self.dispatch(message);
            }
            is_skipping = !is_terminated;
        }
    }

    /// Hands a reply to the command that awaits it, or an event to its session's listener.
    fn dispatch(&self, message: IncomingMessage<'_>) {
        let IncomingMessage { id, session_id, method, result, error } = message;
        // A page can put half a surrogate pair into an event. The event must still be delivered,
        // so a body that does not parse becomes null.
        let body = result.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();

        let mut guard = self.state.lock();
        let Some(state) = &mut *guard else { return };
        if let Some(command) = id.and_then(|id| state.pending.remove(&id)) {
            let _ = command.reply.send(match error {
                None => Ok(body),
                Some(error) => {
                    let reason = error["message"].as_str().unwrap_or_default();
                    Err(BrowserError::new(
                        ErrorCode::Crashed,
                        format!("The browser failed: {reason}."),
                    ))
                }
            });
        } else {
            drop(guard);
            self.notify(session_id, method, &body);
        }
    }
}

/// Returns a string of a message, or an empty one if it is missing.
pub(super) fn string_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
