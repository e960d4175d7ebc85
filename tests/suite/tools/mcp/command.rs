//! MCP on the command line: servers in options and agent files, and `haltable mcp`.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::{fixture, server::sdk_client};
use crate::support::{
    assert_has,
    program::*,
    server::*,
    tree::{THREE, Tree},
};

fn with_config() -> Place {
    let place = Place::new();
    let raw = json!({"command": "python3", "args": [fixture("raw_server.py")], "env": {"TOKEN": "${MINE}"}});
    let servers =
        json!({"s": raw, "gone": {"command": "no-such-program"}, "off": {"disabled": true}});
    place.write("mcp.json", format!("\u{feff}{}", json!({"mcpServers": servers})));
    place
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn the_servers_of_a_json_file_are_offered_under_the_rules_and_end_with_the_run() {
    let place = with_config();
    let script =
        [calls(&[("s_spawn", json!({"deaf": true})), ("s_pid", json!({}))]), says("Done.")];
    let server = Server::new(script);
    let options = ["--mcp-config", "mcp.json", "--deny", "s_pid", "--deny", "gone_any", "--json"];
    let mut command = place.against(&server, &[&["chat"], &options[..]].concat());
    command.env("MINE", "mine-4471-secret");
    let mut chat = Piped::start(command);
    chat.send(json!({"type": "prompt", "text": "Go."}));
    chat.event("run_finished");

    let (told, mut tree) = (server.told("tool"), Tree::default());
    assert!(tree.hear(&told[0]) && told[1].contains("rule"), "{told:?}");
    assert_eq!((chat.program.finish(), tree.alive()), (Some(0), 0));
}

#[test]
#[cfg_attr(not(service = "python3"), ignore = "needs python3")]
fn a_server_that_fails_costs_only_its_own_tools() {
    let place = with_config();
    let call = |more: &[&str]| {
        let mut command =
            place.haltable(&[&["call", "s_pid", "{}", "--mcp-config", "mcp.json"], more].concat());
        command.env("MINE", "x");
        complete(command)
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
    let place = Place::new();
    let raw = format!("command = 'python3'\nargs = [{:?}]", fixture("raw_server.py"));
    let helper = "[agents.helper]\ndescription = 'Helps.'\n[agents.helper.mcp_servers.s]";
    place.write("a.toml", format!("tools = []\n{helper}\n{raw}"));
    let task = || calls(&[("helper", json!({"task": "Go."}))]);
    let server =
        Server::new([task(), says("One."), says("Two."), task(), says("Three."), says("Four.")]);
    let offers =
        |request: usize| server.requests()[request].body["tools"].to_string().contains("s_pid");

    let run = |more: &[&str]| complete(place.against(&server, &[&["run", "Go."], more].concat())).1;
    assert_eq!(run(&["--agent", "a.toml", "--session", "own"]), "Two.\n");
    assert_eq!((offers(0), offers(1)), (false, true));
    place.write("export.json", complete(place.haltable(&["sessions", "export", "own"])).1);
    complete(place.haltable(&["sessions", "import", "export.json", "foreign"]));
    assert_eq!(run(&["--session", "foreign"]), "Four.\n");
    assert!(!offers(4));

    place.write(
        "b.toml",
        format!("deny = ['s_any']\n[mcp_servers.s]\n{raw}\nenv.API_TOKEN = 'hidden'"),
    );
    let (code, _, faults) = complete(place.haltable(&["check", "b.toml"]));
    assert_eq!(
        (code, faults.lines().count(), faults.contains("hidden")),
        (2, 1, false),
        "{faults}"
    );
    assert_has(&faults, "b.toml:2: In this MCP server: `API_TOKEN` holds a secret");
}

#[test]
#[cfg_attr(not(service = "mcp_sdk"), ignore = "needs the MCP SDK")]
fn haltable_mcp_offers_tools_under_rules_and_approval() {
    let place = Place::new();
    let words = ["mcp", "--deny", "disk:file_delete", "--root"].map(PathBuf::from);
    let mut client = sdk_client(&[&[built("haltable")], &words[..], &[place.root()]].concat());
    assert_eq!(client.event("tools")["tools"].as_object().unwrap().len(), 2);

    let write = json!({"action": "file_write", "path": "a", "text": "x"});
    client.send(json!({"call": "disk_tool", "with": write}));
    assert_has(client.event("question")["message"].as_str().unwrap(), "file_write");
    assert_eq!((&client.event("result")["isError"], place.read("a")), (&json!(true), None));
    place.write("b", "kept");
    client.send(json!({"call": "disk_tool", "with": {"action": "file_delete", "path": "b"}}));
    assert_has(&client.event("result").to_string(), "rule");
    client.send(json!({"call": "disk_tool", "with": {"action": "file_read", "path": "b"}}));
    assert_eq!(client.event("result")["structuredContent"]["text"], "kept");
}

#[test]
fn haltable_mcp_offers_an_agent_and_a_signal_stops_its_work() {
    let (place, server) =
        (Place::new(), Server::new([calls(&[shell(&format!("({THREE}) >pids"))])]));
    place.write("my coder.toml", "description = 'Codes.'");
    let pids = place.root().join("pids");
    assert!(std::process::Command::new("mkfifo").arg(&pids).status().unwrap().success());
    let mut mcp =
        Piped::start(place.against(&server, &["mcp", "--agent", "my coder.toml", "--yes"]));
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
    let (said, mut tree) =
        (std::io::BufReader::new(std::fs::File::open(pids).unwrap()), Tree::default());
    assert!(std::io::BufRead::lines(said).any(|line| tree.hear(&line.unwrap())));
    let _input = mcp.program.0.stdin.take();
    mcp.program.signal(Signal::TERM);
    assert_eq!((mcp.program.finish(), tree.alive()), (Some(143), 0));
}
