//! Stopping, suspending and resizing.

use super::*;

#[test]
fn text_streams_harmlessly_and_ctrl_c_stops_it() {
    let reply =
        Response::events([delta(json!({"content": "Once \x1b]0;title\x07upon"}))]).then(End::Hold);
    let home = TestHome::new();
    let server = Server::new([reply]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    terminal.wait_for(r"Once \u{1b}]0;title\u{7}upon");
    terminal.press(CTRL_C);
    assert_eq!(terminal.finish(), Some(130));
    assert_has(&terminal.screen(), "upon\nCancelled.");
}

#[test]
fn in_a_chat_esc_and_ctrl_c_stop_the_run_and_keep_the_line() {
    for key in [ESC, CTRL_C] {
        let home = TestHome::new();
        let server = Server::new([call_reply(&[tree_call("")]), text_reply("Back.")]);
        let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes", "Go."]));
        let tree = tree(&mut terminal, &home);
        terminal.press("Aga");
        terminal.wait_for_end("> Aga");
        terminal.press(key);
        terminal.wait_for("Cancelled.");
        assert_eq!(tree.alive(), 0);

        terminal.enter("in.", "Back.");
        assert_eq!(server.last_messages("user"), ["Go.", "Again."]);
        terminal.press(CTRL_D);
        assert_eq!(terminal.finish(), Some(0));
    }
}

#[test]
fn clearing_a_line_spares_the_background_calls() {
    let (name, mut arguments) = tree_call("");
    arguments["keep"] = true.into();
    let home = TestHome::new();
    let server = Server::new([call_reply(&[(name, arguments)]), text_reply("Started.")]);
    let mut terminal = chat(&home, &server, &["--yes"]);
    terminal.enter("Go.", "Started.");
    let tree = tree(&mut terminal, &home);
    terminal.press("Never mind");
    terminal.wait_for_end("> Never mind");
    terminal.press(CTRL_C);
    terminal.prompt_after("");
    terminal.enter("/cost", "Tokens");
    assert_eq!(tree.alive(), 3);

    terminal.press(CTRL_C);
    terminal.prompt_after("(cancelled");
    assert_eq!(tree.alive(), 0);
}

#[test]
fn between_runs_a_number_is_a_message_and_only_a_command_stops_a_call() {
    let (name, mut arguments) = tree_call("");
    arguments["keep"] = true.into();
    let home = TestHome::new();
    let server =
        Server::new([call_reply(&[(name, arguments)]), text_reply("Which?"), text_reply("Fine.")]);
    let mut terminal = chat(&home, &server, &["--yes"]);
    terminal.enter("Go.", "Which?");
    let tree = tree(&mut terminal, &home);
    terminal.press("1\r");
    terminal.prompt_after("Fine.");
    assert_eq!(server.last_messages("user").last().unwrap(), "1");
    terminal.enter("/stop 2", "/stop needs the number");
    assert_eq!(tree.alive(), 3);

    terminal.enter("/stop 1", "(cancelled");
    assert_eq!(tree.alive(), 0);
}

#[test]
fn ctrl_c_stops_a_run_whose_prompt_was_sent_while_the_last_run_was_stopping() {
    let home = TestHome::new();
    let server =
        Server::new([call_reply(&[tree_call("trap '' TERM")]), call_reply(&[shell("sleep 601")])]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes", "Go."]));
    let _tree = tree(&mut terminal, &home);
    terminal.press(CTRL_C);
    terminal.wait_for("Ctrl-C again forces it");
    terminal.press("Again.\r");
    terminal.wait_for("sleep 601 (");
    terminal.wait_for("stops that call");

    terminal.press(CTRL_C);
    terminal.prompt_after("sleep 601 (cancelled");
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn a_signal_ends_a_chat_with_its_calls() {
    for (signal, code) in [(Signal::TERM, 143), (Signal::HUP, 129)] {
        let home = TestHome::new();
        let server = Server::new([call_reply(&[tree_call("")])]);
        let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes", "Go."]));
        let tree = tree(&mut terminal, &home);
        terminal.program.signal(signal);
        assert_eq!((terminal.finish(), tree.alive()), (Some(code), 0));
    }
}

#[test]
fn the_line_is_laid_out_again_in_a_wider_window() {
    let home = TestHome::new();
    let mut terminal = chat(&home, &Server::new([]), &[]);
    terminal.press(&("x".repeat(110) + "."));
    terminal.wait_for_end("\n  xxxxxxxxxxxxx.");
    terminal.resize(120);
    let screen = terminal.wait_for_end(&format!("> {}.", "x".repeat(110)));
    assert_eq!((screen.matches("> x").count(), terminal.cursor().1), (1, 113));
}

#[test]
fn a_second_ctrl_c_forces_the_exit_and_leaves_no_process() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[tree_call("trap '' TERM")])]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes"]));
    terminal.prompt_after("");
    terminal.press("Go.\r");
    let tree = tree(&mut terminal, &home);
    terminal.press(CTRL_C);
    terminal.wait_for("Ctrl-C again forces it");
    terminal.press(CTRL_C);
    assert_eq!((terminal.finish(), tree.alive()), (Some(130), 0));
}

