//! An agent's immutable configuration, and the decisions about calls that follow from it.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};

use super::{
    listing::ListingCache,
    output_reader,
    search::{SEARCH_TOOL, ToolSearch},
    setup::SetupCache,
    snapshot::SnapshotCache,
    structured_output::{REMINDER, StructuredOutput},
    sub_agent::SubAgent,
};
use crate::{
    context::CallEnv,
    machine::{
        AgentView, Approval, BACKGROUND_TOOL, CallFacts, CallReviewer, CallVerdict, HookVerdict,
        TOOL_CHANGED, Task, ToolRoute,
    },
    model::{DynModel, Reply, ToolChoice},
    pipeline::{ApprovalMode, Policy},
    policy::{Fingerprints, Footprint, Limits, Nature, PathArguments, ToolInstance},
    protocol::{CallResult, Event, Part, ToolCall},
    text::pointer::READ_OUTPUT_TOOL,
    tool::{DynTool, Registry, ToolList},
};

const NO_BACKGROUND_CALLS: &str =
    "A sub-agent's work ends with its answer, so it cannot use `background` or `keep`.";

/// A model with its instructions, tools, rules and limits. It is immutable and cheap to clone, and
/// any number of sessions can run it at once.
#[derive(Clone)]
pub struct Agent {
    pub(crate) config: Arc<AgentConfig>,
}

/// The settings behind an [`Agent`], in its place in a team.
#[derive(Clone)]
pub(crate) struct AgentConfig {
    pub model: DynModel,
    pub instructions: String,
    /// The time zone in which the model is told the date, if it is.
    pub date_zone: Option<TimeZone>,
    /// The fixed tools, including those that stand for sub-agents, handoffs and structured output.
    pub tools: ToolList,
    /// Sources of further tools, which may come and go.
    pub registries: Vec<Registry>,
    pub listing: ListingCache,
    pub setup: SetupCache,
    pub snapshot: SnapshotCache,
    pub tool_search: ToolSearch,
    pub sub_agents: Vec<SubAgent>,
    /// The agents to which the conversation can be handed.
    pub handoffs: Vec<SubAgent>,
    pub handoff_tools: Vec<HandoffTool>,
    pub tool_choice: ToolChoice,
    pub structured_output: Option<StructuredOutput>,
    /// The estimated size of the instructions and of the fixed tools' definitions.
    pub overhead_tokens: usize,
    pub policy: Policy,
    /// The agent works on a sub-agent's task, either as that sub-agent or after a handoff.
    pub is_sub_agent: bool,
    /// Whether a halt of this sub-agent is only an error for its parent.
    pub contains_halt: bool,
    pub trace_content: bool,
    pub observer: Option<Observer>,
}

/// A tool that hands the conversation to another agent.
#[derive(Clone)]
pub(crate) struct HandoffTool {
    /// The name of the agent that takes over, or `None` to hand back to the first agent.
    pub target: Option<Arc<str>>,
    pub tool: DynTool,
}

/// The host's callback for each stored event. See [`on_event`](super::AgentBuilder::on_event).
pub(crate) type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

impl Agent {
    /// Describes what a call that waits for approval would do now, for instance as a diff, if its
    /// tool can show that.
    ///
    /// The tool is the agent's own of that name, or else that of the nearest sub-agent. Its context
    /// has the agent's values, but no session. [`Session::preview`](crate::Session::preview) knows
    /// the call's very tool, its session and its run.
    pub async fn preview(&self, call: &ToolCall) -> Option<String> {
        let (policy, tool) = self
            .config
            .team()
            .find_map(|member| Some((&member.policy, member.tool(&call.tool)?)))?;
        let limits = policy.limits().call;
        let env = CallEnv { limits, extensions: policy.values(), ..CallEnv::default() };
        policy.preview(&tool, call, env).await
    }
}

impl AgentConfig {
    /// Looks up a tool that the model can call, whether or not it is offered.
    pub fn tool(&self, name: &str) -> Option<DynTool> {
        if name == SEARCH_TOOL && self.can_search() {
            return self.listing().search_tool().cloned();
        }
        let reader = || (name == READ_OUTPUT_TOOL).then(|| output_reader::TOOL.clone());
        self.declared_tool(name).or_else(reader)
    }

