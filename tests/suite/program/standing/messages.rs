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
