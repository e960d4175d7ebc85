//! The methods of a team that the `haltable` command needs, and that are not public API.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use haltable::{
    Agent, AgentBuilder, DynTool,
    model::{Prices, ScriptedModel},
    tool::Registry,
};

use super::{
    Purpose, Team,
    build::{with_budgets, with_protected_settings, with_timeouts},
    key_command::KeyCommands,
    skills::{FoundSkills, with_protected_skills},
};
use crate::{
    catalog::{
        factory::ToolFactory,
        mcp::{McpServers, ServerEntry, Sharing, TeamUser},
        offered_tools, placeholder_model, require_settings, resolve_tool,
        rules::RuleText,
        skills::SKILL_TOOL,
    },
    spec::{
        AgentSpec,
        error::ConfigError,
        settings::{Budgets, Settings, ToolSettings},
    },
};

#[doc(hidden)]
impl Team {
    /// Creates a team without starting anything.
    pub fn from_spec(lead: AgentSpec) -> Result<Self, ConfigError> {
        refuse_server_name_clashes(&lead)?;
        Ok(Self {
            tools: ToolFactory::new(&lead.settings.tools),
            warnings: warn_of_allow_rules(&lead),
            lead,
            servers: McpServers::default(),
            model: None,
            key_commands: KeyCommands::default(),
            skills: FoundSkills::default(),
            stand_ins: None,
            purpose: Purpose::Run,
        })
    }

    /// Finds the errors that only building the agents shows. It starts no server, and needs no key.
    /// If there are none, it returns the warnings.
    pub fn validate(lead: AgentSpec) -> Result<Vec<String>, ConfigError> {
        let mut team = Self::from_spec(lead)?.without_model();
        team.purpose = Purpose::Validate;

        for agent in team.lead.all_agents() {
            for (name, entry) in &agent.mcp_servers {
                McpServers::check_restrictions(entry).map_err(|error| {
                    agent.error(format!("the MCP server `{name}` would be left out: {error}"))
                })?;
            }
        }
        team.builder()?.build().map_err(|error| team.lead.error(error))?;
        Ok(team.warnings)
    }

    /// Gives every agent a model that is never asked, and so satisfies any limit on cost.
    #[must_use]
    pub fn without_model(self) -> Self {
        self.with_model(placeholder_model().prices(Prices::per_million(0.0, 0.0)))
    }

    pub fn lead(&self) -> &AgentSpec {
        &self.lead
    }

    /// Returns the MCP servers of all agents. Agents that name the same server share it.
    pub fn server_entries(&self) -> Vec<ServerEntry> {
        let by_name: BTreeMap<_, _> =
            self.lead.all_agents().into_iter().flat_map(|agent| &agent.mcp_servers).collect();
        by_name
            .into_iter()
            .map(|(name, json)| ServerEntry { name: name.clone(), json: json.clone() })
            .collect()
    }

    /// Starts the team's MCP servers, and looks for its skills.
    pub async fn connect(&mut self) -> Result<(), ConfigError> {
        self.servers = McpServers::connect(self.server_entries(), Sharing::Shared).await?;
        self.warnings.extend_from_slice(self.servers.warnings());
        self.warnings.extend(self.skill_warnings(self.lead.settings.tools.root()));
        Ok(())
    }

    /// Returns the team's MCP servers that have started.
    pub fn servers(&self) -> &McpServers {
        &self.servers
    }

    /// Has the team use MCP servers that were started for several teams at once.
    pub fn use_servers(&mut self, servers: McpServers) {
        self.servers = servers;
    }

    /// Returns a tool of the lead's MCP servers, or else of the library.
    pub fn tool(&self, name: &str) -> Result<DynTool, ConfigError> {
        match self.lead_registries().find_map(|registry| registry.get(name).ok()) {
            Some(tool) => Ok(tool),
            None => self.make_tool(resolve_tool(name)?, &self.lead.settings, &self.skills()),
        }
    }

    /// Returns all tools of the lead's MCP servers.
    pub fn mcp_tools(&self) -> Vec<DynTool> {
        self.lead_registries().flat_map(|registry| registry.list()).collect()
    }

    /// Fails if one of the library's tools lacks a setting, or something on this machine.
    pub async fn check_tool(&self, name: &str) -> Result<(), ConfigError> {
        require_settings(name, &self.lead.settings.tools)?;
        if name == SKILL_TOOL && self.skills().is_empty() {
            return Err(ConfigError::new(
                "there are no skills; put one in .agents/skills, or pass --skills",
            ));
        }
        self.tools.check(name, &self.lead.settings.tools).await
    }

    /// Returns a builder for an agent that has only these tools, under the lead's rules.
    pub fn builder_with_only(
        &self,
        tools: Vec<DynTool>,
        model: ScriptedModel,
    ) -> Result<AgentBuilder, ConfigError> {
        let settings = &self.lead.settings;
        let mut names = self.tool_names(&self.lead, settings, None)?;
        names.tools.extend(tools.iter().map(|tool| tool.name().into()));

        // The other budgets count requests to a model, and the scripted one makes none.
        let Budgets { max_time, max_parallel_calls, .. } = settings.budgets;
        let budgets = Budgets { max_time, max_parallel_calls, ..Budgets::default() };
        let mut agent = with_budgets(with_timeouts(Agent::builder(model), settings), &budgets);
        agent = with_protected_settings(agent, &self.lead, settings);
        agent = with_protected_skills(agent, &self.skills(), settings);
        let present: HashSet<&str> = tools.iter().map(DynTool::name).collect();
        for resolved in names.rules(&settings.approval)? {
            if present.contains(resolved.tool.as_str()) {
                agent = agent.rule(resolved.rule);
            }
        }
        for tool in tools {
            agent = agent.tool(tool);
        }
        Ok(agent)
    }

