//! How calls are shown and approved.

use super::*;
use crate::support::assert_has;

#[test]
fn an_edit_has_its_kind_its_location_and_its_diff() {
    let replace =
        json!({"action": "file_replace", "path": "a.txt", "old_text": "two", "new_text": "2"});
    let replies = [call_reply(&[("disk_tool", replace)]), text_reply("Done.")];
    let (home, server) = (TestHome::new(), Server::new(replies));
    home.write("a.txt", "one\ntwo\nthree");
    let mut editor = Editor::start(&home, &server, &[]);
    let path = home.root().join("a.txt");
    let diff = json!({"type": "diff", "path": path, "oldText": "one\ntwo\nthree", "newText": "one\n2\nthree"});

    let turn = editor.prompt("Go.");
    let request = editor.permission_request();
    assert_eq!(request["params"]["toolCall"]["content"][1], diff);
    assert_eq!(request["params"]["toolCall"]["toolCallId"], editor.calls()[0]["toolCallId"]);
    editor.select(&request, "allow_once");
    assert_eq!(editor.stop_reason(turn), "end_turn");

    let call = &editor.calls()[0];
    assert_eq!([&call["kind"], &call["status"]], ["edit", "completed"]);
    assert_eq!((&call["locations"], &call["content"]), (&json!([{"path": path}]), &json!([diff])));
}

#[test]
fn a_request_shows_all_of_a_command_and_hides_nothing_in_it() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::start(&home, &server, &[]);
    editor.prompt(&format!("$ echo {} ```\rtouch end", "x".repeat(300)));
    let shown = shown_text(&editor.permission_request()["params"]["toolCall"]);
    assert!(shown.starts_with("````\n"), "{shown}");
    assert_has(&shown, r"```\rtouch end");
}

#[test]
fn only_an_option_that_allows_lets_a_call_run() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::start(&home, &server, &[]);
    let selected = |option: &str| json!({"outcome": {"outcome": "selected", "optionId": option}});
    for (key, reply) in [
        ("result", selected("reject_once")),
        ("result", selected("allow")),
        ("result", json!({"outcome": {"outcome": "allowed"}})),
        ("result", Value::Null),
        ("error", json!({"code": -32601, "message": "No."})),
    ] {
        let turn = editor.prompt("$ touch made");
        let request = editor.permission_request();
        editor.agent.send(json!({"jsonrpc": "2.0", "id": request["id"], key: reply}));
        assert_eq!((editor.stop_reason(turn), home.read("made")), (json!("end_turn"), None));
        assert_has(server.last_messages("tool").last().unwrap(), "denied");
    }
}

#[test]
fn always_allows_what_its_option_says_and_no_more() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::start(&home, &server, &[]);
    let turn = editor.prompt("$ echo x >> log");
    let request = editor.permission_request();
    assert_eq!(request["params"]["options"][1]["kind"], "allow_always");
    editor.select(&request, "allow_always");
    editor.stop_reason(turn);

    editor.turn("$ echo x >> log");
    assert_eq!(home.read("log").unwrap(), "x\nx\n");
    editor.prompt("$ rm log");
    assert_has(&shown_text(&editor.permission_request()["params"]["toolCall"]), "rm log");
}

#[test]
fn a_sub_agents_calls_are_shown_below_its_name_and_its_text_stays_in_its_call() {
    let home = TestHome::new();
    home.write("team.toml", "[agents.helper]\ndescription = \"Helps.\"\ntools = [\"eval\"]\n");
    let server = Server::new([
        call_reply(&[("helper", json!({"task": "Count."}))]),
        call_reply(&[shell("touch made; exit 3")]),
        text_reply("It failed."),
        text_reply("Done."),
    ]);
    let mut editor = Editor::start(&home, &server, &["--yes", "--agent", "root/team.toml"]);
    assert_eq!(editor.turn("Go."), "Done.");

    let calls = editor.calls();
    assert_has(&shown_text(&calls[0]), "It failed.");
    assert_has(calls[1]["title"].as_str().unwrap(), "helper › eval_tool");
    assert_eq!([&calls[1]["kind"], &calls[1]["status"]], ["execute", "failed"]);
    assert_eq!(calls[1]["locations"], json!([{"path": home.root().join("made")}]));
}

#[test]
fn a_call_that_waits_in_the_background_is_approved_between_turns() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::start(&home, &server, &["--ask-in-background", "eval"]);
    let turn = editor.prompt("$ touch made");
    let request = editor.permission_request();
    assert_eq!(editor.stop_reason(turn), "end_turn");
    editor.reply(&request, json!({"outcome": {"outcome": "cancelled"}}));

    editor.prompt("/approvals");
    let request = editor.permission_request();
    assert_eq!(home.read("made"), None);
    editor.select(&request, "allow_once");
    editor.next(|message| message["params"]["update"]["status"] == "completed");
    assert!(home.read("made").is_some());
}
