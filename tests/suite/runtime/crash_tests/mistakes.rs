//! A test that would test nothing fails, and says why.

use std::{
    env,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use haltable::testing::Fault;

use super::*;

#[tokio::test]
async fn a_scenario_must_reach_a_tool() {
    assert_fails(with_ledger(|ledger| agent(ledger, call("pay"))), "No call starts").await;
    for (turn, approves, problem) in [
        (Turn::text("No."), true, "No call starts"),
        (call("pya"), true, "The call of pya never starts: "),
        (call("pay"), false, "there is nobody to ask"),
    ] {
        let test = with_ledger(move |ledger| {
            let agent = agent(ledger, turn.clone()).tool(pay(true));
            if approves { agent.approve_all() } else { agent }
        });
        assert_eq!(assert_fails(test.prompt("Go."), problem).await.point, None);
    }
}

#[tokio::test]
async fn the_steps_must_fit_the_agent() {
    let asking = || {
        with_ledger(|ledger| agent(ledger, call("pay")).tool(pay(true)).approve_by_command())
            .prompt("Go.")
    };
    assert_fails(asking(), "The scenario ends while pay waits for approval.").await;
    let problem = "Step 2 of the scenario cannot be taken, because no call of mail waits";
    assert_fails(asking().approve("mail"), problem).await;
    assert_fails(asking().answer("pay", 1), "no call of pay waits for an answer").await;
}

#[tokio::test]
async fn the_script_must_suit_a_crash_test() {
    let in_order = with_ledger(|_| Agent::builder(ScriptedModel::new([call("pay")])));
    assert_fails(in_order.prompt("Go."), "use `ScriptedModel::by_prompt`").await;

    let other_prompt = with_ledger(|ledger| agent(ledger, call("pay"))).prompt("Stay.");
    assert_fails(other_prompt, "the script has no turn for \"Stay.\"").await;
}

#[tokio::test]
async fn an_agent_that_cannot_be_built_is_reported() {
    let twice = with_ledger(|ledger| agent(ledger, call("pay")).tool(pay(true)).tool(pay(true)));
    assert_fails(twice.prompt("Go."), "The agent is invalid: ").await;
    let panicking = with_ledger(|_| panic!("no agent today"));
    assert_fails(panicking.prompt("Go."), "The trial panics: no agent today").await;
}

#[tokio::test]
async fn a_scenario_that_changes_between_trials_is_refused() {
    let builds = AtomicUsize::new(0);
    let test = with_ledger(move |ledger| {
        let is_first = builds.fetch_add(1, Ordering::Relaxed) == 0;
        let turn = if is_first { call("pay") } else { Turn::text("No.") };
        agent(ledger, turn).tool(pay(true)).approve_all()
    });
    assert_fails(test.prompt("Go."), "The scenario differs from trial to trial").await;
}

#[tokio::test]
async fn some_point_must_be_chosen() {
    let test = || one_call(|| pay(true));
    assert_fails(test().only(0), "There is no point 0.").await;
    assert_fails(test().only(22), "This scenario has the points 1 to 21.").await;
    assert_fails(test().faults([]), "nothing was tested").await;
    assert_fails(test().only(1).faults([Fault::Halt]), "nothing was tested").await;
}

#[test]
fn the_environment_selects_a_point() {
    // That test passes only if its crash test fails at point 15.
    let name = "runtime::crash_tests::faults::check_panics_with_the_report";
    for (point, printed) in [
        ("15", "1 passed"),
        ("14", "did not panic"),
        ("99", "There is no point 99."),
        ("last", "Set it to the number of a point"),
    ] {
        let mut suite = Command::new(env::current_exe().unwrap());
        let output = suite.args(["--exact", name]).env("HALTABLE_CRASH_POINT", point).output();
        assert_has(&String::from_utf8_lossy(&output.unwrap().stdout), printed);
    }
}
