//! Questions to the user, and a tool's question to the holder of a role.

use std::time::Duration;

use haltable::{
    CallStatus, Command, Decision, DynTool, ExecuteContext, Sender, SessionStatus, SubAgent,
    ToolError, tool::Arguments,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::desk::*;
use crate::support::assert_has;

async fn answer(desk: &Desk, data: Value) -> Command {
    Command::result(desk.snapshot("desk").await.questions()[0].call.id, Ok(data))
}

#[tokio::test(start_paused = true)]
async fn a_question_outlasts_the_tool_timeout_and_a_restart_and_takes_only_a_choice() {
    let mut desk = Desk::new(clerk().tool_timeout(Duration::from_secs(5)));
    desk.prompt("desk", [json!(["ask", {"question": "Size?", "choices": ["small", "large"]}])])
        .await;
    sleep(MINUTE).await;
    desk.restart(9 * DAY).await;

    let snapshot = desk.snapshot("desk").await;
    assert_eq!(snapshot.status(), SessionStatus::Waiting);
    assert_eq!(snapshot.questions()[0].choices, ["small", "large"]);
    assert_has(&desk.refusal("desk", answer(&desk, json!("larg")).await).await, "large");

    let large = answer(&desk, json!("large")).await;
    desk.send("desk", large.clone()).await;
    assert_eq!(desk.fields("desk", "run_finished", "text").await, ["Seen: large"]);
    assert_has(&desk.refusal("desk", large).await, "is not waiting");
}

#[tokio::test(start_paused = true)]
async fn a_sub_agents_question_holds_its_answer_to_the_schema_after_a_restart() {
    let aide = SubAgent::new("aide", "Helps.", clerk().build().unwrap());
    let mut desk = Desk::new(clerk().sub_agent(aide));
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let question = json!(["ask", {"question": "How many?", "schema": schema}]);
    desk.prompt("desk", [json!(["aide", {"task": order([question])}])]).await;
    desk.restart(DAY).await;

    assert_has(&desk.refusal("desk", answer(&desk, json!({})).await).await, "does not answer");
    assert_has(&desk.refusal("desk", answer(&desk, json!(3)).await).await, "the answer must");
    desk.send("desk", answer(&desk, json!({"n": "3"})).await).await;
    desk.assert_result("desk", CallStatus::Ok, r#"{"n":3}"#).await;
}

#[tokio::test(start_paused = true)]
async fn a_question_can_be_declined_halted_or_cancelled_after_a_restart() {
    let mut desk = Desk::new(clerk());
    let cases = [
        ("denied", CallStatus::Denied, "completed"),
        ("halted", CallStatus::Halted, "halted"),
        ("call", CallStatus::Cancelled, "completed"),
        ("run", CallStatus::Cancelled, "cancelled"),
    ];
    for (name, status, ending) in cases {
        desk.prompt(name, [ask("Well?")]).await;
        desk.restart(DAY).await;
        let call = desk.open_call(name).await;
        desk.send(name, end_question(name, call)).await;
        desk.assert_result(name, status, "").await;
        assert_eq!(desk.endings(name).await, [ending]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_a_question_and_a_prompt_waits_behind_it() {
    let mut desk = Desk::new(clerk());
    desk.prompt("desk", [ask("Well?")]).await;
    desk.runtime.shutdown().await;
    desk.restart(DAY).await;
    desk.send("desk", Command::prompt("Next.")).await;
    desk.send("desk", answer(&desk, json!("Yes.")).await).await;

    let texts = desk.fields("desk", "run_finished", "text").await;
    assert_eq!(texts, ["The run waits for an answer.", "Seen: Yes.", "Seen: Next."]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_question_is_an_error_for_the_model() {
    let desk = Desk::new(clerk());
    for (question, error) in [
        (json!({"question": " "}), "empty"),
        (json!({"question": "x".repeat(65 * 1024)}), "at most 64 KiB"),
        (json!({"question": "?", "choices": ["a"], "schema": {}}), "not both"),
        (json!({"question": "?", "schema": {"type": "colour"}}), "the question"),
    ] {
        desk.prompt("desk", [json!(["ask", question])]).await;
        desk.assert_result("desk", CallStatus::Error, error).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_holder_of_the_role_can_say_yes_to_a_tool_that_names_one() {
    let sign = DynTool::declare("sign", async |_: Arguments, cx: ExecuteContext| {
        cx.ask_role("manager", "Sign?").await?;
        Ok::<_, ToolError>("Signed.")
    });
    let desk = Desk::new(clerk().tool(sign).approve_all());
    desk.prompt("desk", [json!(["sign", {}])]).await;
    assert_eq!(desk.fields("desk", "approval_requested", "roles").await, [json!(["manager"])]);

    let session = desk.open("desk").await;
    let yes = Command::answer(desk.open_call("desk").await, Decision::Approve);
    let refused = session.send_as(Sender::new("bob"), yes.clone()).await.unwrap_err();
    assert_has(&refused.to_string(), "`manager`");
    session.send_as(Sender::new("ann").role("manager"), yes).await.unwrap();
    settle().await;
    desk.assert_result("desk", CallStatus::Ok, "Signed.").await;
}

#[tokio::test(start_paused = true)]
async fn a_close_does_not_keep_a_question_that_was_cancelled_just_before() {
    let desk = Desk::new(clerk());
    desk.prompt("desk", [remind("Later.", HOUR), ask("Well?")]).await;
    let session = desk.open("desk").await;
    session.cancel();
    session.close().await;
    assert_eq!(desk.endings("desk").await, ["cancelled"]);
    assert!(desk.schedules("desk").await.is_empty());
}
