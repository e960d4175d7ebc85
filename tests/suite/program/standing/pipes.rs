//! With nobody at a terminal.

use super::*;

#[test]
fn run_leaves_a_schedule_in_the_store_and_resume_fires_it_once() {
    let desk = Desk::new();
    let prompt = calls(&[later("Chase 5521.", 1), later("Much later.", 7200)]);
    let (code, _, stderr) = desk.run(&["run", "--session", "s", &prompt]);
    assert_eq!(code, 0);
    assert_has(&stderr, "The store keeps 2 schedules");

    desk.wait_until_due();
    assert_eq!(desk.run(&["run", "--session", "s", "Hi."]).1, "Heard: Hi.\n");
    let (code, stdout, stderr) = desk.run(&["resume", "--session", "s"]);
    assert_eq!((code, stdout.matches("Chase 5521.").count()), (0, 1));
    assert_has(&stderr, "Woken by a schedule: Chase 5521.");
    assert_has(&desk.run(&["resume", "--session", "s"]).2, "There is nothing to resume.");
}

#[test]
fn a_session_that_is_not_stored_says_what_it_loses() {
    let (code, _, stderr) = Desk::new().run(&["run", &calls(&[later("Go.", 60)])]);
    assert_eq!(code, 0);
    assert_has(&stderr, "the notes of memory_tool will be lost");
    assert_has(&stderr, "Lost: 1 schedule, because the session is not stored.");
}

#[test]
fn a_chat_fires_schedules_while_it_waits_for_its_input() {
    let desk = Desk::new();
    let prompt = calls(&[later("Chase 5521.", 1)]);

    let mut chat = PipedChild::start(desk.agent(&["chat", "--json"]));
    chat.send(json!({"type": "prompt", "text": prompt}));
    chat.event("run_finished");
    assert_eq!(chat.event("run_started")["cause"], "schedule");
    assert_has(chat.event("run_finished")["text"].as_str().unwrap(), "Chase 5521.");
    assert_eq!(chat.program.finish(), Some(0));

    let mut chat = PipedChild::start(desk.agent(&["chat", "--no-store"]));
    chat.send(&prompt);
    while chat.line() != "Chase 5521." {}
    chat.send("Thanks.");
    assert_eq!((&*chat.line(), chat.program.finish()), ("Heard: Thanks.", Some(0)));
}

#[test]
fn a_question_waits_in_a_named_session_and_is_declined_in_another() {
    let desk = Desk::new();
    for mode in [&["run"][..], &["run", "--json"], &["run", "--yes", "--store", "../other.db"]] {
        let (code, stdout, _) = desk.run(&[mode, &[&ask_size()]].concat());
        assert_eq!(code, 0);
        assert_has(&stdout, "There is nobody to ask.");
    }

    let (code, _, stderr) = desk.run(&["run", "--session", "s", &ask_size()]);
    assert_eq!(code, 5);
    assert_has(&stderr, "? Which size?\nThe run waits for an answer.");
    assert_has(&desk.sessions(&["show", "s"]).2, "Which size? (small / large)");
    assert_eq!(desk.run(&["resume", "--session", "s"]).0, 5);

    let mut resumed = PipedChild::start(desk.agent(&["resume", "--session", "s", "--json"]));
    let call = &resumed.event("question_asked")["call"];
    resumed.send(json!({"type": "result", "call": call, "data": "huge"}));
    assert_has(resumed.event("error")["message"].as_str().unwrap(), "none of the choices");
    resumed.send(json!({"type": "result", "call": call, "data": "large"}));
    assert_eq!(resumed.event("run_finished")["text"], "Heard: large");
    assert_eq!(resumed.program.finish(), Some(0));
}

#[test]
fn an_approval_in_the_background_is_given_by_a_later_process() {
    let desk = Desk::new();
    let prompt = calls(&[shell("echo paid >refund")]);
    let (code, _, stderr) =
        desk.run(&["run", "--session", "s", "--ask-in-background", "eval", &prompt]);
    assert_eq!((code, desk.home.read("refund")), (0, None));
    assert_has(&stderr, "The store keeps 1 request for approval.");
    assert_eq!(desk.sessions(&["schedule", "s", "Later.", "--after", "7200"]).0, 0);
    assert_eq!(desk.run(&["run", "--session", "s", "Hi."]).1, "Heard: Hi.\n");

    let mut resumed = PipedChild::start(desk.agent(&["resume", "--session", "s", "--json"]));
    let request = resumed.event("approval_requested");
    assert_eq!(request["background"], true);
    resumed.send(json!({"type": "approve", "call": request["call"]}));
    assert_eq!(resumed.program.finish(), Some(0));
    assert_eq!(resumed.event("background_finished")["status"], "ok");
    assert_eq!(resumed.event("run_finished")["status"], "completed");
    assert_eq!(desk.home.read("refund").unwrap(), "paid\n");
}

#[test]
fn a_stored_session_is_given_schedules_and_events() {
    let desk = Desk::new();
    desk.create("s");
    let cron =
        ["schedule", "s", "Digest.", "--cron", "0 9 1 1 *", "--zone", "Asia/Tokyo", "--id", "d"];
    for _ in 0..2 {
        assert_eq!(desk.sessions(&cron).1, "d\n");
    }
    assert_has(&desk.sessions(&["list"]).1, "wakes in ");
    assert_has(&desk.sessions(&["show", "s"]).2, "`0 9 1 1 *` in Asia/Tokyo: Digest.");
    assert_eq!(desk.sessions(&["unschedule", "s", "d"]).0, 0);
    assert_has(&desk.sessions(&["list", "--json"]).1, r#""wakes":null"#);

    assert_eq!(desk.sessions(&["event", "s", "payment", r#"{"invoice": 7731}"#]).0, 0);
    assert_eq!(desk.server.requests().len(), 1);
    let (_, stdout, stderr) = desk.run(&["resume", "--session", "s"]);
    assert_has(&stdout, "7731");
    assert_has(&stderr, "Woken by an outside event.");

    for (args, cause) in [
        (&["schedule", "s", "Go."][..], "--after"),
        (&["schedule", "s", "Go.", "--cron", "0 25 * * *"], "`0 25 * * *`"),
        (&["schedule", "s", "Go.", "--cron", "0 9 * * *", "--zone", "Mars"], "`Mars`"),
        (&["schedule", "s", "Go.", "--at", "2001-01-01T00:00:00Z"], "not ahead"),
        (&["schedule", "t", "Go.", "--after", "5"], "no session `t`"),
        (&["unschedule", "s", "nope"], "nope"),
        (&["event", "s", "payment", "paid"], "not JSON"),
    ] {
        let (code, _, stderr) = desk.sessions(args);
        assert_eq!(code, 2, "{stderr}");
        assert_has(&stderr, cause);
    }
}

#[test]
fn a_command_that_keeps_no_session_refuses_a_tool_that_needs_one() {
    let desk = Desk::new();
    for args in [&["call", "ask", r#"{"question": "Why?"}"#][..], &["mcp"], &["mcp", "--name", "a"]]
    {
        let (code, _, stderr) = desk.run(args);
        assert_eq!(code, 2);
        assert_has(&stderr, "ask_tool needs a session");
    }
}
