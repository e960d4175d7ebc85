//! Builds a team for a replay. It starts and opens nothing, and knows the tools that would take a
//! server or a folder to list only by the names that a recording has for them.

use std::collections::{BTreeMap, BTreeSet};

use haltable::{AgentBuilder, tool::Registry};

use super::{Purpose, Team};
use crate::{
    catalog::{
        TOOL_NAMES,
        mcp::{ServerTools, tool_prefix},
        resolve_tool,
        rules::{RuleText, ServerNames},
        skills::SKILL_TOOL,
        stand_ins::registry_of,
    },
    spec::{AgentSpec, error::ConfigError, settings::ApprovalSettings},
};

/// What a recorded session tells of its tools and its model.
#[derive(Clone, Debug, Default)]
pub struct RecordedTools {
    /// The name of each tool that any agent was offered or has called.
    pub names: BTreeSet<String>,
    /// Those that the lead had although its settings declare no source for them, such as a client's.
    pub undeclared: BTreeSet<String>,
    /// Whether today's skills are looked for. Otherwise they are taken to be the recorded ones.
    pub finds_skills: bool,
    /// Whether a reply has no recorded cost.
    pub lacks_costs: bool,
}

/// The stand-ins of a team.
pub(super) struct StandIns {
    pub recorded: RecordedTools,
    /// The tools of each MCP server, by the server's name.
    by_server: BTreeMap<String, Registry>,
}

impl RecordedTools {
    /// Returns the tools that are not the library's, and that no server or agent of this team has.
    pub fn unexplained_by(&self, lead: &AgentSpec) -> BTreeSet<String> {
        let declared = lead.team_names();
        let is_explained = |tool: &String| {
            TOOL_NAMES.contains(&tool.as_str())
                || declared.contains(tool)
                || server_of(tool, lead).is_some()
        };
        self.names.iter().filter(|tool| !is_explained(tool)).cloned().collect()
    }
}

impl StandIns {
    pub fn server_tools(&self, server: &str) -> Option<ServerTools> {
        Some(ServerTools { offered: self.by_server.get(server)?.clone(), excluded: Vec::new() })
    }

    pub fn has_skill_tool(&self) -> bool {
        !self.recorded.finds_skills && self.recorded.names.contains(SKILL_TOOL)
    }

    /// Returns what each name in the lead's rules means among the undeclared tools. Which servers those
    /// came from is not known, so any name that their own names start with counts as a server's.
    pub fn undeclared_names(&self, lead: &AgentSpec) -> Vec<ServerNames> {
        let names = rule_names(&lead.settings.approval).filter(|name| resolve_tool(name).is_err());
        let resolve = |name: &str| {
            let tools = self.recorded.undeclared.iter();
            let tools = tools.filter(|tool| *tool == name || is_of_server(tool, name));
            ServerNames { name: name.into(), tools: Some(tools.cloned().collect()) }
        };
        names.map(resolve).collect()
    }
}

impl Team {
    /// Whether a replay has a limit on cost to try on replies that only the models' prices give a cost.
    pub(super) fn prices_recorded_replies(&self) -> bool {
        self.stand_ins.as_ref().is_some_and(|stand_ins| stand_ins.recorded.lacks_costs)
            && self.lead.all_agents().iter().any(|it| it.settings.budgets.max_cost.is_some())
    }
}

#[doc(hidden)]
impl Team {
    /// Creates a team whose agents can only be [replayed](haltable::testing::Replay).
    pub fn for_replay(mut lead: AgentSpec, recorded: RecordedTools) -> Result<Self, ConfigError> {
        let mut by_server = BTreeMap::new();
        for (name, entry) in lead.all_agents().into_iter().flat_map(|agent| &agent.mcp_servers) {
            if entry["disabled"] != true && entry["enabled"] != false {
                let is_own = |tool: &&String| server_of(tool, &lead) == Some(name);
                by_server.insert(name.clone(), registry_of(recorded.names.iter().filter(is_own))?);
            }
        }
        tolerate_unknown_tools(&mut lead);

        let mut team = Self::from_spec(lead)?.without_model();
        team.purpose = Purpose::Replay;
        team.tools.is_for_replay = true;
        team.stand_ins = Some(StandIns { recorded, by_server });
        Ok(team)
    }

    /// Returns the lead of a team [for a replay](Self::for_replay), and the names of its stand-ins.
    pub fn replay_builder(&self) -> Result<(AgentBuilder, BTreeSet<String>), ConfigError> {
        let mut builder = self.builder()?;
        let mut names = BTreeSet::new();
        if let Some(stand_ins) = &self.stand_ins {
            let undeclared = registry_of(&stand_ins.recorded.undeclared)?;
            let tools = stand_ins.by_server.values().chain([&undeclared]).flat_map(Registry::list);
            names.extend(tools.map(|tool| tool.name().to_owned()));
            names.extend(stand_ins.has_skill_tool().then(|| SKILL_TOOL.to_owned()));
            if !stand_ins.recorded.undeclared.is_empty() {
                builder = builder.tools_from(&undeclared);
            }
        }
        Ok((builder, names))
    }

    /// Whether a rule with this name could hold for a tool of a team [for a replay](Self::for_replay).
    /// A recording need not show all tools of a server, so any name that starts like one counts.
    pub fn may_have_tool(&self, name: &str) -> bool {
        let recorded = self.stand_ins.iter().flat_map(|stand_ins| &stand_ins.recorded.undeclared);
        let mut servers = recorded.filter_map(|tool| tool.split('_').next());
        resolve_tool(name).is_ok()
            || self.lead.team_names().iter().any(|known| known == name)
            || server_of(name, &self.lead).is_some()
            || servers.any(|server| name == server || is_of_server(name, server))
    }
}

/// Returns the name that each rule gives its tool or server.
pub fn rule_names(settings: &ApprovalSettings) -> impl Iterator<Item = &str> {
    let ApprovalSettings { allow, ask, ask_in_background, deny, halt_on, .. } = settings;
    let rules = [allow, ask, ask_in_background, deny, halt_on].into_iter().flatten();
    rules.map(|rule| RuleText::parse(rule).name)
}

/// Lets the rules name tools that the recording does not show.
fn tolerate_unknown_tools(agent: &mut AgentSpec) {
    agent.absent_names.extend(rule_names(&agent.settings.approval).map(String::from));
    agent.children.iter_mut().for_each(tolerate_unknown_tools);
}

/// Returns the team's server that a tool is named after. Of `git` and `git_hub`, it is the longer.
fn server_of<'a>(tool: &str, lead: &'a AgentSpec) -> Option<&'a String> {
    let servers = lead.all_agents().into_iter().flat_map(|agent| agent.mcp_servers.keys());
    let is_library_tool = TOOL_NAMES.contains(&tool);
    servers
        .filter(|name| !is_library_tool && is_of_server(tool, name))
        .max_by_key(|name| name.len())
}

fn is_of_server(tool: &str, server: &str) -> bool {
    tool.strip_prefix(&tool_prefix(server)).is_some_and(|rest| rest.starts_with('_'))
}
