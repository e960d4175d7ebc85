//! The one place that decides whether a call may run.

use std::collections::BTreeSet;

use super::policy::{ApprovalMode, Policy};
use crate::{
    machine::{Approval, CallFacts, CallReviewer, CallVerdict},
    policy::{Footprint, PathArguments, Rule, Subject, ToolInstance, Verdict},
    protocol::ToolCall,
    tool::DynTool,
};

impl Policy {
    /// Validates a call, and applies the rules of every link and the remembered approvals to it.
    pub fn review(
        &self,
        tool: &DynTool,
        call: &ToolCall,
        approval: Approval,
        facts: CallFacts<'_>,
    ) -> CallVerdict {
        let (valid_call, mut nature) = match tool.validate(call) {
            Ok(valid) => valid,
            Err(invalid) => return CallVerdict::Invalid(invalid.to_string()),
        };

        let subject = Subject::new(&valid_call, tool.path_arguments(), facts.footprint);
        let mut remembered = Vec::new();
        if !facts.remembered.is_empty() && !self.protected_paths().are_touched_by(&subject) {
            let instance = self.instance_of(tool);
            let rules = facts.remembered.iter();
            remembered.extend(rules.filter(|known| known.applies_to(&valid_call, &instance)));
        }
        // Whoever allowed a kind of call may have counted on the sandbox around it.
        let leaves_sandbox = nature.leaves_sandbox();
        remembered.retain(|known| !leaves_sandbox || known.is_exact());
        let rules = self.rules().filter(|rule| !leaves_sandbox || rule.verdict != Verdict::Allow);
        let remembered = remembered.into_iter().map(|known| &known.rule);
        let rule = Rule::strictest(rules.chain(remembered), &subject);
        // An approval covers these exact arguments, and not what a changed tool coerces them into.
        let is_granted = approval == Approval::Granted && valid_call == *call;
        let approves_all = matches!(self.approvals(), ApprovalMode::AllApproved);
        nature.approved = match rule {
            None => is_granted || approves_all || approval == Approval::ByCaller,
            Some(rule) => match rule.verdict {
                Verdict::Allow => true,
                Verdict::Ask => is_granted || (approves_all && rule.role.is_none()),
                Verdict::Deny => return CallVerdict::Deny(format!("A rule forbids {rule}.")),
                Verdict::Halt => {
                    return CallVerdict::Halt(format!("A rule halts the run on {rule}."));
                }
            },
        };

        let needs_approval = rule.is_some() || nature.needs_approval();
        if needs_approval && !nature.approved {
            nature.may_defer = rule.is_some_and(|rule| rule.in_background);
            CallVerdict::Ask(valid_call, nature)
        } else {
            CallVerdict::Allow(valid_call, nature)
        }
    }

    /// Returns the roles that a sender needs in order to approve this call.
    pub fn roles(
        &self,
        tool: &DynTool,
        call: &ToolCall,
        footprint: Option<&Footprint>,
    ) -> Vec<String> {
        let subject = Subject::new(call, tool.path_arguments(), footprint);
        let roles: BTreeSet<String> = self
            .rules()
            .filter(|rule| rule.role.is_some() && rule.applies_to(&subject))
            .filter_map(|rule| rule.role.clone())
            .collect();
        roles.into_iter().collect()
    }
}

/// Reviews a call that no model has made. The call brings its tool, which the agent may not have.
#[derive(Clone)]
pub(crate) struct DirectReviewer {
    pub tool: DynTool,
    pub policy: Policy,
    /// The call that makes this one, if it has been approved.
    pub(super) approved_caller: Option<ToolCall>,
    /// What the caller's own approver or toolbox has said.
    pub(super) approval: Approval,
}

impl DirectReviewer {
    /// Returns a reviewer whose verdicts do not change when a registry does.
    pub fn snapshot(self) -> Self {
        Self { policy: self.policy.snapshot(), ..self }
    }

    /// Whether the verdict on a call can depend on more than its agent: on a tool, a toolbox or an
    /// approval that its caller has brought.
    pub fn is_foreign(&self, call: &ToolCall) -> bool {
        // A toolbox gives its tools a resource of their own.
        let is_declared = (self.policy.find_tool(&call.tool))
            .is_some_and(|tool| tool.id() == self.tool.id() && tool.resource == self.tool.resource);
        !is_declared || self.approval != Approval::NotGranted || self.is_passed_on(call)
    }

    fn is_passed_on(&self, call: &ToolCall) -> bool {
        (self.approved_caller.as_ref())
            .is_some_and(|caller| caller.tool == call.tool && caller.arguments == call.arguments)
    }
}

impl CallReviewer for DirectReviewer {
    fn review(&self, call: &ToolCall, approval: Approval, facts: CallFacts<'_>) -> CallVerdict {
        // A wrapper that passes its approved call on unchanged would only repeat the question.
        let is_passed_on = self.is_passed_on(call);
        // But the wrapper was judged by its text, which does not show where its paths lead.
        let reaches_further = facts.footprint.is_some_and(Footprint::reaches_further);
        let is_granted = (is_passed_on && !reaches_further) || approval == Approval::Granted;
        let approval = if is_granted { Approval::Granted } else { self.approval };
        self.policy.review(&self.tool, call, approval, facts)
    }

    fn roles(&self, call: &ToolCall, footprint: Option<&Footprint>) -> Vec<String> {
        self.policy.roles(&self.tool, call, footprint)
    }

    fn path_arguments(&self, _: &ToolCall) -> PathArguments {
        self.tool.path_arguments().clone()
    }

    fn tool_instance(&self, _: &ToolCall) -> Option<ToolInstance> {
        Some(self.policy.instance_of(&self.tool))
    }

    fn has_hooks(&self) -> bool {
        self.policy.has_hooks()
    }
}
