//! Follows a session's events, to know where its runs and calls stand.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use haltable::{CallId, Event, EventKind, Outcome, RunId, RunStatus, model::ToolCall};

use super::{ids, input::Message};

#[derive(Default)]
pub struct Progress {
    runs: HashMap<RunId, Run>,
    calls: HashMap<CallId, Call>,
    /// The session's own runs that are under way or queued, in their order, each with its prompt.
    unfinished: Vec<(RunId, Option<String>)>,
    /// The session's own run that has started last.
    pub latest_run: Option<RunId>,
    /// The calls that have asked for an approval or an answer, and have not got it.
    asking: HashSet<CallId>,
}

#[derive(Default)]
struct Run {
    /// The call that has started it, if it is a sub-agent's.
    parent: Option<CallId>,
    call_count: usize,
    outcome: Option<Outcome>,
}

struct Call {
    tool: Arc<str>,
    run: RunId,
    parent: Option<CallId>,
    /// Goes up whenever the call gets past something that it may have asked about.
    step: u32,
    is_over: bool,
}

impl Progress {
    /// Whether the event is part of a run's own course. Background work, which goes on after its
    /// call has a result, is not.
    pub fn is_in_foreground(&self, event: &Event) -> bool {
        let call = match &event.kind {
            EventKind::ApprovalRequested { background: true, .. } => return false,
            EventKind::ApprovalAnswered { call, .. } | EventKind::QuestionAsked { call, .. } => {
                Some(*call)
            }
            _ => call_of(event).map(|call| call.id),
        };
        let is_over = call.and_then(|id| self.calls.get(&id)).is_some_and(|call| call.is_over);
        !is_over && event.parent.is_none_or(|parent| self.is_open(parent))
    }

    fn is_open(&self, id: CallId) -> bool {
        self.calls.get(&id).is_some_and(|call| {
            !call.is_over && call.parent.is_none_or(|parent| self.is_open(parent))
        })
    }

    /// Applies an event that is [in the foreground](Self::is_in_foreground).
    pub fn apply(&mut self, event: &Event) {
        let Some(run) = event.run else { return };
        if let Some(call) = call_of(event).filter(|call| !self.has_call(call.id)) {
            let (tool, parent) = (call.tool.clone(), event.parent);
            self.calls.insert(call.id, Call { tool, run, parent, step: 0, is_over: false });
            self.runs.entry(run).or_default().call_count += usize::from(!event.nested);
        }

        match &event.kind {
            EventKind::Prompted { text, .. } => {
                self.runs.entry(run).or_default();
                self.unfinished.push((run, Some(text.clone())));
            }
            EventKind::Withdrawn { .. } => self.unfinished.retain(|(other, _)| *other != run),
            EventKind::RunStarted { .. } => self.start_run(run, event.parent),
            EventKind::RunFinished(outcome) if outcome.status != RunStatus::Waiting => {
                self.finish_run(run, outcome);
            }
            EventKind::ApprovalRequested { call, .. } => _ = self.asking.insert(call.id),
            EventKind::QuestionAsked { call, .. } => _ = self.asking.insert(*call),
            EventKind::ApprovalAnswered { call, .. } | EventKind::QuestionClosed { call, .. } => {
                self.advance_call(*call, false);
            }
            EventKind::CallStarted { call, .. } => self.advance_call(call.id, false),
            EventKind::CallFinished { call, .. } => self.advance_call(call.id, true),
            _ => {}
        }
    }

    fn start_run(&mut self, run: RunId, parent: Option<CallId>) {
        let state = self.runs.entry(run).or_default();
        state.parent = parent;
        state.outcome = None;
        if parent.is_none() {
            self.latest_run = Some(run);
            self.unfinished.retain(|(other, _)| *other != run);
            self.unfinished.insert(0, (run, None));
        }
    }

    fn finish_run(&mut self, run: RunId, outcome: &Outcome) {
        self.runs.entry(run).or_default().outcome = Some(outcome.clone());
        // The prompts that a stop drops have no event of their own.
        let is_dropped = |prompt: &String| outcome.unsent.contains(prompt);
        self.unfinished
            .retain(|(other, prompt)| *other != run && !prompt.as_ref().is_some_and(is_dropped));
    }

    fn advance_call(&mut self, id: CallId, is_over: bool) {
        self.asking.remove(&id);
        if let Some(call) = self.calls.get_mut(&id) {
            call.step += 1;
            call.is_over = is_over;
        }
    }

    pub fn has_call(&self, call: CallId) -> bool {
        self.calls.contains_key(&call)
    }

    pub fn has_asking_call(&self) -> bool {
        !self.asking.is_empty()
    }

    /// Whether the message's id, or that of one of its calls, is one that this session has made.
    pub fn has_made(&self, message: &Message) -> bool {
        let mut sources = message.call_ids().chain([&*message.id]).filter_map(ids::source_of);
        sources.any(|id| self.runs.contains_key(&RunId::from(id)) || self.has_call(id.into()))
    }

    /// Returns the session's own runs that are under way or queued, in their order.
    pub fn unfinished_runs(&self) -> Vec<RunId> {
        self.unfinished.iter().map(|(run, _)| *run).collect()
    }

    /// Returns the runs that have not ended, including those of sub-agents.
    pub fn runs_without_outcome(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().filter(|(_, state)| state.outcome.is_none()).map(|(run, _)| *run)
    }

    /// Whether one of the session's own runs has ended, or was dropped before it started.
    pub fn is_over(&self, run: RunId) -> bool {
        self.runs.contains_key(&run) && self.unfinished.iter().all(|(other, _)| *other != run)
    }

    pub fn outcome(&self, run: RunId) -> Option<&Outcome> {
        self.runs.get(&run)?.outcome.as_ref()
    }

    /// Returns the call that has started a sub-agent's run, with that call's tool and run.
    pub fn delegation(&self, run: RunId) -> Option<(CallId, Arc<str>, RunId)> {
        let id = self.runs.get(&run)?.parent?;
        let call = self.calls.get(&id)?;
        Some((id, call.tool.clone(), call.run))
    }

    /// Names the reply that the run's model gives next, or is giving now.
    pub fn reply_key(&self, run: RunId) -> String {
        ids::reply_key(run, self.runs.get(&run).map_or(0, |state| state.call_count))
    }

    /// Names what a call asks now. The name outlasts a restart, but not the answer, so a request
    /// that is sent again cannot answer the next thing that the same call asks.
    pub fn interrupt_id(&self, call: CallId) -> String {
        format!("{call}.{}", self.calls.get(&call).map_or(0, |call| call.step))
    }
}

/// Returns the call that an event describes in full.
pub fn call_of(event: &Event) -> Option<&ToolCall> {
    match &event.kind {
        EventKind::ApprovalRequested { call, .. }
        | EventKind::CallStarted { call, .. }
        | EventKind::CallFinished { call, .. } => Some(call),
        _ => None,
    }
}
