//! What is shown of calls and of requests to the model.

use super::*;

#[test]
fn each_call_has_a_live_line_and_can_be_stopped_alone() {
    let home = TestHome::new();
    let server =
        Server::new([call_reply(&[tree_call(""), shell("sleep 600")]), text_reply("Done.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "--yes", "Go."]));
    let tree = tree(&mut terminal, &home);
    terminal.wait_until(|screen| {
        screen.contains("[2] eval_tool shell sleep 600 (") && !screen.contains("600 (0.")
    });

    terminal.press("2\r");
    terminal.wait_for("✗ eval_tool shell sleep 600 (cancelled");
    assert_eq!(tree.alive(), 3);
    terminal.press("Carry on.\r");
    terminal.wait_until(|screen| screen.contains("> Carry on.\n"));
    terminal.press("1\r");
    assert_eq!((terminal.finish(), tree.alive()), (Some(0), 0));
    assert_eq!(server.last_messages("user"), ["Go.", "Carry on."]);
    assert!(!terminal.screen().contains("Ctrl-C"), "live lines are left:\n{}", terminal.screen());
}

#[test]
fn no_color_is_honoured() {
    for (no_color, coloured) in [("", true), ("1", false)] {
        let home = TestHome::new();
        let server = Server::new([call_reply(&[shell("true")]), text_reply("Done.")]);
        let mut terminal = Pty::start(
            home.haltable_with(&server, &["run", "--yes", "Go."]).env("NO_COLOR", no_color),
        );
        assert_eq!(terminal.finish(), Some(0));
        assert_eq!(String::from_utf8_lossy(&terminal.raw).contains("\x1b[0m"), coloured);
    }
}

#[test]
fn a_retry_is_explained_and_its_answer_shown_whole() {
    let broken = Response::events([delta(json!({"content": "Lost"}))]).then(End::Drop);
    let home = TestHome::new();
    let server = Server::new([broken, text_reply("Found.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    assert_eq!(terminal.finish(), Some(0));
    assert_has(&terminal.screen(), "Lost\nTrying again in 0.");
    assert_has(&terminal.screen(), "\nFound.\nTokens: at least 10 in");
}

#[test]
fn a_failed_command_shows_its_last_lines_and_is_not_ticked() {
    let home = TestHome::new();
    let failing = shell("seq 30; printf '1%%\\r9%%\\n\\e[2J' >&2; exit 3");
    let replies = [call_reply(&[failing]), call_reply(&[shell("seq 7 8")]), text_reply("Done.")];
    let server = Server::new(replies);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "--yes", "Go."]));
    assert_eq!(terminal.finish(), Some(0));
    let screen = terminal.screen();
    assert!(screen.starts_with("✗ eval_tool shell seq 30") && screen.contains("(exit code 3"));
    assert_has(&screen, "  ⋮ 20 earlier lines\n  │ 21\n");
    assert_has(&screen, "  │ 30\n  │ 9%\n✓ eval_tool");
    assert!(!screen.contains("│ 8"), "{screen}");
}

#[test]
fn an_allowed_edit_shows_its_diff_and_that_is_not_stored() {
    let home = TestHome::new();
    home.write("f", "same\nformer\n");
    let edits = [write_call("f", "same\nnew\n"), write_call("f", &"same\n".repeat(100))];
    let server = Server::new([call_reply(&edits), text_reply("Done.")]);
    let args = ["run", "--yes", "--session", "s", "Go."];
    let mut terminal = Pty::start(&home.haltable_with(&server, &args));
    assert_eq!(terminal.finish(), Some(0));
    assert_has(&terminal.screen(), "  │  same\n  │ -former\n  │ +new\n✓");
    assert_has(&terminal.screen(), "  │ -new\n");
    assert_has(&terminal.screen(), "  │ +same\n  ⋮ 62 more lines\n");
    assert!(!run_to_exit(home.haltable(&["sessions", "export", "s"])).1.contains("former"));
}
