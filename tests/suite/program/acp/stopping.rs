//! The stop button, and an editor that goes or falls behind.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Stdio},
};

use rustix::process::Signal;

use super::*;
use crate::support::{assert_has, tree::TREE_SCRIPT};

#[test]
fn a_cancel_is_answered_once_the_processes_are_gone() {
    let stubborn = call_reply(&[shell(&format!("trap '' TERM\n{TREE_SCRIPT}"))]);
    let (home, server) = (TestHome::new(), Server::new([stubborn, text_reply("Still here.")]));
    let mut editor = Editor::start(&home, &server, &["--yes"]);
    let turn = editor.prompt("Go.");
    let tree = editor.tree();
    let queued = editor.prompt("And then.");

    editor.cancel();
    let next = editor.prompt("Hello?");
    assert_eq!((editor.stop_reason(turn), tree.alive()), (json!("cancelled"), 0));
    assert_eq!(editor.calls()[0]["status"], "failed");
    assert_eq!(editor.stop_reason(queued), "cancelled");
    assert_eq!(editor.stop_reason(next), "end_turn");
    assert_eq!(server.last_messages("user"), ["Go.", "Hello?"]);
}

#[test]
fn a_cancel_right_behind_its_prompt_is_never_missed() {
    let home = TestHome::new();
    let server = Server::from_fn(|_| Some(Response::events([]).then(End::Hold)));
    let mut editor = Editor::start(&home, &server, &[]);
    for round in 0..20 {
        let turn = editor.prompt("Go.");
        if round % 2 == 0 {
            editor.cancel();
        } else {
            let params = json!({"requestId": turn});
            editor
                .agent
                .send(json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": params}));
        }
        assert_eq!(editor.stop_reason(turn), "cancelled");
    }
}

#[test]
fn a_cancel_during_a_permission_request_runs_nothing() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::start(&home, &server, &[]);

    let turn = editor.prompt("$ touch one");
    let request = editor.permission_request();
    editor.cancel();
    editor.select(&request, "allow_once");
    assert_eq!(editor.stop_reason(turn), "cancelled");

    let turn = editor.prompt("$ touch two");
    let request = editor.permission_request();
    editor.reply(&request, json!({"outcome": {"outcome": "cancelled"}}));
    assert_eq!(editor.stop_reason(turn), "cancelled");
    assert_eq!((home.read("one"), home.read("two"), server.requests().len()), (None, None, 2));
}

#[test]
fn all_work_stops_when_the_editor_goes() {
    for (signal, code) in [(None, 0), (Some(Signal::TERM), 143)] {
        let (home, server) = (TestHome::new(), Server::from_fn(obey));
        let mut editor = Editor::start(&home, &server, &["--yes"]);
        editor.prompt(&format!("$ {TREE_SCRIPT}"));
        let first = editor.tree();
        editor.open(&home.root(), json!([]));
        editor.prompt(&format!("$ {TREE_SCRIPT}"));
        let second = editor.tree();

        // Standard input stays open until the signal has had its effect.
        let _stdin = signal.map(|signal| {
            editor.agent.program.signal(signal);
            editor.agent.program.0.stdin.take()
        });
        assert_eq!(
            (editor.agent.program.finish(), first.alive(), second.alive()),
            (Some(code), 0, 0)
        );
    }
}

#[test]
fn closing_a_session_ends_its_background_calls() {
    let call = ("eval_tool", json!({"action": "shell", "code": TREE_SCRIPT, "background": true}));
    let (home, server) =
        (TestHome::new(), Server::new([call_reply(&[call]), text_reply("Begun.")]));
    let mut editor = Editor::start(&home, &server, &["--yes"]);
    let turn = editor.prompt("Go.");
    let tree = editor.tree();
    assert_eq!((editor.stop_reason(turn), tree.alive()), (json!("end_turn"), 3));
    assert_eq!(editor.calls()[0]["status"], "in_progress");
    assert!(editor.turn("/stop").contains("1. eval_tool shell"));

    let closed = editor.call("session/close", json!({"sessionId": editor.session}));
    assert_eq!((&closed["result"], tree.alive()), (&json!({}), 0));
    let turn = editor.prompt("Hello?");
    assert_eq!(editor.response(turn)["error"]["code"], -32002);
}

