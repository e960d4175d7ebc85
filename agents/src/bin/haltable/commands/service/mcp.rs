//! `haltable mcp --listen`, which offers tools or agents to the service's users over HTTP.

use haltable_agents::{service::McpSettings, team::Team};

use super::{
    listener::{self, HttpServer},
    serve::address_for_browser,
    setup::ServiceSetup,
};
use crate::{
    cli::{AgentArgs, McpHttpArgs},
    commands::mcp::{offered_tool_names, refuse_agent_with_session_tools, tool_name},
    exit::{CliError, Exit},
    stdio::{console::Console, signals::Signals},
};

/// Offers each agent as one tool if there is a `name` or an agent file, and otherwise the tools.
pub async fn run(
    args: &AgentArgs,
    name: Option<String>,
    http_args: &McpHttpArgs,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let service_args = &http_args.service;
    let listen = http_args.listen.as_deref().unwrap_or_default();
    if service_args.is_in_cluster() {
        return Err(CliError::usage("`haltable mcp` runs on one machine; leave out --temporal"));
    }
    if name.is_some() && service_args.agents.is_some() {
        return Err(CliError::usage(
            "--agents offers each agent under its file's name; leave out --name",
        ));
    }

    let mut settings = McpSettings::default();
    settings.offers_tools = name.is_none() && args.agent.is_none() && service_args.agents.is_none();
    settings.origins.clone_from(&http_args.allow_origin);
    settings.server_names = [&http_args.server_name[..], &[listen.to_owned()]].concat();
    settings.idle_timeout = service_args.idle_timeout();

    let offers_tools = settings.offers_tools;
    let prepare = |file_name: String, team: Team| {
        if offers_tools {
            offered_tool_names(&team, args)?;
            return Ok((file_name, team.without_model()));
        }
        refuse_agent_with_session_tools(&team)?;
        Ok((name.clone().unwrap_or_else(|| tool_name(&file_name)), team))
    };
    let socket = listener::bind(listen).await?;
    let setup = ServiceSetup::start_with(args, service_args, http_args.limits.limits(), prepare);
    let ServiceSetup { service, teams, generated_token } = match signals.unless_raised(setup).await
    {
        Ok(setup) => setup?,
        Err(exit) => return Ok(exit),
    };
    let service = match service.build_mcp(settings) {
        Ok(service) => service,
        Err(error) => {
            teams.close().await;
            return Err(error.into());
        }
    };

    let address = socket.local_addr()?;
    tracing::info!(%address, "the MCP server is listening");
    let token = generated_token.map(|token| format!("Token: {token}\n")).unwrap_or_default();
    console.out(format!("URL: http://{}/mcp\n{token}", address_for_browser(address))).await;
    let server = HttpServer::start(socket, service.router(), None);

    signals.raised().await;
    tracing::info!("the MCP server is draining");
    service.drain(service_args.drain_timeout()).await;
    server.stop().await;
    teams.close().await;
    Ok(Exit::Success)
}
