//! Teams: sub-agents and handoffs, and how each is linked to the agent above it.

use std::sync::Arc;

use futures::{FutureExt, future::join_all};

use super::{
    config::{Agent, AgentConfig, HandoffTool},
    sub_agent::SubAgent,
};
use crate::{
    error::BuildError,
    machine::{AgentView, BACKGROUND_TOOL, ToolRoute},
    pipeline::{ApprovalMode, Policy, PolicyLink},
    policy::Approver,
    protocol::SessionId,
    tool::{Arguments, DynTool},
};

/// The maximum number of levels in a team.
const MAX_DEPTH: usize = 8;
/// The maximum number of agents in a team.
const MAX_AGENTS: usize = 1000;

/// How a member of a team is related to the agent above it.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    /// It is given tasks, and works on each in a conversation of its own.
    SubAgent,
    /// It takes the same conversation over.
    Handoff,
}

impl SubAgent {
    /// Returns this member as it works below `parent`, with all the members below it.
    fn placed_below(&self, parent: &AgentConfig, relation: Relation) -> Self {
        let mut config = AgentConfig::clone(&self.agent.config);
        config.policy = config.policy.below(&parent.policy, Some(self.name.as_str().into()));
        config.is_sub_agent = parent.is_sub_agent || relation == Relation::SubAgent;
        config.contains_halt = match relation {
            Relation::SubAgent => self.contains_halt,
            Relation::Handoff => parent.contains_halt,
        };

        // A sub-agent cannot start background calls, so it has none to manage.
        if config.is_sub_agent && config.route(BACKGROUND_TOOL) == ToolRoute::Background {
            let others = config.tools.iter().filter(|tool| tool.name() != BACKGROUND_TOOL);
            config.tools = others.cloned().collect();
        }
        if relation == Relation::Handoff {
            config.inherit_conversation(parent, &self.name);
        }

        config.place_members();
        Self { agent: Agent { config: Arc::new(config) }, ..self.clone() }
    }
}

impl Agent {
    /// Returns a copy of the agent that, with its whole team, asks `approver` about calls that need
    /// approval. An agent that [approves all](crate::AgentBuilder::approve_all) still does.
    #[must_use]
    pub fn with_approver(&self, approver: impl Approver) -> Self {
        if self.approves_all() {
            return self.clone();
        }

        let approvals = ApprovalMode::Approver(Arc::new(approver));
        let link = PolicyLink { approvals, ..self.config.policy.own_link().clone() };
        let mut config =
            AgentConfig { policy: Policy::root(link), ..AgentConfig::clone(&self.config) };
        config.place_members();
        Self { config: Arc::new(config) }
    }

    /// Whether the agent approves all. A call that needs a role then waits for a command. This is
    /// for the MCP server.
    #[doc(hidden)]
    pub fn approves_all(&self) -> bool {
        matches!(self.config.policy.approvals(), ApprovalMode::AllApproved)
    }

    /// Returns the schema of the object with which every completed run ends, if there is one. This
    /// is for the MCP server.
    #[doc(hidden)]
    pub fn answer_schema(&self) -> Option<&serde_json::Value> {
        // After a handoff, another agent gives the answer.
        let output =
            self.config.structured_output.as_ref().filter(|_| self.config.handoffs.is_empty());
        output?.object_schema()
    }
}

impl AgentConfig {
    pub fn sub_agent(&self, name: &str) -> Option<&Agent> {
        self.sub_agents.iter().find(|member| member.name == name).map(|member| &member.agent)
    }

    /// Returns the agent of this name that can take the conversation over. If there is none, for
    /// instance because it has been removed, the conversation stays with this agent.
    pub fn handoff_target(&self, name: Option<&str>) -> Option<&Agent> {
        self.handoffs.iter().find(|member| Some(&*member.name) == name).map(|member| &member.agent)
    }

    /// Creates the tools that pass the conversation between this agent and its handoff targets.
    pub(super) fn add_handoff_tools(&mut self) -> Result<(), BuildError> {
        if self.handoffs.is_empty() {
            return Ok(());
        }

        for SubAgent { name, description, agent, .. } in &self.handoffs {
            let tool = declare_handoff_tool(
                &format!("transfer_to_{name}"),
                &format!("Hands the conversation over for good. {description}"),
            )?;
            if !agent.config.handoffs.is_empty() || self.tool(tool.name()).is_some() {
                return Err(BuildError::new(format!(
                    "the handoff `{name}` is there twice, or has handoffs of its own; \
                     list each once, on the first agent"
                )));
            }
            self.tools.push(tool.clone());
            self.handoff_tools.push(HandoffTool { target: Some(name.as_str().into()), tool });
        }

        // Only the targets are offered this tool, so it is not added to `tools` here.
        let tool = declare_handoff_tool(
            "transfer_back",
            "Hands the conversation back to the agent that had it first.",
        )?;
        self.handoff_tools.push(HandoffTool { target: None, tool });
        Ok(())
    }

