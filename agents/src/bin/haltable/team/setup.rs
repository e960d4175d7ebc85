//! Turns options and an agent file into an agent, with its team.

use std::collections::BTreeMap;

use haltable::{
    Agent, AgentBuilder, DynTool, SubAgent,
    model::{DynModel, ScriptedModel},
    tool::Registry,
};
use serde_json::Value;

use crate::{
    exit::Failure,
    files,
    options::{AgentOptions, ModelOptions, ToolOptions},
    stdio::tty,
    team::{
        agent_file::Member,
        kept::Kept,
        library::{self, Shared},
        models,
        roster::Roster,
    },
};

/// What the options and the file describe, with the processes that its tools share.
pub struct Team {
    pub lead: Member,
    pub shared: Shared,
    /// It is built only to find faults, with no server, no key and no options.
    is_rehearsal: bool,
}

impl Team {
    /// Fills the options in from what was kept, keeps them in turn, and starts the MCP servers.
    pub async fn start(options: &mut AgentOptions, kept: &mut Kept) -> Result<Self, Failure> {
        let file = kept.merge(options)?;
        let project =
            if kept.is_chat { files::project_instructions(options.tools.root())? } else { None };
        let instructions = kept.instructions.clone().or(file.instructions);
        let mut lead = Member {
            instructions: Some(
                Vec::from_iter(instructions.into_iter().chain(project)).join("\n\n"),
            ),
            output_schema: kept.output_schema.clone().or(file.output_schema),
            options: options.clone().over(&file.options),
            ..file
        };
        for path in &lead.options.tools.settings.mcp_config {
            lead.servers.extend(files::mcp_servers(path)?);
        }
        let (mut shared, mut servers) = (Shared::new(&lead.options.tools), BTreeMap::new());
        gather_servers(&lead, &mut servers)?;
        shared.connect(servers).await?;
        Ok(Self { lead, shared, is_rehearsal: false })
    }

    /// Finds the faults that only building a file's team shows.
    pub fn rehearse(lead: Member) -> Result<(), Failure> {
        gather_servers(&lead, &mut BTreeMap::new())?;
        let team = Self { shared: Shared::new(&lead.options.tools), lead, is_rehearsal: true };
        let built = team.build(&team.lead, &team.lead.options)?.build();
        built.map(drop).map_err(|error| team.lead.blame(error.into()))
    }

    /// The first agent. With `can_wait`, a call that nobody is there to approve stays pending.
    pub fn agent(&self, can_wait: bool) -> Result<Agent, Failure> {
        Ok(self.approving(self.build(&self.lead, &self.lead.options)?, can_wait).build()?)
    }

    /// One tool of the library or of the first agent's MCP servers.
    pub fn tool(&self, name: &str) -> Result<DynTool, Failure> {
        let served = self.servers(&self.lead).find_map(|server| server.get(name).ok());
        served.map_or_else(|| self.make(library::resolve(name)?, &self.lead.options), Ok)
    }

    /// An agent that has only these tools, under the first agent's rules.
    pub fn caller(&self, model: ScriptedModel, tools: Vec<DynTool>) -> Result<Agent, Failure> {
        let options = &self.lead.options;
        let mut roster = self.roster(&self.lead, options)?;
        roster.tools.extend(tools.iter().map(|tool| tool.name().into()));
        let rules = roster.rules(&options.tools)?.into_iter();
        let rules = rules.filter(|(name, _)| tools.iter().any(|tool| tool.name() == name));
        let agent = rules.fold(Agent::builder(model), |agent, (_, rule)| agent.rule(rule));
        let agent = options.tools.tool_timeout.into_iter().fold(agent, AgentBuilder::tool_timeout);
        Ok(self.approving(tools.into_iter().fold(agent, AgentBuilder::tool), false).build()?)
    }

