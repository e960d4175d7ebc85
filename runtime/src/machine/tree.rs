//! A session's state as the root of those of its sub-agents.

use std::sync::Arc;

use super::state::{Slot, Stage, State};
use crate::{
    entry::{Entry, Fact},
    id::{CallId, RunId, SessionId},
    message::ToolCall,
};

/// A sub-agent's session. One without a name is dropped when it has answered.
#[derive(Debug)]
pub(super) struct Child {
    pub session: SessionId,
    pub tool: Arc<str>,
    pub name: Option<String>,
    /// The agent that was in charge when it was started, and whose sub-agent it is.
    pub hired_by: Option<Arc<str>>,
    /// The call that it is working on.
    pub call: Option<CallId>,
    pub state: State,
}

/// What an input is about.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Run(RunId),
    Call(CallId),
}

impl State {
    /// The state, here or below, that has this run or has made this call.
    pub fn owner(&self, target: Target) -> Option<&Self> {
        let is_ours = match target {
            Target::Run(run) => self.current() == Some(run),
            Target::Call(id) => self.slot(id).is_some(),
        };
        if is_ours {
            Some(self)
        } else {
            self.children.iter().find_map(|child| child.state.owner(target))
        }
    }

    /// Whether the run can do nothing but wait for approval, its own or a sub-agent's.
    pub fn is_waiting(&self) -> bool {
        let child_waits =
            |slot: &Slot| self.child(slot.call.id).is_some_and(|child| child.state.is_waiting());
        self.active().is_some()
            && self
                .batch()
                .iter()
                .any(|slot| slot.stage == Stage::AwaitingApproval || child_waits(slot))
            && self.batch().iter().all(|slot| !slot.is_running() || child_waits(slot))
    }

    pub(super) fn children(&self) -> &[Child] {
        &self.children
    }

    pub(super) fn child(&self, call: CallId) -> Option<&Child> {
        self.children.iter().find(|child| child.call == Some(call))
    }

    pub(super) fn child_mut(&mut self, call: CallId) -> Option<&mut Child> {
        self.children.iter_mut().find(|child| child.call == Some(call))
    }

    /// The calls that children are working on.
    pub(super) fn delegations(&self) -> Vec<CallId> {
        self.children.iter().filter_map(|child| child.call).collect()
    }

    /// Counts what this session or a descendant has used.
    pub(super) fn roll_up(&mut self, entry: &Entry) {
        let (usage, at_least, steps) = match entry.fact() {
            Fact::Child { entry, .. } => return self.roll_up(entry),
            Fact::Replied { usage, size, .. } => (*usage, *size, 1),
            Fact::Compacted { usage, .. } => (*usage, 0, 0),
            _ => return,
        };
        self.spent.steps = self.spent.steps.saturating_add(steps);
        self.spent.tokens = self.spent.tokens.saturating_add(usage.total_tokens().max(at_least));
        self.spent.cost += usage.cost.unwrap_or_default();
        // Between runs, it goes on the next run's bill.
        *self.run.as_mut().map_or(&mut self.unbilled, |run| &mut run.usage) += usage;
    }

    /// What an entry changes about the children.
    pub(super) fn apply_to_children(&mut self, entry: &Entry) {
        match entry.fact() {
            Fact::Delegated { call, session, name } => {
                let Some(tool) = self.slot(*call).map(|slot| slot.call.tool.clone()) else {
                    return;
                };
                self.has_delegated = true;
                match self.children.iter_mut().find(|child| child.session == *session) {
                    Some(child) => child.call = Some(*call),
                    None => self.children.push(Child {
                        session: *session,
                        tool,
                        name: name.clone(),
                        hired_by: self.in_charge.clone(),
                        call: Some(*call),
                        state: State::default(),
                    }),
                }
            }
            Fact::Child { call, entry, .. } => {
                self.child_mut(*call).into_iter().for_each(|child| child.state.apply(entry));
            }
            Fact::CallFinished { call, .. } if self.jobs.find(call.id).is_some() => {}
            Fact::CallFinished { call: ToolCall { id: call, .. }, .. }
            | Fact::BackgroundFinished { call, .. } => {
                self.child_mut(*call).into_iter().for_each(|child| child.call = None);
                self.children.retain(|child| child.call.is_some() || child.name.is_some());
            }
            _ => {}
        }
    }
}
