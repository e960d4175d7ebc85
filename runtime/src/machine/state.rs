//! A session's state, and the one function that changes it.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    entry::{Entry, Fact},
    id::{CallId, RunId},
    message::{Message, Part, Role, ToolCall, ToolResult},
    outcome::{RunStatus, Usage},
    policy::Nature,
};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct State {
    /// Shared with the request in flight. That is over before the next change, so none copies it.
    transcript: Arc<Vec<Message>>,
    queue: VecDeque<(RunId, Message)>,
    run: Option<Run>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Run {
    pub id: RunId,
    pub steps: u32,
    pub usage: Usage,
    pub phase: Phase,
    /// The calls of the latest reply, until all have a result.
    pub batch: Vec<Slot>,
    /// Steers for the next request and, once the run is stopping, the prompts that it dropped.
    pub unsent: Vec<Message>,
    pub stopping: Option<(RunStatus, String)>,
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
    /// An approver changed the arguments.
    pub amended: bool,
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
    pub fn transcript(&self) -> &Arc<Vec<Message>> {
        &self.transcript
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
        self.run.as_ref()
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
        let Self { transcript, queue, run } = self;
        match (entry.fact(), run.as_mut()) {
            (Fact::Queued(prompt), _) => queue.push_back((entry.run(), prompt.clone())),
            (Fact::Withdrawn, _) => queue.retain(|(id, _)| *id != entry.run()),
            (Fact::RunStarted, _) => {
                Arc::make_mut(transcript).extend(queue.pop_front().map(|(_, prompt)| prompt));
                *run = Some(Run::new(entry.run()));
            }
            (Fact::RunFinished(_), _) => *run = None,
            (_, None) => {}

            (Fact::Steered(message), Some(run)) => run.unsent.push(message.clone()),
            (Fact::Stopping { status, text }, Some(run)) => {
                run.stopping = Some((*status, text.clone()));
                run.unsent.extend(queue.drain(..).map(|(_, prompt)| prompt));
            }
            (Fact::Requested, Some(run)) => {
                Arc::make_mut(transcript).append(&mut run.unsent);
                run.steps += 1;
                run.phase = Phase::Requesting;
            }
            (Fact::Replied { message, usage }, Some(run)) => {
                Arc::make_mut(transcript).extend(message.clone());
                run.usage += *usage;
                run.batch = message.iter().flat_map(Message::calls).map(Slot::new).collect();
                run.phase = if run.batch.is_empty() {
                    Phase::Answered(message.clone())
                } else {
                    Phase::Due
                };
            }

            (Fact::ApprovalRequested { call, question: Some(_), .. }, Some(run)) => {
                run.set_stage(call.id, Stage::Running { asking: true });
            }
            (Fact::ApprovalRequested { call, nature, question: None }, Some(run)) => {
                run.replace(call, *nature, Stage::AwaitingApproval, false);
            }
            (Fact::Cleared { call, nature, amended }, Some(run)) => {
                run.replace(call, *nature, Stage::Cleared, *amended);
            }
            (Fact::CallStarted(ToolCall { id, .. }) | Fact::Answered(id), Some(run)) => {
                run.set_stage(*id, Stage::Running { asking: false });
            }
            (Fact::CallFinished { call, result }, Some(run)) => {
                let (status, output) = (result.status, result.output.clone());
                let part = Part::Result(ToolResult { call: call.id, status, output });
                run.set_stage(call.id, Stage::Done(Message::new(Role::Tool, [part])));
                // Results come as they finish, and join the transcript in the order asked.
                if run.batch.iter().all(Slot::is_done) {
                    Arc::make_mut(transcript).extend(run.batch.drain(..).filter_map(Slot::result));
                }
            }
        }
    }
}

impl Run {
    fn new(id: RunId) -> Self {
        let (batch, unsent) = (Vec::new(), Vec::new());
        Self {
            id,
            steps: 0,
            usage: Usage::default(),
            phase: Phase::Due,
            batch,
            unsent,
            stopping: None,
        }
    }

    fn slot(&mut self, call: CallId) -> Option<&mut Slot> {
        self.batch.iter_mut().find(|slot| slot.call.id == call)
    }

    fn set_stage(&mut self, call: CallId, stage: Stage) {
        if let Some(slot) = self.slot(call) {
            slot.stage = stage;
        }
    }

    fn replace(&mut self, call: &ToolCall, nature: Nature, stage: Stage, amended: bool) {
        if let Some(slot) = self.slot(call.id) {
            *slot = Slot { call: call.clone(), nature, stage, amended };
        }
    }
}

impl Slot {
    fn new(call: &ToolCall) -> Self {
        Self {
            call: call.clone(),
            nature: Nature::default(),
            stage: Stage::Proposed,
            amended: false,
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

    fn result(self) -> Option<Message> {
        match self.stage {
            Stage::Done(message) => Some(message),
            _ => None,
        }
    }
}