    /// Returns a user's tools of each MCP server that lists them only after a sign-in.
    pub fn own_tools(&self, user: &str, folder: &Path) -> BTreeMap<String, Registry> {
        let tools_of = |entry: ServerEntry| {
            self.servers.own_tools(&entry, user, folder).map(|tools| (entry.name, tools))
        };
        self.server_entries().into_iter().filter_map(tools_of).collect()
    }

    /// Returns a builder for the lead, in a user's folder and with that user's MCP servers.
    ///
    /// It gets the [`own_tools`](Self::own_tools) as they are now, so that no later one escapes a rule.
    pub fn builder_for(
        &self,
        user: &str,
        folder: &Path,
        own_tools: &BTreeMap<String, Registry>,
    ) -> Result<AgentBuilder, ConfigError> {
        let copies = own_tools.iter().map(|(server, tools)| (server.clone(), tools.snapshot()));
        let user = TeamUser { name: user, folder, own_tools: &copies.collect() };
        let mut settings = self.lead.settings.clone();
        settings.tools.root = Some(folder.into());
        self.build_agent(&self.lead, &settings, Some(user))
    }

    /// Whether any agent has `eval_tool` without a sandbox.
    pub fn runs_code_on_host(&self) -> bool {
        let all = eval_settings(&self.lead, &self.lead.settings);
        all.iter().any(|tools| tools.per_tool.sandbox.is_none() && !tools.per_tool.is_confined())
    }

    /// Hides paths from confined code, in the agents that are built from now on.
    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.tools.confinement.hidden.extend(paths);
    }

    /// Keeps confined code from asking to leave its sandbox, in the agents that are built from now on.
    pub fn forbid_unconfined(&mut self) {
        self.tools.confinement.forbids_unconfined = true;
    }

    /// Fails if an agent is confined, and its sandbox cannot be built around `root`.
    pub async fn check_confinement(&self, root: &Path) -> Result<(), ConfigError> {
        for mut tools in eval_settings(&self.lead, &self.lead.settings) {
            if tools.per_tool.is_confined() {
                tools.root = Some(root.into());
                self.tools.confinement.check(&tools).await?;
            }
        }
        Ok(())
    }

    /// Returns the roles whose approval the rules ask for.
    pub fn required_roles(&self) -> Vec<&str> {
        let agents = self.lead.all_agents().into_iter();
        let approvals = agents.map(|agent| &agent.settings.approval);
        let rules = approvals.flat_map(|rules| rules.ask.iter().chain(&rules.ask_in_background));
        rules.filter_map(|rule| RuleText::parse(rule).role).collect()
    }

    /// Returns the paths that the browser tools run from or write to.
    pub fn browser_paths(&self) -> Vec<PathBuf> {
        #[cfg(feature = "all-tools")]
        return crate::catalog::browser::paths(&self.lead.settings.tools);
        #[cfg(not(feature = "all-tools"))]
        Vec::new()
    }

    fn lead_registries(&self) -> impl Iterator<Item = Registry> {
        let names = self.lead.mcp_servers.keys();
        names.filter_map(|name| Some(self.server_tools(&self.lead, name, None)?.offered))
    }
}

/// Returns the settings of each agent, from this one down, that has `eval_tool`.
fn eval_settings(agent: &AgentSpec, settings: &Settings) -> Vec<ToolSettings> {
    let has_eval = offered_tools(&settings.tools).is_ok_and(|tools| tools.contains(&"eval_tool"));
    let mut all = Vec::from_iter(has_eval.then(|| settings.tools.clone()));
    for child in &agent.children {
        all.extend(eval_settings(child, &child.settings.under(settings)));
    }
    all
}

/// Returns a warning for each agent below the lead that has allow rules. They are no error, so that
/// the same keys can describe a lead and a child.
fn warn_of_allow_rules(lead: &AgentSpec) -> Vec<String> {
    let message = "This `allow` has no effect, because no agent has more rights than the one above it. Set it at the top.";
    let children = lead.all_agents().into_iter().skip(1);
    children
        .filter(|child| !child.settings.approval.allow.is_empty())
        .map(|child| child.key_error("allow", message).to_string())
        .collect()
}

/// Fails if two agents have different MCP servers of the same name.
fn refuse_server_name_clashes(lead: &AgentSpec) -> Result<(), ConfigError> {
    let mut entries = BTreeMap::new();
    for agent in lead.all_agents() {
        for (name, entry) in &agent.mcp_servers {
            if entries.insert(name, entry).is_some_and(|other| other != entry) {
                let message = format!("two different MCP servers are called `{name}`; rename one");
                return Err(agent.error(message));
            }
        }
    }
    Ok(())
}
