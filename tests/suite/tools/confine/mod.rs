//! `eval_tool` in bubblewrap's sandbox.

mod approvals;
mod files;
mod git;
mod isolation;
mod stopping;

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

use haltable::{
    Agent, AgentBuilder, CallResult, CallStatus, DynTool,
    model::{ScriptedModel, Turn},
    tool::IntoTool,
};
use haltable_tools::eval::{ConfinedEval, EvalTool};
use serde_json::{Value, json};

use crate::support::{assert_has, probe::*, program::TestHome};

const NO_OUTPUT: &str = "(no output)";
const NOBODY: u32 = 65534;

fn tool_of(driver: ConfinedEval) -> DynTool {
    EvalTool::with_driver(driver).into_tool().unwrap()
}

fn tool_in(home: &TestHome) -> DynTool {
    tool_of(ConfinedEval::new(home.root()))
}

fn shell(code: &str) -> Value {
    json!({"action": "shell", "code": code})
}

/// An agent that makes one call.
fn agent_calling(tool: DynTool, arguments: Value) -> AgentBuilder {
    let turns = [Turn::call("eval_tool", arguments), Turn::text("Done.")];
    Agent::builder(ScriptedModel::new(turns)).tool(tool)
}

/// Runs shell code with nobody to approve it, and returns what the model is told.
async fn run(tool: &DynTool, code: &str) -> String {
    let result = tool.call(shell(code)).await;
    assert_eq!(result.status, CallStatus::Ok, "{}", result.output);
    result.output.to_string()
}

/// Runs each command by itself, and asserts that it fails.
async fn assert_all_fail(tool: &DynTool, commands: &[&str]) {
    for command in commands {
        let output = run(tool, command).await;
        assert!(output.contains("[exit code"), "`{command}` succeeded: {output}");
        assert!(!output.contains("command not found"), "{output}");
    }
}

/// The sorted names in a folder.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The sandbox differs for root, so root runs this module's tests once more as another user.
#[test]
#[cfg_attr(not(service = "bubblewrap"), ignore = "needs bubblewrap; scripts/test installs it")]
fn all_of_this_holds_for_a_user_who_is_not_root() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let mut tests = Command::new("/proc/self/exe");
    tests.args(["tools::confine::", "--include-ignored", "--skip", "who_is_not_root"]);
    tests.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/").uid(NOBODY).gid(NOBODY);
    let output = tests.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !report.contains(" 0 passed"), "{report}");
}
