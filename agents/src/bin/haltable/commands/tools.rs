//! `haltable tools`, which lists each tool and whether it is usable here.

use futures::future::join_all;
use haltable::DynTool;
use haltable_agents::{
    __private::{SKILL_TOOL, TOOL_NAMES, offered_tools, sample_tool},
    config::ConfigError,
    team::Team,
};
use serde_json::{Value, json};

use crate::{
    commands::OutputFormat,
    exit::{CliError, Exit},
    stdio::{console::Console, escape::one_line},
};

struct ListedTool {
    tool: DynTool,
    /// Why the tool is not usable here, if it is not.
    problem: Option<String>,
}

pub(super) async fn run(
    team: &Team,
    format: OutputFormat,
    console: &Console,
) -> Result<Exit, CliError> {
    let settings = &team.lead().settings.tools;
    let mut names =
        if settings.tools.is_some() { offered_tools(settings)? } else { TOOL_NAMES.into() };
    if !names.contains(&SKILL_TOOL) && !team.skills().is_empty() {
        names.push(SKILL_TOOL);
    }

    let mut tools = join_all(names.into_iter().map(|name| examine(team, name))).await;
    tools.extend(team.mcp_tools().into_iter().map(|tool| Ok(ListedTool { tool, problem: None })));

    for listed in tools {
        let text = match format {
            OutputFormat::Json => listed?.to_json().to_string(),
            OutputFormat::Text => listed?.to_text(),
        };
        console.out(text + "\n").await;
    }
    Ok(Exit::Success)
}

async fn examine(team: &Team, name: &str) -> Result<ListedTool, ConfigError> {
    let problem = team.check_tool(name).await.err().map(|error| error.to_string());
    let tool = match name {
        SKILL_TOOL => team.tool(name)?,
        _ => sample_tool(name, &team.lead().settings.tools)?,
    };
    Ok(ListedTool { tool, problem })
}

impl ListedTool {
    fn to_json(&self) -> Value {
        json!({
            "name": self.tool.name(),
            "version": self.tool.version(),
            "usable": self.problem.is_none(),
            "reason": self.problem,
            "description": self.tool.description(),
            "parameters": self.tool.parameters(),
            "output_schema": self.tool.output_schema(),
        })
    }

    /// Formats the tool for a terminal. All of it is escaped, since an MCP server may have written it.
    fn to_text(&self) -> String {
        let mut lines =
            vec![one_line(&format!("{}: {}", self.tool.name(), self.tool.description()))];
        if let Some(problem) = &self.problem {
            lines.push(one_line(&format!("NOT USABLE HERE: {problem}")));
        }
        let schema = self.tool.parameters();
        if let Some(parameters) = schema["properties"].as_object() {
            lines.extend(parameters.keys().map(|name| describe_parameter(schema, name)));
        }
        lines.join("\n  ") + "\n"
    }
}

fn describe_parameter(schema: &Value, name: &str) -> String {
    let parameter = &schema["properties"][name];

    let mut kind = parameter["type"].as_str().unwrap_or("any").to_owned();
    if schema["required"].as_array().is_some_and(|names| names.iter().any(|other| other == name)) {
        kind += ", required";
    }

    let description = parameter["description"].as_str().unwrap_or_default();
    let choices: Vec<_> =
        parameter["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let details = format!("{description} {}", choices.join(", "));

    let line = format!("{:<12} {:<17} {}", one_line(name), one_line(&kind), one_line(&details));
    line.trim_end().into()
}
