//! `haltable mcp login` and `haltable mcp logout`.

mod browser;
mod redirect;

use haltable::visible;
use haltable_agents::__private::{McpServers, ServerEntry};
use haltable_tools::mcp::{McpError, McpLogin};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    cli::{AgentArgs, McpAction, ServerArgs},
    exit::{CliError, Exit},
    session::{
        saved::SavedSettings,
        setup::{TeamUse, read_team},
    },
    stdio::{console::Console, signals::Signals},
};
use redirect::Redirects;

pub async fn run(
    action: McpAction,
    console: &Console,
    signals: &Signals,
) -> Result<Exit, CliError> {
    let (McpAction::Login { server, .. } | McpAction::Logout(server)) = &action;
    let login = McpServers::own_login(&find_entry(server)?)?;
    let name = visible(&server.server);

    let work = async {
        let line = match action {
            McpAction::Login { no_browser, .. } => {
                sign_in(&login, no_browser, console).await?;
                format!("You are signed in to {name}.\n")
            }
            McpAction::Logout(_) => match login.logout().await.map_err(failed)? {
                true => format!("You are signed out of {name}.\n"),
                false => format!("You were not signed in to {name}.\n"),
            },
        };
        console.out(line).await;
        Ok(Exit::Success)
    };
    signals.unless_raised(work).await.unwrap_or_else(Ok)
}

fn find_entry(args: &ServerArgs) -> Result<ServerEntry, CliError> {
    let mut options = AgentArgs { agent: args.agent.clone(), ..AgentArgs::default() };
    options.settings.tools.per_tool.mcp_config.clone_from(&args.mcp_config);
    let entries =
        read_team(&options, &mut SavedSettings::default(), TeamUse::Tools)?.server_entries();

    let name = &args.server;
    if let Some(entry) = entries.iter().find(|entry| entry.name == *name) {
        return Ok(entry.clone());
    }
    if name.contains("://") {
        return Ok(ServerEntry { name: name.clone(), json: json!({"url": name}) });
    }
    let names: Vec<_> = entries.iter().map(|entry| format!("`{}`", entry.name)).collect();
    let remedy = match names.as_slice() {
        [] => "pass the file that has it, as --mcp-config FILE or --agent FILE.toml".into(),
        names => format!("name one of {}", names.join(", ")),
    };
    Err(CliError::usage(format!("there is no MCP server `{name}`; {remedy}")))
}

async fn sign_in(login: &McpLogin, no_browser: bool, console: &Console) -> Result<(), CliError> {
    let redirects = Redirects::listen(login.redirect_uri()).await?;
    let url = login.start(&redirects.uri).await.map_err(failed)?;

    console.err("To sign in, open this address:\n".into()).await;
    console.out(format!("{url}\n")).await;
    let hint =
        "If the browser then shows an error, as on another machine, paste its address here.\n";
    console.err(hint.into()).await;
    if !no_browser {
        browser::open(&url);
    }

    let waiting = timeout(McpLogin::TIME_LIMIT, redirects.answer_to(&url, console));
    let redirect =
        waiting.await.map_err(|_| CliError::failed("nobody signed in in time; try again"))??;
    let result = login.finish(&redirect.url).await;
    redirect.report(result.is_ok()).await;
    result.map_err(failed)
}

fn failed(error: McpError) -> CliError {
    CliError::failed(error.to_string())
}
