//! `haltable mcp`, which offers tools or an agent to an MCP client on stdin and stdout.

use std::pin::pin;

use haltable::{AgentBuilder, model::ScriptedModel};
use haltable_agents::{__private::offered_tools, team::Team};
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

const DEFAULT_DESCRIPTION: &str = "An agent. Give it a task, and it answers with the result.";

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
            refuse_session_tools(&session_tools(team.lead())?, "mcp")?;
            let description = match team.lead().description.as_str() {
                "" => DEFAULT_DESCRIPTION,
                description => description,
            };
            McpServer::new().agent(name, description, build(team.builder()?)?)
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

/// Turns the name of the agent file into a valid name for a tool.
fn name_from_file(args: &AgentArgs) -> Option<String> {
    let stem = args.agent.as_deref()?.file_stem()?.to_string_lossy();
    Some(stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}

/// Returns a builder for an agent that never runs, and only applies the rules to the lead's tools.
fn tools_without_model(team: &Team, args: &AgentArgs) -> Result<AgentBuilder, CliError> {
    refuse_model_budgets(args)?;
    if args.settings.budgets.max_time.is_some() {
        return Err(CliError::usage(
            "--max-time limits an agent's run, and only tools are offered; pass --tool-timeout",
        ));
    }

    let names = offered_tools(&team.lead().settings.tools)?;
    refuse_session_tools(&names, "mcp")?;

    let mut tools = Vec::new();
    for name in names {
        tools.push(team.tool(name)?);
    }
    tools.extend(team.mcp_tools());
    Ok(team.builder_with_only(tools, ScriptedModel::new([]))?)
}
