//! A mock model server on loopback, and builders for its responses.
//!
//! The free functions build responses and chunks in the Chat Completions format.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use haltable::model::{Anthropic, ModelBuilder, OpenAi};
use serde_json::{Value, json};

use super::{KEY, TEST_TIMEOUT};

/// An HTTP response for the [`Server`] to send.
#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pub end: End,
}

/// What happens to the connection after the body has been sent.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Clean,
    /// The connection breaks.
    Drop,
    /// The connection stays open, and silent, until the client closes it.
    Hold,
}

impl Response {
    pub fn raw(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), end: End::Clean }
    }

    /// A stream of server-sent events. A JSON string is sent as it is, without quotes.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let data = events
            .into_iter()
            .map(|event| event.as_str().map_or_else(|| event.to_string(), String::from));
        Self::raw(200, data.map(|data| format!("data: {data}\n\n")).collect::<String>())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Sets how the connection ends.
    pub fn then(self, end: End) -> Self {
        Self { end, ..self }
    }
}

/// A chunk with this delta.
pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

/// A chunk with this finish reason.
pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

/// A chunk with these token counts.
pub fn usage(input: u64, output: u64) -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}})
}

/// A chunk with one fragment of a tool call.
pub fn fragment(fragment: Value) -> Value {
    delta(json!({"tool_calls": [fragment]}))
}

/// The marker that ends a stream.
pub fn done() -> Value {
    json!("[DONE]")
}

/// A complete reply with this text.
pub fn text_reply(text: &str) -> Response {
    Response::events([delta(json!({"content": text})), finish("stop"), usage(10, 2), done()])
}

/// A complete reply that makes these calls, each given as a tool's name and its arguments.
pub fn call_reply(calls: &[(&str, Value)]) -> Response {
    let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        fragment(json!({"index": index, "id": format!("call_{index}"), "function": function}))
    });
    Response::events(calls.chain([finish("tool_calls"), usage(10, 2), done()]))
}

/// An HTTP error with this status and message.
pub fn error_reply(status: u16, message: &str) -> Response {
    Response::raw(status, json!({"error": {"message": message}}).to_string())
}

/// A call of `eval_tool` that runs this shell code, for [`call_reply`].
pub fn shell(code: &str) -> (&'static str, Value) {
    ("eval_tool", json!({"action": "shell", "code": code}))
}

/// Runs a prompt that starts with `$ `, and otherwise says "Done.".
pub fn obey(request: &Value) -> Option<Response> {
    let last = request["messages"].as_array()?.last()?;
    Some(match last["content"].as_str()?.strip_prefix("$ ").filter(|_| last["role"] == "user") {
        Some(code) => call_reply(&[shell(code)]),
        None => text_reply("Done."),
    })
}

/// A request that the [`Server`] has received.
#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    pub bytes: Vec<u8>,
}

/// A mock model server, which records the requests that it receives.
pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
    hung_up: mpsc::Receiver<()>,
}

type Respond = dyn FnMut(&Value) -> Option<Response> + Send;

struct State {
    respond: Box<Respond>,
    requests: Vec<Request>,
    pages: HashMap<String, Value>,
}

impl Server {
    /// Starts a server that sends these responses in order. Any further request gets a 400.
    pub fn new(responses: impl IntoIterator<Item = Response>) -> Self {
        let mut responses: VecDeque<_> = responses.into_iter().collect();
        Self::from_fn(move |_| responses.pop_front())
    }

    /// Starts a server that chooses each response from the request's body, for agents whose
    /// requests come in no fixed order.
    pub fn from_fn(respond: impl FnMut(&Value) -> Option<Response> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            respond: Box::new(respond),
            requests: Vec::new(),
            pages: HashMap::new(),
        }));
        let (hang_up, hung_up) = mpsc::channel();
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                let hang_up = hang_up.clone();
                thread::spawn(move || serve(stream, &state, &hang_up));
            }
        });
        Self { url, state, hung_up }
    }

    pub fn openai(&self) -> ModelBuilder<OpenAi> {
        OpenAi::builder("m").base_url(&self.url).api_key(KEY)
    }

    pub fn anthropic(&self) -> ModelBuilder<Anthropic> {
        Anthropic::builder("m").base_url(&self.url).api_key(KEY)
    }

    /// Serves `page` for a GET of this path. Such a request is not recorded, and uses up no
    /// response.
    pub fn with_page(self, path: &str, page: Value) -> Self {
        self.state.lock().unwrap().pages.insert(path.into(), page);
        self
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The content of each message of this role in the latest request.
    pub fn last_messages(&self, role: &str) -> Vec<String> {
        let request = self.requests().pop().expect("no request was made");
        let messages = request.body["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap_or_default().into()).collect()
    }

    /// Waits until the client has closed a connection that [`End::Hold`] kept open.
    pub fn wait_for_hang_up(&self) {
        self.hung_up.recv_timeout(TEST_TIMEOUT).expect("the connection is still open");
    }
}

fn serve(
    mut stream: TcpStream,
    state: &Mutex<State>,
    hang_up: &mpsc::Sender<()>,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let response = {
        let mut state = state.lock().unwrap();
        if let Some(path) = head.strip_prefix("get ").and_then(|rest| rest.split(' ').next()) {
            state.pages.get(path).map_or_else(
                || error_reply(404, "no such page"),
                |page| Response::raw(200, page.to_string()),
            )
        } else {
            let request = Request {
                head,
                body: serde_json::from_slice(&body).unwrap_or_default(),
                bytes: body,
            };
            let response = (state.respond)(&request.body);
            state.requests.push(request);
            response.unwrap_or_else(|| error_reply(400, "this request should not have been made"))
        }
    };

    let headers: String =
        response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    write!(
        stream,
        "HTTP/1.1 {} X\r\n{headers}connection: close\r\ntransfer-encoding: chunked\r\n\r\n",
        response.status
    )?;
    // A small body goes in pieces that split its lines and its characters.
    for piece in response.body.chunks(if response.body.len() < 4096 { 7 } else { 1 << 16 }) {
        stream
            .write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
    }
    match response.end {
        End::Clean => stream.write_all(b"0\r\n\r\n")?,
        End::Drop => {}
        End::Hold => {
            let _ = reader.read(&mut [0]);
            let _ = hang_up.send(());
        }
    }
    Ok(())
}
