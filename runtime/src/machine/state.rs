//! A session's state, and the one function that changes it.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    history::History, jobs::Jobs, remembered::Remembered, repeats::Repeats, senders::Receipts,
    tree::Child,
};
use crate::{
    entry::{Changer, Entry, Fact},
    id::{CallId, RunId},
    message::{Message, Part, Role, ToolCall, ToolResult},
    outcome::{CallResult, RunStatus, SessionStatus, Usage},
    pairing,
    policy::Nature,
    rule::Rule,
};

#[derive(Debug, Default)]
pub(crate) struct State {
    history: History,
    queue: VecDeque<(RunId, Message)>,
    /// Boxed, so that an idle session is small.
    pub(super) run: Option<Box<Run>>,
    pub(super) children: Vec<Child>,
    pub(super) has_delegated: bool,
    /// What sub-agents in the background have used since the last run.
    pub(super) unbilled: Usage,
    pub(super) spent: Spent,
    pub jobs: Jobs,
    pub receipts: Receipts,
    /// No request or call starts, since the process is about to end. No entry says so.
    pub paused: bool,
    pub(super) remembered: Remembered,
    /// The agent that has taken over, and the one that will have at the next request.
    pub(super) in_charge: Option<Arc<str>>,
    next_in_charge: Option<Arc<str>>,
    /// Nothing works on the run or the queue: they were cut off, or let go of.
    dormant: bool,
    /// The last run failed or met a limit.
    can_go_on: bool,
    /// The tools that have an instance of this session's own, and those that have lost theirs
    /// without the model having been told.
    with_state: Vec<Arc<str>>,
    lost_state: Vec<Arc<str>>,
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

    pub usage: Usage,
    pub repeats: Repeats,
    /// How many answers would not do, and what was wrong with the last.
    pub corrections: u32,
    pub fault: Option<String>,
    /// How many there have been since the last reply.
    pub compactions: u32,
    /// A hook kept its prompt from the model.
    pub withheld: bool,
}

/// What counts against the budgets: all since the last prompt, here and below. Background calls
/// and the runs that they wake would otherwise spend without end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Spent {
    pub steps: u32,
    /// Guessed where they were not reported.
    pub tokens: u64,
    pub cost: f64,
}

/// How far the run has got.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub spent: Spent,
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

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slot {
    pub call: ToolCall,
    pub nature: Nature,
    pub stage: Stage,
    pub changed_by: Option<Changer>,
    /// Someone said yes to these very arguments.
    pub approved: bool,
    pub expires: Option<Duration>,
    /// The question and the roles of its latest approval.
    pub asked: Option<Box<(Option<String>, Vec<String>)>>,
    pub starts: u32,
    pub cancelled: bool,
}

