//! A tree three deep, whose leaves run real processes: a lead, two chiefs, and two workers each.

use std::collections::HashMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    assert_has,
    program::{PipedChild, TestHome, run_to_exit},
    pty::Pty,
    server::*,
    tree::{ProcessTree, TREE_SCRIPT},
};

const TEAM: &str = r#"
instructions = "lead"
tools = []
[agents.chief]
description = "Splits work."
instructions = "chief"
[agents.chief.agents.worker]
description = "Works."
instructions = "worker"
tools = ["eval"]
"#;
const LEAVES: [&str; 4] = ["aa", "ab", "ba", "bb"];

/// A worker runs the commands that `work` gives for its name, one a request.
fn team(work: fn(&str) -> Vec<String>) -> (TestHome, Server) {
    let server = Server::from_fn(move |request| {
        let messages = request["messages"].as_array()?;
        let role = messages[0]["content"].as_str()?;
        let name = messages[1]["content"].as_str()?.trim_matches('.');
        let step = messages.iter().filter(|message| message["role"] == "assistant").count();
        let split = |below| {
            call_reply(&["a", "b"].map(|part| (below, json!({"task": format!("{name}{part}")}))))
        };
        Some(match (role, step) {
            ("lead", 0) => split("chief"),
            ("chief", 0) => split("worker"),
            ("worker", _) if let Some(code) = work(name).get(step) => call_reply(&[shell(code)]),
            _ => text_reply(&format!("{role} is done")),
        })
    });
    let home = TestHome::new();
    home.write("team.toml", TEAM);
    (home, server)
}

fn start(home: &TestHome, server: &Server, options: &[&str]) -> PipedChild {
    PipedChild::start(home.haltable_with(
        server,
        &[&["run", "--json", "--agent", "team.toml", "."], options].concat(),
    ))
}

/// The call that started each agent, and each leaf's processes, once all of them run.
fn grown(program: &PipedChild) -> (HashMap<String, Value>, [ProcessTree; 4]) {
    let mut agents = HashMap::new();
    let mut trees = LEAVES.map(|_| ProcessTree::default());
    let mut ready = [false; 4];
    while ready != [true; 4] {
        let event: Value = serde_json::from_str(&program.line()).unwrap();
        if let Some(name) = event["arguments"]["task"].as_str() {
            agents.insert(name.to_owned(), event["call"].clone());
        } else if event["type"] == "call_output" {
            let leaf =
                LEAVES.iter().position(|name| agents.get(*name) == Some(&event["parent"])).unwrap();
            ready[leaf] = trees[leaf].track(event["data"].as_str().unwrap());
        }
    }
    (agents, trees)
}

fn last(program: &PipedChild) -> Value {
    std::iter::repeat_with(|| program.event("run_finished"))
        .find(|event| event["parent"].is_null())
        .unwrap()
}

#[test]
fn cancelling_any_node_ends_exactly_its_subtree() {
    for node in ["", "a", "b", "aa", "bb"] {
        let (home, server) = team(|_| vec![TREE_SCRIPT.into()]);
        let mut program = start(&home, &server, &["--yes"]);
        let (agents, trees) = grown(&program);
        program.send(json!({"type": "cancel", "call": agents.get(node)}));
        let end = match agents.get(node) {
            Some(call) => std::iter::repeat_with(|| program.event("call_finished"))
                .find(|event| event["call"] == *call)
                .unwrap(),
            None => last(&program),
        };
        let expected = LEAVES.map(|leaf| if leaf.starts_with(node) { 0 } else { 3 });
        assert_eq!(
            (&end["status"], trees.each_ref().map(ProcessTree::alive)),
            (&json!("cancelled"), expected),
            "{node}"
        );
    }
}

#[test]
fn a_leafs_halt_stops_the_root() {
    let (home, server) = team(|name| match name {
        "bb" => {
            vec![
                format!("({TREE_SCRIPT}) & until [ -e go ]; do sleep 0.01; done"),
                "touch made".into(),
            ]
        }
        _ => vec![TREE_SCRIPT.into()],
    });
    let mut program = start(&home, &server, &[]);
    let asked: Vec<_> = (0..4).map(|_| program.event("approval_requested")).collect();
    for event in &asked {
        program.send(json!({"type": "approve", "call": event["call"]}));
    }
    let mut tree = ProcessTree::default();
    while tree.alive() < 12 {
        tree.track(program.event("call_output")["data"].as_str().unwrap());
    }
    home.write("go", "");
    let call = program.event("approval_requested")["call"].clone();
    let requests = server.requests().len();
    program.send(json!({"type": "halt", "call": call, "message": "Enough."}));

    let end = last(&program);
    assert_eq!(
        (&end["status"], &end["text"], tree.alive()),
        (&json!("halted"), &json!("Enough."), 0)
    );
    assert_eq!(
        (program.program.finish(), server.requests().len(), home.read("made")),
        (Some(3), requests, None)
    );
}

