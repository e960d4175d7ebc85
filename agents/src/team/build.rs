//! Builds the agents of a team from their specs.

use haltable::{Agent, AgentBuilder, DynTool, SubAgent, model::DynModel};
use haltable_tools::skill::Skills;

use super::{
    Purpose, Team,
    key_command::named_files,
    model::{build_model, build_unasked_model, check_prices},
    skills::with_protected_skills,
};
use crate::{
    catalog::{
        mcp::{ServerEntry, ServerTools, TeamUser},
        require_settings,
        rules::{RuleText, ServerNames, ToolNames},
    },
    spec::{
        AgentSpec,
        error::ConfigError,
        parse,
        settings::{ApprovalSettings, Budgets, ModelSettings, Settings},
    },
};

impl Team {
    /// Builds an agent with all its descendants. `settings` includes what the agent inherits.
    pub(super) fn build_agent(
        &self,
        spec: &AgentSpec,
        settings: &Settings,
        user: Option<TeamUser<'_>>,
    ) -> Result<AgentBuilder, ConfigError> {
        if self.purpose == Purpose::Validate && settings.budgets.max_cost.is_some() {
            check_prices(&settings.model).map_err(|error| spec.error(error))?;
        }

        let mut agent = Agent::builder(self.model(&settings.model)?);
        let skills = self.skills_of(spec, settings);
        for name in self.library_tools(spec, settings)? {
            agent = agent.tool(self.make_tool(name, settings, &skills)?);
        }
        for child in &spec.children {
            let built = self.build_child(child, settings, user)?;
            agent = if child.is_handoff { agent.handoff(built) } else { agent.sub_agent(built) };
        }
        for name in spec.mcp_servers.keys() {
            let Some(ServerTools { offered, .. }) = self.server_tools(spec, name, user) else {
                continue;
            };
            // A rule for a server holds for the tools that it has now, so a later one would escape it.
            let offered = if self.restricts_server(name) { offered.snapshot() } else { offered };
            agent = agent.tools_from(&offered);
        }

        if let Some(text) = &settings.tools.tool_search {
            agent = agent.tool_search(parse::tool_search(text)?);
        }

        let names = self.tool_names(spec, settings, user)?;
        agent = agent.tool_choice(names.tool_choice(settings.tool_choice.as_deref())?);
        for resolved in names.rules(&settings.approval)? {
            agent = agent.rule(resolved.rule);
        }

        agent = with_protected_settings(agent, spec, settings);
        agent = with_protected_skills(agent, &skills, settings);
        if let Some(instructions) = &spec.instructions {
            agent = agent.instructions(instructions);
        }
        if settings.tell_date.unwrap_or(spec.is_told_date_by_default) {
            agent = agent.tell_date();
        }
        if let Some(schema) = &spec.output_schema {
            agent = agent.output_schema(schema.clone());
        }
        Ok(with_budgets(with_timeouts(agent, settings), &settings.budgets))
    }

    fn build_child(
        &self,
        child: &AgentSpec,
        parent: &Settings,
        user: Option<TeamUser<'_>>,
    ) -> Result<SubAgent, ConfigError> {
        let locate =
            |error: ConfigError| if error.line.is_some() { error } else { child.error(error) };
        let builder =
            self.build_agent(child, &child.settings.under(parent), user).map_err(locate)?;
        let agent = builder.build().map_err(|error| child.error(error))?;
        let sub_agent = SubAgent::new(&child.name, &child.description, agent);
        Ok(if child.contain_halt { sub_agent.contain_halt() } else { sub_agent })
    }

    /// Builds the model that these settings describe, with the team's keys.
    #[doc(hidden)]
    pub fn model(&self, settings: &ModelSettings) -> Result<DynModel, ConfigError> {
        let Some(model) = self.model.clone() else {
            return build_model(settings, self.key_commands.credentials(settings).as_ref());
        };
        Ok(match settings.prices {
            Some(prices) => model.prices(prices.into()),
            None if self.prices_recorded_replies() => build_unasked_model(settings)?,
            None => model,
        })
    }

    pub(super) fn make_tool(
        &self,
        name: &str,
        settings: &Settings,
        skills: &Skills,
    ) -> Result<DynTool, ConfigError> {
        if self.purpose == Purpose::Run {
            require_settings(name, &settings.tools)?;
        }
        self.tools.make(name, &settings.tools, skills, &|| self.model(&settings.model))
    }

