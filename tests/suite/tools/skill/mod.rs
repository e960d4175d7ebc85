//! Skills, and `skill_tool`.

mod finding;
mod parsing;
mod reading;

use haltable::{CallResult, CallStatus, DynTool, tool::IntoTool};
use haltable_tools::skill::{SkillTool, Skills};
use serde_json::json;

use crate::support::{assert_has, program::TestHome};

/// Writes a valid skill into a folder, whose path starts at the root.
fn write_skill(home: &TestHome, folder: &str) {
    let name = folder.rsplit('/').next().unwrap();
    let text = format!("---\nname: {name}\ndescription: In {folder}.\n---\nBody of {name}.\n");
    home.write(&format!("{folder}/SKILL.md"), text);
}

fn found(home: &TestHome) -> Skills {
    Skills::new(home.root()).with_project_and_home(home.path())
}

fn names(skills: &Skills) -> Vec<&str> {
    skills.iter().map(|skill| skill.name()).collect()
}

fn problems(skills: &Skills) -> String {
    skills.problems().iter().map(|problem| format!("{problem}\n")).collect()
}

fn tool(home: &TestHome) -> DynTool {
    SkillTool::new(found(home)).into_tool().unwrap()
}

async fn read(tool: &DynTool, path: &str) -> CallResult {
    tool.call(json!({"name": "a", "path": path})).await
}

async fn assert_refused(tool: &DynTool, path: &str, reason: &str) {
    let result = read(tool, path).await;
    assert_eq!(result.status, CallStatus::Error, "{path}: {}", result.output);
    assert_has(&result.output, reason);
    assert!(!result.output.contains("MARK"), "{path}");
}