    /// Returns the tool for a call that was allowed with this nature. The error is for the model.
    pub fn tool_to_start(&self, call: &ToolCall, allowed: Nature) -> Result<DynTool, String> {
        let Some(tool) = self.registry_tool(&call.tool) else {
            let unknown = || DynTool::unknown_tool_message(&call.tool, &self.all_tools());
            return self.tool(&call.tool).ok_or_else(unknown);
        };

        // The registry may have replaced the tool while the call waited for its turn.
        let (_, nature) = tool.validate(call).map_err(|invalid| invalid.to_string())?;
        if nature.needs_approval() && !allowed.approved {
            Err(TOOL_CHANGED.into())
        } else {
            Ok(tool)
        }
    }

    /// Looks a tool up by name, first among the fixed tools and then in the registries.
    pub(super) fn declared_tool(&self, name: &str) -> Option<DynTool> {
        self.tools.find(name).cloned().or_else(|| self.registry_tool(name))
    }

    /// Looks a tool up in the registries, unless a fixed tool has its name.
    pub(super) fn registry_tool(&self, name: &str) -> Option<DynTool> {
        let tool = self.registries.iter().find_map(|registry| registry.find(name))?;
        self.tools.find(name).is_none().then_some(tool)
    }

    /// Returns the tools that the agent's calls can reach: those that it has, and those that
    /// they declare that they call.
    pub(super) fn reachable_tools(&self) -> Vec<DynTool> {
        self.all_tools().iter().flat_map(DynTool::with_nested_tools).collect()
    }

    /// Returns the structured output, if `tool` is the name of its tool.
    pub(super) fn structured_output_for(&self, tool: &str) -> Option<&StructuredOutput> {
        self.structured_output.as_ref().filter(|output| output.tool.name() == tool)
    }

    /// Returns the call that the model meant, if it wrote a structured answer as text instead.
    pub fn answer_written_as_text(&self, reply: &Reply) -> Option<ToolCall> {
        let structured_output = self.structured_output.as_ref()?;
        if reply.truncated
            || reply.paused
            || reply.parts.iter().any(|part| matches!(part, Part::Call(_)))
        {
            return None;
        }
        structured_output.call_from_text(&reply.text())
    }

    /// Returns all the tools that the agent has now, including those of its registries.
    pub fn all_tools(&self) -> Cow<'_, [DynTool]> {
        if self.registries.is_empty() {
            return Cow::Borrowed(&self.tools);
        }
        Cow::Owned([&self.tools[..], &self.listing().tools[..]].concat())
    }

    /// Looks at what a call would touch, with its arguments as the hooks have left them.
    pub async fn footprint(
        &self,
        call: &ToolCall,
        hook_verdict: Option<&HookVerdict>,
    ) -> Option<Arc<Footprint>> {
        let tool = self.tool(&call.tool).filter(DynTool::resolves_paths)?;
        let call = match hook_verdict {
            None => call.clone(),
            Some(HookVerdict::Changed(arguments)) => call.with_arguments(arguments.clone()),
            Some(_) => return None,
        };
        Box::pin(self.policy.footprint(&tool, &call)).await
    }

    /// Takes a call's fingerprints if it will need approval. They are taken this early so that they
    /// are stored with the approval request, before anyone has seen it.
    pub async fn fingerprints(
        &self,
        call: &ToolCall,
        hook_verdict: Option<&HookVerdict>,
        footprint: Option<&Footprint>,
    ) -> Fingerprints {
        let Some(tool) = self.tool(&call.tool).filter(DynTool::has_fingerprints) else {
            return Fingerprints::new();
        };
        let facts = CallFacts { remembered: &[], footprint };
        let review = |call: &ToolCall| self.review(call, Approval::NotGranted, facts);
        match hook_verdict.map_or_else(|| review(call), |verdict| verdict.apply(call, review)) {
            CallVerdict::Ask(call, _) if self.can_ask() => Box::pin(tool.fingerprints(&call)).await,
            _ => Fingerprints::new(),
        }
    }
}

impl AgentView for AgentConfig {
    fn limits(&self) -> &Limits {
        self.policy.limits()
    }

