//! Questions that a tool asks while it runs.

use std::time::Duration;

use haltable::{
    AgentBuilder, CallStatus, Command, DynTool, ExecuteContext, Question, SubAgent, ToolError,
    hook::Hook,
    store::Filter,
    tool::{Arguments, Nature},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::desk::*;
use crate::support::assert_has;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Asks for two sizes, and then works for the given seconds.
async fn fit(args: Arguments, cx: ExecuteContext) -> Result<String, ToolError> {
    let ask = |part: &str| cx.answer_to(Question::new(part).choices(["small", "large"]));
    let sizes = [ask("Shirt?").await?, ask("Shoes?").await?];
    let seconds = args.get("seconds").and_then(Value::as_u64).unwrap_or_default();
    cx.or_cancelled(sleep(Duration::from_secs(seconds))).await?;
    Ok(json!(sizes).to_string())
}

/// An agent with the tool `fit`, and `outer`, which calls that.
fn tailor() -> AgentBuilder {
    let nature = |args: &Arguments| match args.get("uninterruptible") {
        Some(_) => Nature::reads().uninterruptible(),
        None => Nature::reads(),
    };
    let fit = DynTool::declare("fit", fit).parameters(json!({"type": "object"})).nature(nature);
    let fit = fit.build().unwrap();
    let inner = fit.clone();
    let outer = DynTool::declare("outer", move |_: Arguments, cx: ExecuteContext| {
        let inner = inner.clone();
        async move { Ok(inner.call_with(json!({}), &cx).await.output.to_string()) }
    });
    clerk().tool(outer.calls(&fit)).tool(fit).tool_timeout(TIMEOUT)
}

async fn answer(desk: &Desk, size: &str) -> Command {
    Command::result(desk.snapshot("desk").await.questions()[0].call.id, Ok(size.into()))
}

async fn answer_slowly(desk: &Desk, sizes: [&str; 2]) {
    for size in sizes {
        sleep(10 * MINUTE).await;
        assert_eq!(desk.runtime.count(&Filter::new().waiting()).await.unwrap(), 1);
        assert_has(&desk.refusal("desk", answer(desk, "huge").await).await, "none of the choices");
        desk.send("desk", answer(desk, size).await).await;
    }
}

struct IdleHook;

impl Hook for IdleHook {}

#[tokio::test(start_paused = true)]
async fn a_call_at_any_depth_asks_twice_and_the_waits_are_not_timed() {
    let aide = SubAgent::new("aide", "Helps.", tailor().build().unwrap());
    let desk = Desk::new(tailor().sub_agent(aide).answer_by_command().hook(IdleHook));
    let call = json!(["fit", {}]);
    for call in [call.clone(), json!(["outer", {}]), json!(["aide", {"task": order([call])}])] {
        desk.prompt("desk", [call]).await;
        answer_slowly(&desk, ["small", "large"]).await;
        desk.assert_result("desk", CallStatus::Ok, r#"["small","large"]"#).await;
    }
    assert_eq!(desk.fields("desk", "question_asked", "running").await, [true, true]);
    assert_eq!(desk.fields("desk", "question_closed", "call").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_second_answer_to_a_question_is_not_taken_for_the_next_ones() {
    let desk = Desk::new(tailor().answer_by_command());
    desk.prompt("desk", [json!(["outer", {}])]).await;
    let numbered = async |size: &str| {
        let open = desk.snapshot("desk").await.questions().remove(0);
        Command::answer_question(open.call.id, open.number, Ok(size.into()))
    };
    let first = numbered("small").await;
    desk.send("desk", first.clone()).await;
    assert_has(&desk.refusal("desk", first).await, "not waiting for an answer to its question 1");
    desk.send("desk", numbered("large").await).await;
    desk.assert_result("desk", CallStatus::Ok, r#"["small","large"]"#).await;
}

#[tokio::test(start_paused = true)]
async fn the_answer_to_a_withdrawn_question_is_not_taken_for_the_next_ones() {
    let hasty = DynTool::declare("hasty", |_: Arguments, cx: ExecuteContext| async move {
        let _ = tokio::time::timeout(MINUTE, cx.answer_to(Question::new("Keep it?"))).await;
        Ok::<_, ToolError>(cx.answer_to(Question::new("Delete it?")).await?.to_string())
    });
    let desk =
        Desk::new(clerk().tool(hasty.nature(|_: &Arguments| Nature::reads())).answer_by_command());
    desk.prompt("desk", [json!(["hasty", {}])]).await;
    let call = desk.open_call("desk").await;
    sleep(2 * MINUTE).await;
    assert_eq!(desk.fields("desk", "question_asked", "number").await, [1, 2]);

    let answer = |number, text: &str| Command::answer_question(call, number, Ok(text.into()));
    assert_has(&desk.refusal("desk", answer(Some(1), "Yes.")).await, "its question 1");
    assert_has(&desk.refusal("desk", answer(None, "Yes.")).await, "give the `number`");
    desk.send("desk", answer(Some(2), "No.")).await;
    desk.assert_result("desk", CallStatus::Ok, "No.").await;
}

#[tokio::test(start_paused = true)]
async fn the_timeout_runs_on_after_the_answer() {
    let desk = Desk::new(tailor().approve_by_command());
    desk.prompt("desk", [json!(["fit", {"seconds": 3600}])]).await;
    answer_slowly(&desk, ["small", "small"]).await;
    assert_eq!(desk.results("desk").await, []);
    sleep(TIMEOUT).await;
    desk.assert_result("desk", CallStatus::TimedOut, "after 30s").await;
}

#[tokio::test(start_paused = true)]
async fn a_question_can_be_declined_halted_or_cancelled() {
    let desk = Desk::new(tailor().answer_by_command());
    let cases = [
        ("denied", CallStatus::Error, "completed"),
        ("halted", CallStatus::Cancelled, "halted"),
        ("call", CallStatus::Cancelled, "completed"),
        ("run", CallStatus::Cancelled, "cancelled"),
        ("uninterruptible", CallStatus::Error, "cancelled"),
    ];
    for (name, status, ending) in cases {
        desk.prompt(name, [json!(["fit", {name: true}])]).await;
        let call = desk.open_call(name).await;
        desk.send(name, end_question(name, call)).await;
        desk.assert_result(name, status, "").await;
        assert_eq!(desk.endings(name).await, [ending]);
        let late = Command::result(call, Ok("small".into()));
        assert_has(&desk.refusal(name, late).await, "is not waiting");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_the_answer_is_refused_and_the_call_is_unknown() {
    let mut desk = Desk::new(tailor().answer_by_command());
    desk.prompt("desk", [json!(["fit", {}])]).await;
    let late = answer(&desk, "small").await;
    // The new runtime has no waker, which would resume the run before the answer comes.
    desk.runtime.drain(Duration::ZERO).await;
    desk.runtime = haltable::Runtime::with_store(desk.store.clone());

    assert_has(&desk.refusal("desk", late).await, "was cut off");
    desk.send("desk", Command::resume()).await;
    desk.assert_result("desk", CallStatus::Unknown, "").await;
    assert_eq!(desk.snapshot("desk").await.questions(), []);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_does_not_answer_is_not_waited_for() {
    let desk = Desk::new(tailor().approve_all());
    desk.prompt("desk", [json!(["fit", {}])]).await;
    desk.assert_result("desk", CallStatus::Error, "there is nobody to ask").await;
}
