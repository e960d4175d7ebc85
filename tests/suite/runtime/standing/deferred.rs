//! Calls that wait for their approval in the background.

use haltable::{
    AgentBuilder, CallStatus, Command, Decision, Rule, Runtime, Sender, SessionStatus,
    store::Filter,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::desk::*;
use crate::support::{
    assert_has,
    store::{Health, runtime_with_health},
};

fn careful_clerk() -> AgentBuilder {
    let rule = Rule::ask("probe").when(|arguments| arguments["name"] == "refund");
    clerk().rule(rule.role("manager").in_background())
}

fn desk() -> Desk {
    Desk::new(careful_clerk().approve_by_command().approval_expiry(3 * DAY))
}

fn refund() -> Value {
    work("refund", 0)
}

async fn decide(desk: &Desk, decision: Decision) {
    desk.send("desk", Command::answer(desk.open_call("desk").await, decision)).await;
}

#[tokio::test(start_paused = true)]
async fn the_agent_talks_on_and_an_approval_days_later_runs_the_call_once() {
    let mut desk = desk();
    desk.prompt("desk", [refund()]).await;
    desk.assert_result("desk", CallStatus::Ok, "waits for approval in the background").await;
    desk.restart(DAY).await;
    desk.prompt("desk", [work("chat", 0)]).await;
    desk.runtime.shutdown().await;
    desk.restart(DAY).await;
    assert_eq!(desk.endings("desk").await, ["completed"; 2]);
    assert_eq!(desk.fields("desk", "approval_requested", "background").await, [true]);
    assert_eq!(desk.runtime.count(&Filter::new().waiting()).await.unwrap(), 1);
    assert_eq!(desk.runtime.loaded_sessions(), 0);

    let yes = Command::answer(desk.open_call("desk").await, Decision::Approve);
    let session = desk.open("desk").await;
    let refused = session.send_as(Sender::new("bob"), yes.clone()).await.unwrap_err();
    assert_has(&refused.to_string(), "`manager`");
    session.send_as(Sender::new("ann").role("manager"), yes).await.unwrap();
    settle().await;
    desk.restart(9 * DAY).await;

    assert_eq!(desk.log.read(), "+chat chat +refund refund");
    assert_eq!(desk.causes("desk").await, ["prompt", "prompt", "background"]);
    assert_has(&desk.heard("desk").await[2], "has ended as \"ok\"");
}

#[tokio::test(start_paused = true)]
async fn a_denial_and_an_expiry_wake_the_agent_and_run_nothing() {
    for (decision, text) in [(Some(Decision::Deny("Too much.".into())), "Too much."), (None, "")] {
        let mut desk = desk();
        desk.prompt("desk", [refund()]).await;
        desk.restart(2 * DAY).await;
        assert_eq!(desk.causes("desk").await, ["prompt"]);
        match decision {
            Some(decision) => decide(&desk, decision).await,
            None => desk.pass(DAY).await,
        }

        assert_eq!(desk.fields("desk", "background_finished", "status").await, ["denied"]);
        assert_eq!(desk.causes("desk").await, ["prompt", "background"]);
        assert_has(&desk.heard("desk").await[1], text);
        assert_eq!(desk.log.read(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_halt_by_the_approver_ends_all_that_the_model_has_set_up() {
    let mut desk = desk();
    desk.prompt("desk", [refund(), refund(), remind("Later.", 2 * DAY)]).await;
    desk.restart(DAY).await;
    decide(&desk, Decision::Halt("Fraud.".into())).await;
    desk.pass(9 * DAY).await;

    let statuses = desk.fields("desk", "background_finished", "status").await;
    assert_eq!(statuses, ["halted", "cancelled"]);
    assert_eq!(desk.causes("desk").await, ["prompt"]);
    assert_eq!(desk.log.read(), "");
}

#[tokio::test(start_paused = true)]
async fn a_halt_by_the_approver_also_ends_a_run_that_nobody_has_resumed() {
    let mut desk = desk();
    desk.prompt("desk", [refund(), ask("Well?")]).await;
    desk.runtime.shutdown().await;
    desk.runtime = Runtime::with_store(desk.store.clone()).clock(desk.clock.clone());
    decide(&desk, Decision::Halt("Fraud.".into())).await;
    assert_eq!(desk.endings("desk").await, ["waiting", "halted"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_deferred_calls_of_its_own_run_or_the_one_that_it_names() {
    let mut desk = desk();
    desk.prompt("desk", [refund()]).await;
    let first = desk.open_call("desk").await;
    desk.prompt("desk", [refund(), ask("Well?")]).await;
    desk.restart(DAY).await;
    desk.send("desk", Command::cancel()).await;
    let waiting = desk.snapshot("desk").await.approvals();
    assert!(waiting.len() == 1 && waiting[0].call.id == first && waiting[0].background);

    desk.send("desk", Command::cancel_call(first)).await;
    assert_has(
        &desk.refusal("desk", Command::answer(first, Decision::Approve)).await,
        "not waiting",
    );
    desk.pass(9 * DAY).await;
    assert_eq!(desk.fields("desk", "background_finished", "status").await, ["cancelled"; 2]);
    assert_eq!(desk.causes("desk").await, ["prompt"; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_that_a_crash_cuts_off_is_repeated_or_reported() {
    for (repeatable, status, log) in
        [(true, "ok", "+refund +refund refund"), (false, "unknown", "+refund")]
    {
        let mut desk = desk();
        let slow = json!(["probe", {"name": "refund", "seconds": 30, "repeatable": repeatable}]);
        desk.prompt("desk", [slow]).await;
        decide(&desk, Decision::Approve).await;
        desk.restart(HOUR).await;
        sleep(MINUTE).await;

        assert_eq!(desk.fields("desk", "background_finished", "status").await, [status]);
        assert_eq!(desk.causes("desk").await, ["prompt", "background"]);
        assert_eq!(desk.log.read(), log);
        assert_eq!(desk.runtime.find("desk").await.unwrap().unwrap().status, SessionStatus::Idle);
    }
}

#[tokio::test(start_paused = true)]
async fn the_agent_is_told_of_an_approved_call_that_ended_while_the_store_was_down() {
    let mut desk = Desk::without_waker(careful_clerk().approve_by_command());
    let (runtime, health) = runtime_with_health(&desk.store);
    desk.runtime = runtime;
    desk.prompt("desk", [work("refund", 30)]).await;
    decide(&desk, Decision::Approve).await;
    health.send_replace(Health::Full);
    sleep(MINUTE).await;
    health.send_replace(Health::Healthy);
    sleep(MINUTE).await;

    assert_eq!(desk.fields("desk", "background_finished", "status").await, ["ok"]);
    assert_eq!(desk.causes("desk").await, ["prompt", "background"]);
}

#[tokio::test(start_paused = true)]
async fn an_approver_is_asked_again_after_a_restart() {
    let mut desk = Desk::new(careful_clerk().approver(|_| std::future::pending()));
    desk.prompt("desk", [refund()]).await;
    desk.runtime.drain(std::time::Duration::ZERO).await;

    let agent = careful_clerk().approver(async |_| Decision::Approve).value(desk.log.clone());
    desk.runtime = Runtime::with_store(desk.store.clone());
    desk.runtime.wake_sessions(agent.build().unwrap()).unwrap();
    settle().await;
    assert_eq!(desk.log.read(), "+refund refund");
}
