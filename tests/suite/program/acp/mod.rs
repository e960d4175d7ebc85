//! `haltable acp`, driven as an editor drives it.

mod calls;
mod content;
mod protocol;
mod questions;
mod sdk;
mod sessions;
mod stopping;

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::{program::*, server::*, tree::ProcessTree};

/// An editor that speaks raw JSON-RPC, with one session.
struct Editor {
    agent: PipedChild,
    session: Value,
    last_id: i64,
    /// All that the agent has sent, as far as it has been read.
    received: Vec<Value>,
}

impl Editor {
    /// Starts the agent with these options, and opens a new session in the root.
    fn start(home: &TestHome, server: &Server, options: &[&str]) -> Self {
        let mut editor = Self::connect(agent(home, server, options), json!({}));
        editor.open(&home.root(), json!([]));
        editor
    }

    /// Starts the agent again, and loads a session.
    fn load(home: &TestHome, server: &Server, session: &Value) -> Self {
        let mut editor = Self::connect(agent(home, server, &[]), json!({}));
        editor.session = session.clone();
        let params = json!({"sessionId": session, "cwd": home.root(), "mcpServers": []});
        assert_eq!(editor.call("session/load", params)["result"], json!({}));
        editor
    }

    fn uninitialized(command: Command) -> Self {
        let agent = PipedChild::start(command);
        Self { agent, session: Value::Null, last_id: 0, received: Vec::new() }
    }

    fn connect(command: Command, capabilities: Value) -> Self {
        let mut editor = Self::uninitialized(command);
        let params = json!({"protocolVersion": 1, "clientCapabilities": capabilities});
        assert_eq!(editor.call("initialize", params)["result"]["protocolVersion"], 1);
        editor
    }

    /// Opens a new session, to which the later prompts go.
    fn open(&mut self, cwd: &Path, servers: Value) {
        let response = self.call("session/new", json!({"cwd": cwd, "mcpServers": servers}));
        self.session = response["result"]["sessionId"].clone();
        assert!(self.session.is_string(), "{response}");
    }

    fn request(&mut self, method: &str, params: Value) -> i64 {
        self.last_id += 1;
        let id = self.last_id;
        self.agent.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.response(id)
    }

    fn response(&mut self, id: i64) -> Value {
        let is_response = |message: &Value| message["id"] == id && message["method"].is_null();
        let earlier = self.received.iter().find(|message| is_response(message)).cloned();
        earlier.unwrap_or_else(|| self.next(is_response))
    }

    /// Reads up to the next message of the wanted kind.
    fn next(&mut self, mut is_wanted: impl FnMut(&Value) -> bool) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.agent.line()).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            self.received.push(message.clone());
            if is_wanted(&message) {
                return message;
            }
        }
    }

    fn prompt_with(&mut self, blocks: Value) -> i64 {
        self.request("session/prompt", json!({"sessionId": self.session, "prompt": blocks}))
    }

    fn prompt(&mut self, text: &str) -> i64 {
        self.prompt_with(json!([{"type": "text", "text": text}]))
    }

    fn stop_reason(&mut self, turn: i64) -> Value {
        let response = self.response(turn);
        assert!(response["error"].is_null(), "{response}");
        response["result"]["stopReason"].clone()
    }

    /// Takes a turn that ends normally, and returns what the agent has said in it.
    fn turn(&mut self, text: &str) -> String {
        let said = self.said().len();
        let turn = self.prompt(text);
        assert_eq!(self.stop_reason(turn), "end_turn");
        self.said()[said..].trim().into()
    }

    fn cancel(&mut self) {
        let params = json!({"sessionId": self.session});
        self.agent.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params}));
    }

    fn permission_request(&mut self) -> Value {
        self.next(|message| message["method"] == "session/request_permission")
    }

    fn reply(&mut self, request: &Value, result: Value) {
        self.agent.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }

    fn select(&mut self, request: &Value, option: &str) {
        self.reply(request, json!({"outcome": {"outcome": "selected", "optionId": option}}));
    }

    /// Waits until the agent says this.
    fn hear(&mut self, part: &str) {
        while !self.said().contains(part) {
            self.next(|_| true);
        }
    }

    /// Waits until a call shows that it has started all processes of `TREE_SCRIPT`.
    fn tree(&mut self) -> ProcessTree {
        let output = |message: &Value| shown_text(&message["params"]["update"]);
        let update = self.next(|message| output(message).matches("pid=").count() == 3);
        let mut tree = ProcessTree::default();
        assert!(tree.track(&output(&update)));
        tree
    }

    fn updates(&self, kind: &str) -> Vec<&Value> {
        let updates = self.received.iter().map(|message| &message["params"]["update"]);
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    fn chunks(&self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|chunk| chunk["content"]["text"].as_str()).collect()
    }

    fn said(&self) -> String {
        self.chunks("agent_message_chunk")
    }

    /// Returns each call as the editor would show it now, with its updates applied.
    fn calls(&self) -> Vec<Value> {
        let mut calls: Vec<Value> = self.updates("tool_call").into_iter().cloned().collect();
        for update in self.updates("tool_call_update") {
            let call = calls.iter_mut().find(|call| call["toolCallId"] == update["toolCallId"]);
            let call = call.unwrap().as_object_mut().unwrap();
            call.extend(update.as_object().unwrap().clone());
        }
        calls
    }
}

/// The command for an agent that is started outside the root, as an editor may start it.
fn agent(home: &TestHome, server: &Server, options: &[&str]) -> Command {
    let mut command = home.haltable_with(server, &["acp"]);
    command.args(options).current_dir(home.path());
    command
}

/// Returns the text at the start of a call's content.
fn shown_text(call: &Value) -> String {
    call["content"][0]["content"]["text"].as_str().unwrap_or_default().into()
}

fn write_file(path: &str, text: &str) -> (&'static str, Value) {
    ("disk_tool", json!({"action": "file_write", "path": path, "text": text}))
}