    /// Returns this agent and all those below it, level by level.
    pub fn team(&self) -> impl Iterator<Item = &Self> {
        self.team_with_depths().into_iter().map(|(_, member)| member)
    }

    /// Like [`team`](Self::team), with each agent's level. It stops early in a team that is too
    /// large.
    fn team_with_depths(&self) -> Vec<(usize, &Self)> {
        let mut team = vec![(1, self)];
        for next in 0..=MAX_AGENTS {
            let Some(&(depth, config)) = team.get(next) else { break };
            team.extend(config.members().map(|member| (depth + 1, &*member.agent.config)));
        }
        team
    }

    /// Returns the agents directly below this one.
    fn members(&self) -> impl Iterator<Item = &SubAgent> {
        self.sub_agents.iter().chain(&self.handoffs)
    }

    /// Starts to close what the team's tools hold for a session. The future completes when that is
    /// done.
    pub fn release_tools(&self, session: SessionId) -> impl Future<Output = ()> + use<> {
        let mut releases = Vec::new();
        for member in self.team() {
            for tool in member.all_tools().iter() {
                releases.push(tool.release(session));
            }
        }
        join_all(releases).map(drop)
    }

    /// Checks the team's size, and its members' and models' settings.
    pub(super) fn check_team(&self) -> Result<(), BuildError> {
        let team = self.team_with_depths();
        if team.len() > MAX_AGENTS || team.iter().any(|(depth, _)| *depth > MAX_DEPTH) {
            return Err(BuildError::new(format!(
                "a team may have {MAX_DEPTH} levels and {MAX_AGENTS} agents; make this one smaller"
            )));
        }

        for member in &self.sub_agents {
            self.check_member(member, Relation::SubAgent)?;
        }
        for member in &self.handoffs {
            self.check_member(member, Relation::Handoff)?;
        }
        for (_, member) in team {
            member.model.validate(self.policy.limits())?;
        }
        Ok(())
    }

    /// Rejects a member's setting that could not apply, rather than ignoring it.
    fn check_member(&self, member: &SubAgent, relation: Relation) -> Result<(), BuildError> {
        let problem = if self.overrules_approvals_of(member) {
            "has its own way of approving, but a team's first agent approves for all of it; call \
             approver, approve_by_command or approve_all on that one alone"
        } else if member.agent.config.observer.is_some() {
            "has its own `on_event`, but a team's events go to its first agent; call on_event on \
             that one alone"
        } else if relation == Relation::Handoff && member.contains_halt {
            "is a handoff target, so it has no parent to contain its halt; remove `contain_halt`"
        } else if relation == Relation::Handoff && member.typed_task.is_some() {
            "is a handoff target, which gets the conversation and no task; remove `arguments`"
        } else {
            return Ok(());
        };
        Err(BuildError::new(format!("`{}` {problem}", member.name)))
    }

    fn overrules_approvals_of(&self, member: &SubAgent) -> bool {
        use ApprovalMode::{AllApproved, Commands, Nobody};

        !matches!(
            (&member.agent.config.policy.own_link().approvals, self.policy.approvals()),
            (Nobody, _) | (Commands, Commands) | (AllApproved, AllApproved)
        )
    }

    /// Links the policies of the agents below this one to its own.
    pub(super) fn place_members(&mut self) {
        let place = |members: &[SubAgent], relation| -> Vec<SubAgent> {
            members.iter().map(|member| member.placed_below(self, relation)).collect()
        };
        let sub_agents = place(&self.sub_agents, Relation::SubAgent);
        let handoffs = place(&self.handoffs, Relation::Handoff);
        self.sub_agents = sub_agents;
        self.handoffs = handoffs;
    }

    /// Gives the handoff target `name` what belongs to the conversation that it takes over from
    /// `first`: the tools to hand it on, and the structured output.
    fn inherit_conversation(&mut self, first: &Self, name: &str) {
        for handoff in &first.handoff_tools {
            if handoff.target.as_deref() != Some(name) && self.tool(handoff.tool.name()).is_none() {
                self.tools.push(handoff.tool.clone());
            }
        }
        self.handoff_tools = first.handoff_tools.clone();

        if self.structured_output.is_none()
            && let Some(output) = &first.structured_output
        {
            self.tools.push(output.tool.clone());
            self.structured_output = Some(output.clone());
        }
    }
}

/// Declares a handoff tool. Its handler never runs in a session, where the state machine hands off.
fn declare_handoff_tool(name: &str, description: &str) -> Result<DynTool, BuildError> {
    let handler = async |_: Arguments| Err::<(), _>("a handoff works only within a session".into());
    DynTool::declare(name, handler).description(description).build()
}
