//! `haltable mcp`, which offers tools or an agent to an MCP client on stdin and stdout.

use std::pin::pin;

use haltable::{AgentBuilder, model::ScriptedModel};
use haltable_agents::team::Team;
use haltable_tools::mcp::McpServer;
use tokio_util::sync::CancellationToken;

use crate::{
    cli::AgentArgs,
    exit::{CliError, Exit},
    session::setup::{
        build_and_warn, check_confinement, refuse_model_budgets, refuse_session_tools,
        session_tools, with_approval, with_protection,
    },
    stdio::signals::Signals,
    ui::context::WhenUnattended,
};

/// Offers the agent as one tool if it has a `name` or a file, and otherwise offers its tools.
pub async fn run(
    team: &Team,
    args: &AgentArgs,
    name: Option<String>,
    signals: &Signals,
) -> Result<Exit, CliError> {
    check_confinement(team).await?;
    let build = |builder| {
        let builder = with_protection(builder, args, None);
        build_and_warn(with_approval(builder, args, WhenUnattended::Deny))
    };
    let server = match name.or_else(|| name_from_file(args)) {
        Some(name) => {
            refuse_agent_with_session_tools(team)?;
            McpServer::new().agent(name, &team.lead().description, build(team.builder()?)?)
        }
        None => McpServer::new().tools(build(tools_without_model(team, args)?)?.toolbox()),
    };

    let stop = CancellationToken::new();
    let mut serving = pin!(server.serve_stdio(stop.clone()));
    let result = match signals.unless_raised(&mut serving).await {
        Ok(result) => result,
        Err(_) => {
            stop.cancel();
            serving.await
        }
    };
    result.map_err(|error| CliError::failed(error.to_string()))?;
    Ok(signals.current().unwrap_or(Exit::Success))
}

fn name_from_file(args: &AgentArgs) -> Option<String> {
    Some(tool_name(&args.agent.as_deref()?.file_stem()?.to_string_lossy()))
}

/// Turns the name of an agent file, without its extension, into a valid name for a tool.
pub(super) fn tool_name(file_name: &str) -> String {
    file_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

pub(super) fn refuse_agent_with_session_tools(team: &Team) -> Result<(), CliError> {
    refuse_session_tools(&session_tools(team.lead())?, "mcp")
}

/// Returns the lead's tools of the library, and fails if an option or a tool needs an agent.
pub(super) fn offered_tool_names(
    team: &Team,
    args: &AgentArgs,
) -> Result<Vec<&'static str>, CliError> {
    refuse_model_budgets(args)?;
    if args.settings.budgets.max_time.is_some() {
        return Err(CliError::usage(
            "--max-time limits an agent's run, and only tools are offered; pass --tool-timeout",
        ));
    }

    let names = team.lead_tools()?;
    refuse_session_tools(&names, "mcp")?;
    Ok(names)
}

/// Returns a builder for an agent that never runs, and only applies the rules to the lead's tools.
fn tools_without_model(team: &Team, args: &AgentArgs) -> Result<AgentBuilder, CliError> {
    let mut tools = Vec::new();
    for name in offered_tool_names(team, args)? {
        tools.push(team.tool(name)?);
    }
    tools.extend(team.mcp_tools());
    Ok(team.builder_with_only(tools, ScriptedModel::new([]))?)
}
