//! The slash commands that are about the session as a whole.

use super::*;

fn last_model(server: &Server) -> Value {
    server.requests().last().unwrap().body["model"].clone()
}

#[test]
fn a_model_is_switched_for_the_rest_of_a_stored_session() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let args = ["chat", "--session", "s", "--model", "small", "--base-url", &server.url];
    let mut terminal = Pty::start(&home.haltable(&args));
    terminal.prompt_after("");
    terminal.enter("/model", "The model is small.");
    terminal.enter("One.", "Done.");
    terminal.enter("/model large", "from now on");
    terminal.enter("Two.", "Done.");
    assert_eq!(last_model(&server), "large");
    assert_eq!(server.last_messages("user"), ["One.", "Two."]);
    terminal.press("/clear\r");
    terminal.prompt_after("large works in");
    terminal.press("/exit\r");
    assert_eq!(terminal.finish(), Some(0));

    assert_eq!(run_to_exit(home.haltable(&["run", "--session", "s", "Three."])).0, 0);
    assert_eq!((last_model(&server), server.requests().len()), ("large".into(), 3));
}

#[test]
fn a_conversation_is_compacted_and_its_cost_counted() {
    let home = TestHome::new();
    let server = Server::new(["Hello.", "A greeting.", "Bye."].map(text_reply));
    let mut terminal = chat(&home, &server, &["--no-store", "--prices", "1000,1000"]);
    terminal.enter("/compact", "nothing to summarise");
    terminal.enter("Hi.", "Hello.");
    terminal.enter("/compact", "A summary has replaced 2 messages.");
    terminal.enter("Leave.", "Bye.");
    let sent = server.last_messages("user").concat();
    assert!(sent.contains("A greeting.") && !sent.contains("Hi."), "{sent}");
    terminal.enter("/cost", "Tokens: 30 in, 6 out. Cost: 0.0360");
}

#[test]
fn a_chat_is_cleared_with_its_rules_and_an_earlier_one_resumed() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let create = ["run", "--session", "old", "--deny", "eval(touch)", "First."];
    assert_eq!(run_to_exit(home.haltable_with(&server, &create)).0, 0);
    let mut terminal = chat(&home, &server, &["--session", "old", "--yes"]);
    terminal.press("/clear\r");
    terminal.prompt_after("`/resume old` goes back");
    terminal.enter("$ touch made", "denied");
    assert_eq!(server.last_messages("user"), ["$ touch made"]);

    terminal.enter("/resume nowhere", "no session `nowhere`");
    terminal.enter("/resume", "old: First.");
    terminal.enter("/resume 1", "> First.");
    terminal.enter("Second.", "Done.");
    assert_eq!(server.last_messages("user"), ["First.", "Second."]);
}

#[test]
fn a_chat_stays_where_it_is_if_another_session_cannot_be_opened() {
    let home = TestHome::new();
    let server = Server::from_fn(obey);
    let mut holder = chat(&home, &server, &["--session", "held"]);
    holder.enter("Mine.", "Done.");
    let mut terminal = chat(&home, &server, &[]);
    terminal.enter("One.", "Done.");
    terminal.enter("/resume held", "session `held`");
    terminal.enter("Two.", "Done.");
    assert_eq!(server.last_messages("user"), ["One.", "Two."]);
}

#[test]
fn no_command_reaches_the_model_during_a_run() {
    let home = TestHome::new();
    let server = Server::new([call_reply(&[tree_call("")])]);
    let mut terminal = Pty::start(&home.haltable_with(&server, &["chat", "--yes", "Go."]));
    let tree = tree(&mut terminal, &home);
    for (line, answer) in [
        ("/compact", "/compact works between runs."),
        ("/clear", "/clear works between runs."),
        ("/resume", "No other session is stored."),
        ("/resume other", "/resume works between runs."),
        ("/model large", "after this run"),
        ("/cost", "Tokens: 10 in, 2 out"),
    ] {
        terminal.paste(line);
        terminal.press("\r");
        terminal.wait_for(answer);
    }
    terminal.press("/exit\r");
    assert_eq!((terminal.finish(), tree.alive(), server.requests().len()), (Some(0), 0, 1));
    assert!(!terminal.screen().contains("Not sent"), "{}", terminal.screen());
}

#[test]
fn commands_work_in_a_pipe() {
    let home = TestHome::new();
    let server = Server::new(["Hello.", "A greeting.", "Anew."].map(text_reply));
    let mut chat = PipedChild::start(home.haltable_with(&server, &["chat", "Hi."]));
    chat.send("\u{feff}/compact\r\n/clear\n/unknown\n/exit\nNever sent.");
    assert_eq!((chat.line(), chat.line()), ("Hello.".into(), "Anew.".into()));
    assert_eq!((chat.program.finish(), server.requests().len()), (Some(0), 3));
    assert_eq!(server.last_messages("user"), ["/unknown"]);
}
