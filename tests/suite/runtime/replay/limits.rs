//! Limits that now stop a run or a call, or no longer do.

use std::time::Duration;

use haltable::{
    Agent, AgentBuilder, ApprovalRequest, Decision, Usage,
    model::{DynModel, Prices, Reply, ScriptedModel, Turn},
    testing::DifferenceKind,
};
use serde_json::{Value, json};

use super::{assert_alike, change, record, replay, statuses};
use crate::support::{assert_has, probe::*};

const MINUTE: Duration = Duration::from_secs(60);

/// An agent that makes this call three times, each after 1,000 tokens which cost 1, and then ends.
fn worker(call: Value) -> AgentBuilder {
    let reply = Reply::new().with_call("probe", call).with_usage(Usage::new(1000, 0));
    let turn = || Turn::from(reply.clone());
    let model = ScriptedModel::new([turn(), turn(), turn(), Turn::text("Done.")]);
    Agent::builder(DynModel::new(model).prices(Prices::per_million(1000.0, 0.0))).tool(probe())
}

#[tokio::test(start_paused = true)]
async fn each_budget_differs_when_it_comes_and_when_it_goes() {
    let agent = || worker(json!({"seconds": 50, "action": "fail"}));
    let limits: [fn(AgentBuilder) -> AgentBuilder; 5] = [
        |agent| agent.max_steps(2),
        |agent| agent.max_tokens(1500),
        |agent| agent.max_cost(1.5),
        |agent| agent.max_time(MINUTE),
        |agent| agent.max_repeats(2),
    ];
    for limit in limits {
        let found = change(agent(), limit(agent())).await;
        assert_eq!(
            (found.kind(), statuses(&found)),
            (DifferenceKind::Limit, ("completed", "limit"))
        );
        assert_eq!(statuses(&change(limit(agent()), agent()).await), ("limit", "running"));
    }

    let roomy = agent().max_steps(4).max_tokens(3001).max_time(3 * MINUTE);
    assert_alike(replay(roomy), &record(&agent()).await).await;
}

#[tokio::test]
async fn the_roots_budget_stops_a_sub_agent() {
    let lead = || {
        Agent::builder(ScriptedModel::new([delegate_to("helper"), Turn::text("Done.")]))
            .sub_agent(probe_sub_agent("helper", json!([{}])))
    };
    let found = change(lead(), lead().max_steps(2)).await;
    assert_eq!(found.agents(), ["helper"]);
    assert_has(found.replayed(), "limit of 2 model requests");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_an_expiry_and_the_size_of_a_result_differ() {
    let slow = || worker(json!({"seconds": 90}));
    assert_eq!(statuses(&change(slow(), slow().tool_timeout(MINUTE)).await), ("ok", "timed_out"));
    assert_eq!(change(slow().tool_timeout(MINUTE), slow()).await.old_status(), Some("timed_out"));
    assert_alike(replay(slow().tool_timeout(2 * MINUTE)), &record(&slow()).await).await;

    let pondering = || {
        worker(json!({"changes": true})).approver(async |_: ApprovalRequest| {
            tokio::time::sleep(2 * MINUTE).await;
            Decision::Approve
        })
    };
    let hasty = || pondering().approval_expiry(MINUTE);
    assert_eq!(statuses(&change(pondering(), hasty()).await), ("allowed", "denied"));
    assert_eq!(statuses(&change(hasty(), pondering()).await), ("denied", "waiting"));

    let wordy = || worker(json!({"name": "word ".repeat(400)}));
    assert_has(change(wordy(), wordy().max_output_bytes(1024)).await.summary(), "is now cut");
}
