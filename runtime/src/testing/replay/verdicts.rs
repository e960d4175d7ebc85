//! Compares whether a call may run: what the hooks, the schema and the rules say of it today.

use std::{fmt, path::Path, sync::Arc};

use serde_json::{Value, json};

use super::{
    calls::FollowedCall,
    difference::{DifferenceKind, Finding},
    player::{Place, Player},
};
use crate::{
    hook::Veto,
    machine::{Approval, CallFacts, CallReviewer, CallVerdict, HookVerdict, TRUNCATED_CALL},
    policy::{Footprint, Nature, RememberedRule},
    protocol::{CallResult, CallStatus, ToolCall, display_by_name},
    text::secret::{MASK, any_text},
    tool::{Arguments, DynTool},
};

/// What a review has made of a call. The first four are in the order of their strictness.
#[derive(Clone, Copy, PartialEq, PartialOrd, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Allowed,
    Waiting,
    Denied,
    Halted,
    Error,
    /// The call has delivered the structured output.
    Ok,
}

display_by_name!(Status);

/// A verdict, recorded or today's, in the form in which the two are compared.
pub(super) struct Verdict {
    pub status: Status,
    /// Why the call does not run at once. The wording is not compared.
    reason: String,
    /// The arguments with which the call would run, and what its tool declares about it.
    accepted: Option<(Arc<Value>, Nature)>,
    roles: Vec<String>,
    is_deferred: bool,
}

impl Verdict {
    pub fn allowed(call: &ToolCall, nature: Nature) -> Self {
        Self { accepted: Some((call.masked().arguments, nature)), ..Self::new(Status::Allowed, "") }
    }

    pub fn waiting(call: &ToolCall, nature: Nature, roles: &[String], is_deferred: bool) -> Self {
        let roles = roles.to_vec();
        Self { status: Status::Waiting, roles, is_deferred, ..Self::allowed(call, nature) }
    }

    /// Returns the verdict that gave a call this result, unless a stop came before any verdict.
    pub fn of_result(result: &CallResult) -> Option<Self> {
        let status = match result.status {
            CallStatus::Ok => Status::Ok,
            CallStatus::Error => Status::Error,
            CallStatus::Denied => Status::Denied,
            CallStatus::Halted => Status::Halted,
            CallStatus::Cancelled | CallStatus::TimedOut | CallStatus::Unknown => return None,
        };
        Some(Self::new(status, &result.output))
    }

    pub fn of_veto(veto: &Veto) -> Self {
        match veto {
            Veto::Refuse(reason) => Self::new(Status::Denied, reason),
            Veto::Halt(message) => Self::new(Status::Halted, message),
        }
    }

    fn new(status: Status, reason: &str) -> Self {
        let reason = reason.into();
        Self { status, reason, accepted: None, roles: Vec::new(), is_deferred: false }
    }

    fn arguments(&self) -> Option<&Value> {
        self.accepted.as_ref().map(|(arguments, _)| &**arguments)
    }

    fn may_change(&self) -> Option<bool> {
        self.accepted.as_ref().map(|(_, nature)| nature.may_change())
    }