#[derive(Clone, Debug, PartialEq)]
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

    pub fn progress(&self) -> Progress {
        self.run()
            .map(|run| Progress { spent: self.spent, compactions: run.compactions })
            .unwrap_or_default()
    }

    /// The run under way, which may be stopping.
    pub fn current(&self) -> Option<RunId> {
        self.run.as_ref().map(|run| run.id)
    }

    /// The run under way, unless it is stopping.
    pub fn active(&self) -> Option<RunId> {
        self.run.as_ref().filter(|run| run.stopping.is_none()).map(|run| run.id)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.stopping.is_some())
    }

    /// The current run, and then the queued ones.
    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.current().into_iter().chain(self.queue.iter().map(|(run, _)| *run))
    }

    pub fn status(&self) -> SessionStatus {
        match &self.run {
            _ if self.is_waiting() => SessionStatus::Waiting,
            _ if self.dormant || self.can_go_on() => SessionStatus::Interrupted,
            Some(_) => SessionStatus::Running,
            None => SessionStatus::Idle,
        }
    }

    pub fn in_charge(&self) -> Option<&str> {
        self.in_charge.as_deref()
    }

    pub fn is_dormant(&self) -> bool {
        self.dormant
    }

    pub(super) fn can_go_on(&self) -> bool {
        self.can_go_on && self.run.is_none()
    }

    pub fn has_tool_state(&self) -> bool {
        !self.with_state.is_empty()
    }

    /// Ends a fold over a journal whose writer is gone. This is the one change that no entry makes.
    pub fn interrupt(&mut self) {
        self.dormant = self.run.is_some() || !self.queue.is_empty();
        let in_foreground =
            |child: &&mut Child| child.call.is_none_or(|call| self.jobs.find(call).is_none());
        self.children.iter_mut().filter(in_foreground).for_each(|child| child.state.interrupt());
    }

    /// Says what is wrong with a state that was folded from a journal that we did not write so.
    pub fn check(&self) -> Result<(), String> {
        for messages in [&self.history.transcript()[..], self.history.view()] {
            if pairing::open_calls(messages)? != self.batch().len() {
                return Err("a call has no result".into());
            }
        }
        self.children.iter().try_for_each(|child| child.state.check())
    }

    pub fn run_usage(&self) -> Option<Usage> {
        self.run.as_ref().map(|run| run.usage)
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
        self.apply_to_children(entry);
        self.jobs.apply(entry);
        self.roll_up(entry);
        let Self {
            history,
            queue,
            run,
            dormant,
            can_go_on,
            with_state,
            lost_state,
            jobs,
            unbilled,
            spent,
            ..
        } = self;
        match (entry.fact(), run.as_deref_mut()) {
            (Fact::Queued(prompt), _) => queue.push_back((entry.run(), prompt.clone())),
            (Fact::Withdrawn, _) => queue.retain(|(id, _)| *id != entry.run()),
            (Fact::Imported(messages), _) => history.extend(messages.iter().cloned()),
            (Fact::ToolStateLost, _) => lost_state.append(with_state),
            (Fact::Woken, _) => {
                history.extend(jobs.take_notes());
                *run = Some(Box::new(Run::new(entry.run())));
            }
            (Fact::Remembered { tool, action, pattern }, _) => {
                self.remembered.add(Rule::remembered(tool, action.as_deref(), pattern.as_deref()))
            }
            (Fact::Received(receipt), _) => self.receipts.add(receipt),
            (Fact::HandedOff(successor), _) => self.next_in_charge = successor.clone(),
            (Fact::RunStarted, _) => {
                *spent = Spent::default();
                history.extend(loss_note(lost_state).into_iter().chain(jobs.take_notes()));
                history.instruct(queue.pop_front().map(|(_, prompt)| prompt), true);
                (*run, *dormant) = (Some(Box::new(Run::new(entry.run()))), false);
            }
            (Fact::Resumed, None) => {
                *spent = Spent::default();
                // Some providers refuse a conversation that ends with their own words.
                let was_speaking =
                    history.view().last().is_some_and(|last| last.role() == Role::Assistant);
                history.extend(was_speaking.then(|| "Go on.".into()));
                *run = Some(Box::new(Run::new(entry.run())));
            }
            (Fact::Resumed, Some(run)) => {
                *dormant = false;
                if run.phase == Phase::Requesting {
                    (run.phase, run.usage.incomplete) = (Phase::Due, true);
                }
            }
            (Fact::RunFinished(outcome), _) if outcome.status == RunStatus::Waiting => {
                self.interrupt()
            }
            (Fact::RunFinished(outcome), ended) => {
                *can_go_on = matches!(outcome.status, RunStatus::Failed | RunStatus::Limit)
                    && ended.is_some_and(|run| !run.withheld);
                (*run, *dormant) = (None, false);
            }
            (
                Fact::Decided { .. }
                | Fact::Delegated { .. }
                | Fact::Child { .. }
                | Fact::Backgrounded { .. }
                | Fact::BackgroundFinished { .. },
                _,
            )
            | (_, None) => {}

            (Fact::Steered(message), Some(run)) => run.unsent.push(message.clone()),
            (Fact::Stopping { status, text, drops_queue }, Some(run)) => {
                run.stopping = Some((*status, text.clone()));
                if *drops_queue {
                    run.unsent.extend(queue.drain(..).map(|(_, prompt)| prompt));
                }
            }
            (Fact::Requested, Some(run)) => {
                self.in_charge = self.next_in_charge.clone();
                run.usage += mem::take(unbilled);
                history.extend(loss_note(lost_state).into_iter().chain(jobs.take_notes()));
                history.instruct(run.unsent.drain(..), false);
                (run.phase, run.conclusion) = (Phase::Requesting, None);
            }
            (Fact::Replied { message, size, .. }, Some(run)) => {
                history.extend(message.clone());
                if *size > 0 {
                    history.count(*size);
                }
                run.compactions = 0;
                // Its room is kept from one reply to the next.
                run.batch.clear();
                run.batch.reserve_exact(message.iter().flat_map(Message::calls).count());
                run.batch.extend(message.iter().flat_map(Message::calls).map(Slot::new));
                run.phase = if run.batch.is_empty() {
                    Phase::Answered(message.clone())
                } else {
                    Phase::Due
                };
            }
            (Fact::Compacted { compaction, .. }, Some(run)) => {
                history.compact(compaction);
                (run.phase, run.compactions) = (Phase::Due, run.compactions + 1);
            }
            (Fact::Withheld, Some(run)) => {
                history.withhold();
                run.withheld = true;
            }
            (Fact::Corrected { fault, tell }, Some(run)) => {
                history.extend(tell.then(|| Message::user(fault)));
                (run.phase, run.corrections, run.fault) =
                    (Phase::Due, run.corrections + 1, Some(fault.clone()));
            }
            (Fact::Concluded(data), Some(run)) => run.conclusion = Some(data.clone()),

            (
                Fact::ApprovalRequested { call, nature, changed_by, question, expires, roles },
                Some(run),
            ) => run.change(call.id, |slot| {
                slot.asked = Some(Box::new((question.clone(), roles.clone())));
                if question.is_some() {
                    return slot.stage = Stage::Running { asking: true };
                }
                slot.review(call, *nature, *changed_by);
                (slot.stage, slot.approved, slot.expires) =
                    (Stage::AwaitingApproval, false, *expires);
            }),
            (Fact::Cleared { call, nature, changed_by, approved }, Some(run)) => {
                run.change(call.id, |slot| {
                    slot.review(call, *nature, *changed_by);
                    (slot.stage, slot.approved) = (Stage::Cleared, *approved);
                })
            }
            (Fact::CallStarted(call), Some(run)) => run.change(call.id, |slot| {
                (slot.stage, slot.starts) = (Stage::Running { asking: false }, slot.starts + 1);
                with_state.extend(
                    (slot.nature.has_state && !with_state.contains(&call.tool))
                        .then(|| call.tool.clone()),
                );
            }),
            (Fact::Answered(id), Some(run)) => {
                run.change(*id, |slot| slot.stage = Stage::Running { asking: false })
            }
            (Fact::CallCancelled(id), Some(run)) => run.change(*id, |slot| slot.cancelled = true),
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
            usage: Usage::default(),
            repeats: Repeats::default(),
            corrections: 0,
            fault: None,
            compactions: 0,
            withheld: false,
        }
    }

    /// Results come as they finish. With the last, all are given in the order asked.
    fn close(&mut self, call: CallId, result: &CallResult) -> Vec<Message> {
        let text =
            Part::Result(ToolResult { call, status: result.status, output: result.output.clone() });
        let parts = Vec::from_iter(
            [text].into_iter().chain(result.images.iter().cloned().map(Part::Image)),
        );
        self.change(call, |slot| slot.stage = Stage::Done(Message::new(Role::Tool, parts)));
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

    fn change(&mut self, call: CallId, change: impl FnOnce(&mut Slot)) {
        self.batch.iter_mut().find(|slot| slot.call.id == call).map(change);
    }
}

/// Tells the model which tools have lost their state, once.
fn loss_note(tools: &mut Vec<Arc<str>>) -> Option<Message> {
    let tools = Some(mem::take(tools)).filter(|tools| !tools.is_empty())?.join(", ");
    Some(format!("[The session was restarted. These tools have lost their state from before that: {tools}.]").into())
}

impl Slot {
    fn new(call: &ToolCall) -> Self {
        Self {
            call: call.clone(),
            nature: Nature::default(),
            stage: Stage::Proposed,
            changed_by: None,
            approved: false,
            expires: None,
            asked: None,
            starts: 0,
            cancelled: false,
        }
    }

    fn review(&mut self, call: &ToolCall, nature: Nature, changed_by: Option<Changer>) {
        (self.call, self.nature, self.changed_by) = (call.clone(), nature, changed_by);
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
