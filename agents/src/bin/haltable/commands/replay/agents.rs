//! Works out the team that a recorded session had, and the one that the options give it.
//!
//! An export may come from anybody, so no server that its settings name is started, and no MCP file read.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::PathBuf,
};

use haltable::{
    store::{SessionInfo, Snapshot},
    testing::{lacks_costs, recorded_instructions, recorded_tools},
};
use haltable_agents::{
    __private::{AgentSpec, McpConfigFiles, RecordedTools, UserSettings},
    team::Team,
};
use serde_json::Value;

use super::instructions::RecordedInstructions;
use crate::{
    cli::{AgentArgs, ReplayArgs},
    exit::CliError,
    files::{DEFAULT_AGENT, agent_files, agent_name},
    session::{
        saved::{SavedSettings, agent_of},
        setup::{print_warnings, user_settings},
    },
};

/// The teams of one session.
pub struct Teams {
    /// The team with the options.
    pub today: Team,
    /// A service saves no settings with its sessions, so those have none.
    pub saved: Option<SavedTeam>,
}

/// The team that a session's saved settings describe.
pub struct SavedTeam {
    /// The team with the user's settings file, which is as it is today.
    pub with_user_settings: Team,
    pub alone: Team,
    pub has_always_asked: bool,
    /// The position in the journal before which the session had other settings.
    pub changed_at: u64,
}

/// What the options change in every session. Their files are read once, since one may be a pipe.
pub struct Changes {
    /// The options, without those that name the files below.
    args: AgentArgs,
    /// The instructions, the output schema and the agent file for a session that `by_agent` lacks.
    files: SavedSettings,
    /// The same for each agent of `--agents`.
    by_agent: BTreeMap<String, SavedSettings>,
    mcp_servers: BTreeMap<String, Value>,
    user: UserSettings,
    /// The folder of `--root`.
    root: Option<PathBuf>,
    resets_rules: bool,
}

impl Changes {
    /// Reads the options' files. It fails for whatever would fail for every session.
    pub fn read(args: &AgentArgs, replay: &ReplayArgs) -> Result<Self, CliError> {
        let user = user_settings()?;
        let mut files = SavedSettings::default();
        let agent = args.agent.clone().filter(|_| replay.agents.is_none());
        let mut lead = files.merge(&AgentArgs { agent, ..args.clone() }, &user)?;
        // The tool that is chosen may be one that only a session's settings give.
        lead.settings.tool_choice = None;
        Team::for_replay(lead, RecordedTools::default())?.builder()?.build()?;

        let mut rest =
            AgentArgs { agent: None, instructions: None, output_schema: None, ..args.clone() };
        let mut by_agent = BTreeMap::new();
        if let Some(folder) = &replay.agents {
            for path in agent_files(args.agent.as_deref(), Some(folder))? {
                let mut own = files.clone();
                let name = agent_name(&path);
                own.merge(&AgentArgs { agent: Some(path), ..rest.clone() }, &user)?;
                by_agent.entry(name).or_insert(own);
            }
        }

        let tools = &mut rest.settings.tools;
        let mcp_config = McpConfigFiles::load(&tools.per_tool.mcp_config, tools.root())?;
        print_warnings(&mcp_config.warnings);
        let root = tools.root.as_ref().and(files.root.clone());
        let mcp_servers = mcp_config.servers;
        let resets_rules = replay.reset_rules;
        Ok(Self { args: rest, files, by_agent, mcp_servers, user, root, resets_rules })
    }

    pub fn teams_of(&self, snapshot: &Snapshot) -> Result<Teams, CliError> {
        let tools = RecordedTools {
            names: recorded_tools(snapshot),
            finds_skills: !self.args.settings.tools.per_tool.skills.is_empty(),
            lacks_costs: lacks_costs(snapshot),
            ..RecordedTools::default()
        };
        self.require_agent_file(snapshot.info())?;
        if SavedSettings::are_in(&snapshot.info().metadata) {
            self.of_command(snapshot, tools)
        } else {
            Ok(Teams { today: self.of_service(snapshot.info(), tools)?, saved: None })
        }
    }

