//! Nothing runs away: what a prompt sets in motion draws on its budget, and on the user's quota.

use std::time::Duration;

use haltable::{
    Agent, AgentBuilder, CallStatus, Command, NewSchedule, Usage,
    model::{Reply, ScriptedModel, Turn},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::desk::*;
use crate::support::assert_has;

/// An agent that makes one call in each run, whatever has started it. It takes two requests of 100
/// tokens each.
fn restless(call: impl Fn(&str) -> Value + Send + Sync + 'static) -> AgentBuilder {
    with_tools(Agent::builder(ScriptedModel::from_fn(move |request| {
        let last = request.messages.last().unwrap();
        let reply = if last.result().is_some() {
            Reply::new().with_text("Done.")
        } else {
            let call = call(&last.text());
            Reply::new().with_call(call[0].as_str().unwrap(), call[1].clone())
        };
        Turn::from(reply.with_usage(Usage::new(90, 10)))
    })))
}

fn insomniac() -> AgentBuilder {
    restless(|_| remind("Again.", Duration::from_secs(1)))
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_schedules_itself_for_ever_stops_until_the_next_day() {
    for (agent, unit) in
        [(insomniac().max_steps(10), "steps"), (insomniac().max_tokens(1000), "tokens")]
    {
        let mut desk = Desk::new(agent);
        desk.send("desk", Command::prompt("Go.")).await;
        sleep(MINUTE).await;
        desk.restart(23 * HOUR).await;
        sleep(MINUTE).await;
        assert_eq!(desk.endings("desk").await, ["completed"; 5]);
        let warnings = desk.fields("desk", "warning", "message").await;
        assert_eq!(warnings.len(), 1);
        let expected = format!("its {unit} for the day. There are more at 2035-01-02T00:00:00Z");
        assert_has(warnings[0].as_str().unwrap(), &expected);

        desk.pass(HOUR).await;
        sleep(MINUTE).await;
        assert_eq!(desk.endings("desk").await, ["completed"; 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_reports_no_usage_is_held_to_its_steps_too() {
    let desk = Desk::new(clerk().max_steps(6));
    desk.prompt("desk", [json!(["schedule", {"text": "Tick.", "cron": "* * * * *"}])]).await;
    sleep(20 * MINUTE).await;
    assert_eq!(desk.fields("desk", "schedule_fired", "text").await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn two_agents_that_talk_for_ever_share_one_budget() {
    let other = |heard: &str| if heard.contains(r#"agent "ping""#) { "ping" } else { "pong" };
    let desk = Desk::new(restless(move |heard| tell(other(heard), "You.")).max_steps(12));
    desk.create(&["pong"]).await;
    desk.send("ping", Command::prompt("Go.")).await;

    for day in 1..=2 {
        sleep(MINUTE).await;
        let (mut steps, mut warnings) = (0, 0);
        for name in ["ping", "pong"] {
            let usages = desk.fields(name, "run_finished", "usage").await;
            steps +=
                usages.iter().map(|it| it["output_tokens"].as_u64().unwrap() / 10).sum::<u64>();
            warnings += desk.fields(name, "warning", "message").await.len() as u64;
        }
        assert_eq!((steps, warnings), (12 * day, day));
        desk.pass(DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_sender_does_not_wait_for_a_run_that_the_budget_holds_up() {
    let desk = Desk::new(clerk().max_steps(1));
    desk.create(&["stock"]).await;
    desk.prompt("sales", [consult("stock", "Hello.")]).await;
    desk.assert_result("sales", CallStatus::Error, "has used its steps").await;
    desk.pass(2 * DAY).await;
    assert!(desk.causes("stock").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_prompt_an_event_and_a_hosts_schedule_each_have_a_fresh_budget() {
    let desk = Desk::new(clerk().max_steps(2));
    desk.prompt("desk", [remind("Held up.", Duration::from_secs(1))]).await;
    let chore = NewSchedule::cron("* * * * *", order([work("chore", 0)]));
    desk.send("desk", Command::schedule(chore)).await;
    sleep(3 * MINUTE).await;
    desk.send("desk", Command::event("mail", json!(1))).await;
    desk.prompt("desk", [work("more", 0)]).await;

    let causes = ["prompt", "schedule", "schedule", "schedule", "event", "prompt"];
    assert_eq!(desk.causes("desk").await, causes);
    assert_eq!(desk.endings("desk").await, ["completed"; 6]);
    assert_eq!(desk.schedules("desk").await[0], "Held up.");
}

#[tokio::test(start_paused = true)]
async fn nothing_fires_while_the_users_quota_is_spent_and_the_user_is_told_once() {
    let mut desk = Desk::without_waker(clerk());
    let quota = desk.runtime.token_quota("ann", 600, 3 * HOUR);
    desk.agent = insomniac().quota(quota).build().unwrap();
    desk.runtime.wake_sessions(desk.agent.clone()).unwrap();

    desk.send("desk", Command::prompt("Go.")).await;
    sleep(MINUTE).await;
    desk.send("desk", Command::event("mail", json!(1))).await;
    sleep(2 * HOUR).await;
    assert_eq!(desk.endings("desk").await, ["completed"; 3]);
    let warnings = desk.fields("desk", "warning", "message").await;
    assert_eq!(warnings.len(), 1);
    assert_has(warnings[0].as_str().unwrap(), "your 600 tokens");

    sleep(2 * HOUR).await;
    assert_eq!(desk.causes("desk").await[3..], ["schedule", "event", "schedule"]);
}
