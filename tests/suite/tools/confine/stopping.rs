//! The promises of cancellation hold in the sandbox.

use std::time::Duration;

use haltable::{EventKind, tool::Chunk};

use super::*;
use crate::support::{
    TEST_TIMEOUT,
    tree::{CONFINED_TREE_SCRIPT, ProcessTree},
};

/// Cancels code once it has started its processes, and asserts that none of them survives.
async fn cancel(home: &TestHome, start: &str, grace: Duration) -> CallResult {
    let code = format!("{start}\n{CONFINED_TREE_SCRIPT}");
    let mut run = start_run(agent_calling(tool_in(home), shell(&code)).grace(grace));
    let tree = next_matching(&mut run, |event| match event {
        EventKind::CallOutput { chunk: Chunk::Stdout(text), .. } => {
            Some(ProcessTree::in_namespace(&text))
        }
        _ => None,
    })
    .await;
    assert!(tree.alive() >= 4);

    run.cancel();
    let result = next_result(&mut run).await;
    assert_eq!((result.status, tree.alive()), (CallStatus::Cancelled, 0), "{}", result.output);
    result
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn sigterm_reaches_the_code_which_then_has_its_grace_period() {
    let home = TestHome::new();
    let result = cancel(&home, "trap 'sleep 0.2; echo tidied; exit' TERM", TEST_TIMEOUT).await;
    assert_has(&result.output, "tidied");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn code_that_ignores_sigterm_is_killed_and_its_new_settings_are_set_aside() {
    let home = TestHome::new();
    cancel(&home, "trap '' TERM; touch .mcp.json", Duration::from_millis(100)).await;
    assert_eq!(home.read(".mcp.json"), None);
    assert!(names_in(&home.root())[0].starts_with(".mcp.json.refused-"));
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_timeout_ends_the_code_at_any_point_of_its_start() {
    let home = TestHome::new();
    for milliseconds in [1, 2, 4, 6, 8, 12, 16, 24, 200] {
        let timeout = f64::from(milliseconds) / 1000.0;
        let arguments = json!({"action": "shell", "code": "sleep 600", "timeout": timeout});
        assert_eq!(tool_in(&home).call(arguments).await.status, CallStatus::TimedOut);
    }
    assert!(names_in(&home.root()).is_empty());
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn exit_codes_and_leftovers_are_reported_as_on_the_host() {
    let home = TestHome::new();
    let tool = tool_in(&home);
    assert_eq!(run(&tool, "cat; echo err >&2; exit 1").await, "[stderr]\nerr\n[exit code 1]");
    assert_eq!(run(&tool, "kill -KILL 0").await, "[exit code 137]");
    assert_eq!(run(&tool, "sleep 600 &").await, "[1 process was left running, and has been ended]");
    let result = tool.call(json!({"action": "python", "code": "print(6 * 7)"})).await;
    assert_eq!(&*result.output, "42\n");
}

#[tokio::test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
async fn a_call_can_run_in_the_background() {
    let home = TestHome::new();
    let arguments = json!({"action": "shell", "code": "echo done > made", "background": true});
    let turns = [Turn::call("eval_tool", arguments), Turn::text("Started."), Turn::text("Ended.")];
    let session =
        Agent::builder(ScriptedModel::new(turns)).tool(tool_in(&home)).build().unwrap().spawn();
    let mut events = session.subscribe();
    session.run("Go.").await.unwrap();
    while !matches!(events.next().await.unwrap().kind, EventKind::BackgroundFinished { .. }) {}
    assert_eq!(home.read("made").unwrap(), "done\n");
}