    /// Returns the teams of a session of `run` or `chat`.
    fn of_command(&self, snapshot: &Snapshot, mut tools: RecordedTools) -> Result<Teams, CliError> {
        let mut saved = SavedSettings::read(&snapshot.info().metadata)?;
        saved.restore_for_replay(tools.names.contains("database_tool"));
        let recorded = recorded_instructions(snapshot);
        let as_saved = |user: &UserSettings| {
            let (mut lead, _) = saved.clone().combine(&AgentArgs::default(), user)?;
            let instructions = (recorded.as_deref())
                .map(|text| RecordedInstructions::split(text, lead.instructions.as_deref()))
                .unwrap_or_default();
            instructions.complete(&mut lead, None)?;
            Ok::<_, CliError>((lead, instructions))
        };
        // The other tools were those of MCP files, which are not read, or of an editor.
        let team_of = |lead: AgentSpec| {
            let (names, undeclared) = (tools.names.clone(), tools.unexplained_by(&lead));
            Team::for_replay(lead, RecordedTools { names, undeclared, ..RecordedTools::default() })
        };

        let (lead, instructions) = as_saved(&self.user)?;
        let had_mcp_files = !lead.settings.tools.per_tool.mcp_config.is_empty();
        let undeclared = tools.unexplained_by(&lead);
        let saved_team = SavedTeam {
            with_user_settings: team_of(lead)?,
            alone: team_of(as_saved(&UserSettings::default())?.0)?,
            has_always_asked: saved.has_always_asked,
            changed_at: saved.changed_at,
        };
        tools.undeclared = undeclared;

        if self.resets_rules {
            saved.reset_rules();
            tools.undeclared.retain(|_| !had_mcp_files);
        }
        let mut lead = self.apply(saved, self.files_for(snapshot.info()), &self.user)?;
        instructions.complete(&mut lead, self.root.as_deref())?;
        lead.home = env::home_dir().filter(|home| home.is_absolute());
        tools.undeclared = &tools.undeclared & &tools.unexplained_by(&lead);
        tools.finds_skills |= self.root.is_some();
        let today = Team::for_replay(lead, tools)?;
        Ok(Teams { today, saved: Some(saved_team) })
    }

    /// Returns the team that a service with these options would give a session.
    fn of_service(&self, info: &SessionInfo, mut tools: RecordedTools) -> Result<Team, CliError> {
        let files = self.files_for(info);
        let service = info.metadata.get("service");
        match (service.and(info.agent.as_deref()), files.agent_file()) {
            (Some(DEFAULT_AGENT), _) | (_, Some(_)) => {}
            (Some(agent), None) => {
                return Err(CliError::usage(format!(
                    "a service keeps no settings with its sessions; pass the file of its agent `{agent:.80}` with --agent, or in a folder with --agents"
                )));
            }
            (None, None) => {
                return Err(CliError::usage(
                    "it was made by another program, whose agent is not known; describe that with --agent, or replay it in a test with `haltable::testing`",
                ));
            }
        }

        let mut lead =
            self.apply(SavedSettings::default(), files, &self.user.clone().for_others())?;
        RecordedInstructions::default().complete(&mut lead, None)?;
        tools.undeclared = match service {
            Some(service) if service["tools_vary"] != true => client_tools(service),
            // Nothing lists a program's own tools, or those that a client has since withdrawn.
            _ => tools.unexplained_by(&lead),
        };
        Ok(Team::for_replay(lead, tools)?)
    }

    /// Fails if `--agents` lacks a session's agent, which would otherwise pass with its old file.
    fn require_agent_file(&self, info: &SessionInfo) -> Result<(), CliError> {
        match agent_of(info) {
            Some(name)
                if !self.by_agent.is_empty()
                    && name != DEFAULT_AGENT
                    && !self.by_agent.contains_key(&name) =>
            {
                Err(CliError::usage(format!(
                    "the folder of --agents has no file for its agent `{name:.80}`; add that file, or choose other sessions with --agent-name"
                )))
            }
            _ => Ok(()),
        }
    }

    fn files_for(&self, info: &SessionInfo) -> &SavedSettings {
        agent_of(info).and_then(|name| self.by_agent.get(&name)).unwrap_or(&self.files)
    }

    /// Returns the lead that a session has once the options are laid over its settings.
    fn apply(
        &self,
        mut saved: SavedSettings,
        files: &SavedSettings,
        user: &UserSettings,
    ) -> Result<AgentSpec, CliError> {
        saved.take_files_of(files)?;
        let (mut lead, _) = saved.combine(&self.args, user)?;
        lead.mcp_servers.extend(self.mcp_servers.clone());
        lead.settings.tools.root = self.root.clone().or(saved.root);
        Ok(lead)
    }
}

/// Returns the names of the tools that a service's client has declared for its session.
fn client_tools(service: &Value) -> BTreeSet<String> {
    let tools = service["tools"].as_array().into_iter().flatten();
    tools.filter_map(|tool| Some(tool["name"].as_str()?.into())).collect()
}
