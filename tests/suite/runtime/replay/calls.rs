//! Calls that are decided otherwise, at any depth.

use haltable::{
    Agent, AgentBuilder, ApprovalRequest, Decision, DynTool, ExecuteContext, Rule, SubAgent,
    ToolError,
    model::{ScriptedModel, Turn},
    testing::DifferenceKind,
    tool::{Arguments, Nature},
};
use serde_json::{Value, json};

use super::{On, answering, assert_alike, change, difference, record, replay, statuses};
use crate::support::{assert_has, probe::*};

fn reader() -> AgentBuilder {
    resumable_probe_agent(json!([{"name": "x"}])).0
}

fn payer() -> AgentBuilder {
    resumable_probe_agent(json!([{"name": "pay", "changes": true}])).0
}

#[tokio::test]
async fn a_replay_calls_no_model_tool_preview_or_approver() {
    let (agent, model, log) = probe_agent(json!([{"name": "pay", "changes": true}]));
    let asked = log.clone();
    let agent = agent.approver(move |_: ApprovalRequest| {
        asked.add("asked");
        async { Decision::Approve }
    });
    let recording = record(&agent).await;
    assert_alike(replay(agent), &recording).await;
    assert_eq!((&*log.read(), model.requests().len()), ("asked +pay pay", 2));
}

#[tokio::test]
async fn a_new_rule_is_shown_with_its_place_and_both_statuses() {
    let found = change(reader(), reader().rule(Rule::deny("probe"))).await;
    assert_eq!((found.kind(), statuses(&found)), (DifferenceKind::Decision, ("ok", "denied")));
    let expected = format!(
        "The call of probe was ok, and is now denied.\n  run:       1 ({})\n  \
         call:      probe {{\"name\":\"x\"}}\n  entry:     5\n\n\
         --- recorded\n+++ replayed\n@@ -1 +1 @@\n-allowed\n+denied: A rule forbids probe.",
        found.run()
    );
    assert_eq!(found.to_string(), expected);

    let found = change(reader(), reader().rule(Rule::halt("probe"))).await;
    assert_eq!(statuses(&found), ("ok", "halted"));
    let found = change(reader().rule(Rule::deny("probe")), reader()).await;
    assert_eq!(statuses(&found), ("denied", "allowed"));
}

#[tokio::test]
async fn an_approval_that_is_newly_or_no_longer_needed_differs() {
    let asking = || answering(reader(), Decision::Approve);
    let found = change(asking(), asking().rule(Rule::ask("probe"))).await;
    assert_eq!(statuses(&found), ("ok", "waiting"));
    assert_has(found.replayed(), "a rule asks");

    let refusing = || answering(payer(), Decision::Deny("No.".into()));
    let found = change(refusing(), refusing().rule(Rule::allow("probe"))).await;
    assert_eq!(statuses(&found), ("waiting", "allowed"));

    let found = change(answering(payer(), Decision::Approve), payer()).await;
    assert_eq!(statuses(&found), ("ok", "denied"), "nobody can be asked any more");

    let approving = || answering(payer(), Decision::Approve);
    let found = change(approving(), approving().rule(Rule::ask("probe").role("finance"))).await;
    assert_has(found.replayed(), "by the role finance");
    let found = change(approving(), approving().rule(Rule::ask("probe").in_background())).await;
    assert_has(found.replayed(), "in the background");
}

#[tokio::test]
async fn a_remembered_approval_holds_wherever_the_tool_works_now() {
    let agent = |folder: &str| {
        let pay = |name: &str| Turn::call("probe", json!({"name": name, "changes": true}));
        let model = ScriptedModel::new([pay("first"), pay("second"), Turn::text("Done.")]);
        let tool = probe().build().unwrap().with_resource(folder);
        answering(Agent::builder(model).tool(tool), Decision::ApproveAlways(None))
    };
    let recording = record(&agent("/old")).await;
    assert_alike(replay(agent("/new")), &recording).await;

    let second = Rule::ask("probe").when(|arguments: &Value| arguments["name"] == "second");
    let found = difference(replay(agent("/new").rule(second)), &recording).await;
    assert_eq!(found.call().unwrap().arguments["name"], "second");
}

#[tokio::test]
async fn an_approvers_arguments_meet_todays_rules_and_hooks() {
    let amending = || answering(payer(), Decision::ApproveWith(json!({"name": "more"})));
    let rule = Rule::deny("probe").when(|arguments: &Value| arguments["name"] == "more");
    assert_eq!(statuses(&change(amending(), amending().rule(rule)).await), ("ok", "denied"));

    let hook = On::Call(|it| if it["name"] == "more" { Err("Too much.".into()) } else { Ok(()) });
    assert_has(change(amending(), amending().hook(hook)).await.replayed(), "Too much.");
    assert_eq!(statuses(&change(amending().hook(hook), amending()).await), ("denied", "allowed"));
}

#[tokio::test]
async fn a_hook_or_a_check_that_decides_otherwise_differs() {
    let found = change(reader(), reader().hook(On::Call(|_| Err("No.".into())))).await;
    assert_eq!((statuses(&found), found.replayed()), (("ok", "denied"), "denied: No."));

    let rename = On::Call(|arguments| {
        arguments["name"] = "y".into();
        Ok(())
    });
    let found = change(reader().hook(rename), reader()).await;
    assert_has(&found.to_string(), "-  \"name\": \"y\"\n+  \"name\": \"x\"");

    let strict = probe().validate(|_| Err("Name an order.".into()));
    let found = change(reader(), Agent::builder(ScriptedModel::new([])).tool(strict)).await;
    assert_eq!(statuses(&found), ("ok", "error"));
}

