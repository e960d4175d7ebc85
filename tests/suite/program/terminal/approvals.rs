//! Requests for approval, and what counts as an answer.

use super::*;

#[test]
fn a_change_is_shown_as_a_diff_and_the_default_is_no() {
    let write = |text| write_call("f", text);
    let replies = [
        call_reply(&[write("same\nbad\u{202e}\r\n")]),
        call_reply(&[write("same\nnew\n")]),
        call_reply(&[shell("rm f")]),
        text_reply("Done."),
    ];
    let home = TestHome::new();
    let server = Server::new(replies);
    home.write("f", "same\nold\n");
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));

    assert_has(&terminal.wait_for("Allow [1]? [y/N]"), "│  same\n│ -old\n│ +bad\\u{202e}\\r\n");
    terminal.press("\r");
    terminal.wait_for("Allow [2]? [y/N]");
    assert_eq!(home.read("f").unwrap(), "same\nold\n");
    terminal.press("nx\x7f\x7fy\r");
    terminal.wait_for("Allow [3]? [y/N]");
    terminal.press("keep it\r");
    terminal.wait_for("`keep it` is no answer.");
    terminal.press("No, keep it\r");

    assert_eq!((terminal.finish(), &*home.read("f").unwrap()), (Some(0), "same\nnew\n"));
    assert_has(&server.last_messages("tool")[2], "The user said: keep it");
    assert_eq!(terminal.screen().matches("+new").count(), 1);
    assert!(terminal.screen().ends_with("Done.\nTokens: 40 in, 8 out"), "{}", terminal.screen());
}

#[test]
fn an_approval_can_halt_the_run() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("touch made")])]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    assert_has(&terminal.wait_for("[y/N]"), "│ code: touch made");
    terminal.press("h\r");
    assert_eq!((terminal.finish(), home.read("made")), (Some(3), None));
}

#[test]
fn a_line_that_is_being_typed_answers_no_question() {
    let waits = shell("until [ -e go ]; do sleep 0.01; done");
    let write = ("disk_tool", json!({"action": "file_write", "path": "made", "text": ""}));
    let home = TestHome::new();
    let server = Server::new([call_reply(&[waits]), call_reply(&[write]), text_reply("Done.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "--allow", "eval", "Go."]));
    terminal.wait_for("Ctrl-C stops");
    terminal.press("read onl");
    terminal.wait_for("> read onl");
    home.write("go", "");
    terminal.wait_for("A question waits");
    terminal.press("y\r");
    terminal.wait_for("[y/N]");
    terminal.press("\r");
    assert_eq!((terminal.finish(), home.read("made")), (Some(0), None));
    assert_eq!(server.last_messages("user"), ["Go.", "read only"]);
}

#[test]
fn an_approval_can_be_remembered_and_a_pattern_spares_one() {
    let replies =
        ["touch a", "touch a", "mkdir c", "touch a b"].map(|code| call_reply(&[shell(code)]));
    let home = TestHome::new();
    let server = Server::new(replies);
    let mut terminal =
        Pty::start(&home.haltable_with(&server, &["run", "--allow", "eval(mkdir)", "Go."]));
    terminal.wait_for("whole session: eval_tool:shell with exactly these arguments");
    terminal.press("a\r");
    terminal.wait_for("Allow [4]? [y/N]");
    terminal.press("h\r");
    assert_eq!(
        (terminal.finish(), ["a", "b", "c"].map(|name| home.root().join(name).exists())),
        (Some(3), [true, false, true])
    );
}

#[test]
fn always_settles_the_waiting_calls_that_it_covers() {
    let home = TestHome::new();
    let server = Server::new([
        call_reply(&[write_call("a", "1\n"), write_call("b", "2\n")]),
        text_reply("Done."),
    ]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    terminal.wait_for("[y/N]");
    terminal.press("Always\r");
    assert_eq!((terminal.finish(), &*home.read("b").unwrap()), (Some(0), "2\n"));
    assert_eq!(terminal.screen().matches("needs approval").count(), 1);
    assert_has(&terminal.screen(), "  │ +2\n");
}

#[test]
fn always_approves_once_where_no_rule_can_be_remembered() {
    let home = TestHome::new();
    let arguments = json!({"action": "shell", "code": "touch made"}).to_string();
    let mut terminal = Pty::start(&home.haltable(&["call", "eval", &arguments]));
    terminal.wait_for("[y/N]");
    terminal.press("a\r");
    assert_eq!((terminal.finish(), home.read("made")), (Some(0), Some(String::new())));
    assert_has(&terminal.screen(), "Allowed only this once");
}

#[test]
fn a_paste_is_a_message_and_no_answer() {
    let replies = [call_reply(&[shell("touch made")]), text_reply("Done.")];
    let home = TestHome::new();
    let server = Server::new(replies);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    terminal.wait_for("[y/N]");
    terminal.paste("y\n");
    terminal.wait_for("[y/N] y");
    terminal.press("\r");
    terminal.wait_until(|screen| screen.contains("> y\n") && screen.trim_end().ends_with("[y/N]"));
    terminal.press("\r");
    assert_eq!((terminal.finish(), home.read("made")), (Some(0), None));
    assert_eq!(server.last_messages("user"), ["Go.", "y"]);
}
