//! The tools that settings can name: those of the tool library, and those of MCP servers.

#[cfg(feature = "all-tools")]
pub mod browser;
pub mod confine;
pub mod factory;
pub mod mcp;
pub mod rules;
pub mod skills;
pub mod stand_ins;

use haltable::{
    __private::suggest,
    Agent, AgentBuilder, DynTool,
    model::{DynModel, ScriptedModel},
};
use haltable_tools::skill::Skills;

use crate::spec::{error::ConfigError, settings::ToolSettings};
use factory::ToolFactory;

/// The library's tools that this build has. `ToolFactory::make` has an arm for each.
pub const TOOL_NAMES: &[&str] = &[
    "disk_tool",
    "eval_tool",
    #[cfg(feature = "all-tools")]
    "bash_tool",
    #[cfg(feature = "all-tools")]
    "database_tool",
    #[cfg(feature = "all-tools")]
    "doc_tool",
    #[cfg(feature = "all-tools")]
    "computer_tool",
    #[cfg(feature = "all-tools")]
    "browser_tool",
    #[cfg(feature = "all-tools")]
    "inspect_tool",
    #[cfg(feature = "all-tools")]
    "extract_tool",
    #[cfg(feature = "all-tools")]
    "act_tool",
    "schedule_tool",
    "ask_tool",
    "message_tool",
    "memory_tool",
    "skill_tool",
];

/// The library's tools that act on their session, so that only an agent can call them.
pub const SESSION_TOOLS: &[&str] = &["schedule_tool", "ask_tool", "message_tool", "memory_tool"];

/// Returns the full name of a tool that is given with or without its `_tool` suffix.
pub fn resolve_tool(given: &str) -> Result<&'static str, ConfigError> {
    let given = short_name(given.trim());
    if let Some(name) = TOOL_NAMES.iter().find(|name| short_name(name) == given) {
        return Ok(name);
    }

    let known: Vec<_> = TOOL_NAMES.iter().map(|name| short_name(name)).collect();
    let hint = match suggest(given, known.iter().copied()) {
        Some(question) => question.replace("`?", "_tool`?"),
        None => format!("This build has: {}.", known.join(", ")),
    };
    Err(ConfigError::new(format!("There is no tool `{given:.80}`. {hint}")))
}

fn short_name(tool: &str) -> &str {
    tool.trim_end_matches("_tool")
}

/// Returns the library's tools that an agent with these settings has, sorted by name.
pub fn offered_tools(settings: &ToolSettings) -> Result<Vec<&'static str>, ConfigError> {
    let given = match &settings.tools {
        Some(names) => names.iter().map(|name| name.trim()).collect(),
        None => default_tools(settings),
    };
    let mut names = given
        .into_iter()
        .filter(|name| !matches!(*name, "" | "none"))
        .map(resolve_tool)
        .collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// Returns `disk`, `eval`, and the tools whose settings are given.
fn default_tools(settings: &ToolSettings) -> Vec<&'static str> {
    let per_tool = &settings.per_tool;
    let mut names = vec!["disk", "eval"];
    if per_tool.database.is_some() {
        names.push("database");
    }
    if !per_tool.allow_host.is_empty() {
        names.extend(["browser", "inspect"]);
    }
    if per_tool.extract_schema.is_some() {
        names.push("extract");
    }
    names
}

/// Fails if a tool lacks a setting that it needs in order to run. Its schema can still be shown.
pub fn require_settings(name: &str, settings: &ToolSettings) -> Result<(), ConfigError> {
    let per_tool = &settings.per_tool;
    let limits_sandbox = per_tool.sandbox_memory.is_some()
        || per_tool.sandbox_processes.is_some()
        || per_tool.sandbox_cpus.is_some();
    let missing = match name {
        // Whoever limits a container does not expect the code to run on the host.
        "eval_tool" if limits_sandbox && per_tool.sandbox.is_none() => {
            "--sandbox IMAGE for a container's limits to hold"
        }
        "eval_tool" if !per_tool.read.is_empty() && !per_tool.is_confined() => {
            "--confine for --read to hold"
        }
        "database_tool" if per_tool.database.is_none() => "--database",
        "extract_tool" if per_tool.extract_schema.is_none() => "--extract-schema",
        _ => return Ok(()),
    };
    Err(ConfigError::new(format!("{name} needs {missing}")))
}

/// Makes a tool that is never called, to show its schema or to validate its settings.
pub fn sample_tool(name: &str, settings: &ToolSettings) -> Result<DynTool, ConfigError> {
    let skills = Skills::new(settings.root());
    ToolFactory::new(settings).make(name, settings, &skills, &|| Ok(placeholder_model()))
}

/// Starts an agent that never runs, to find out whether a part of an agent can be built.
pub fn placeholder_agent() -> AgentBuilder {
    Agent::builder(placeholder_model())
}

pub fn placeholder_model() -> DynModel {
    DynModel::new(ScriptedModel::new([]))
}

#[cfg(not(feature = "all-tools"))]
fn needs_all_tools(part: &str) -> ConfigError {
    ConfigError::new(format!("this build has no {part}; build it with the feature `all-tools`"))
}
