//! Sets a team up from the command line, its agent file and a session's saved settings.

use std::path::{Path, PathBuf};

use haltable::{__private::SQLITE_SIDECAR_SUFFIXES, Agent, AgentBuilder};
use haltable_agents::{
    __private::{AgentSpec, McpConfigFiles, SESSION_TOOLS, files::state_folder, offered_tools},
    team::Team,
};

use crate::{
    cli::AgentArgs,
    exit::CliError,
    files,
    session::{
        saved::SavedSettings,
        store::{checkpoint_folder, postgres_url},
    },
    stdio::{console::print_error, tty},
    ui::context::WhenUnattended,
};

/// [Reads](read_team) a team, and starts its MCP servers.
pub async fn start_team(args: &AgentArgs, saved: &mut SavedSettings) -> Result<Team, CliError> {
    let mut team = read_team(args, saved)?;
    team.connect().await?;
    print_warnings(team.warnings());
    Ok(team)
}

/// Reads a team without starting anything, and updates `saved` with the options.
pub fn read_team(args: &AgentArgs, saved: &mut SavedSettings) -> Result<Team, CliError> {
    let mut lead = saved.merge(args)?;

    if saved.is_chat
        && let Some(project) = files::read_project_instructions(lead.settings.tools.root())?
    {
        lead.instructions = Some(match lead.instructions {
            Some(own) => format!("{own}\n\n{project}"),
            None => project,
        });
    }

    let mcp_config = McpConfigFiles::load(&lead.settings.tools.per_tool.mcp_config)?;
    print_warnings(&mcp_config.warnings);
    lead.mcp_servers.extend(mcp_config.servers);

    Ok(Team::from_spec(lead)?)
}

/// Sets how the agent's calls are approved. They are denied if nobody could ever answer.
pub fn with_approval(
    agent: AgentBuilder,
    args: &AgentArgs,
    when_unattended: WhenUnattended,
) -> AgentBuilder {
    if args.yes {
        agent.approve_all()
    } else if when_unattended == WhenUnattended::Wait || args.json || tty::is_attended() {
        agent.approve_by_command()
    } else {
        agent
    }
}

/// Keeps remembered approvals from covering the store, and the files that the options name.
pub fn with_protection(
    mut agent: AgentBuilder,
    args: &AgentArgs,
    store: Option<&Path>,
) -> AgentBuilder {
    for path in [&args.instructions, &args.output_schema, &state_folder()].into_iter().flatten() {
        agent = agent.protect(path);
    }
    store_files(store).into_iter().fold(agent, AgentBuilder::protect)
}

/// Returns the paths at which a store keeps anything. They need not exist.
pub fn store_files(store: Option<&Path>) -> Vec<PathBuf> {
    let checkpoints = checkpoint_folder(store);
    let Some(store) = store.filter(|store| postgres_url(store).is_none()) else {
        return checkpoints.into_iter().collect();
    };
    // The sidecars are beside the file that a link leads to.
    let file = store.canonicalize().unwrap_or(store.into());
    let sidecars = SQLITE_SIDECAR_SUFFIXES.map(|suffix| {
        let mut sidecar = file.clone().into_os_string();
        sidecar.push(suffix);
        PathBuf::from(sidecar)
    });
    [store.into()].into_iter().chain(sidecars).chain(checkpoints).collect()
}

/// Hides the store from a team's confined code, and fails if its sandbox cannot be built.
pub async fn confine(team: &mut Team, store: Option<&Path>) -> Result<(), CliError> {
    team.hide(store_files(store));
    check_confinement(team).await
}

pub async fn check_confinement(team: &Team) -> Result<(), CliError> {
    Ok(team.check_confinement(team.lead().settings.tools.root()).await?)
}

/// Fails if an option limits a model's requests, for a command that calls tools without an agent.
pub fn refuse_model_budgets(args: &AgentArgs) -> Result<(), CliError> {
    let budgets = &args.settings.budgets;
    if budgets.max_steps.is_some() || budgets.max_tokens.is_some() || budgets.max_cost.is_some() {
        return Err(CliError::usage(
            "--max-steps, --max-tokens and --max-cost limit an agent, and this command runs none; leave them out",
        ));
    }
    Ok(())
}

/// Lists the tools of an agent and its descendants that act on their session.
pub fn session_tools(agent: &AgentSpec) -> Result<Vec<&'static str>, CliError> {
    let mut tools = offered_tools(&agent.settings.tools)?;
    tools.retain(|tool| SESSION_TOOLS.contains(tool));
    for child in &agent.children {
        tools.extend(session_tools(child)?);
    }
    Ok(tools)
}

/// Fails if one of these tools acts on its session, for a command that keeps no session.
pub fn refuse_session_tools(tools: &[&str], command: &str) -> Result<(), CliError> {
    match tools.iter().find(|tool| SESSION_TOOLS.contains(tool)) {
        Some(tool) => Err(CliError::usage(format!(
            "{tool} needs a session, and `haltable {command}` keeps none; use the tool with \
             `haltable run`, `chat` or `serve`"
        ))),
        None => Ok(()),
    }
}

/// Builds an agent, and prints its warning if it has one.
pub fn build_and_warn(agent: AgentBuilder) -> Result<Agent, CliError> {
    let agent = agent.build()?;
    if let Some(warning) = agent.warning() {
        print_error(&warning);
    }
    Ok(agent)
}

pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        print_error(warning);
    }
}
