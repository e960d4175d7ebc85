//! What undo needs from a session's journal: the order of its runs and undos, and each call's run.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use uuid::Uuid;

use super::log::{Step, Timeline};
use crate::{
    error::StoreError,
    journal::{Entry, EntryKind},
    protocol::{CallResult, CallStatus, RunId, SessionId, ToolCall},
    store::{DynStore, read_all},
};

/// A session's runs and undos, in order. The runs of sub-agents are part of their callers'.
#[derive(Default)]
pub(crate) struct RunHistory {
    pub(super) items: Vec<Item>,
    positions: HashMap<Uuid, usize>,
    pub(super) calls: HashMap<Uuid, PastCall>,
    queued_prompts: HashMap<RunId, String>,
}

/// A run or an undo.
pub(super) struct Item {
    pub id: RunId,
    pub time: u64,
    pub prompt: Option<String>,
    /// For an undo, the position of the item that it went back to the start of.
    pub went_back_to: Option<usize>,
}

pub(super) struct PastCall {
    /// The position of the call's run.
    pub position: usize,
    pub tool: Arc<str>,
    /// The tool has declared that the call changes something, or has asked for approval midway.
    pub may_change: bool,
    pub has_started: bool,
    /// The call was neither stopped nor refused.
    pub has_completed: bool,
    /// The call's result lists changed files.
    pub has_changes: bool,
}

impl RunHistory {
    pub async fn read(store: &dyn DynStore, session: SessionId) -> Result<Self, StoreError> {
        let mut history = Self::default();
        read_all(store, session, |entry| history.add(&entry)).await?;
        Ok(history)
    }

    /// Returns the position of a run or an undo.
    pub(super) fn position(&self, id: RunId) -> Option<usize> {
        self.positions.get(&id.uuid()).copied()
    }

    /// Returns the position of the run or the undo that a step belongs to. A fork's journal lacks
    /// those that came after it, and every journal lacks an undo that a crash has cut off.
    pub(super) fn position_of(&self, step: &Step) -> Option<usize> {
        self.position_of_owner(step.owner)
    }

    pub(super) fn position_of_owner(&self, owner: Uuid) -> Option<usize> {
        let of_call = self.calls.get(&owner).map(|call| call.position);
        of_call.or_else(|| self.positions.get(&owner).copied())
    }

    /// Returns a root's steps, by the position of their run or undo.
    pub(super) fn steps_by_position<'a>(&self, timeline: &'a Timeline) -> Vec<Vec<&'a Step>> {
        let mut steps = vec![Vec::new(); self.items.len()];
        for step in &timeline.steps {
            if let Some(position) = self.position_of(step) {
                steps[position].push(step);
            }
        }
        steps
    }

    /// Returns the positions of the runs that are not undone, the last first.
    pub(super) fn runs_in_effect(&self) -> Vec<usize> {
        let mut positions = Vec::new();
        let mut end = self.items.len();
        while let Some(last) = end.checked_sub(1) {
            let went_back_to = self.items[last].went_back_to;
            if went_back_to.is_none() {
                positions.push(last);
            }
            end = went_back_to.unwrap_or(last);
        }
        positions
    }

    /// Returns the positions of the runs that have changed files in a call which no timeline has.
    pub(super) fn lost_runs<'a>(
        &self,
        timelines: impl Iterator<Item = &'a Timeline>,
    ) -> HashSet<usize> {
        let steps = timelines.flat_map(|timeline| &timeline.steps);
        let tracked: HashSet<_> = steps.flat_map(|step| &step.calls).collect();
        let lost = self.calls.iter().filter(|(id, call)| call.has_changes && !tracked.contains(id));
        lost.map(|(_, call)| call.position).collect()
    }

    fn add(&mut self, entry: &Entry) {
        let id = entry.run();
        let time = entry.time();
        match entry.kind() {
            EntryKind::Queued(prompt) => _ = self.queued_prompts.insert(id, prompt.text()),
            EntryKind::Undone(undone) => {
                let went_back_to = Some(self.position(undone.before).unwrap_or(self.items.len()));
                self.push(Item { id: undone.id, time, prompt: None, went_back_to });
            }
            kind if kind.starts_run() && self.position(id).is_none() => {
                let prompt = self.queued_prompts.remove(&id);
                self.push(Item { id, time, prompt, went_back_to: None });
            }
            fact => {
                if let Some(position) = self.position(id) {
                    self.add_fact(position, fact);
                }
            }
        }
    }

    fn push(&mut self, item: Item) {
        self.positions.insert(item.id.uuid(), self.items.len());
        self.items.push(item);
    }

    /// Notes a fact about a call of the run at `position`, or of one of its sub-agents.
    fn add_fact(&mut self, position: usize, fact: &EntryKind) {
        match fact {
            EntryKind::Child { entry, .. } => self.add_fact(position, entry.kind()),
            EntryKind::Nested { fact, .. } | EntryKind::Deferred(fact) => {
                self.add_fact(position, fact)
            }
            EntryKind::Allowed { call, nature, .. } => {
                self.call(position, call).may_change = nature.may_change()
            }
            EntryKind::ApprovalRequested { call, question: Some(_), .. } => {
                self.call(position, call).may_change = true
            }
            EntryKind::CallStarted(call) => self.call(position, call).has_started = true,
            EntryKind::CallFinished { call, result } => self.add_result(call.id.uuid(), result),
            EntryKind::BackgroundFinished { call, result, .. } => {
                self.add_result(call.uuid(), result)
            }
            _ => {}
        }
    }

    fn add_result(&mut self, call: Uuid, result: &CallResult) {
        if let Some(call) = self.calls.get_mut(&call) {
            call.has_completed = matches!(result.status, CallStatus::Ok | CallStatus::Error);
            call.has_changes = result.changes.as_ref().is_some_and(|files| !files.is_empty());
        }
    }

    fn call(&mut self, position: usize, call: &ToolCall) -> &mut PastCall {
        self.calls.entry(call.id.uuid()).or_insert_with(|| PastCall {
            position,
            tool: call.tool.clone(),
            may_change: false,
            has_started: false,
            has_completed: false,
            has_changes: false,
        })
    }
}
