//! Sets a team up from the command line, its agent file, a session's saved settings and the user's.

use std::{
    env,
    path::{Path, PathBuf},
};

use haltable::{__private::SQLITE_SIDECAR_SUFFIXES, Agent, AgentBuilder};
use haltable_agents::{
    __private::{
        AgentSpec, McpConfigFiles, SESSION_TOOLS, UserSettings,
        files::{settings_file, state_folder},
        offered_tools,
    },
    team::Team,
};

use crate::{
    cli::AgentArgs,
    exit::CliError,
    session::{
        project::ProjectInstructions,
        prompt::default_prompt,
        saved::SavedSettings,
        store::{checkpoint_folder, postgres_url},
    },
    stdio::{console::print_error, tty},
    ui::context::WhenUnattended,
};

/// What a team is set up for.
#[derive(Clone, Copy, PartialEq)]
pub enum TeamUse {
    /// The user's own session, which is told its folder and the project's AGENTS.md.
    Session,
    /// The user looks at the tools or calls one, and no model is asked.
    Tools,
    /// The agent or its tools are offered to others.
    Server,
}

/// [Reads](read_team) a team, and starts its MCP servers.
pub async fn start_team(
    args: &AgentArgs,
    saved: &mut SavedSettings,
    team_use: TeamUse,
) -> Result<Team, CliError> {
    let mut team = read_team(args, saved, team_use)?;
    team.connect().await?;
    print_warnings(team.warnings());
    Ok(team)
}

/// Reads a team without starting anything, and updates `saved` with the options.
pub fn read_team(
    args: &AgentArgs,
    saved: &mut SavedSettings,
    team_use: TeamUse,
) -> Result<Team, CliError> {
    let mut user = user_settings()?;
    if team_use == TeamUse::Server {
        user = user.for_others();
    }
    let mut lead = saved.merge(args, &user)?;
    lead.home = env::home_dir().filter(|home| home.is_absolute() && team_use != TeamUse::Server);
    if let Some(file) = settings_file() {
        lead.protected.extend(file.parent().map(PathBuf::from));
        lead.protected.extend(file.is_symlink().then_some(file));
    }

    let tools = &lead.settings.tools;
    let mcp_config = McpConfigFiles::load(&tools.per_tool.mcp_config, tools.root())?;
    print_warnings(&mcp_config.warnings);
    lead.mcp_servers.extend(mcp_config.servers);
    // The user's own entry of the same name stays, since it may restrict the server.
    for (name, entry) in &args.editor_servers {
        if !lead.all_agents().iter().any(|agent| agent.mcp_servers.contains_key(name)) {
            lead.mcp_servers.insert(name.clone(), entry.clone());
        }
    }

    let root = saved.root.as_deref().filter(|_| team_use == TeamUse::Session);
    complete_instructions(&mut lead, root)?;
    Ok(Team::from_spec(lead)?)
}

/// Reads the user's settings file, which need not exist.
pub fn user_settings() -> Result<UserSettings, CliError> {
    Ok(settings_file()
        .as_deref()
        .map(UserSettings::load)
        .transpose()?
        .flatten()
        .unwrap_or_default())
}

/// Gives a lead without instructions the default ones, and adds those of the project in `root`.
pub fn complete_instructions(lead: &mut AgentSpec, root: Option<&Path>) -> Result<(), CliError> {
    if lead.instructions.is_none() {
        let has_tools =
            !offered_tools(&lead.settings.tools)?.is_empty() || !lead.mcp_servers.is_empty();
        lead.instructions = Some(default_prompt(root, has_tools));
        lead.is_told_date_by_default = true;
    }

    let project = root.map(ProjectInstructions::read).unwrap_or_default();
    print_warnings(&project.warnings);
    lead.protected.extend(project.files);
    let own = lead.instructions.take().filter(|own| !own.is_empty());
    lead.instructions = Some(own.into_iter().chain(project.texts).collect::<Vec<_>>().join("\n\n"));
    Ok(())
}

/// Sets how the agent's calls are approved. They are denied if nobody could ever answer.
pub fn with_approval(
    agent: AgentBuilder,
    args: &AgentArgs,
    when_unattended: WhenUnattended,
) -> AgentBuilder {
    let can_answer = when_unattended == WhenUnattended::Wait || args.json || tty::is_attended();
    match (args.yes, can_answer) {
        (true, true) => agent.approve_all().answer_by_command(),
        (true, false) => agent.approve_all(),
        (false, true) => agent.approve_by_command(),
        (false, false) => agent,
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
