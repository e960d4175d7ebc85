//! A session's state as the root of those of its sub-agents.

use super::{
    protocol::Target,
    state::{Child, Slot, Stage, State},
};
use crate::id::CallId;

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
}
