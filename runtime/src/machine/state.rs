//! A session's state, and the one function that changes it.

use std::collections::VecDeque;

use serde_json::Value;

use super::{history::History, repeats::Repeats};
use crate::{
    entry::{Changer, Entry, Fact},
    id::{CallId, RunId},
    message::{Message, Part, Role, ToolCall, ToolResult},
    outcome::{CallResult, RunStatus, Usage},
    policy::Nature,
};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct State {
    history: History,
    queue: VecDeque<(RunId, Message)>,
    /// Boxed, so that an idle session is small.
    run: Option<Box<Run>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Run {
    pub id: RunId,
    pub phase: Phase,
    /// The calls of the latest reply, until all have a result.
    pub batch: Vec<Slot>,
    /// Steers for the next request and, once the run is stopping, the prompts that it dropped.
    pub unsent: Vec<Message>,
    pub stopping: Option<(RunStatus, String)>,
    /// The structured answer.
    pub conclusion: Option<Value>,

    pub steps: u32,
    pub usage: Usage,
    /// The tokens that count against the budget, guessed where they were not reported.
    pub tokens: u64,
    pub repeats: Repeats,
    /// How many answers would not do, and what was wrong with the last.
    pub corrections: u32,
    pub fault: Option<String>,
    /// How many there have been since the last reply.
    pub compactions: u32,
}

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    /// The model has not seen the latest prompt or results.
    Due,
    Requesting,
    /// The model replied without a call.
    Answered(Option<Message>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Slot {
    pub call: ToolCall,
    pub nature: Nature,
    pub stage: Stage,
    pub changed_by: Option<Changer>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Stage {
    Proposed,
    AwaitingApproval,
    Cleared,
    Running { asking: bool },
    Done(Message),
}

impl State {
    pub fn history(&self) -> &History {
        &self.history
    }

    /// How many replies the run has had, and how many compactions since the last.
    pub fn progress(&self) -> (u32, u32) {
        self.run().map_or((0, 0), |run| (run.steps, run.compactions))
    }

    /// The run under way, which may be stopping.
    pub fn current(&self) -> Option<RunId> {
        self.run.as_ref().map(|run| run.id)
    }

    /// The run under way, unless it is stopping.
    pub fn active(&self) -> Option<RunId> {
        self.run.as_ref().filter(|run| run.stopping.is_none()).map(|run| run.id)
    }

    pub(super) fn run(&self) -> Option<&Run> {
        self.run.as_deref()
    }

    pub(super) fn queue(&self) -> &VecDeque<(RunId, Message)> {
        &self.queue
    }

    pub(super) fn batch(&self) -> &[Slot] {
        self.run.as_ref().map_or(&[], |run| &run.batch)
    }

    pub(super) fn slot(&self, call: CallId) -> Option<&Slot> {
        self.batch().iter().find(|slot| slot.call.id == call)
    }

    pub fn apply(&mut self, entry: &Entry) {
        let Self { history, queue, run } = self;
        match (entry.fact(), run.as_deref_mut()) {
            (Fact::Queued(prompt), _) => queue.push_back((entry.run(), prompt.clone())),
            (Fact::Withdrawn, _) => queue.retain(|(id, _)| *id != entry.run()),
            (Fact::RunStarted, _) => {
                history.extend(queue.pop_front().map(|(_, prompt)| prompt));
                *run = Some(Box::new(Run::new(entry.run())));
            }
            (Fact::RunFinished(_), _) => *run = None,
            (_, None) => {}

            (Fact::Steered(message), Some(run)) => run.unsent.push(message.clone()),
            (Fact::Stopping { status, text, drops_queue }, Some(run)) => {
                run.stopping = Some((*status, text.clone()));
                if *drops_queue {
                    run.unsent.extend(queue.drain(..).map(|(_, prompt)| prompt));
                }
            }
            (Fact::Requested, Some(run)) => {
                history.extend(run.unsent.drain(..));
                (run.phase, run.conclusion) = (Phase::Requesting, None);
            }
            (Fact::Replied { message, usage, size }, Some(run)) => {
                history.extend(message.clone());
                if *size > 0 {
                    history.count(*size);
                }
                run.spend(*usage, *size);
                (run.steps, run.compactions) = (run.steps + 1, 0);
                run.batch = message.iter().flat_map(Message::calls).map(Slot::new).collect();
                run.phase = if run.batch.is_empty() {
                    Phase::Answered(message.clone())
                } else {
                    Phase::Due
                };
            }
            (Fact::Compacted { compaction, usage }, Some(run)) => {
                history.compact(compaction);
                run.spend(*usage, 0);
                (run.phase, run.compactions) = (Phase::Due, run.compactions + 1);
            }
            (Fact::Withheld, _) => history.withhold(),
            (Fact::Corrected { fault, tell }, Some(run)) => {
                history.extend(tell.then(|| Message::user(fault)));
                (run.phase, run.corrections, run.fault) =
                    (Phase::Due, run.corrections + 1, Some(fault.clone()));
            }
            (Fact::Concluded(data), Some(run)) => run.conclusion = Some(data.clone()),

            (Fact::ApprovalRequested { call, question: Some(_), .. }, Some(run)) => {
                run.set_stage(call.id, Stage::Running { asking: true });
            }
            (Fact::ApprovalRequested { call, nature, changed_by, question: None }, Some(run)) => {
                run.replace(call, *nature, Stage::AwaitingApproval, *changed_by);
            }
            (Fact::Cleared { call, nature, changed_by }, Some(run)) => {
                run.replace(call, *nature, Stage::Cleared, *changed_by);
            }
            (Fact::CallStarted(ToolCall { id, .. }) | Fact::Answered(id), Some(run)) => {
                run.set_stage(*id, Stage::Running { asking: false });
            }
            (Fact::CallFinished { call, result }, Some(run)) => {
                history.extend(run.close(call.id, result))
            }
        }
    }
}

impl Run {
    fn new(id: RunId) -> Self {
        Self {
            id,
            phase: Phase::Due,
            batch: Vec::new(),
            unsent: Vec::new(),
            stopping: None,
            conclusion: None,
            steps: 0,
            usage: Usage::default(),
            tokens: 0,
            repeats: Repeats::default(),
            corrections: 0,
            fault: None,
            compactions: 0,
        }
    }

    fn spend(&mut self, usage: Usage, at_least: u64) {
        self.usage += usage;
        self.tokens = self.tokens.saturating_add(usage.total_tokens().max(at_least));
    }

    /// Results come as they finish. With the last, all are given in the order asked.
    fn close(&mut self, call: CallId, result: &CallResult) -> Vec<Message> {
        let text =
            Part::Result(ToolResult { call, status: result.status, output: result.output.clone() });
        let parts = Vec::from_iter(
            [text].into_iter().chain(result.images.iter().cloned().map(Part::Image)),
        );
        self.set_stage(call, Stage::Done(Message::new(Role::Tool, parts)));
        if !self.batch.iter().all(Slot::is_done) {
            return Vec::new();
        }
        self.repeats.add(
            self.batch
                .iter()
                .filter_map(|slot| Some((&slot.call, slot.result()?.result()?.status))),
        );
        self.batch.drain(..).filter_map(|slot| slot.result().cloned()).collect()
    }

    fn slot(&mut self, call: CallId) -> Option<&mut Slot> {
        self.batch.iter_mut().find(|slot| slot.call.id == call)
    }

    fn set_stage(&mut self, call: CallId, stage: Stage) {
        if let Some(slot) = self.slot(call) {
            slot.stage = stage;
        }
    }

    fn replace(
        &mut self,
        call: &ToolCall,
        nature: Nature,
        stage: Stage,
        changed_by: Option<Changer>,
    ) {
        if let Some(slot) = self.slot(call.id) {
            *slot = Slot { call: call.clone(), nature, stage, changed_by };
        }
    }
}

impl Slot {
    fn new(call: &ToolCall) -> Self {
        Self {
            call: call.clone(),
            nature: Nature::default(),
            stage: Stage::Proposed,
            changed_by: None,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done(_))
    }

    pub fn is_asking(&self) -> bool {
        matches!(self.stage, Stage::AwaitingApproval | Stage::Running { asking: true })
    }

    fn result(&self) -> Option<&Message> {
        match &self.stage {
            Stage::Done(message) => Some(message),
            _ => None,
        }
    }
}
