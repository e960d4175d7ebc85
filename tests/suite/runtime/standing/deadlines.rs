//! A restart resets no clock.

use haltable::{AgentBuilder, CallStatus, DynTool};
use serde_json::{Value, json};

use super::desk::*;

/// Asserts that the run with this call ends after an hour, although it is restarted meanwhile.
async fn after_an_hour(agent: AgentBuilder, call: Value) -> Desk {
    let mut desk = Desk::new(agent);
    desk.prompt("desk", [call]).await;
    desk.restart(30 * MINUTE).await;
    desk.restart(29 * MINUTE).await;
    assert!(desk.endings("desk").await.is_empty());
    desk.pass(MINUTE).await;
    desk
}

#[tokio::test(start_paused = true)]
async fn an_approval_expires_on_time() {
    let agent = clerk().approve_by_command().approval_expiry(HOUR);
    let desk = after_an_hour(agent, json!(["probe", {"changes": true}])).await;
    desk.assert_result("desk", CallStatus::Denied, "").await;
}

#[tokio::test(start_paused = true)]
async fn a_clients_call_times_out_on_time() {
    let agent = clerk().tool(DynTool::client("pick")).tool_timeout(HOUR);
    let desk = after_an_hour(agent, json!(["pick", {}])).await;
    desk.assert_result("desk", CallStatus::TimedOut, "").await;
}

#[tokio::test(start_paused = true)]
async fn a_run_reaches_its_limit_on_time() {
    let desk = after_an_hour(clerk().max_time(HOUR), ask("Well?")).await;
    assert_eq!(desk.fields("desk", "run_finished", "limit").await, ["time"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_time_ran_out_while_nothing_was_running_starts_nothing_more() {
    let mut desk = Desk::new(clerk().max_time(HOUR));
    let slow = json!(["probe", {"name": "slow", "seconds": 99, "repeatable": true}]);
    desk.prompt("desk", [slow]).await;
    desk.restart(DAY).await;
    assert_eq!(desk.endings("desk").await, ["limit"]);
    assert_eq!(desk.log.read(), "+slow");
}
