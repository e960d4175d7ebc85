//! The approvals that a session remembers after an "approve always" decision.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{command::has_code, rule::Rule};
use crate::protocol::{ApprovalRequest, ToolCall};

/// Tells a tool from the others of its name in a team, also after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolInstance {
    /// The names of the agents from the root down to the highest one that has the tool.
    pub owner: Vec<Arc<str>>,
    /// Which of the owner's tools of that name it is. The one that its model is offered has none.
    pub variant: Option<String>,
    /// What the tool works on, if it says so.
    pub resource: Option<Arc<str>>,
}

/// The calls that an "approve always" decision allows. This is part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RememberedApproval {
    tool: Arc<str>,
    action: Option<String>,
    pattern: Option<String>,
    /// The only arguments that are allowed, if the approval is for one exact call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arguments: Option<Arc<Value>>,
    /// An approval from a store of version 1 has none, and holds for the root's tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instance: Option<ToolInstance>,
}

impl RememberedApproval {
    /// Code can do anything, so without a pattern the approval of code is for that call alone.
    pub fn new(call: &ToolCall, pattern: Option<String>, instance: Option<ToolInstance>) -> Self {
        let is_exact = pattern.is_none() && has_code(&call.arguments);
        Self {
            tool: call.tool.clone(),
            action: call.arguments["action"].as_str().map(String::from),
            pattern,
            arguments: is_exact.then(|| call.arguments.clone()),
            instance,
        }
    }

    /// Says what the answer "always", without a pattern, would allow.
    pub fn describe(call: &ToolCall) -> String {
        Self::new(call, None, None).to_string()
    }

    fn to_rule(&self) -> Rule {
        let mut rule = Rule::allow(&*self.tool);
        if let Some(action) = &self.action {
            rule = rule.action(action);
        }
        if let Some(pattern) = &self.pattern {
            rule = rule.pattern(pattern);
        }
        rule
    }
}

impl fmt::Display for RememberedApproval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = if self.arguments.is_some() { "exactly these" } else { "any" };
        write!(f, "{} with {arguments} arguments", self.to_rule())
    }
}

/// A remembered approval, with its pattern compiled.
#[derive(Clone, Debug)]
pub(crate) struct RememberedRule {
    approval: RememberedApproval,
    pub rule: Rule,
}

impl From<RememberedApproval> for RememberedRule {
    fn from(approval: RememberedApproval) -> Self {
        Self { rule: approval.to_rule(), approval }
    }
}

impl RememberedRule {
    /// Whether the approval is for one exact call.
    pub fn is_exact(&self) -> bool {
        self.approval.arguments.is_some()
    }

    /// Returns the rule as if the approved tool had worked on `resource`.
    pub fn for_resource(&self, resource: Option<Arc<str>>) -> Self {
        let mut rule = self.clone();
        if let Some(instance) = &mut rule.approval.instance {
            instance.resource = resource;
        }
        rule
    }

    /// Whether the rule counts for a call of this instance. The rule must still match the call.
    pub fn applies_to(&self, call: &ToolCall, instance: &ToolInstance) -> bool {
        let RememberedApproval { arguments, instance: approved, .. } = &self.approval;
        let is_same_tool = match approved {
            Some(approved) => approved == instance,
            None => instance.owner.is_empty() && instance.variant.is_none(),
        };
        is_same_tool && arguments.as_ref().is_none_or(|arguments| *arguments == call.arguments)
    }
}

impl ApprovalRequest {
    /// Says what [`Decision::ApproveAlways`](crate::Decision::ApproveAlways) without a pattern would
    /// allow. Show it to a person who is offered that answer.
    ///
    /// ```
    /// use haltable::{ApprovalRequest, model::ToolCall};
    ///
    /// let call = ToolCall::new("shell", serde_json::json!({"code": "rm scratch.tmp"}));
    /// assert_eq!(ApprovalRequest::new(call).always(), "shell with exactly these arguments");
    /// ```
    pub fn always(&self) -> String {
        RememberedApproval::describe(&self.call)
    }
}
