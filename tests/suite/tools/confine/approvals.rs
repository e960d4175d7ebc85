//! Confined code runs unasked, and code that leaves the sandbox does not.

use std::sync::{Arc, Mutex};

use haltable::{ApprovalRequest, Decision, Rule};

use super::*;

fn unconfined(code: &str) -> Value {
    json!({"action": "shell", "code": code, "unconfined": true})
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn rules_that_ask_or_deny_still_hold() {
    let home = TestHome::new();
    let agent = || agent_calling(tool_in(&home), shell("touch made"));
    for rule in [Rule::ask("eval_tool"), Rule::deny("eval_tool").pattern("touch")] {
        assert_eq!(results_of(agent().rule(rule)).await.0, [CallStatus::Denied]);
    }
    assert_eq!(home.read("made"), None);
    assert_eq!(results_of(agent()).await.0, [CallStatus::Ok]);
    assert!(home.read("made").is_some());
}

#[tokio::test]
async fn no_allow_rule_covers_leaving_the_sandbox() {
    let home = TestHome::new();
    for rule in [Rule::allow("eval_tool"), Rule::allow("eval_tool").pattern("touch")] {
        let agent = agent_calling(tool_in(&home), unconfined("touch made")).rule(rule);
        assert_eq!(results_of(agent).await.0, [CallStatus::Denied]);
    }
}

#[tokio::test]
async fn leaving_is_said_to_the_approver_and_remembered_only_for_the_same_code() {
    for (pattern, questions) in [(None, 2), (Some("touch".to_owned()), 3)] {
        let home = TestHome::new();
        let calls = ["touch ../a", "touch ../a", "touch ../b"];
        let calls = calls.map(|code| Turn::call("eval_tool", unconfined(code)));
        let model = ScriptedModel::new(calls.into_iter().chain([Turn::text("Done.")]));
        let previews = Arc::new(Mutex::new(Vec::new()));
        let seen = previews.clone();
        let approver = move |request: ApprovalRequest| {
            seen.lock().unwrap().push(request.preview.unwrap());
            std::future::ready(Decision::ApproveAlways(pattern.clone()))
        };

        results_of(Agent::builder(model).tool(tool_in(&home)).approver(approver)).await;
        assert_eq!(names_in(home.path()), ["a", "b", "root"]);
        let previews = previews.lock().unwrap();
        assert_eq!(previews.len(), questions);
        assert_has(&previews[0], "leaves the sandbox");
    }
}

#[tokio::test]
async fn only_a_sandbox_that_may_be_left_has_the_argument() {
    let home = TestHome::new();
    let confined = tool_in(&home);
    assert_has(confined.description(), "no network");
    assert_eq!(confined.parameters()["properties"]["unconfined"]["type"], "boolean");
    assert_eq!(confined.parameters()["required"], json!(["action", "code"]));

    let closed = tool_of(ConfinedEval::new(home.root()).forbid_unconfined());
    for tool in [closed, EvalTool::new(home.root()).into_tool().unwrap()] {
        assert!(tool.parameters()["properties"]["unconfined"].is_null());
        let agent = agent_calling(tool, unconfined("touch ../out")).approve_all();
        assert_eq!(results_of(agent).await.0, [CallStatus::Error]);
    }
}
