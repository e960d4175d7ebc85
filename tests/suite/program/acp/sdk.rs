//! The protocol's official Python package as the editor. It validates each message that it gets.

use super::*;
use crate::support::{
    assert_has,
    mcp::{fixture, sdk_over_http, sdk_python},
    tree::TREE_SCRIPT,
};

/// Plays one scenario of `tests/fixtures/acp/editor.py`, which has the assertions.
fn play(home: &TestHome, server: &Server, scenario: &str, arguments: &[&str]) {
    let agent = home.haltable_with(server, &[]);
    let mut python = Command::new(cached_python("haltable-client-sdks"));
    python.env_clear().envs(agent.get_envs().map(|(name, value)| (name, value.unwrap())));
    python.arg(repository().join("tests/fixtures/acp/editor.py")).arg(agent.get_program());
    python.arg(scenario).args(arguments).current_dir(home.root());
    let (code, stdout, stderr) = run_to_exit(python);
    assert_eq!((code, stdout.trim()), (0, "played"), "{stderr}");
}

#[test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the protocol's Python package")]
fn the_official_client_edits_answers_stops_and_loads() {
    let thought = delta(json!({"reasoning_content": "Hm."}));
    let answer = [thought, delta(json!({"content": "Done."})), finish("stop"), usage(1, 1), done()];
    let server = Server::new([
        call_reply(&[("ask_tool", json!({"question": "Which?", "choices": ["tea", "milk"]}))]),
        call_reply(&[write_file("order.txt", "milk\n")]),
        Response::events(answer),
        call_reply(&[shell(TREE_SCRIPT)]),
    ]);
    let home = TestHome::new();
    play(&home, &server, "daily", &[]);
    assert_eq!(home.read("order.txt").unwrap(), "milk\n");
    assert_has(&server.last_messages("tool")[0], "milk");
}

#[test]
#[cfg_attr(
    not(all(service = "client_sdks", service = "mcp_sdk")),
    ignore = "needs the Python packages of ACP and MCP"
)]
fn the_official_client_brings_mcp_servers() {
    let server = Server::new([
        call_reply(&[("web_header", json!({"name": "authorization"}))]),
        call_reply(&[("desk_book", json!({"table": "the window"}))]),
        text_reply("Booked."),
    ]);
    let (_web, url) = sdk_over_http(&[]);
    let (python, script) = (sdk_python(), fixture("sdk_server.py"));
    let arguments = [&*url, python.to_str().unwrap(), script.to_str().unwrap()];
    play(&TestHome::new(), &server, "servers", &arguments);

    assert_eq!(server.last_messages("user"), ["Review main for speed."]);
    let results = server.last_messages("tool");
    assert_has(&results[0], "secret masked");
    assert_has(&results[1], "Ada has 2 seats at the window");
}
