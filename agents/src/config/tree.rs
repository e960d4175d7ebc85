//! Finds the keys of an agent file that cannot apply at their agent's place in the team.

use crate::{
    catalog::offered_tools,
    spec::{AgentSpec, error::ConfigError, settings::Settings, tighten::Excess},
};

/// The keys that are only for some tools, with those tools.
const TOOL_KEYS: [(&[&str], &[&str]); 4] = [
    (
        &[
            "env",
            "confine",
            "read",
            "sandbox",
            "sandbox_memory",
            "sandbox_cpus",
            "sandbox_processes",
        ],
        &["eval_tool"],
    ),
    (&["database", "database_access"], &["database_tool"]),
    (
        &["allow_host", "redact", "browser_run_bytes", "show_browser"],
        &["browser_tool", "inspect_tool", "extract_tool", "act_tool"],
    ),
    (&["extract_schema"], &["extract_tool"]),
];

/// Returns an error for each key that would loosen a setting above it, or would have no effect.
pub fn check(lead: &AgentSpec) -> Vec<ConfigError> {
    let mut errors = Vec::new();
    if lead.contain_halt {
        errors.push(misplaced_contain_halt(lead));
    }
    check_children(lead, &lead.settings, &mut errors);
    errors
}

/// Checks all agents below `parent`. `settings` includes what the parent inherits.
fn check_children(parent: &AgentSpec, settings: &Settings, errors: &mut Vec<ConfigError>) {
    for child in &parent.children {
        for Excess { key, bound } in child.settings.clone().tighten_under(settings) {
            let message = format!(
                "This `{key}` allows more than the {bound:.200} that holds above it. An agent can only tighten a setting, so allow less here, or more above."
            );
            errors.push(child.key_error(key, message));
        }
        if child.is_handoff && child.contain_halt {
            errors.push(misplaced_contain_halt(child));
        }
        check_tool_keys(child, errors);
        check_children(child, &child.settings.under(settings), errors);
    }
}

/// Reports the keys for tools that neither a child nor any agent below it has. The lead's keys are
/// not checked, since an option can give it more tools.
fn check_tool_keys(child: &AgentSpec, errors: &mut Vec<ConfigError>) {
    let agents = child.all_agents().into_iter();
    let tools: Vec<_> =
        agents.flat_map(|agent| offered_tools(&agent.settings.tools).unwrap_or_default()).collect();

    for (keys, needed) in TOOL_KEYS {
        if needed.iter().any(|tool| tools.contains(tool)) {
            continue;
        }
        for key in keys.iter().filter(|key| child.key_lines.contains_key(**key)) {
            let message = format!(
                "`{key}` is only for {}, which neither this agent nor one below it has. Add the tool to `tools`, or remove the key.",
                needed.join(" or ")
            );
            errors.push(child.key_error(key, message));
        }
    }
}

fn misplaced_contain_halt(agent: &AgentSpec) -> ConfigError {
    let message =
        "Only a sub-agent has a parent that can go on after a halt. Remove `contain_halt`.";
    agent.key_error("contain_halt", message)
}