#[tokio::test]
async fn a_difference_in_a_team_names_the_sub_agent() {
    let lead = |arguments: Value| {
        let middle = Agent::builder(ScriptedModel::new([delegate_to("leaf"), Turn::text("Done.")]))
            .sub_agent(probe_sub_agent("leaf", json!([{"name": "deep"}])));
        let wait = Turn::call("background", json!({"action": "wait", "handle": 1}));
        let turns = [Turn::call("middle", arguments), wait, Turn::text("Done."), Turn::text("Ok.")];
        Agent::builder(ScriptedModel::new(turns)).sub_agent(SubAgent::new(
            "middle",
            "Helps.",
            middle.build().unwrap(),
        ))
    };
    for arguments in [json!({"task": "Go."}), json!({"task": "Go.", "background": true})] {
        let denying = lead(arguments.clone()).rule(Rule::deny("probe"));
        let found = change(lead(arguments), denying).await;
        assert_eq!(found.agents(), ["middle", "leaf"]);
        assert_has(&found.to_string(), "sub-agent: middle > leaf");
    }
}

#[tokio::test]
async fn the_target_of_a_handoff_decides_on_its_own_calls() {
    let first = |target: AgentBuilder| {
        Agent::builder(ScriptedModel::new([Turn::call("transfer_to_other", no_arguments())]))
            .handoff(SubAgent::new("other", "Takes over.", target.build().unwrap()))
    };
    let target = || probe_agent(json!([{"name": "x"}])).0;
    let found = change(first(target()), first(target().rule(Rule::deny("probe")))).await;
    assert_eq!((found.tool(), statuses(&found)), (Some("probe"), ("ok", "denied")));
}

#[tokio::test]
async fn what_is_gone_is_missing_where_it_is_offered_and_where_it_is_called() {
    let lead = Agent::builder(ScriptedModel::new([delegate_to("helper"), Turn::text("Done.")]));
    let recording = record(&lead.clone().sub_agent(probe_sub_agent("helper", json!([{}])))).await;

    let found = difference(replay(lead.clone()), &recording).await;
    assert_eq!((found.kind(), statuses(&found)), (DifferenceKind::Missing, ("offered", "missing")));
    let past_offers = replay(lead.clone()).ignore(|it| it.call().is_none());
    let found = difference(past_offers, &recording).await;
    assert_eq!((found.kind(), statuses(&found)), (DifferenceKind::Missing, ("ok", "error")));
    // The tool for background calls came with the sub-agent.
    let past_helper = replay(lead).ignore(|it| matches!(it.tool(), Some("helper" | "background")));
    assert_alike(past_helper, &recording).await;
}

#[tokio::test]
async fn a_nested_call_meets_todays_rules() {
    let agent = || {
        let calls = json!({"calls": [{"name": "pay", "changes": true}]});
        let model = ScriptedModel::new([Turn::call("outer", calls), Turn::text("Done.")]);
        answering(Agent::builder(model).tool(outer(probe())), Decision::Approve)
    };
    let found = change(agent(), agent().rule(Rule::deny("probe"))).await;
    assert_eq!((found.tool(), statuses(&found)), (Some("probe"), ("ok", "denied")));
    let found = change(agent(), agent().rule(Rule::allow("probe"))).await;
    assert_eq!(statuses(&found), ("waiting", "allowed"));
}

#[tokio::test]
async fn a_call_that_a_tool_approves_itself_differs_only_if_the_agent_is_stricter() {
    let agent = || {
        let wrapper = async |_: Arguments, cx: ExecuteContext| {
            let pay = DynTool::declare("pay", async |_: Arguments| Ok("Paid."));
            let pay = pay.nature(|_| Nature::changes()).build().unwrap();
            let cx = cx.with_approver(async |_: ApprovalRequest| Decision::Approve);
            Ok::<_, ToolError>(pay.call_with(json!({}), &cx).await.output.to_string())
        };
        let model = ScriptedModel::new([Turn::call("wrapper", json!({"a": 1})), Turn::text("Ok.")]);
        let wrapper = DynTool::declare("wrapper", wrapper).parameters(json!({"type": "object"}));
        Agent::builder(model).tool(wrapper)
    };
    let hook = On::Call(|it| if it["a"].is_null() { Err("No.".into()) } else { Ok(()) });
    let found = change(agent(), agent().hook(hook)).await;
    assert_eq!((found.tool(), statuses(&found)), (Some("pay"), ("ok", "denied")));
}

#[tokio::test]
async fn a_report_cannot_control_a_terminal() {
    let agent = || resumable_probe_agent(json!([{"name": "\u{1b}[2J\u{202e}"}])).0;
    let hook = On::Call(|it| Err(it["name"].as_str().unwrap().into()));
    let found = change(agent(), agent().hook(hook)).await;
    assert!(found.replayed().contains('\u{1b}'));
    assert!(!found.to_string().contains(['\u{1b}', '\u{202e}']), "{:?}", found.to_string());
}