/// An editor that reads only when a test says so.
struct SlowEditor {
    agent: ChildGuard,
    stdout: BufReader<ChildStdout>,
    session: Value,
}

impl SlowEditor {
    /// Starts an agent that approves everything, and sends it a prompt with the id 3.
    fn prompt(home: &TestHome, server: &Server) -> Self {
        let mut command = agent(home, server, &["--yes"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut editor = Self { agent: ChildGuard(child), stdout, session: Value::Null };

        editor.send(json!({"id": 1, "method": "initialize", "params": {"protocolVersion": 1}}));
        let params = json!({"cwd": home.root(), "mcpServers": []});
        editor.send(json!({"id": 2, "method": "session/new", "params": params}));
        let opened = editor.messages().nth(1).unwrap();
        editor.session = opened["result"]["sessionId"].clone();
        let params =
            json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "Go."}]});
        editor.send(json!({"id": 3, "method": "session/prompt", "params": params}));
        editor
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.agent.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn messages(&mut self) -> impl Iterator<Item = Value> {
        (&mut self.stdout).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }
}

/// Has a model say far more than all buffers hold, and then start a process. Returns once that runs,
/// with the editor that has read none of it, and the text.
fn fall_behind(home: &TestHome) -> (SlowEditor, ProcessTree, String) {
    let pipe = home.path().join("pid");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let pieces: Vec<_> = (0..2000).map(|number| format!("{number:>1999}\n")).collect();
    let deltas = pieces.iter().map(|piece| delta(json!({"content": piece})));
    let (name, arguments) = shell("echo $$ > ../pid; exec sleep 600");
    let function = json!({"name": name, "arguments": arguments.to_string()});
    let call = fragment(json!({"index": 0, "id": "call_0", "function": function}));
    let ending = [call, finish("tool_calls"), usage(1, 1), done()];

    let editor = SlowEditor::prompt(home, &Server::new([Response::events(deltas.chain(ending))]));
    let tree = ProcessTree::of([fs::read_to_string(pipe).unwrap().trim().parse().unwrap()]);
    assert_eq!(tree.alive(), 1);
    (editor, tree, pieces.concat())
}

#[test]
fn an_editor_that_is_behind_can_cancel_and_misses_no_text() {
    let home = TestHome::new();
    let (mut editor, tree, text) = fall_behind(&home);
    editor.send(json!({"method": "session/cancel", "params": {"sessionId": editor.session}}));
    tree.wait_until_gone();

    let mut said = String::new();
    for message in editor.messages().take_while(|message| message["id"] != 3) {
        if message["params"]["update"]["sessionUpdate"] == "agent_message_chunk" {
            said += message["params"]["update"]["content"]["text"].as_str().unwrap();
        }
    }
    assert!(said == text, "{} bytes were sent for {}", said.len(), text.len());
}

#[test]
fn an_editor_that_reads_no_more_holds_up_no_exit() {
    for closes_stdout in [false, true] {
        let home = TestHome::new();
        let (SlowEditor { mut agent, stdout, .. }, tree, _) = fall_behind(&home);

        let _stdin = closes_stdout.then(|| agent.0.stdin.take());
        let _stdout = (!closes_stdout).then_some(stdout);
        assert_eq!(agent.finish(), Some(if closes_stdout { 141 } else { 0 }));
        assert_eq!(tree.alive(), 0);
    }
}

#[test]
fn a_session_that_is_still_closing_can_be_loaded_but_only_in_its_own_folder() {
    let (home, server) = (TestHome::new(), Server::new([call_reply(&[shell(TREE_SCRIPT)])]));
    let mut editor = Editor::start(&home, &server, &["--yes"]);
    editor.prompt("Go.");
    let tree = editor.tree();
    let session = editor.session.clone();
    let load = |cwd: &Path| json!({"sessionId": session, "cwd": cwd, "mcpServers": []});

    let refused = editor.call("session/load", load(home.path()));
    assert_has(refused["error"]["message"].as_str().unwrap(), "open that folder");
    assert_eq!(tree.alive(), 3);

    editor.request("session/close", json!({"sessionId": session}));
    let loaded = editor.call("session/load", load(&home.root()));
    assert_eq!((&loaded["result"], tree.alive()), (&json!({}), 0), "{loaded}");
}
