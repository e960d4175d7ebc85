//! AG-UI. The official Python types check every stream that is read to its end.

mod access;
mod front_end_tools;
mod history;
mod interrupts;
mod leaving;
mod streams;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering},
};

use haltable::{
    Rule,
    model::{Message, Reply, Role},
};

use super::*;
use crate::support::{
    assert_has,
    fixtures::fixture,
    probe::Log,
    program::{PipedChild, cached_python},
};

/// A page that holds one thread's messages, as CopilotKit does.
pub(super) struct FrontEnd {
    pub client: Client,
    path: &'static str,
    /// What each request has, beside its messages.
    pub input: Value,
    messages: Vec<Value>,
    checker: PipedChild,
}

/// The events of one request.
pub(super) struct Events(Vec<Value>);

impl FrontEnd {
    fn new(client: &Client) -> Self {
        Self::at(client, "/v1/ag-ui/main")
    }

    pub fn at(client: &Client, path: &'static str) -> Self {
        let mut python = Command::new(cached_python("haltable-client-sdks"));
        python.arg(fixture("ag_ui/check_stream.py"));
        Self {
            client: client.clone(),
            path,
            input: json!({"threadId": "a thread/é\0", "state": {}, "forwardedProps": {}}),
            messages: Vec::new(),
            checker: PipedChild::start(python),
        }
    }

    fn add(&mut self, mut message: Value) {
        message["id"] = json!(unique_id());
        self.messages.push(message);
    }

    pub fn body(&self, resume: Value) -> Value {
        let mut body = self.input.clone();
        body["runId"] = json!(unique_id());
        body["messages"] = json!(self.messages);
        body["resume"] = resume;
        body
    }

    pub async fn open(&self, body: &Value) -> Stream {
        Stream::to(self.client.request(Method::POST, self.path).json(body)).await
    }

    /// Reads the rest of a stream, checks all of it, and takes the messages that it leaves.
    async fn finish(&mut self, body: &Value, mut events: Vec<Value>, mut rest: Stream) -> Events {
        while let Some(event) = rest.next().await {
            events.push(event);
        }
        self.checker.send(json!({"input": body, "events": events}));
        let verdict: Value = serde_json::from_str(&self.checker.line()).unwrap();
        assert!(verdict["fault"].is_null(), "{}", verdict["fault"].as_str().unwrap());
        self.messages = verdict["messages"].as_array().unwrap().clone();
        Events(events)
    }

    async fn send(&mut self, body: &Value) -> Events {
        let stream = self.open(body).await;
        self.finish(body, Vec::new(), stream).await
    }

    /// Sends the messages as they are.
    pub async fn run(&mut self) -> Events {
        self.resume(Value::Null).await
    }

    pub async fn resume(&mut self, entries: Value) -> Events {
        self.send(&self.body(entries)).await
    }

    pub async fn say(&mut self, text: impl ToString) -> Events {
        self.add(user(text));
        self.run().await
    }

    /// Says something, and reads the events up to the first of this type.
    async fn begin(&mut self, text: impl ToString, kind: &str) -> (Value, Vec<Value>, Stream) {
        self.add(user(text));
        let body = self.body(Value::Null);
        let mut stream = self.open(&body).await;
        (body, stream.until(kind).await, stream)
    }

    pub fn answer(&mut self, call: &Value, content: &str) {
        self.add(json!({"role": "tool", "toolCallId": call, "content": content}));
    }

    async fn refused(&self, resume: Value) -> Answer {
        self.client.post(self.path, self.body(resume)).await
    }

    /// The text of each message of this role that has any.
    fn texts(&self, role: &str) -> Vec<&str> {
        let messages = self.messages.iter().filter(|message| message["role"] == role);
        messages.filter_map(|message| message["content"].as_str()).collect()
    }
}

impl Events {
    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["type"] == kind).collect()
    }

    fn last(&self) -> &Value {
        self.0.last().unwrap()
    }

    fn outcome(&self) -> &str {
        self.last()["outcome"]["type"].as_str().unwrap_or_else(|| panic!("{}", self.last()))
    }

    pub fn text(&self) -> String {
        let deltas = self.all("TEXT_MESSAGE_CONTENT").into_iter();
        deltas.map(|event| event["delta"].as_str().unwrap()).collect()
    }

    fn statuses(&self) -> Vec<&str> {
        let results = self.all("TOOL_CALL_RESULT").into_iter();
        results.map(|event| event["metadata"]["status"].as_str().unwrap()).collect()
    }

    pub fn interrupts(&self) -> &[Value] {
        self.last()["outcome"]["interrupts"].as_array().unwrap_or_else(|| panic!("{}", self.last()))
    }

    pub fn pending(&self) -> &[Value] {
        let pending = self.last()["outcome"]["pendingToolCallIds"].as_array();
        pending.unwrap_or_else(|| panic!("{}", self.last()))
    }

    pub fn session(&self) -> String {
        session_of(&self.0)
    }
}

fn session_of(events: &[Value]) -> String {
    format!("/v1/sessions/{}", events[0]["metadata"]["session"].as_str().unwrap())
}

fn unique_id() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("id-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

fn user(text: impl ToString) -> Value {
    json!({"role": "user", "content": text.to_string()})
}

fn resolved(interrupt: &Value, payload: Value) -> Value {
    json!({"interruptId": interrupt["id"], "status": "resolved", "payload": payload})
}

pub(super) fn approved(interrupt: &Value) -> Value {
    resolved(interrupt, json!({"approved": true}))
}

/// An agent with the probe, whose model takes these turns.
fn scripted(turns: impl IntoIterator<Item = Turn>) -> (AgentBuilder, ScriptedModel, Log) {
    let (model, log) = (ScriptedModel::new(turns), Log::default());
    let agent = Agent::builder(model.clone()).tool(probe()).value(log.clone());
    (agent.approve_by_command(), model, log)
}

/// The texts of this role in the model's latest request.
fn told(model: &ScriptedModel, role: Role) -> Vec<String> {
    let messages = model.requests().pop().unwrap();
    messages.iter().filter(|message| message.role() == role).map(Message::text).collect()
}

async fn serve(store: &MemoryStore, agent: &AgentBuilder) -> (Service, Client) {
    let service = builder(store, agent.clone()).build().unwrap();
    let client = host(service.router()).await;
    (service, client)
}