    /// Returns the tools of one of an agent's MCP servers, if that server has started.
    pub(super) fn server_tools(
        &self,
        spec: &AgentSpec,
        name: &str,
        user: Option<TeamUser<'_>>,
    ) -> Option<ServerTools> {
        if let Some(stand_ins) = &self.stand_ins {
            return stand_ins.server_tools(name);
        }
        let entry = ServerEntry { name: name.into(), json: spec.mcp_servers.get(name)?.clone() };
        self.servers.tools(&entry, user)
    }

    pub(super) fn is_lead(&self, spec: &AgentSpec) -> bool {
        std::ptr::eq(spec, &self.lead)
    }

    /// Whether any agent has a rule that asks about, denies or halts on the whole server.
    fn restricts_server(&self, server: &str) -> bool {
        self.lead.all_agents().into_iter().any(|agent| {
            let ApprovalSettings { ask, ask_in_background, deny, halt_on, .. } =
                &agent.settings.approval;
            let mut rules = [ask, ask_in_background, deny, halt_on].into_iter().flatten();
            rules.any(|rule| RuleText::parse(rule).name == server)
        })
    }

    /// Collects the names that an agent's rules can use: its own tools, and those of its descendants.
    pub(super) fn tool_names(
        &self,
        spec: &AgentSpec,
        settings: &Settings,
        user: Option<TeamUser<'_>>,
    ) -> Result<ToolNames, ConfigError> {
        let tools = self.library_tools(spec, settings)?.into_iter().map(String::from).collect();
        let mut names = ToolNames { tools, ..ToolNames::default() };

        for name in spec.mcp_servers.keys() {
            let mut server = ServerNames { name: name.clone(), tools: None };
            if let Some(ServerTools { offered, excluded }) = self.server_tools(spec, name, user) {
                server.tools = Some(offered.list().iter().map(|tool| tool.name().into()).collect());
                names.excluded.extend(excluded);
            }
            names.servers.push(server);
            // A rule may be for a tool that the server lists only for other users.
            if user.is_some_and(|user| user.own_tools.contains_key(name)) {
                names.servers.push(ServerNames { name: name.clone(), tools: None });
            }
        }
        if let Some(stand_ins) = self.stand_ins.as_ref().filter(|_| self.is_lead(spec)) {
            names.servers.extend(stand_ins.undeclared_names(spec));
        }
        for name in &spec.absent_names {
            names.servers.push(ServerNames { name: name.clone(), tools: None });
        }
        for child in &spec.children {
            names.add_child(child, self.tool_names(child, &child.settings.under(settings), user)?);
        }
        Ok(names)
    }
}

/// Protects the files that describe an agent.
pub(super) fn with_protected_settings(
    mut agent: AgentBuilder,
    spec: &AgentSpec,
    settings: &Settings,
) -> AgentBuilder {
    // A resumed session knows its agent file only by the name that it was given.
    if let Some(file) = &spec.file {
        agent = agent.protect(file).protect(settings.tools.root().join(file));
    }
    for file in spec.protected.iter().chain(&settings.tools.per_tool.mcp_config) {
        agent = agent.protect(file);
    }
    for file in settings.model.api_key_command.iter().flat_map(|line| named_files(line)) {
        agent = agent.protect(file);
    }
    agent
}

pub(super) fn with_timeouts(mut agent: AgentBuilder, settings: &Settings) -> AgentBuilder {
    if let Some(timeout) = settings.tools.tool_timeout {
        agent = agent.tool_timeout(timeout);
    }
    if let Some(expiry) = settings.approval.approval_expiry {
        agent = agent.approval_expiry(expiry);
    }
    agent
}

pub(super) fn with_budgets(mut agent: AgentBuilder, budgets: &Budgets) -> AgentBuilder {
    if let Some(steps) = budgets.max_steps {
        agent = agent.max_steps(steps);
    }
    if let Some(tokens) = budgets.max_tokens {
        agent = agent.max_tokens(tokens);
    }
    if let Some(cost) = budgets.max_cost {
        agent = agent.max_cost(cost);
    }
    if let Some(time) = budgets.max_time {
        agent = agent.max_time(time);
    }
    if let Some(calls) = budgets.max_parallel_calls {
        agent = agent.max_parallel_calls(calls.into());
    }
    agent
}