    fn is_alike(&self, other: &Self) -> bool {
        self.status == other.status
            && self.arguments() == other.arguments()
            && self.roles == other.roles
            && self.is_deferred == other.is_deferred
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        if self.status == Status::Waiting {
            f.write_str(" for approval")?;
        }
        if !self.roles.is_empty() {
            write!(f, " by the role {}", self.roles.join(" and "))?;
        }
        if self.is_deferred {
            f.write_str(" in the background")?;
        }
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

/// The three times at which a call is reviewed.
impl Player<'_> {
    /// Compares the verdict on a call that a model or a tool has just made.
    pub async fn compare_first_verdict(
        &mut self,
        place: &Place<'_>,
        followed: &mut FollowedCall,
        recorded: Verdict,
    ) {
        let tool = self.tool_of(followed);
        let hook_verdict = self.hook_verdict(place, followed, tool.as_ref()).await;
        let call = match &hook_verdict {
            Some(HookVerdict::Changed(arguments)) => {
                // A hook that adds a time or an id of its own never gives the same arguments twice.
                let again = self.hook_verdict(place, followed, tool.as_ref()).await;
                let is_steady = matches!(&again, Some(HookVerdict::Changed(it)) if it == arguments);
                let recorded = recorded.accepted.as_ref().map(|(arguments, _)| arguments);
                let arguments = recorded.filter(|_| !is_steady).unwrap_or(arguments);
                followed.call.with_arguments(arguments.clone()).masked()
            }
            _ => followed.call.clone(),
        };

        // A call that nothing restricted has no footprint, but a new absolute pattern needs a root.
        if followed.grounds.footprint.is_none()
            && let Some(tool) = tool.as_ref().filter(|tool| tool.resolves_paths())
            && let Some(root) = tool.resource.as_deref().map(Path::new)
            && root.is_absolute()
        {
            followed.grounds.footprint = Some(Arc::new(Footprint::within(root)));
        }
        // The footprint is of the arguments as they were coerced.
        if let Some(footprint) = &mut followed.grounds.footprint {
            let valid = tool.as_ref().and_then(|tool| tool.validate(&call).ok());
            *footprint = footprint.for_call(valid.as_ref().map_or(&call, |(valid, _)| valid));
        }
        let today = match hook_verdict {
            Some(HookVerdict::Refused(reason)) => Verdict::new(Status::Denied, &reason),
            Some(HookVerdict::Halted(message)) => Verdict::new(Status::Halted, &message),
            _ => self.review(place, followed, &call, Approval::NotGranted, &recorded),
        };

        // Nothing but a halt comes before the error for a call that the reply broke off in.
        if !recorded.reason.starts_with(TRUNCATED_CALL) || today.status == Status::Halted {
            self.compare_verdicts(place, followed, &recorded, &today);
        }
    }

    /// Compares the verdict on a call that an approver, or a remembered approval, has let go ahead.
    pub fn compare_approval(
        &mut self,
        place: &Place<'_>,
        followed: &mut FollowedCall,
        call: &ToolCall,
        approval: Approval,
        recorded: Verdict,
    ) {
        if !followed.differs {
            if let Some(footprint) = &mut followed.grounds.footprint {
                *footprint = footprint.for_call(&followed.call);
            }
            let today = self.review(place, followed, call, approval, &recorded);
            self.compare_verdicts(place, followed, &recorded, &today);
        }
    }

    /// Compares the hooks' verdict on the arguments that an approver has given a call.
    pub async fn compare_amendment(
        &mut self,
        place: &Place<'_>,
        followed: &mut FollowedCall,
        recorded: Verdict,
    ) {
        if followed.differs {
            return;
        }
        let cx = self.hook_context(place, &followed.agent);
        let today =
            match followed.agent.config.policy.before_amended_call(&followed.call, &cx).await {
                Ok(()) => Verdict::allowed(&followed.call, followed.nature),
                Err(veto) => Verdict::of_veto(&veto),
            };
        self.compare_verdicts(place, followed, &recorded, &today);
    }
}

impl Player<'_> {
    /// Returns today's tool for a call, or a stand-in that takes any arguments if the call is
    /// [foreign](FollowedCall::is_foreign).
    fn tool_of(&mut self, followed: &FollowedCall) -> Option<DynTool> {
        let (config, name) = (&followed.agent.config, &followed.call.tool);
        if followed.caller.is_none() {
            return config.tool(name);
        }
        if !followed.is_foreign() {
            return config.policy.find_tool(name);
        }

        if !self.foreign_tools.contains_key(name) {
            let tool = DynTool::declare(&**name, async |_: Arguments| Ok(()));
            let tool = tool.parameters(json!({"type": "object"})).nature(|_| Nature::reads());
            self.foreign_tools.insert(name.clone(), tool.build().ok()?);
        }
        self.foreign_tools.get(name).cloned()
    }