/// Runs the program below a shell that says when it is suspended, and continues it on Enter.
fn as_a_job(program: &Command, home: &TestHome) -> Pty {
    below_shell(r#""$@"; echo Suspended.; read -r; fg"#, program, home)
}

#[test]
fn ctrl_z_at_the_prompt_suspends_a_background_call_and_fg_brings_both_back() {
    let (name, mut arguments) = tree_call("");
    arguments["keep"] = true.into();
    arguments["background"] = true.into();
    let code = arguments["code"].as_str().unwrap();
    arguments["code"] = code.replace("echo $((1000 + 3)) running", "echo >ready").into();
    let replies = [
        call_reply(&[shell("mkfifo ready")]),
        call_reply(&[(name, arguments)]),
        call_reply(&[shell("cat ready")]),
        text_reply("Started."),
        text_reply("Heard."),
    ];
    let home = TestHome::new();
    let server = Server::new(replies);
    let mut terminal = as_a_job(&home.haltable_with(&server, &["chat", "--yes"]), &home);
    terminal.prompt_after("");
    terminal.press("Go.\r");
    terminal.prompt_after("Started.");
    let mut tree = ProcessTree::default();
    assert!(tree.track(&home.read("pids").unwrap()));

    terminal.press(&format!("Half{CTRL_Z}"));
    terminal.wait_for("Suspended.");
    assert!(!terminal.brackets_pastes());
    tree.wait_until_stopped(3);
    terminal.press("\r");
    terminal.wait_until(|screen| screen.trim_end().ends_with("> Half"));
    tree.wait_until_stopped(0);
    terminal.press(" a line.\r");
    terminal.prompt_after("Heard.");
    assert_eq!(server.last_messages("user").last().unwrap(), "Half a line.");
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn ctrl_z_in_the_line_editor_keeps_the_line() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Heard.")]);
    let mut terminal = as_a_job(&home.haltable_with(&server, &["chat"]), &home);
    terminal.prompt_after("");
    terminal.press(&format!("Half{CTRL_Z}"));
    terminal.wait_for("Suspended.");
    assert!(!terminal.brackets_pastes());
    terminal.press("\r");
    terminal.wait_until(|screen| screen.trim_end().ends_with("> Half"));
    terminal.press(" a line.\r");
    terminal.prompt_after("Heard.");
    assert_eq!(server.last_messages("user"), ["Half a line."]);
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_back_as_it_was() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[shell("sleep 600")]), text_reply("Done.")]);
    let program = home.haltable_with(&server, &["run", "--yes", "Go."]);
    let mut terminal = as_a_job(&program, &home);
    terminal.wait_for("stops that call");
    assert!(terminal.brackets_pastes());

    terminal.press(CTRL_Z);
    terminal.wait_for("Suspended.");
    assert!(!terminal.brackets_pastes());
    terminal.press("\r");
    while !terminal.brackets_pastes() {
        terminal.wait_for_output();
    }
    terminal.press("1\r");
    assert_eq!(terminal.finish(), Some(0));
}
