//! Stored sessions, their roots, their schedules and their slash commands.

use rustix::process::Signal;

use super::*;
use crate::support::{assert_has, tree::TREE_SCRIPT};

#[test]
fn each_session_has_its_own_root_and_project() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut editor = Editor::connect(agent(&home, &server, &["--yes"]), json!({}));
    for name in ["one", "two"] {
        home.write(&format!("{name}/AGENTS.md"), format!("This is project {name}."));
        editor.open(&home.root().join(name), json!([]));
        editor.turn("$ touch made");
        assert!(home.read(&format!("{name}/made")).is_some());
        assert_has(&server.last_messages("system")[0], &format!("This is project {name}."));
    }
    assert_eq!(server.last_messages("user").len(), 1);

    editor.open(&home.root(), json!([]));
    let all = editor.call("session/list", json!({}));
    assert_eq!(all["result"]["sessions"].as_array().unwrap().len(), 2);
    let cwd = home.root().join("one");
    let listed = editor.call("session/list", json!({"cwd": cwd}))["result"]["sessions"].clone();
    assert_eq!((&listed[0]["cwd"], &listed[1]), (&json!(cwd), &Value::Null));
    assert_eq!(listed[0]["title"], "$ touch made");

    let deleted = editor.call("session/delete", json!({"sessionId": listed[0]["sessionId"]}));
    assert_eq!(deleted["result"], json!({}));
    assert_eq!(editor.call("session/list", json!({"cwd": cwd}))["result"]["sessions"], json!([]));
}

#[test]
fn a_loaded_session_is_replayed_and_the_command_line_can_undo_it() {
    let replies =
        [call_reply(&[write_file("a.txt", "new\n")]), text_reply("Made."), text_reply("Yes.")];
    let (home, server) = (TestHome::new(), Server::new(replies));
    let mut first = Editor::start(&home, &server, &["--yes"]);
    first.turn("Make it.");
    assert_eq!(first.agent.program.finish(), Some(0));

    let mut editor = Editor::load(&home, &server, &first.session);
    assert_eq!([editor.chunks("user_message_chunk"), editor.said()], ["Make it.", "Made."]);
    assert_eq!(editor.calls(), first.calls());
    assert_eq!(editor.calls()[0]["content"][0]["newText"], "new\n");
    assert_eq!(editor.turn("Is it there?"), "Yes.");
    assert_eq!(server.last_messages("user"), ["Make it.", "Is it there?"]);

    let params = json!({"sessionId": editor.session, "cwd": home.root()});
    assert_eq!(editor.call("session/resume", params)["result"], json!({}));
    assert_eq!(editor.chunks("user_message_chunk"), "Make it.");
    assert_eq!(editor.agent.program.finish(), Some(0));

    let undo = home.haltable(&["sessions", "undo", editor.session.as_str().unwrap()]);
    assert_eq!((run_to_exit(undo).0, home.read("a.txt")), (0, None));
}

#[test]
fn a_run_that_a_crash_cut_off_is_shown_as_such_and_not_repeated() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut first = Editor::start(&home, &server, &["--yes"]);
    first.prompt(&format!("$ echo x >> log; {TREE_SCRIPT}"));
    let tree = first.tree();
    first.agent.program.signal(Signal::KILL);
    first.agent.program.finish();
    tree.wait_until_gone();

    let mut editor = Editor::load(&home, &server, &first.session);
    editor.hear("did not finish");
    assert_eq!(editor.calls()[0]["status"], "failed");
    assert_has(&editor.turn("Hello?"), "Done.");
    assert_eq!((editor.calls().len(), home.read("log").unwrap()), (1, "x\n".to_owned()));
}

#[test]
fn an_approval_that_a_crash_left_open_is_asked_again() {
    let (home, server) = (TestHome::new(), Server::from_fn(obey));
    let mut first = Editor::start(&home, &server, &[]);
    first.prompt("$ touch made");
    first.permission_request();
    first.agent.program.signal(Signal::KILL);
    first.agent.program.finish();

    let mut editor = Editor::load(&home, &server, &first.session);
    editor.hear("waits for approval");
    let turn = editor.prompt("Go on.");
    let request = editor.permission_request();
    editor.select(&request, "allow_once");
    assert_eq!(editor.stop_reason(turn), "end_turn");
    assert!(home.read("made").is_some());
}

#[test]
fn a_schedule_wakes_an_open_session() {
    let create = |after: u32, text: &str| {
        ("schedule_tool", json!({"action": "create", "after": after, "text": text}))
    };
    let calls = call_reply(&[create(1, "Tea."), create(9000, "Lunch.")]);
    let server = Server::new([calls, text_reply("Set."), text_reply("It is time.")]);
    let home = TestHome::new();
    let mut editor = Editor::start(&home, &server, &["--tools", "schedule"]);
    editor.turn("Remind me.");
    editor.hear("It is time.");
    assert_has(&editor.said(), "Woken by a schedule: Tea.");

    assert_has(&editor.turn("/schedules"), "Lunch.");
    editor.turn("/unschedule 1");
    assert_eq!(editor.turn("/schedules"), "There are no schedules.");
}

#[test]
fn the_chats_commands_work_and_ask_no_model() {
    let replies =
        [call_reply(&[write_file("a.txt", "new\n")]), text_reply("Made."), text_reply("Hi.")];
    let (home, server) = (TestHome::new(), Server::new(replies));
    home.write("a.txt", "old\n");
    let mut editor = Editor::start(&home, &server, &["--yes"]);
    editor.turn("Change it.");
    let offered = editor.updates("available_commands_update")[0]["availableCommands"].to_string();
    assert!(offered.contains(r#""name":"undo""#) && !offered.contains("exit"), "{offered}");

    assert_has(&editor.turn("/diff"), "+new");
    assert_has(&editor.turn("/undo"), "Restored 1 file");
    assert_eq!(home.read("a.txt").unwrap(), "old\n");
    editor.turn("/redo");
    assert_eq!(home.read("a.txt").unwrap(), "new\n");
    assert_has(&editor.turn("/cost"), "20 in");
    assert_has(&editor.turn("/undo 9"), "no run has that number");
    assert_has(&editor.turn("/dance"), "There is no command /dance.");
    assert_eq!(server.requests().len(), 2);

    editor.turn("/model other");
    editor.turn("Hello.");
    assert_eq!(server.requests()[2].body["model"], "other");
}
