//! An agent as the tool of another.

use std::sync::Arc;

use super::config::{Agent, Config};
use crate::{
    error::BuildError,
    tool::{Arguments, DynTool, ParamType},
};

/// The most levels of agents, and the most agents, in one team.
const MAX_DEPTH: usize = 8;
const MAX_AGENTS: usize = 1000;

/// An agent that another can give tasks to, as a tool with the parameter `task`.
///
/// ```
/// use haltable::{Agent, SubAgent, model::{ScriptedModel, Turn}};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let poet = Agent::builder(ScriptedModel::new([Turn::text("Rain on the roof.")])).build()?;
/// let model = ScriptedModel::new([Turn::call("poet", serde_json::json!({"task": "One line."})), Turn::text("Done.")]);
/// let lead = Agent::builder(model.clone()).sub_agent(SubAgent::new("poet", "Writes verse.", poet)).build()?;
///
/// lead.spawn().run("Get me a poem.").await?;
/// assert_eq!(model.requests()[1][2].text(), "Rain on the roof.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SubAgent {
    pub(super) name: String,
    description: String,
    pub(super) agent: Agent,
    contains_halt: bool,
}

impl SubAgent {
    /// The agent under this name. The description tells the parent's model what it is good for.
    pub fn new(name: impl Into<String>, description: impl Into<String>, agent: Agent) -> Self {
        Self { name: name.into(), description: description.into(), agent, contains_halt: false }
    }

    /// Makes a halt in this agent an error for its parent's model, where otherwise it halts the parent.
    pub fn contain_halt(self) -> Self {
        Self { contains_halt: true, ..self }
    }

    /// What the parent's model is offered. Its code never runs: the loop itself starts the child.
    #[track_caller]
    pub(super) fn tool(&self) -> Result<DynTool, BuildError> {
        DynTool::declare(&self.name, async |_: Arguments| {
            Err::<(), _>("a sub-agent works only within a session".into())
        })
        .description(&self.description)
        .param("task", ParamType::String, "All that it needs to know: it sees nothing else.", true)
        .param(
            "conversation",
            ParamType::String,
            "A name of your choice. A later task with the same name goes on from this one.",
            false,
        )
        .build()
    }

    /// The agent as it works under `parent`, and likewise all below it.
    fn under(&self, parent: &Config) -> Self {
        let mut config = Config::clone(&self.agent.0);
        // The strictest rule wins, so none of its own can lift one of its parent's.
        config.rules.extend(parent.rules.iter().cloned());
        config.values = parent.values.overlaid(&config.values);
        (config.approvals, config.limits.approval) =
            (parent.approvals.clone(), parent.limits.approval);
        config.limits.contains_halt = self.contains_halt;
        config.without_deltas |= parent.without_deltas;
        config.adopt();
        Self { agent: Agent(Arc::new(config)), ..self.clone() }
    }
}

impl Config {
    pub fn sub_agent(&self, name: &str) -> Option<&Agent> {
        self.sub_agents.iter().find(|member| member.name == name).map(|member| &member.agent)
    }

    /// This agent and all below it, each with its depth.
    pub(super) fn team(&self) -> Vec<(usize, &Self)> {
        let mut team = vec![(1, self)];
        for next in 0..=MAX_AGENTS {
            let Some(&(depth, config)) = team.get(next) else { break };
            team.extend(config.sub_agents.iter().map(|member| (depth + 1, &*member.agent.0)));
        }
        team
    }

    pub(super) fn check_team(&self) -> Result<(), BuildError> {
        let team = self.team();
        if team.len() > MAX_AGENTS || team.iter().any(|(depth, _)| *depth > MAX_DEPTH) {
            return Err(BuildError::new(format!(
                "a team may have {MAX_DEPTH} levels and {MAX_AGENTS} agents; make this one smaller"
            )));
        }
        team.iter()
            .try_for_each(|(_, member)| member.model.check(self.limits.cost.is_some()))
            .map_err(BuildError::new)
    }

    /// Puts its sub-agents under its rules, values and approvals.
    pub(super) fn adopt(&mut self) {
        self.sub_agents = self.sub_agents.iter().map(|member| member.under(self)).collect();
    }
}