    pub fn servers<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = Registry> + 'a {
        member.servers.keys().filter_map(|name| self.shared.server(name))
    }

    pub async fn close(self) {
        self.shared.close().await;
    }

    fn approving(&self, agent: AgentBuilder, can_wait: bool) -> AgentBuilder {
        let options = &self.lead.options.tools;
        let agent = options.approval_expiry.into_iter().fold(agent, AgentBuilder::approval_expiry);
        match options {
            ToolOptions { yes: true, .. } => agent.approve_all(),
            _ if can_wait || options.json || tty::is_attended() => agent.approve_by_command(),
            _ => agent,
        }
    }

    fn model(&self, options: &ModelOptions) -> Result<DynModel, Failure> {
        if !self.is_rehearsal {
            return models::model(options);
        }
        Ok(options.prices.into_iter().fold(DynModel::new(ScriptedModel::new([])), DynModel::prices))
    }

    fn make(&self, name: &str, options: &AgentOptions) -> Result<DynTool, Failure> {
        if !self.is_rehearsal {
            library::require_settings(name, &options.tools)?;
        }
        library::make(name, &options.tools, &self.shared, &|| self.model(&options.model))
    }

    /// The names in an agent and all below it.
    fn roster(&self, member: &Member, options: &AgentOptions) -> Result<Roster, Failure> {
        let names =
            |server: Registry| server.list().iter().map(|tool| tool.name().into()).collect();
        let served = |name: &String| (name.clone(), self.shared.server(name).map(names));
        let mut roster = Roster {
            tools: library::offered(&options.tools)?.into_iter().map(String::from).collect(),
            servers: member.servers.keys().map(served).collect(),
        };
        for other in &member.below {
            let theirs = self.roster(other, &other.options)?;
            roster.tools.extend(theirs.tools.into_iter().chain([other.tool_name()]));
            roster.servers.extend(theirs.servers);
        }
        Ok(roster)
    }

    /// One agent, with all below it.
    fn build(&self, member: &Member, options: &AgentOptions) -> Result<AgentBuilder, Failure> {
        let AgentOptions { model, budgets, tools, .. } = options;
        if budgets.max_cost.is_some() && model.prices.is_none() {
            return Err(member.blame(Failure::usage(
                "a limit on cost needs prices; pass --prices, or set `prices`",
            )));
        }
        let mut agent = Agent::builder(self.model(model)?);
        for name in library::offered(tools)? {
            agent = agent.tool(self.make(name, options)?);
        }
        for other in &member.below {
            let built = self.build(other, &other.options.clone().under(options))?;
            let built = built.build().map_err(|error| other.blame(error.into()))?;
            let hired = SubAgent::new(&other.name, &other.description, built);
            let hired = if other.contain_halt { hired.contain_halt() } else { hired };
            agent = if other.is_handoff { agent.handoff(hired) } else { agent.sub_agent(hired) };
        }
        let roster = self.roster(member, options)?;
        let agent = agent.tool_choice(roster.choice(options.tool_choice.as_deref())?);
        let agent = self.servers(member).fold(agent, |agent, server| agent.tools_from(&server));
        let agent =
            roster.rules(tools)?.into_iter().fold(agent, |agent, (_, rule)| agent.rule(rule));
        let agent = member.instructions.iter().fold(agent, AgentBuilder::instructions);
        let agent = member.output_schema.iter().cloned().fold(agent, AgentBuilder::output_schema);
        let agent = tools.tool_timeout.into_iter().fold(agent, AgentBuilder::tool_timeout);
        let agent = budgets.max_steps.into_iter().fold(agent, AgentBuilder::max_steps);
        let agent = budgets.max_tokens.into_iter().fold(agent, AgentBuilder::max_tokens);
        let agent = budgets.max_cost.into_iter().fold(agent, AgentBuilder::max_cost);
        let agent = budgets.max_time.into_iter().fold(agent, AgentBuilder::max_time);
        let parallel = budgets.max_parallel_calls.map(usize::from);
        Ok(parallel.into_iter().fold(agent, AgentBuilder::max_parallel_calls))
    }
}

#[cfg(feature = "service")]
impl Team {
    /// The first agent, with another root.
    pub fn in_folder(&self, root: &std::path::Path) -> Result<AgentBuilder, Failure> {
        let mut options = self.lead.options.clone();
        options.tools.root = Some(root.into());
        Ok(self.approving(self.build(&self.lead, &options)?, true))
    }

    pub fn runs_code_on_the_host(&self) -> bool {
        fn does(member: &Member, options: &AgentOptions) -> bool {
            let has_eval =
                library::offered(&options.tools).is_ok_and(|all| all.contains(&"eval_tool"));
            (has_eval && options.tools.settings.sandbox.is_none())
                || member
                    .below
                    .iter()
                    .any(|other| does(other, &other.options.clone().under(options)))
        }
        does(&self.lead, &self.lead.options)
    }

    /// The roles that its rules ask for.
    pub fn roles(&self) -> Vec<&str> {
        fn of(member: &Member) -> Vec<&str> {
            let own = member
                .options
                .tools
                .ask
                .iter()
                .filter_map(|rule| crate::team::roster::split_role(rule).1);
            own.chain(member.below.iter().flat_map(of)).collect()
        }
        of(&self.lead)
    }
}

/// Agents that name the same server share its process.
fn gather_servers(member: &Member, all: &mut BTreeMap<String, Value>) -> Result<(), Failure> {
    for (name, entry) in &member.servers {
        if all.insert(name.clone(), entry.clone()).is_some_and(|other| other != *entry) {
            let fault = format!("two different MCP servers are called `{name}`; rename one");
            return Err(member.blame(Failure::usage(fault)));
        }
    }
    member.below.iter().try_for_each(|other| gather_servers(other, all))
}
