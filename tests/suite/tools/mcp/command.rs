//! MCP on the command line: servers in options and agent files, and `haltable mcp`.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::{fixture, server::sdk_client};
use crate::support::{
    assert_has,
    program::*,
    server::*,
    tree::{ProcessTree, TREE_SCRIPT},
};

fn with_config() -> TestHome {
    let home = TestHome::new();
    let raw = json!({"command": "python3", "args": [fixture("raw_server.py")], "env": {"TOKEN": "${MINE}"}});
    let servers =
        json!({"s": raw, "gone": {"command": "no-such-program"}, "off": {"disabled": true}});
    home.write("mcp.json", format!("\u{feff}{}", json!({"mcpServers": servers})));
    home
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn the_servers_of_a_json_file_are_offered_under_the_rules_and_end_with_the_run() {
    let home = with_config();
    let script = [
        call_reply(&[("s_spawn", json!({"deaf": true})), ("s_pid", json!({}))]),
        text_reply("Done."),
    ];
    let server = Server::new(script);
    let options = ["--mcp-config", "mcp.json", "--deny", "s_pid", "--deny", "gone_any", "--json"];
    let mut command = home.haltable_with(&server, &[&["chat"], &options[..]].concat());
    command.env("MINE", "mine-4471-secret");
    let mut chat = PipedChild::start(command);
    chat.send(json!({"type": "prompt", "text": "Go."}));
    chat.event("run_finished");

    let told = server.last_messages("tool");
    let mut tree = ProcessTree::default();
    assert!(tree.track(&told[0]) && told[1].contains("rule"), "{told:?}");
    assert_eq!((chat.program.finish(), tree.alive()), (Some(0), 0));
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn a_server_that_fails_costs_only_its_own_tools() {
    let home = with_config();
    let call = |more: &[&str]| {
        let mut command =
            home.haltable(&[&["call", "s_pid", "{}", "--mcp-config", "mcp.json"], more].concat());
        command.env("MINE", "x");
        run_to_exit(command)
    };
    let (code, _, stderr) = call(&[]);
    assert_eq!((code, stderr.lines().count()), (0, 1), "{stderr}");
    assert_has(&stderr, "no-such-program");
    assert_has(&call(&["--deny", "s"]).1, r#""status":"denied""#);
    assert_has(&call(&["--deny", "s_pdi"]).2, "Did you mean `s_pid`?");
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn a_server_of_an_agent_file_is_its_agents_alone_and_no_import_starts_it() {
    let home = TestHome::new();
    let raw = format!("command = 'python3'\nargs = [{:?}]", fixture("raw_server.py"));
    let helper = "[agents.helper]\ndescription = 'Helps.'\n[agents.helper.mcp_servers.s]";
    home.write("a.toml", format!("tools = []\n{helper}\n{raw}"));
    let task = || call_reply(&[("helper", json!({"task": "Go."}))]);
    let server = Server::new([
        task(),
        text_reply("One."),
        text_reply("Two."),
        task(),
        text_reply("Three."),
        text_reply("Four."),
    ]);
    let offers =
        |request: usize| server.requests()[request].body["tools"].to_string().contains("s_pid");

    let run = |more: &[&str]| {
        run_to_exit(home.haltable_with(&server, &[&["run", "Go."], more].concat())).1
    };
    assert_eq!(run(&["--agent", "a.toml", "--session", "own"]), "Two.\n");
    assert_eq!((offers(0), offers(1)), (false, true));
    home.write("export.json", run_to_exit(home.haltable(&["sessions", "export", "own"])).1);
    run_to_exit(home.haltable(&["sessions", "import", "export.json", "foreign"]));
    assert_eq!(run(&["--session", "foreign"]), "Four.\n");
    assert!(!offers(4));

    home.write(
        "b.toml",
        format!("deny = ['s_any']\n[mcp_servers.s]\n{raw}\nenv.API_TOKEN = 'hidden'"),
    );
    let (code, _, stderr) = run_to_exit(home.haltable(&["check", "b.toml"]));
    assert_eq!(
        (code, stderr.lines().count(), stderr.contains("hidden")),
        (2, 1, false),
        "{stderr}"
    );
    assert_has(&stderr, "b.toml:2: In this MCP server: `API_TOKEN` holds a secret");
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn haltable_mcp_offers_tools_under_rules_and_approval() {
    let home = TestHome::new();
    let words = ["mcp", "--deny", "disk:file_delete", "--root"].map(PathBuf::from);
    let own_home = format!("HOME={}", home.path().display());
    let program = ["env".into(), own_home.into(), built_binary("haltable")];
    let mut client = sdk_client(&[&program[..], &words[..], &[home.root()]].concat());
    assert_eq!(client.event("tools")["tools"].as_object().unwrap().len(), 2);

    let write = json!({"action": "file_write", "path": "a", "text": "x"});
    client.send(json!({"call": "disk_tool", "with": write}));
    assert_has(client.event("question")["message"].as_str().unwrap(), "file_write");
    assert_eq!((&client.event("result")["isError"], home.read("a")), (&json!(true), None));
    home.write("b", "kept");
    client.send(json!({"call": "disk_tool", "with": {"action": "file_delete", "path": "b"}}));
    assert_has(&client.event("result").to_string(), "rule");
    client.send(json!({"call": "disk_tool", "with": {"action": "file_read", "path": "b"}}));
    assert_eq!(client.event("result")["structuredContent"]["text"], "kept");
}

#[test]
fn haltable_mcp_offers_an_agent_and_a_signal_stops_its_work() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell(&format!("({TREE_SCRIPT}) >pids"))])]);
    home.write("my coder.toml", "description = 'Codes.'");
    let pids = home.root().join("pids");
    assert!(std::process::Command::new("mkfifo").arg(&pids).status().unwrap().success());
    let mut mcp = PipedChild::start(
        home.haltable_with(&server, &["mcp", "--agent", "my coder.toml", "--yes"]),
    );
    let request = |id, method, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let client = json!({"name": "test", "version": "1"});
    mcp.send(request(
        1,
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    ));
    mcp.line();
    mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    mcp.send(request(2, "tools/list", json!({})));
    assert_has(&mcp.line(), r#""name":"my_coder","description":"Codes.""#);

    mcp.send(request(3, "tools/call", json!({"name": "my_coder", "arguments": {"task": "Go."}})));
    let said = std::io::BufReader::new(std::fs::File::open(pids).unwrap());
    let mut tree = ProcessTree::default();
    assert!(std::io::BufRead::lines(said).any(|line| tree.track(&line.unwrap())));
    let _input = mcp.program.0.stdin.take();
    mcp.program.signal(Signal::TERM);
    assert_eq!((mcp.program.finish(), tree.alive()), (Some(143), 0));
}
