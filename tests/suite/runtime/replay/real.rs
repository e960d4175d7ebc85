//! Replays with the real tools, and with a real model.

use haltable::{
    Agent, AgentBuilder, Decision, DynTool, ExecuteContext, Rule, SessionTool, ToolError,
    model::{Reply, ScriptedModel, Turn},
    testing::{DifferenceKind, ReplayError},
    tool::Arguments,
};
use serde_json::{Value, json};

use super::{answering, assert_alike, difference, record, replay, statuses};
use crate::support::{assert_has, probe::*};

fn calling(tool: &str, arguments: Value, times: usize) -> AgentBuilder {
    let calls = (0..times).map(|_| Turn::call(tool, arguments.clone()));
    Agent::builder(ScriptedModel::new(calls.chain([Turn::text("Done.")])))
}

#[tokio::test]
async fn a_real_tool_that_gives_another_result_differs() {
    let agent = |price: Result<&'static str, &'static str>| {
        let tool = move |_: Arguments| async move { price.map_err(ToolError::from) };
        calling("price", json!({}), 4).tool(DynTool::declare("price", tool))
    };
    let recording = record(&agent(Ok("10 EUR"))).await;
    assert_alike(replay(agent(Ok("12 EUR"))), &recording).await;
    assert_alike(replay(agent(Ok("10 EUR"))).real_tools(), &recording).await;

    let found = difference(replay(agent(Ok("12 EUR"))).real_tools(), &recording).await;
    assert_eq!(found.kind(), DifferenceKind::Result);
    assert_has(&found.to_string(), "-10 EUR\n+12 EUR");
    let found = difference(replay(agent(Err("Down."))).real_tools(), &recording).await;
    assert_eq!(statuses(&found), ("ok", "error"));
}

#[tokio::test]
async fn only_a_call_that_ran_and_is_still_allowed_runs() {
    let calls = json!([{"name": "read"}, {"name": "pay", "changes": true}]);
    let (agent, log) = resumable_probe_agent(calls);
    let agent = answering(agent, Decision::Deny(String::new()));
    let recording = record(&agent).await;
    assert_alike(replay(agent.clone()).real_tools(), &recording).await;
    assert_eq!(log.read(), "+read read +read read");

    let denying = replay(agent.rule(Rule::deny("probe"))).real_tools().ignore(|_| true);
    assert_alike(denying, &recording).await;
    assert_eq!(log.read(), "+read read +read read");
}

#[tokio::test]
async fn a_real_tools_nested_calls_are_approved_as_they_were() {
    let log = Log::default();
    let arguments = json!({"calls": [{"name": "pay", "changes": true}]});
    for decision in [Decision::Approve, Decision::Deny(String::new())] {
        let agent = calling("outer", arguments.clone(), 1).tool(outer(probe())).value(log.clone());
        let agent = answering(agent, decision);
        assert_alike(replay(agent.clone()).real_tools(), &record(&agent).await).await;
    }
    assert_eq!(log.read(), "+pay pay +pay pay");
}

struct Counter(u32, Log);

impl SessionTool for Counter {
    type Args = Arguments;
    type Output = u32;

    async fn call(&mut self, _: Arguments, _: ExecuteContext) -> Result<u32, ToolError> {
        self.0 += 1;
        Ok(self.0)
    }

    async fn close(self) {
        self.1.add("closed");
    }
}

#[tokio::test]
async fn a_real_tool_keeps_its_state_for_one_replay() {
    let agent = |log: Log| {
        let counter = DynTool::declare("count", move || Counter(0, log.clone()));
        calling("count", json!({}), 3).tool(counter)
    };
    let recording = record(&agent(Log::default())).await;

    let log = Log::default();
    let real = replay(agent(log.clone())).real_tools();
    for _ in 0..2 {
        assert_alike(real.clone(), &recording).await;
    }
    assert_eq!(log.read(), "closed closed");
}

#[tokio::test]
async fn a_real_tool_that_needs_its_session_is_taken_as_it_was() {
    let plans =
        async |_: Arguments, cx: ExecuteContext| Ok::<_, ToolError>(cx.schedules().await?.len());
    let agent = calling("plans", json!({}), 1).tool(DynTool::declare("plans", plans));
    assert_alike(replay(agent.clone()).real_tools(), &record(&agent).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_real_server_in_the_background_is_stopped_with_the_replay() {
    let log = Log::default();
    let agent = calling("probe", json!({"name": "server", "seconds": 500, "keep": true}), 1);
    let agent = agent.tool(probe().background()).value(log.clone());
    let recording = record(&agent).await;

    let replayed = Log::default();
    assert_alike(replay(agent).real_tools().value(replayed.clone()), &recording).await;
    tokio::time::sleep(std::time::Duration::from_secs(1000)).await;
    assert!(!replayed.read().ends_with(" server"), "it has run to its end");
}

#[tokio::test]
async fn a_real_model_differs_in_its_calls_and_not_in_its_words() {
    let agent = |text: &str, calls: Value| {
        let mut reply = Reply::new().with_text(text);
        for arguments in calls.as_array().unwrap() {
            reply = reply.with_call("refund", arguments.clone());
        }
        let model = ScriptedModel::new([reply.into(), Turn::text(text)]);
        let refund = DynTool::declare("refund", async |_: Arguments| Ok("Refunded."));
        let refund = refund.parameters(json!({"type": "object"}));
        (Agent::builder(model.clone()).instructions(text).tool(refund), model)
    };
    let calls = json!([{"order": 1, "reason": "It broke."}, {"order": 2}]);
    let recording = record(&agent("Sure.", calls).0).await;

    let (reworded, model) =
        agent("Of course.", json!([{"order": 2}, {"reason": "It is broken.", "order": 1}]));
    assert_alike(replay(reworded).real_model(), &recording).await;
    assert_eq!(model.requests()[1], recording.transcript()[..4]);

    let other = agent("Sure.", json!([{"order": 1}, {"order": 3}])).0;
    let found = difference(replay(other).real_model(), &recording).await;
    assert_eq!(found.kind(), DifferenceKind::Reply);
    assert_has(&found.to_string(), "-refund {\"order\":2}\n+refund {\"order\":3}");

    let silent = replay(Agent::builder(ScriptedModel::new([]))).real_model();
    assert!(matches!(silent.play(&recording).await, Err(ReplayError::Model(_))));
}