    fn is_sub_agent(&self) -> bool {
        self.is_sub_agent
    }

    fn contains_halt(&self) -> bool {
        self.contains_halt
    }

    fn can_ask(&self) -> bool {
        !matches!(self.policy.approvals(), ApprovalMode::Nobody)
    }

    fn tool_timeout(&self, tool: &str) -> Duration {
        self.tool(tool).and_then(|tool| tool.timeout()).unwrap_or(self.limits().call.timeout)
    }

    fn task(&self, call: &ToolCall) -> Result<Task, String> {
        let member = self.sub_agents.iter().find(|member| member.name == *call.tool);
        match member.zip(self.tool(&call.tool)) {
            Some((member, tool)) => member.task(&tool.own_arguments(call)),
            None => Err(DynTool::unknown_tool_message(&call.tool, &self.all_tools())),
        }
    }

    fn sub_agent(&self, tool: &str) -> Option<&dyn AgentView> {
        AgentConfig::sub_agent(self, tool).map(|agent| &*agent.config as _)
    }

    fn handoff_target(&self, name: Option<&str>) -> Option<&dyn AgentView> {
        self.handoff_target(name).map(|agent| &*agent.config as _)
    }

    fn route(&self, tool: &str) -> ToolRoute {
        if let Some(handoff) = self.handoff_tools.iter().find(|handoff| handoff.tool.name() == tool)
        {
            ToolRoute::Handoff(handoff.target.clone())
        } else if self.sub_agent(tool).is_some() {
            ToolRoute::SubAgent
        } else if tool == BACKGROUND_TOOL && self.tools.iter().any(DynTool::allows_background) {
            ToolRoute::Background
        } else if self.tool(tool).is_some_and(|tool| tool.is_client_tool()) {
            ToolRoute::Client
        } else {
            ToolRoute::Tool
        }
    }

    fn reminder(&self) -> Option<&str> {
        self.structured_output.as_ref().map(|_| REMINDER)
    }

    fn tools_found_by(&self, call: &ToolCall, result: &CallResult) -> Vec<Arc<str>> {
        self.tools_to_keep(call, result)
    }

    fn date(&self, now: Duration) -> Option<String> {
        let zone = self.date_zone.clone()?;
        let time =
            Timestamp::from_second(now.as_secs().cast_signed()).ok()?.to_zoned_datetime(zone);
        Some(time.strftime("%A, %F (time zone %Q)").to_string())
    }
}

impl CallReviewer for AgentConfig {
    fn review(&self, call: &ToolCall, approval: Approval, facts: CallFacts<'_>) -> CallVerdict {
        if let Some(output) = self.structured_output_for(&call.tool) {
            let answer = output.read_call(call).map_err(|invalid| invalid.to_string());
            return CallVerdict::StructuredOutput(answer);
        }

        let Some(tool) = self.tool(&call.tool) else {
            let message = DynTool::unknown_tool_message(&call.tool, &self.all_tools());
            return CallVerdict::Invalid(message);
        };
        match self.policy.review(&tool, call, approval, facts) {
            CallVerdict::Allow(_, nature) | CallVerdict::Ask(_, nature)
                if nature.background && self.is_sub_agent =>
            {
                CallVerdict::Invalid(NO_BACKGROUND_CALLS.into())
            }
            verdict => verdict,
        }
    }

    fn roles(&self, call: &ToolCall, footprint: Option<&Footprint>) -> Vec<String> {
        let tool = self.tool(&call.tool);
        tool.map(|tool| self.policy.roles(&tool, call, footprint)).unwrap_or_default()
    }

    fn path_arguments(&self, call: &ToolCall) -> PathArguments {
        self.tool(&call.tool).map(|tool| tool.path_arguments().clone()).unwrap_or_default()
    }

    fn tool_instance(&self, call: &ToolCall) -> Option<ToolInstance> {
        self.tool(&call.tool).map(|tool| self.policy.instance_of(&tool))
    }

    fn has_hooks(&self) -> bool {
        self.policy.has_hooks()
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AgentConfig { model, tools, .. } = &*self.config;
        f.debug_struct("Agent")
            .field("model", &model.name())
            .field("tools", &&tools[..])
            .finish_non_exhaustive()
    }
}
