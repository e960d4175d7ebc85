//! Lookups in the tree that a session's state forms with the states of its sub-agents.

use std::{iter, time::Duration};

use super::{Child, PendingCall, Stage, State};
use crate::{
    machine::{Approval, Target},
    protocol::{CallId, RunId, ToolCall},
};

impl State {
    /// Returns the state, of this session or a descendant, that has this run or made this call.
    pub fn owner(&self, target: Target) -> Option<&Self> {
        let is_owner = match target {
            Target::Run(run) => self.current_run() == Some(run),
            Target::Call(call) => self.pending_call(call).is_some(),
        };

        if is_owner {
            Some(self)
        } else {
            self.children.iter().find_map(|child| child.state.owner(target))
        }
    }

    /// Returns the children that lead from this session to the [owner](Self::owner) of `target`.
    pub fn path_to(&self, target: Target) -> impl Iterator<Item = &Child> {
        iter::successors(self.child_towards(target), move |child| child.state.child_towards(target))
    }

    /// Returns the child that owns `target`, itself or through a descendant.
    pub(in crate::machine) fn child_towards(&self, target: Target) -> Option<&Child> {
        self.children.iter().find(|child| child.state.owner(target).is_some())
    }

    /// Returns this call, which may be a descendant's, if it needs approval before it can start.
    pub fn call_awaiting_approval(&self, call: CallId) -> Option<&ToolCall> {
        let pending = self.pending_call_in_tree(call)?;
        pending.is_awaiting_approval().then_some(&pending.call)
    }

    /// Whether a tool has made this open call, which may be a descendant's.
    pub fn is_nested_call(&self, call: CallId) -> bool {
        self.owner(Target::Call(call)).is_some_and(|owner| owner.nested.get(call).is_some())
    }

    /// Whether this call, which may be a descendant's, has started and nobody has given its result.
    pub fn awaits_result(&self, call: CallId) -> bool {
        self.pending_call_in_tree(call).is_some_and(PendingCall::is_running)
            && !self.has_unchecked_result(call)
    }

    /// Whether the hooks have yet to see the result of this call, which may be a descendant's.
    pub fn has_unchecked_result(&self, call: CallId) -> bool {
        self.owner(Target::Call(call)).is_some_and(|owner| owner.unchecked.get(call).is_some())
    }

    /// Whether the running tool of this call, which may be a descendant's, waits for an answer.
    pub fn has_tool_question(&self, call: CallId) -> bool {
        self.pending_call_in_tree(call).and_then(PendingCall::tool_question).is_some()
    }

    /// Looks for a call in the batch of this session and in those of its descendants.
    pub(in crate::machine) fn pending_call_in_tree(&self, call: CallId) -> Option<&PendingCall> {
        self.owner(Target::Call(call))?.pending_call(call)
    }

    /// Whether this call, which may be a descendant's, waits for an approval whose time is up.
    pub fn has_expired(&self, call: CallId, now: Duration) -> bool {
        self.pending_call_in_tree(call).is_some_and(|pending| pending.has_expired(now))
    }

    /// Whether the run, with its sub-agents, can do nothing but wait for approvals and answers.
    pub fn is_waiting(&self) -> bool {
        let is_blocked = |pending: &PendingCall| {
            pending.is_awaiting_approval()
                || self.awaits_answer(pending)
                || self.child(pending.call.id).is_some_and(|child| child.state.is_waiting())
        };

        self.active_run().is_some()
            && self.batch().iter().any(is_blocked)
            && self.running_calls().all(is_blocked)
            && !self.batch().iter().any(|pending| pending.awaits_hooks)
    }

    /// Whether the run, or a sub-agent that it waits for, has a call that waits for approval.
    pub(in crate::machine) fn awaits_approval(&self) -> bool {
        self.any_foreground_call(&PendingCall::is_awaiting_approval)
    }

    /// Like [`Self::awaits_approval`], but a call that waits for an answer counts too.
    pub(in crate::machine) fn awaits_reply(&self) -> bool {
        self.awaits_approval() || self.any_foreground_call(&|pending| self.awaits_answer(pending))
    }

    /// Whether ending the run would throw an answer or an approval away: one that is pending, or an
    /// approval that was granted for a call that has not started.
    pub(in crate::machine) fn holds_approval(&self) -> bool {
        self.awaits_reply()
            || self.any_foreground_call(&|pending| {
                // A call that was asked about may also have been allowed by an "always".
                let was_approved =
                    pending.approval == Approval::Granted || pending.approval_details.is_some();
                pending.stage == Stage::Allowed && was_approved
            })
    }

    /// Whether `predicate` holds for a call of the batch, or of a sub-agent that the batch waits
    /// for.
    fn any_foreground_call(&self, predicate: &dyn Fn(&PendingCall) -> bool) -> bool {
        let holds_in_child = |pending: &PendingCall| {
            self.child(pending.call.id)
                .is_some_and(|child| child.state.any_foreground_call(predicate))
        };
        self.batch().iter().any(predicate) || self.running_calls().any(holds_in_child)
    }

    /// Returns the run that one of this session's own calls belongs to, and the agent that made it.
    pub fn origin_of(&self, call: CallId) -> Option<(RunId, Option<&str>)> {
        let outermost = self.nested.outermost(call);
        let Some(background) = self.background.find_running(outermost) else {
            return Some((self.current_run()?, self.active_agent()));
        };
        let agent = background.deferred.as_ref().map_or(&self.active_agent, |call| &call.agent);
        Some((background.run, agent.as_deref()))
    }

    /// Returns the runs that a call works for: this session's, and then those of the sub-agents
    /// down to the call. Returns `None` if the call or one of those runs has been stopped.
    pub(in crate::machine) fn runs_above(&self, call: CallId) -> Option<Vec<RunId>> {
        let child = self.child_towards(Target::Call(call));
        let own_call = child.and_then(|child| child.call).unwrap_or(call);
        let is_live = match self.background.find_running(own_call) {
            Some(background) => !background.is_cancelled,
            None => self
                .pending_call(own_call)
                .is_some_and(|pending| pending.is_running() && !pending.is_cancelled),
        };
        let (run, _) = self.origin_of(own_call)?;
        if !is_live || (self.current_run() == Some(run) && self.is_stopping()) {
            return None;
        }

        let mut runs = vec![run];
        if let Some(child) = child {
            runs.extend(child.state.runs_above(call)?);
        }
        Some(runs)
    }

    pub(in crate::machine) fn children(&self) -> &[Child] {
        &self.children
    }

    /// Returns the child that is working on this call.
    pub fn child(&self, call: CallId) -> Option<&Child> {
        self.children.iter().find(|child| child.call == Some(call))
    }

    pub(in crate::machine) fn child_mut(&mut self, call: CallId) -> Option<&mut Child> {
        self.children.iter_mut().find(|child| child.call == Some(call))
    }

    /// Whether a child is working on this call.
    pub(in crate::machine) fn is_delegated(&self, call: CallId) -> bool {
        self.child(call).is_some()
    }

    /// Returns the calls that children are working on.
    pub(in crate::machine) fn delegated_calls(&self) -> Vec<CallId> {
        self.children.iter().filter_map(|child| child.call).collect()
    }
}
