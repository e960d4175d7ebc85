//! What the machine asks of an agent: its limits, its verdict on a call, and who runs each tool.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;

use super::state::AllowRules;
use crate::{
    journal::Grounds,
    policy::{Footprint, Limits, Nature, PathArguments, RememberedRule, ToolInstance},
    protocol::{CallResult, ToolCall},
};

/// The policy under which a call is made. An agent is the reviewer of its model's calls, and a
/// nested call brings its own.
pub(crate) trait CallReviewer {
    /// Validates a call, and applies the policy's rules and the remembered approvals to it.
    fn review(&self, call: &ToolCall, approval: Approval, facts: CallFacts<'_>) -> CallVerdict;

    /// Returns the roles that a sender needs in order to approve this call.
    fn roles(&self, call: &ToolCall, footprint: Option<&Footprint>) -> Vec<String>;

    /// Identifies the call's tool among those of its name, if the tool still exists.
    fn tool_instance(&self, _call: &ToolCall) -> Option<ToolInstance> {
        None
    }

    /// Says which arguments of the call's tool hold paths.
    fn path_arguments(&self, _call: &ToolCall) -> PathArguments {
        PathArguments::default()
    }

    /// Returns what the reviewer of a nested call knows, and its agent would not.
    fn grounds(&self) -> Grounds {
        Grounds::default()
    }

    fn has_hooks(&self) -> bool;
}

/// What a verdict depends on, beside the call, the policy and an approver's answer.
#[derive(Clone, Copy)]
pub(crate) struct CallFacts<'a> {
    pub remembered: &'a [RememberedRule],
    /// What the call was last seen to touch. Without it, the rules judge the call's text.
    pub footprint: Option<&'a Footprint>,
}

/// What an allowed call's verdict rests on. With it, the call can be reviewed again when it starts.
#[derive(Clone, Debug, Default)]
pub(crate) struct VerdictBasis {
    pub approval: Approval,
    pub remembered: AllowRules,
    pub footprint: Option<Arc<Footprint>>,
}

impl fmt::Debug for dyn CallReviewer + Send + Sync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CallReviewer")
    }
}

/// The part of an agent that the machine needs. It keeps models and tools out of the machine.
pub(crate) trait AgentView: CallReviewer {
    /// Returns the tightest limits of the agent and its ancestors.
    fn limits(&self) -> &Limits;

    /// Whether the agent works on a sub-agent's task.
    fn is_sub_agent(&self) -> bool {
        false
    }

    /// Whether a halt of this sub-agent is only an error for its parent.
    fn contains_halt(&self) -> bool {
        false
    }

    /// Whether anyone answers a request for approval.
    fn can_ask(&self) -> bool {
        true
    }

    /// Returns how long a call of this tool may take, unless the call itself declares less.
    fn tool_timeout(&self, _tool: &str) -> Duration {
        self.limits().call.timeout
    }

    /// Returns the task that a call gives a sub-agent. The error is for the model.
    fn task(&self, call: &ToolCall) -> Result<Task, String>;

    /// Returns the sub-agent that is offered as this tool.
    fn sub_agent(&self, tool: &str) -> Option<&dyn AgentView>;

    /// Returns the agent of this name that the conversation can be handed to.
    fn handoff_target(&self, name: Option<&str>) -> Option<&dyn AgentView>;

    /// Says who carries out the calls of this tool.
    fn route(&self, tool: &str) -> ToolRoute;

    /// Returns the reminder for a model that answers in text, if the agent needs structured output.
    fn reminder(&self) -> Option<&str>;

    /// Returns the tools that the model has found with this call, and is to be offered from now on.
    fn tools_found_by(&self, _call: &ToolCall, _result: &CallResult) -> Vec<Arc<str>> {
        Vec::new()
    }

    /// Returns the date at `now` in words, if the model is to be told it.
    fn date(&self, _now: Duration) -> Option<String> {
        None
    }
}

impl dyn AgentView + '_ {
    /// Returns the handoff target of this name, or this agent if there is no such target.
    pub(super) fn handoff_target_or_self(&self, name: Option<&str>) -> &dyn AgentView {
        self.handoff_target(name).unwrap_or(self)
    }
}

/// What a sub-agent is asked to do.
pub(crate) struct Task {
    pub text: String,
    /// The name of the conversation that the task starts or continues, if it has one.
    pub conversation: Option<String>,
}

/// Whether an approver has said yes to a call with exactly these arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Approval {
    /// The call needs no further approval, though a rule can still deny it or halt on it.
    Granted,
    /// The tool that makes this nested call has approved it. That is enough for a call that needs
    /// approval by its nature, but not for a rule that asks.
    ByCaller,
    #[default]
    NotGranted,
}

/// Who carries out a call.
#[derive(PartialEq)]
pub(crate) enum ToolRoute {
    /// The tool's own code, which the driver starts.
    Tool,
    /// The session's client, which sends the result as a command.
    Client,
    /// A sub-agent, which the machine runs as a child session.
    SubAgent,
    /// The machine, by handing the conversation to the named agent. `None` is the initial agent.
    Handoff(Option<Arc<str>>),
    /// The machine, because this is the built-in tool that manages background calls.
    Background,
}

/// The result of reviewing a call. A call that may run comes back with its arguments coerced.
pub(crate) enum CallVerdict {
    /// The tool is unknown, or the arguments are invalid. The text says how.
    Invalid(String),
    /// The call may run.
    Allow(ToolCall, Nature),
    /// The call may run once it is approved.
    Ask(ToolCall, Nature),
    /// The call is refused for this reason, and the run goes on.
    Deny(String),
    /// The call halts the run with this message.
    Halt(String),
    /// The call delivers the run's structured output, or fails to with these errors.
    StructuredOutput(Result<Value, String>),
}

impl CallVerdict {
    /// Whether the call is accepted, at once or pending an approval.
    pub(super) fn goes_ahead(&self) -> bool {
        matches!(self, Self::Allow(..) | Self::Ask(..) | Self::StructuredOutput(Ok(_)))
    }
}

/// A stand-in for an agent that no longer exists, so that its run can still be ended.
#[derive(Default)]
pub(super) struct NoAgent {
    limits: Limits,
}

const NO_AGENT: &str = "Its agent is no longer there.";

impl CallReviewer for NoAgent {
    fn review(&self, _: &ToolCall, _: Approval, _: CallFacts<'_>) -> CallVerdict {
        CallVerdict::Deny(NO_AGENT.into())
    }

    fn roles(&self, _: &ToolCall, _: Option<&Footprint>) -> Vec<String> {
        Vec::new()
    }

    fn has_hooks(&self) -> bool {
        false
    }
}

impl AgentView for NoAgent {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn task(&self, _: &ToolCall) -> Result<Task, String> {
        Err(NO_AGENT.into())
    }

    fn sub_agent(&self, _: &str) -> Option<&dyn AgentView> {
        None
    }

    fn handoff_target(&self, _: Option<&str>) -> Option<&dyn AgentView> {
        None
    }

    fn route(&self, _: &str) -> ToolRoute {
        ToolRoute::Tool
    }

    fn reminder(&self) -> Option<&str> {
        None
    }
}
