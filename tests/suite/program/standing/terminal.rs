//! With a person at a terminal.

use super::*;

fn chat(desk: &Desk, options: &[&str]) -> Pty {
    let mut terminal = Pty::start(&desk.agent(&[&["chat", "--session", "s"], options].concat()));
    terminal.prompt_after("");
    terminal
}

#[test]
fn a_person_picks_a_choice_corrects_an_answer_and_declines() {
    let desk = Desk::new();
    let count = json!({"question": "How \x1b[2Jmany?", "schema": {"type": "integer"}});
    let prompt = calls(&[
        ("ask_tool", json!({"question": "Which size?", "choices": ["small", "large"]})),
        ("ask_tool", count),
        ("ask_tool", json!({"question": "Why?"})),
    ]);
    let mut terminal = Pty::start(&desk.agent(&["run", "--max-parallel-calls", "1", &prompt]));

    terminal.wait_for("│ Which size?\n│   1. small\n│   2. large\n");
    terminal.press("2\r");
    terminal.wait_for(r"│ How \u{1b}[2Jmany?");
    terminal.press("lots\r");
    terminal.wait_for("Not sent: ");
    terminal.press("1\r");
    terminal.wait_for("│ Why?");
    terminal.press(CTRL_D);

    assert_eq!(terminal.finish(), Some(0));
    let told = desk.server.last_messages("tool");
    assert_eq!(told, ["large", "1", "Error: The user has declined to answer."]);
    let history = desk.home.read("../.local/state/haltable/history").unwrap_or_default();
    assert!(!history.contains("lots"), "{history}");
}

#[test]
fn a_chat_wakes_and_a_person_stops_a_schedule() {
    let desk = Desk::new();
    let mut terminal = chat(&desk, &[]);
    let prompt = calls(&[later("Tea.", 1), later("Lunch.", 3600), later("Dinner.", 18_000)]);
    terminal.press(&format!("{prompt}\r"));
    terminal.wait_for("◷ Woken by a schedule: Tea.");
    terminal.prompt_after("◷ Wakes in 60m (/schedules): Lunch.");

    terminal.press("/schedules\r");
    terminal.wait_for("2. due in 5h");
    terminal.press("/unschedule 1\r");
    terminal.prompt_after("◷ Wakes in 5h (/schedules): Dinner.");
    terminal.press(CTRL_C);
    terminal.prompt_after("Ctrl-C again, or Ctrl-D, exits.");
    terminal.press(CTRL_D);
    assert_eq!(terminal.finish(), Some(0));
    assert_has(&terminal.screen(), "The store keeps 1 schedule");
}

#[test]
fn ctrl_c_shows_what_it_has_withdrawn() {
    let desk = Desk::new();
    let prompt = calls(&[later("Lunch.", 3600), shell("sleep 600")]);
    let mut terminal = Pty::start(&desk.agent(&["run", "--session", "s", "--yes", &prompt]));
    terminal.wait_for("◷ A schedule is due in 60m");
    terminal.press(CTRL_C);
    assert_eq!(terminal.finish(), Some(130));
    assert_has(&terminal.screen(), "Cancelled.\n◷ Withdrawn: Lunch.");
    assert!(!terminal.screen().contains("The store keeps"));
}

#[test]
fn a_chat_goes_on_while_a_call_waits_for_approval() {
    let desk = Desk::new();
    let mut terminal = chat(&desk, &["--ask-in-background", "eval"]);
    terminal.press(&format!("{}\r", calls(&[shell("echo paid >refund")])));
    terminal.prompt_after("& Waiting for approval (/approvals): 1 call");
    terminal.press("y\r");
    terminal.prompt_after("Heard: y");

    terminal.press("/approvals\r");
    terminal.wait_for("]? [y/N]");
    terminal.press("l\r");
    terminal.prompt_after("Left for later.");
    terminal.press(CTRL_D);
    assert_eq!((terminal.finish(), desk.home.read("refund")), (Some(0), None));

    let mut terminal = Pty::start(&desk.agent(&["resume", "--session", "s"]));
    terminal.wait_for("]? [y/N]");
    terminal.press("y\r");
    assert_eq!((terminal.finish(), &*desk.home.read("refund").unwrap()), (Some(0), "paid\n"));
    assert_has(&terminal.screen(), "◷ Woken by the end of a background call.");
}
