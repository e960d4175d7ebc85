//! The line editor.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::KEY;

const HISTORY: &str = ".local/state/haltable/history";

#[test]
fn lines_can_be_edited_and_the_history_is_kept_in_private() {
    let home = TestHome::new();
    let server = Server::new([text_reply("One."), text_reply("Two.")]);
    for (keys, answer, sent) in [
        ("world\x01Hello, \r".into(), "One.", "Hello, world"),
        (format!("{UP}!\r"), "Two.", "Hello, world!"),
    ] {
        let mut terminal = Pty::start(&home.haltable_with(&server, &["chat"]));
        terminal.prompt_after("");
        terminal.press(&keys);
        terminal.prompt_after(answer);
        terminal.program.signal(Signal::TERM);
        assert_eq!(
            (terminal.finish(), server.last_messages("user")),
            (Some(143), vec![sent.into()])
        );
    }
    let history = home.path().join(HISTORY);
    assert_eq!(history.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_history_has_whole_messages_and_no_secret() {
    let home = TestHome::new();
    home.write(&format!("../{HISTORY}"), "#V2\nfrom\\nC:\\\\new\n");
    let server = Server::from_fn(obey);
    let mut terminal = chat(&home, &server, &[]);
    terminal.press("one\x1b\rtwo\nthree\\\r");
    terminal.wait_for("  three\n");
    terminal.enter(&format!("key {KEY}"), "Done.");
    terminal.enter(" private", "Done.");
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
    let history = home.read(&format!("../{HISTORY}")).unwrap();
    assert!(!history.contains(KEY) && !history.contains("private"), "{history}");

    let mut terminal = chat(&home, &server, &[]);
    terminal.press(UP);
    terminal.wait_for("> one\n  two\n  three\n  key ");
    terminal.press("\x1b[B\x12fro\r");
    terminal.prompt_after("Done.");
    assert_eq!(server.last_messages("user"), ["from\nC:\\new"]);
}

#[test]
fn a_leading_space_keeps_a_refused_answer_out_of_the_history() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("touch made")])]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    terminal.wait_for("[y/N]");
    terminal.press(" private\r");
    terminal.wait_for("`private` is no answer.");
    terminal.press("public\r");
    terminal.wait_for("`public` is no answer.");
    terminal.press("h\r");
    assert_eq!(terminal.finish(), Some(3));
    let history = home.read(&format!("../{HISTORY}")).unwrap();
    assert!(history.contains("public") && !history.contains("private"), "{history}");
}

#[test]
fn the_editor_works_during_a_run() {
    let home = TestHome::new();
    home.write("src/parser.rs", "");
    let server = Server::new([call_reply(&[shell(WAIT_FOR_GO)]), text_reply("Done.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes", "Go."]));
    terminal.wait_for("stops that call");
    terminal.press(&format!("{UP}\x7f to s\t\t\x1b\rnow\r"));
    terminal.wait_for("> Go to src/parser.rs \n  now\n");
    home.write("go", "");
    terminal.prompt_after("Done.");
    assert_eq!(server.last_messages("user"), ["Go.", "Go to src/parser.rs \nnow"]);
}

#[test]
fn a_line_that_is_typed_before_the_prompt_is_there_is_sent() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let program = home.haltable_with(&server, &["chat"]);
    let mut terminal = below_shell(&format!(r#"{WAIT_FOR_GO}; "$@""#), &program, &home);
    terminal.press("Early.\r");
    terminal.wait_for("Early.");
    home.write("go", "");
    terminal.prompt_after("Done.");
    assert_eq!(server.last_messages("user"), ["Early."]);
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn tab_completes_commands_and_files() {
    let home = TestHome::new();
    for path in ["my docs/plan a.md", "my docs/plan b.md", "deep/er/Parser.rs", ".hidden"] {
        home.write(path, "");
    }
    let mut terminal = chat(&home, &Server::new([]), &[]);
    for (keys, line) in [
        ("/comp\t", "/compact"),
        ("Read my\t\t", "Read my docs/plan"),
        ("Read my d\t\t\t\t", "Read my docs/plan b.md"),
        ("See @de\t", "See @deep/"),
        ("See @pars\t", "See @deep/er/Parser.rs"),
        ("`.h\t", "`.hidden"),
    ] {
        terminal.press(keys);
        terminal.wait_for_end(&format!("> {line}"));
        terminal.press("\x15");
        terminal.prompt_after("");
    }
}

#[test]
fn a_paste_is_one_message_and_stops_no_call() {
    let waits = shell(WAIT_FOR_GO);
    let home = TestHome::new();
    let server = Server::new([call_reply(&[waits]), text_reply("Done.")]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "--yes", "Go."]));
    terminal.wait_for("stops that call");
    let send = |terminal: &mut Pty, draft: &str| {
        terminal.wait_until(|screen| screen.trim_end().ends_with(draft));
        terminal.press("\r");
        terminal.wait_until(|screen| screen.trim_end().ends_with("stops that call."));
    };
    terminal.paste("It prints\n1\n\tWhy?");
    send(&mut terminal, "> It prints\n  1\n      Why?");
    terminal.paste("1\n");
    send(&mut terminal, "> 1");
    terminal.paste("1");
    send(&mut terminal, "> 1");
    // A terminal with no bracketed paste sends the lines as they are.
    terminal.press("1\r\nand\r1\r");
    send(&mut terminal, "> 1\n  and\n  1");

    home.write("go", "");
    assert_eq!(terminal.finish(), Some(0));
    assert_eq!(
        server.last_messages("user"),
        ["Go.", "It prints\n1\n\tWhy?", "1", "1", "1\nand\n1"]
    );
    assert!(!terminal.screen().contains("cancelled"), "{}", terminal.screen());
}

#[test]
fn a_long_paste_arrives_whole() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Read.")]);
    let mut terminal = chat(&home, &server, &[]);
    let text = "Æ long line of a log\n".repeat(20_000) + "The end";
    terminal.paste(&text);
    terminal.wait_for_end("The end");
    terminal.press("\r");
    terminal.prompt_after("⋮ 19981 more lines\nRead.");
    assert!(server.last_messages("user") == [text]);
}

#[test]
fn a_redirected_stdout_gets_only_the_raw_answers() {
    let home = TestHome::new();
    let server = Server::new([text_reply("**Bold.**")]);
    let mut terminal = below_shell(r#""$@" >out"#, &home.haltable_with(&server, &["chat"]), &home);
    terminal.prompt_after("");
    terminal.enter("Go.", "Tokens");
    terminal.press(CTRL_D);
    assert_eq!((terminal.finish(), &*home.read("out").unwrap()), (Some(0), "**Bold.**\n"));
}

#[test]
fn a_dumb_terminal_gets_no_escape_sequence() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("touch made")]), text_reply("Done.")]);
    let mut terminal = Pty::start(home.haltable_with(&server, &["chat"]).env("TERM", "dumb"));
    terminal.prompt_after("");
    terminal.press("Gx\x7fo.\r");
    terminal.wait_for("[y/N]");
    terminal.press("y\r");
    terminal.prompt_after("Done.");
    terminal.press(CTRL_D);
    assert_eq!((terminal.finish(), server.last_messages("user")), (Some(0), vec!["Go.".into()]));
    assert!(home.read("made").is_some() && !terminal.raw.contains(&0x1b));
}