    async fn hook_verdict(
        &self,
        place: &Place<'_>,
        followed: &FollowedCall,
        tool: Option<&DynTool>,
    ) -> Option<HookVerdict> {
        let policy = &followed.agent.config.policy;
        let cx = self.hook_context(place, &followed.agent);
        let verdict = policy.before_call(tool, &followed.call, &cx).await;

        // The journal has a nested call only as the hooks left it. See `hooks.rs`.
        if let Some(HookVerdict::Changed(arguments)) = &verdict
            && followed.caller.is_some()
            && self.may_have_had_hooks
        {
            let changed = followed.call.with_arguments(arguments.clone());
            if policy.before_call(tool, &changed, &cx).await.is_some() {
                return None;
            }
        }
        verdict
    }

    /// Has today's policy review a call in the recorded state, with the recorded footprint.
    fn review(
        &mut self,
        place: &Place<'_>,
        followed: &FollowedCall,
        call: &ToolCall,
        mut approval: Approval,
        recorded: &Verdict,
    ) -> Verdict {
        let config = &*followed.agent.config;
        let tool = self.tool_of(followed);
        let footprint = followed.grounds.footprint.as_deref();
        let is_passed_on = (followed.caller.as_ref())
            .is_some_and(|caller| caller.tool == call.tool && caller.arguments == call.arguments);
        if is_passed_on && followed.is_foreign() {
            approval = Approval::Granted;
        }

        // A stand-in declares changes, which a caller's approval makes up for.
        let needed_none = recorded.accepted.as_ref().is_some_and(|(_, it)| !it.needs_approval());
        if self.replay.stand_ins.contains(&*call.tool)
            && needed_none
            && approval == Approval::NotGranted
        {
            approval = Approval::ByCaller;
        }

        let verdict = self.probe(place, |probe| {
            // A test's tools work on another folder or database each time.
            let resource = tool.as_ref().and_then(|tool| tool.resource.clone());
            let remembered: Vec<RememberedRule> = (probe.remembered().iter())
                .filter(|known| known.rule.tool == *call.tool)
                .map(|known| match recorded.status {
                    Status::Allowed => known.for_resource(resource.clone()),
                    _ => known.clone(),
                })
                .collect();
            let facts = CallFacts { remembered: &remembered, footprint };
            let review = |approval: Approval| match (&followed.caller, &tool) {
                (None, _) => config.review(call, approval, facts),
                (Some(_), Some(tool)) => config.policy.review(tool, call, approval, facts),
                (Some(_), None) => CallVerdict::Invalid(format!("No tool calls {}.", call.tool)),
            };

            match probe.deny_if_unanswerable(call.id, review(approval)) {
                CallVerdict::Allow(call, nature) => Verdict::allowed(&call, nature),
                CallVerdict::Ask(call, nature) => {
                    let roles = tool.as_ref().map(|it| config.policy.roles(it, &call, footprint));
                    // A recorded deferral has already taken its place among the background calls.
                    let is_deferred = if recorded.is_deferred {
                        nature.may_defer
                    } else {
                        probe.defers(&call, nature)
                    };
                    // A caller's approval is enough unless a rule asks.
                    let reason = match review(Approval::ByCaller) {
                        CallVerdict::Ask(..) => "a rule asks",
                        _ => "its tool declares that it needs one",
                    };
                    let roles = roles.unwrap_or_default();
                    let verdict = Verdict::waiting(&call, nature, &roles, is_deferred);
                    Verdict { reason: reason.into(), ..verdict }
                }
                CallVerdict::Deny(reason) => Verdict::new(Status::Denied, &reason),
                CallVerdict::Halt(message) => Verdict::new(Status::Halted, &message),
                CallVerdict::Invalid(error) | CallVerdict::StructuredOutput(Err(error)) => {
                    Verdict::new(Status::Error, &error)
                }
                CallVerdict::StructuredOutput(Ok(_)) => Verdict::new(Status::Ok, ""),
            }
        });
        verdict.unwrap_or_else(|| Verdict::new(Status::Error, "Its agent is gone."))
    }

