//! The HTTP service.

mod access;
mod ag_ui;
mod client_tools;
mod cluster;
mod console;
mod fairness;
mod limits;
mod many;
mod operation;
mod policy;
mod replay;
mod routes;
mod standing;
mod streams;
mod undo;

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use haltable::{
    Agent, AgentBuilder, Runtime,
    model::{ScriptedModel, Turn},
    store::MemoryStore,
};
use haltable_agents::service::{Service, ServiceBuilder, User};
use reqwest::{Method, Response, header::HeaderMap};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::timeout};

use crate::support::{
    TEST_TIMEOUT,
    probe::{batch, probe},
    program::ChildGuard,
};

const NO_SESSION: &str = "00000000-0000-7000-8000-000000000000";

fn token(user: &str) -> String {
    format!("token-of-{user}-5d81c07e")
}

/// It calls the probe with a prompt that is a JSON array, and otherwise says "Done.".
fn prober() -> AgentBuilder {
    let model = ScriptedModel::from_fn(|request| {
        match serde_json::from_str(&request.messages.last().unwrap().text()) {
            Ok(calls @ Value::Array(_)) => batch("probe", calls),
            _ => Turn::text("Done."),
        }
    });
    Agent::builder(model).tool(probe()).approve_by_command()
}

/// A service for ann, bob, and mia, who is a manager and an operator.
fn builder(store: &MemoryStore, agent: AgentBuilder) -> ServiceBuilder {
    let users =
        [User::new("ann"), User::new("bob"), User::new("mia").role("manager").role("operator")];
    let service = Service::builder(Runtime::with_store(store.clone()));
    let service = service.agent("main", "Helps.", move |_| Ok(agent.clone()));
    users.into_iter().fold(service, |service, user| service.token(&token(&user.name), user))
}

/// Ann's client of a router in this process.
async fn host(router: axum::Router) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&listener.local_addr().unwrap().to_string(), &token("ann"));
    tokio::spawn(axum::serve(listener, router).into_future());
    client
}

async fn start(agent: AgentBuilder) -> Client {
    host(builder(&MemoryStore::default(), agent).build().unwrap().router()).await
}

/// `haltable serve` or `worker`, on a free port.
struct Served {
    program: ChildGuard,
    address: String,
    log: mpsc::Receiver<Value>,
}

impl Served {
    fn start(mut command: Command) -> Self {
        command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut program = ChildGuard(command.spawn().unwrap());
        let lines = BufReader::new(program.0.stderr.take().unwrap());
        let (sender, log) = mpsc::channel();
        let parse = |line: String| serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}"));
        thread::spawn(move || {
            // The note about a server that needs a sign-in comes before the log starts.
            let lines = lines.lines().map_while(Result::ok);
            lines
                .skip_while(|line| line.contains("who sign in"))
                .try_for_each(|line| sender.send(parse(line)))
        });
        let mut served = Self { program, address: String::new(), log };
        let first = served.log.recv_timeout(TEST_TIMEOUT).unwrap();
        served.address = first["address"].as_str().unwrap_or_else(|| panic!("{first}")).into();
        served
    }

    /// The next line of the log with this message.
    fn logged(&self, message: &str) -> Value {
        let mut lines = std::iter::repeat_with(|| self.log.recv_timeout(TEST_TIMEOUT).unwrap());
        lines.find(|line: &Value| line["message"] == message).unwrap()
    }
}

#[derive(Clone)]
struct Client {
    url: String,
    token: String,
    http: reqwest::Client,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

/// A session's events.
struct Stream {
    response: Response,
    unread: Vec<u8>,
    /// The id of the last one.
    id: String,
}

impl Client {
    fn new(address: &str, token: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url: format!("http://{address}"), token: token.into(), http }
    }

    fn of(&self, user: &str) -> Self {
        Self { token: token(user), ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body)).await
    }

    /// The path of a new session.
    async fn session_with(&self, body: Value) -> String {
        let answer = self.post("/v1/sessions", body).await;
        assert_eq!(answer.status, 201, "{}", answer.body);
        format!("/v1/sessions/{}", answer.body["id"].as_str().unwrap())
    }

    async fn session(&self) -> String {
        self.session_with(json!({})).await
    }

    async fn command(&self, session: &str, command: Value) -> Answer {
        self.post(&format!("{session}/commands"), command).await
    }

    async fn send(&self, session: &str, command: Value) {
        let answer = self.command(session, command).await;
        assert_eq!(answer.status, 202, "{}", answer.body);
    }

    /// A new session with a run, and its events.
    async fn run(&self, text: impl ToString) -> (String, Stream) {
        let session = self.session().await;
        self.send(&session, prompt(text)).await;
        let events = self.events(&session, "").await;
        (session, events)
    }

    async fn events(&self, session: &str, after: &str) -> Stream {
        let request = self.request(Method::GET, &format!("{session}/events"));
        Stream::to(request.header("Last-Event-ID", after)).await
    }
}

fn prompt(text: impl ToString) -> Value {
    json!({"type": "prompt", "text": text.to_string()})
}

impl Answer {
    async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.unwrap();
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) }
    }

    fn refusal(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or_default())
    }
}

impl Stream {
    async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap().error_for_status().unwrap();
        Self { response, unread: Vec::new(), id: String::new() }
    }

    async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else {
                let chunk = timeout(TEST_TIMEOUT, self.response.chunk()).await.unwrap();
                self.unread.extend(chunk.ok()??);
                continue;
            };
            match String::from_utf8(self.unread.drain(..=end).collect()).unwrap().split_once(": ") {
                Some(("id", id)) => self.id = id.trim().into(),
                Some(("data", data)) => return Some(serde_json::from_str(data).unwrap()),
                _ => {}
            }
        }
    }

    /// The events up to the next of this type, which is the last.
    async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while events.last().is_none_or(|last: &Value| last["type"] != kind) {
            events.push(self.next().await.unwrap_or_else(|| panic!("no {kind} after {events:?}")));
        }
        events
    }

    async fn event(&mut self, kind: &str) -> Value {
        self.until(kind).await.pop().unwrap()
    }
}
