//! A run that waits for another stored session.

use rustix::process::Signal;

use super::*;
use crate::support::tree::{ProcessTree, TREE_SCRIPT};

fn ask_session(to: &str, text: &str) -> String {
    calls(&[("message_tool", json!({"action": "send", "to": to, "text": text, "wait": true}))])
}

#[test]
fn the_receivers_are_run_and_the_senders_schedule_is_not() {
    let desk = Desk::new();
    for name in ["sales", "stock", "depot"] {
        desk.create(name);
    }
    desk.sessions(&["schedule", "sales", "Overdue.", "--after", "1"]);
    desk.wait_until_due();

    let prompt = ask_session("stock", &ask_session("depot", "Count the bolts."));
    let (code, stdout, stderr) = desk.run(&["run", "--session", "sales", &prompt]);
    assert_eq!((code, stdout.matches("Heard: ").count()), (0, 3), "{stdout}{stderr}");
    assert!(stdout.ends_with("Count the bolts.\n"), "{stdout}");

    let cycle = ask_session("stock", &ask_session("sales", "Why?"));
    assert_has(&desk.run(&["run", "--session", "sales", &cycle]).1, "both would wait for ever");
}

#[test]
fn the_receiver_keeps_its_own_approvals_and_answers_later() {
    let desk = Desk::new();
    desk.create("stock");
    let prompt = ask_session("stock", &calls(&[shell("echo 4471 | tee count")]));
    let (code, _, stderr) = desk.run(&["run", "--session", "sales", "--yes", &prompt]);
    assert_eq!((code, desk.home.read("count")), (5, None));
    assert_has(&stderr, "`haltable resume --session stock`");

    assert_eq!(desk.run(&["resume", "--session", "stock", "--yes"]).0, 0);
    let (code, stdout, _) = desk.run(&["resume", "--session", "sales"]);
    assert_eq!(code, 0);
    assert_has(&stdout, "4471");
}

#[test]
fn a_receiver_in_another_process_answers_once_that_has_ended() {
    let desk = Desk::new();
    let mut stock = PipedChild::start(desk.agent(&["chat", "--json", "--session", "stock"]));
    stock.send(json!({"type": "prompt", "text": "Hello."}));
    stock.event("run_finished");
    assert_has(&desk.sessions(&["event", "stock", "ping"]).2, "open in another process");

    let prompt = ask_session("stock", "Count.");
    let mut sales =
        PipedChild::start(desk.agent(&["run", "--json", "--session", "sales", &prompt]));
    assert_has(sales.event("warning")["message"].as_str().unwrap(), "open in another process");
    stock.program.finish();
    assert_has(sales.event("call_finished")["output"].as_str().unwrap(), "Count.");
    assert_eq!(sales.program.finish(), Some(0));
}

#[test]
fn a_signal_stops_the_receivers_processes() {
    let desk = Desk::new();
    desk.run(&["run", "--session", "stock", "--allow", "eval", "Hello."]);
    let prompt = ask_session("stock", &calls(&[shell(&format!("({TREE_SCRIPT}) >pids"))]));
    let mut sales =
        PipedChild::start(desk.agent(&["run", "--json", "--session", "sales", &prompt]));

    let deadline = Instant::now() + TEST_TIMEOUT;
    while desk.home.read("pids").is_none_or(|pids| pids.matches('\n').count() < 3) {
        assert!(Instant::now() < deadline, "the receiver started nothing");
    }
    let mut tree = ProcessTree::default();
    assert!(tree.track(&desk.home.read("pids").unwrap()));

    sales.program.signal(Signal::INT);
    assert_eq!((&sales.event("call_finished")["status"], tree.alive()), (&json!("cancelled"), 0));
    assert_eq!(sales.program.finish(), Some(130));
}

/// Opens `stock` in a process of its own, and waits until that has it.
fn hold_stock(desk: &Desk) -> PipedChild {
    let mut stock = PipedChild::start(desk.agent(&["chat", "--json", "--session", "stock"]));
    stock.send(json!({"type": "schedule", "text": "Later.", "after": 3600}));
    stock.event("scheduled");
    stock
}

/// Leaves `sales` waiting for `stock`, which waits for its user.
fn leave_waiting(desk: &Desk) {
    desk.create("stock");
    let prompt = ask_session("stock", &ask_size());
    assert_eq!(desk.run(&["run", "--session", "sales", &prompt]).0, 5);
}

#[test]
fn a_message_that_could_not_be_delivered_arrives_when_its_receiver_is_opened() {
    let desk = Desk::new();
    let mut stock = hold_stock(&desk);
    let tell = calls(&[("message_tool", json!({"action": "send", "to": "stock", "text": "4471"}))]);
    let (_, _, stderr) = desk.run(&["run", "--session", "sales", &tell]);
    assert_has(&stderr, "has not reached the session `stock`");

    stock.program.finish();
    assert_has(&desk.run(&["resume", "--session", "stock"]).1, "4471");
}

#[test]
fn a_cancel_that_could_not_be_delivered_arrives_before_its_run_goes_on() {
    let desk = Desk::new();
    leave_waiting(&desk);
    let mut stock = hold_stock(&desk);
    let mut sales = PipedChild::start(desk.agent(&["resume", "--json", "--session", "sales"]));
    assert_has(sales.event("warning")["message"].as_str().unwrap(), "open in another process");
    sales.program.signal(Signal::INT);
    assert_eq!(sales.program.finish(), Some(130));

    stock.program.finish();
    let (code, _, stderr) = desk.run(&["resume", "--session", "stock"]);
    assert_eq!(code, 0, "{stderr}");
    assert_has(&stderr, "nothing to resume");
}

#[test]
fn a_wait_for_a_session_that_was_moved_away_says_so() {
    let desk = Desk::new();
    leave_waiting(&desk);
    assert_eq!(desk.sessions(&["move", "--to", "other.db", "stock"]).0, 0);
    let (code, _, stderr) = desk.run(&["resume", "--session", "sales"]);
    assert_eq!(code, 5);
    assert_has(&stderr, "`stock`, which is no longer in this store");
}

#[test]
fn a_receiver_with_no_saved_model_names_a_remedy_that_works() {
    let desk = Desk::new();
    desk.create("stock");
    let prompt = ask_session("stock", "Count.");
    let mut command = desk.agent(&["run", "--session", "sales", "--model", "m", &prompt]);
    command.env_remove("HALTABLE_MODEL");
    let (code, _, stderr) = run_to_exit(command);
    assert_eq!(code, 5);
    assert_has(&stderr, "no saved model. Set HALTABLE_MODEL");
    assert_has(&desk.run(&["resume", "--session", "sales"]).1, "Count.");
}