#[test]
fn a_kill_and_resume_repeats_nothing_and_reaches_the_same_approval() {
    let (home, server) = team(|name| match name {
        "aa" => vec!["echo aa >>done".into(), "echo again >>done".into()],
        "ba" => vec![format!("echo ba >>cut; {TREE_SCRIPT}")],
        _ => Vec::new(),
    });
    let mut program = start(&home, &server, &["--session", "s"]);
    let mut tree = ProcessTree::default();
    let mut pending = Value::Null;
    let mut is_up = false;
    let mut over = 0;
    while pending.is_null() || !is_up || over < 2 {
        let event: Value = serde_json::from_str(&program.line()).unwrap();
        match event["type"].as_str().unwrap() {
            "approval_requested" if event["arguments"]["code"] == "echo again >>done" => {
                pending = event
            }
            "approval_requested" => program.send(json!({"type": "approve", "call": event["call"]})),
            "call_output" => is_up = tree.track(event["data"].as_str().unwrap()),
            "run_finished" => over += 1,
            _ => {}
        }
    }
    program.program.signal(Signal::KILL);
    program.program.finish();
    tree.wait_until_gone();

    // The session has kept its agent file.
    std::fs::remove_file(home.root().join("team.toml")).unwrap();
    let mut program =
        PipedChild::start(home.haltable_with(&server, &["resume", "--json", "--session", "s"]));
    let again = program.event("approval_requested");
    pending["time"] = again["time"].clone();
    assert_eq!(again, pending);
    program.send(json!({"type": "approve", "call": pending["call"]}));
    let end = last(&program);
    let requests = server.requests();
    assert_eq!(
        (&end["text"], &*home.read("done").unwrap(), &*home.read("cut").unwrap()),
        (&json!("lead is done"), "aa\nagain\n", "ba\n")
    );
    // Two each for the lead and the chiefs, and three, one, two and one for the workers.
    assert_eq!(
        (requests.len(), &end["usage"]["input_tokens"], &end["usage"]["output_tokens"]),
        (13, &json!(130), &json!(26))
    );
}

#[test]
fn the_terminal_shows_the_tree_and_whose_question_it_is() {
    let (home, server) =
        team(
            |name| {
                if name == "ab" { vec!["echo $((6 * 7)); sleep 600".into()] } else { Vec::new() }
            },
        );
    let mut terminal =
        Pty::start(&home.haltable_with(&server, &["run", "--agent", "team.toml", "."]));
    terminal.wait_for("chief › worker › eval_tool needs approval");
    terminal.wait_for("✓ chief b");
    terminal.press("y\r");
    let screen = terminal.wait_for("s) 42");
    let live: Vec<_> =
        screen.lines().filter(|line| line.contains("] ") && line.contains("s)")).collect();
    let shape: Vec<_> = live
        .iter()
        .map(|line| (line.len() - line.trim_start().len(), line.split_whitespace().nth(2).unwrap()))
        .collect();
    assert_eq!(shape, [(0, "chief"), (2, "worker"), (4, "eval_tool")], "{screen}");

    terminal.press("1\r");
    assert_eq!(terminal.finish(), Some(0));
    assert_has(&terminal.screen(), "✗ chief a (cancelled)\nlead is done\n");
}

#[test]
fn a_chat_lists_background_calls_shows_their_wake_up_and_stops_them() {
    let job =
        |code: &str, how: &str| ("eval_tool", json!({"action": "shell", "code": code, how: true}));
    let jobs = [
        job("until [ -e go ]; do sleep 0.01; done", "background"),
        job(&format!("({TREE_SCRIPT}) | {{ head -n 3 >pids; echo $((1000 + 3)); }}"), "keep"),
    ];
    let home = TestHome::new();
    let server = Server::new([
        call_reply(&jobs),
        text_reply("Started."),
        text_reply("Woken."),
        text_reply("Still here."),
    ]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes"]));
    terminal.prompt_after("");
    terminal.press("Go.\r");
    terminal.prompt_after("Started.");
    terminal.prompt_after("s) 1003");
    let mut tree = ProcessTree::default();
    assert!(tree.track(&home.read("pids").unwrap()));

    home.write("go", "");
    terminal.prompt_after("Woken.");
    terminal.press("Hello?\r");
    terminal.prompt_after("Still here.");
    assert_eq!((terminal.wait_for("& [2] eval_tool").contains("[1]"), tree.alive()), (false, 3));
    terminal.enter("/stop 2", "(cancelled");
    terminal.press("\x04");
    assert_eq!((tree.alive(), terminal.finish(), server.requests().len()), (0, Some(0), 4));
}

#[test]
fn with_nobody_to_ask_a_background_sub_agent_is_denied_at_once() {
    let server = Server::from_fn(|request| {
        Some(
            match (
                request["messages"][0]["content"].as_str()?,
                request["messages"].as_array()?.len(),
            ) {
                ("lead", 2) => call_reply(&[
                    ("worker", json!({"task": "Go.", "background": true})),
                    ("background", json!({"action": "wait", "handle": 1})),
                ]),
                ("worker", 2) => call_reply(&[shell("touch made")]),
                _ => text_reply("Over."),
            },
        )
    });
    let home = TestHome::new();
    home.write("a.toml", "instructions = 'lead'\nagents.worker = { description = 'W', instructions = 'worker', tools = 'eval' }");
    for options in [&["--session", "a"][..], &["--session", "b", "--json"]] {
        let (code, ..) = run_to_exit(
            home.haltable_with(&server, &[&["run", "--agent", "a.toml", "Go."], options].concat()),
        );
        assert_eq!((code, home.read("made")), (0, None));
        assert_has(&server.last_messages("tool")[1], "Over.");
    }
}