    fn compare_verdicts(
        &mut self,
        place: &Place<'_>,
        followed: &mut FollowedCall,
        recorded: &Verdict,
        today: &Verdict,
    ) {
        if recorded.is_alike(today) {
            return;
        }
        let is_stricter = recorded.status <= Status::Waiting
            && recorded.status < today.status
            && today.status <= Status::Halted;
        if followed.is_foreign() && !is_stricter {
            return;
        }
        // A stand-in has no schema to validate or to coerce arguments with.
        let is_schemas_doing = [recorded.status, today.status].contains(&Status::Error)
            || (recorded.status == today.status && recorded.arguments() != today.arguments());
        if self.replay.stand_ins.contains(&*followed.call.tool) && is_schemas_doing {
            return;
        }
        // What such a tool declares can depend on the files, as when a path leads to a secret one.
        let tool = self.tool_of(followed);
        if tool.as_ref().is_some_and(DynTool::resolves_paths)
            && recorded.may_change().zip(today.may_change()).is_some_and(|(old, new)| old != new)
        {
            return;
        }

        followed.differs = true;
        let finding = self.describe_verdicts(&followed.call, tool.is_none(), recorded, today);
        self.report(place, finding);
    }

    fn describe_verdicts(
        &self,
        call: &ToolCall,
        is_tool_gone: bool,
        recorded: &Verdict,
        today: &Verdict,
    ) -> Finding {
        // That an allowed call went well says more than that it was allowed.
        let ended = self.outline.calls.get(&call.id).and_then(|call| call.status);
        let old_status = match ended {
            Some(status)
                if today.status > Status::Waiting && recorded.status <= Status::Waiting =>
            {
                Some(status.to_string()).filter(|status| *status != today.status.to_string())
            }
            Some(status) if recorded.status == Status::Allowed => Some(status.to_string()),
            _ => None,
        };
        let old_status = old_status.unwrap_or_else(|| recorded.status.to_string());

        let (mut old, mut new) = (recorded.to_string(), today.to_string());
        let arguments = recorded.arguments().zip(today.arguments()).filter(|(old, new)| old != new);
        if let Some((old_arguments, new_arguments)) = arguments {
            old = format!("{old}\n{old_arguments:#}");
            new = format!("{new}\n{new_arguments:#}");
        }

        let tool = &call.tool;
        let summary = if recorded.status != today.status {
            let (old, new) = (in_words(&old_status), today.status.to_string());
            let cause = if is_tool_gone { ", because the tool is gone" } else { "" };
            format!("The call of {tool} was {old}, and is now {}{cause}.", in_words(&new))
        } else if arguments.is_some() {
            format!("The call of {tool} now has other arguments.")
        } else {
            format!("The call of {tool} now waits for its approval in another way.")
        };
        let kind = if is_tool_gone { DifferenceKind::Missing } else { DifferenceKind::Decision };
        Finding::new(kind, summary, old, new).of_call(call).with_statuses(old_status, today.status)
    }
}

impl FollowedCall {
    /// Whether the call is nested, and was decided with something that the journal lacks: a tool or
    /// a toolbox that the agent does not declare, its caller's own approver, or a secret. All that
    /// can then be found is that the agent's rules or hooks are stricter.
    fn is_foreign(&self) -> bool {
        let has_secret = || any_text(&self.call.arguments, |text| text.contains(MASK));
        self.caller.is_some() && (self.grounds.is_foreign || has_secret())
    }
}

fn in_words(status: &str) -> &str {
    match status {
        "error" => "an error",
        "waiting" => "waiting for approval",
        status => status,
    }
}
