//! The machine decides on values alone, so nothing that changes meanwhile alters a decision.

use std::{fs, path::Path};

use haltable::{
    Agent, AgentBuilder, CallStatus, DynTool, Rule, SubAgent,
    model::{Reply, ScriptedModel, Turn},
    tool::{Arguments, Nature, Registry},
};
use serde_json::{Value, json};

use crate::support::{assert_has, probe::*, program::repository};

/// The code that a decision runs, under `runtime/src/`.
const PURE_CODE: [&str; 6] = [
    "machine",
    "journal",
    "pipeline/review.rs",
    "policy/remembered.rs",
    "transcript/compaction.rs",
    "transcript/history.rs",
];

/// The names through which code would reach something other than its arguments.
const IMPURE_NAMES: [&str; 22] = [
    "Clock",
    "clock::now",
    "::now(",
    "now_v7",
    "Id::new",
    "ToolCall::new",
    "fastrand",
    "fs::",
    "env::",
    "tokio",
    "TimeZone::",
    "find_zone",
    "ZonedSchedule::new",
    "Registry",
    "Quotas",
    "secret::",
    " cut(",
    " fit(",
    "Mutex",
    "RwLock",
    "Atomic",
    "thread_local",
];

#[test]
fn the_machine_names_no_clock_file_random_source_or_shared_state() {
    let source = repository().join("runtime/src");
    let mut found = Vec::new();
    for path in PURE_CODE {
        find_impure_lines(&source.join(path), &mut found);
    }
    assert!(found.is_empty(), "have the driver pass these in:\n{}", found.join("\n"));
}

fn find_impure_lines(path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            find_impure_lines(&entry.unwrap().path(), found);
        }
    } else if !path.ends_with("tests.rs") {
        let text = fs::read_to_string(path).unwrap();
        for (index, line) in text.lines().enumerate() {
            let code = line.split("//").next().unwrap();
            if IMPURE_NAMES.iter().any(|name| code.contains(name)) {
                found.push(format!("{}:{}: {}", path.display(), index + 1, line.trim()));
            }
        }
    }
}

fn tool(name: &str, nature: Nature) -> DynTool {
    let tool = DynTool::declare(name, async |_: Arguments| Ok("Ran."));
    tool.parameters(json!({"type": "object"})).nature(move |_| nature).build().unwrap()
}

/// An agent whose model calls `first`, and then the tool `second` of a registry, in one reply.
fn two_calls(first: DynTool, registry: &Registry) -> AgentBuilder {
    registry.register(tool("second", Nature::reads())).unwrap();
    let reply = Reply::new().with_call("first", json!({})).with_call("second", json!({}));
    let model = ScriptedModel::new([reply.into(), Turn::text("Done.")]);
    Agent::builder(model).tool(first).tools_from(registry)
}

/// An agent whose registry loses `second` in the middle of the decision on both calls.
fn agent_that_loses_a_tool() -> AgentBuilder {
    let registry = Registry::new();
    let agent = two_calls(tool("first", Nature::reads()), &registry);
    agent.rule(Rule::deny("first").when(move |_: &Value| {
        registry.remove("second");
        false
    }))
}

#[tokio::test(start_paused = true)]
async fn one_decision_sees_one_state_of_a_registry() {
    let member = SubAgent::new("member", "Helps.", agent_that_loses_a_tool().build().unwrap());
    let lead = ScriptedModel::new([delegate_to("member"), Turn::text("Done.")]);

    for agent in [agent_that_loses_a_tool(), Agent::builder(lead).sub_agent(member)] {
        let (events, _) = collect_events(start_run(agent)).await;
        let started = event_fields(&events, "call_started", "tool");
        assert!(started.ends_with(&[json!("first"), json!("second")]), "{events:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_replaces_another_does_not_run_on_the_others_verdict() {
    let registry = Registry::new();
    let for_first = registry.clone();
    let first = DynTool::declare("first", move |_: Arguments| {
        for_first.replace(tool("second", Nature::changes()));
        std::future::ready(Ok("Replaced."))
    });
    let first = first.nature(|_| Nature::reads().exclusive()).build().unwrap();

    let (statuses, outputs) = results_of(two_calls(first, &registry)).await;
    assert_eq!(statuses, [CallStatus::Ok, CallStatus::Error]);
    assert_has(&outputs[1], "has just changed");
}
