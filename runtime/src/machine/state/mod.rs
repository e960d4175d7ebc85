//! A session's state: its history, its queue, the current run, and that run's batch of calls.
//!
//! `apply.rs` has how an entry changes the state. The few fields that are not rebuilt from the
//! journal say so.

mod allow_rules;
mod apply;
mod apply_standing;
mod background;
mod deadlines;
mod failures;
mod idempotency;
mod inbox;
mod nested;
mod outbox;
mod queries;
mod repeats;
mod requests;
mod schedules;
mod spent;
mod tool_state;
mod transactions;
mod tree;
mod unchecked;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use crate::{
    journal::{Chain, ModifiedBy, Wait},
    machine::{Approval, io::ActiveAgent},
    policy::{Fingerprints, Footprint, Nature},
    protocol::{
        CallChanges, CallId, Message, Question, RunId, RunStatus, Schedule, SessionId, ToolCall,
        Usage,
    },
    transcript::{
        FoundTools, History, ModelRecords,
        pairing::{self, PairingError},
    },
};
use background::BackgroundCalls;
use deadlines::Postponement;
use failures::RepeatedFailures;
use idempotency::Receipts;
use inbox::Inbox;
use nested::NestedCalls;
use outbox::Outbox;
use repeats::RepeatedResults;
use requests::Requests;
use schedules::Schedules;
use tool_state::StatefulTools;
use transactions::Transactions;
use unchecked::UncheckedResults;

pub(crate) use allow_rules::AllowRules;
pub(super) use background::BackgroundCall;
pub(super) use deadlines::WakeSource;
pub(super) use failures::is_failure;
pub(super) use inbox::{Fate, content_bytes};
pub(crate) use outbox::RECALL_TIMEOUT;
pub(super) use outbox::{Outgoing, Recall};
pub use queries::{CallStage, OpenCall};
pub(super) use repeats::SAME_RESULT_WARNING;
pub(super) use spent::{InProgress, Spent, ToolRequest};
pub(super) use unchecked::UncheckedResult;

/// What each call that a crash cut off had changed in files.
pub(crate) type RecoveredChanges = Option<Arc<HashMap<CallId, CallChanges>>>;

/// All that a session knows. A sub-agent has a `State` of its own, inside its parent's.
#[derive(Debug, Default)]
pub(crate) struct State {
    history: History,
    pub models: ModelRecords,
    pub found_tools: FoundTools,
    /// The date that the model was last told.
    pub date: Option<Arc<str>>,
    pub requests: Requests,
    /// The prompts that wait for their turn.
    queue: VecDeque<QueuedPrompt>,
    /// The current run. It is boxed so that an idle session is small.
    run: Option<Box<Run>>,
    /// Nothing is working on the run or the queue, because of a crash or a suspension.
    is_interrupted: bool,
    /// The last run failed or reached a limit, so a new one can continue from it.
    is_resumable: bool,
    /// No request or call may start, because the process is about to end. This is not journalled.
    pub paused: bool,

    pub(in crate::machine) spent: Spent,
    /// The usage of background sub-agents between runs, which is added to the next run's.
    unbilled: Usage,
    /// The usage of all runs so far.
    pub total_usage: Usage,
    /// The requests of tools that wait or are in flight. This is not journalled.
    pub(in crate::machine) tool_requests: Vec<ToolRequest>,

    children: Vec<Child>,
    pub(in crate::machine) nested: NestedCalls,
    pub(in crate::machine) unchecked: UncheckedResults,
    /// The session has had a sub-agent or a nested call, so its transcript lacks some calls.
    pub(in crate::machine) has_hidden_calls: bool,
    /// The agent that has the conversation.
    pub(in crate::machine) active_agent: ActiveAgent,
    /// The agent that has the conversation from the next request on.
    pub(in crate::machine) next_agent: ActiveAgent,

    pub background: BackgroundCalls,
    pub receipts: Receipts,
    pub(in crate::machine) allow_rules: AllowRules,
    pub(in crate::machine) transactions: Transactions,
    stateful_tools: StatefulTools,

    // Only a root session uses the fields below, for its sub-agents too.
    pub schedules: Schedules,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// The chain that the latest run belongs to, if it belongs to one.
    pub chain: Option<Box<Chain>>,
    pub(in crate::machine) postponements: Vec<Postponement>,
    /// The next deadline, as the store has it in its index.
    pub wake_at: Option<u64>,
    /// What the checkpoints showed when the session was loaded. This is not journalled.
    pub recovered_changes: RecoveredChanges,
    /// Notes on undos, which the model gets with its next request.
    undo_notes: Vec<Message>,
}

#[derive(Debug)]
pub(crate) struct QueuedPrompt {
    /// The run that the prompt will start.
    pub run: RunId,
    pub message: Message,
    /// When it was queued, in milliseconds since the Unix epoch.
    pub time: u64,
}

/// A sub-agent's session.
#[derive(Debug)]
pub(crate) struct Child {
    pub session: SessionId,
    /// The tool as which the sub-agent is offered.
    pub tool: Arc<str>,
    /// The name of the conversation. A child without one is dropped when it has answered.
    pub name: Option<String>,
    /// The agent whose sub-agent this is: the one that was active when the child was started.
    pub parent_agent: ActiveAgent,
    /// The parent's call that the child is working on.
    pub call: Option<CallId>,
    pub state: State,
}

/// The run that is under way.
#[derive(Debug, PartialEq)]
pub(crate) struct Run {
    pub id: RunId,
    pub phase: Phase,
    /// The calls of the latest reply. The batch is emptied when all of them have a result.
    pub batch: Vec<PendingCall>,
    /// The fingerprints of what the batch would change, if any of its calls needed approval.
    pub fingerprints: Option<Arc<Fingerprints>>,
    /// Steers for the next request and, once the run is stopping, the prompts that it dropped.
    pub unsent: Vec<Message>,
    pub stopping: Option<Stopping>,
    /// The schedules that the run's stop has ended.
    pub withdrawn: Vec<Schedule>,
    pub time_limit: Option<TimeLimit>,
    /// The structured output that the latest reply delivered.
    pub structured_output: Option<Value>,

    pub usage: Usage,
    pub failures: RepeatedFailures,
    pub results: RepeatedResults,
    /// How many of the model's answers were rejected.
    pub rejected_answers: u32,
    /// What was wrong with the last rejected answer.
    pub last_rejection: Option<String>,
    /// Compactions since the last reply.
    pub compactions: u32,
    /// The replies in a row that the provider has withheld for a malformed call.
    pub malformed_calls: u32,
    /// A hook kept the prompt from the model, so there is nothing to resume.
    pub is_prompt_withheld: bool,
    /// The run was started to summarise the conversation, and has yet to do so.
    pub must_compact: bool,
    /// The run was started to summarise the conversation, and no steer has made it go on.
    pub only_compacts: bool,
}

/// A run's limit on time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TimeLimit {
    /// When the run is stopped, in milliseconds since the Unix epoch.
    pub ends: u64,
    pub limit: Duration,
}

/// Where a run stands with the model.
#[derive(Debug, PartialEq)]
pub(crate) enum Phase {
    /// The model has not seen the latest prompt or results.
    RequestNeeded,
    /// A request is in flight.
    Requesting,
    /// The model replied without a call.
    Answered(Option<Message>),
}

/// How a run that has been told to stop will end, once its work is over.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stopping {
    pub status: RunStatus,
    pub text: String,
}

/// What a model request needs to know about its run.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunProgress {
    pub spent: Spent,
    /// Compactions since the last reply.
    pub compactions: u32,
    /// The replies in a row that the provider has withheld for a malformed call.
    pub malformed_calls: u32,
    /// The request is for a summary of the conversation, whatever its size.
    pub must_compact: bool,
}

/// A call in the current batch, a nested call, or a call whose approval is deferred.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingCall {
    pub call: ToolCall,
    pub nature: Nature,
    pub stage: Stage,
    pub modified_by: Option<ModifiedBy>,
    pub approval: Approval,
    /// When the request for approval expires, as a time since the Unix epoch.
    pub expires: Option<Duration>,
    /// The latest request for approval, or `None` if there has been none.
    pub approval_details: Option<Box<ApprovalDetails>>,
    /// What the call was seen to touch. It is journalled only with a request for approval, because
    /// every call's paths are looked at again when it starts.
    pub footprint: Option<Arc<Footprint>>,
    /// What the call has begun to wait for, since its start.
    pub wait: Option<Box<Wait>>,
    /// What the call's tool has asked the user, since its start.
    pub question: Option<Box<Question>>,
    /// How often the call has been started. Only a repeat after a crash makes it more than once.
    pub starts: u32,
    pub is_cancelled: bool,
    /// The call cannot start until the hooks have seen its amended arguments. This is not
    /// journalled, because a resume allows the call anew.
    pub awaits_hooks: bool,
}

/// What an approver was asked, apart from the call itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ApprovalDetails {
    /// The question of a running call, or `None` if the call had not started.
    pub question: Option<String>,
    /// The roles that a sender needs in order to approve.
    pub roles: Vec<String>,
}

/// The stages of a call, in order. A call can skip the approval, and can be done at any stage.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    /// The call has been made, and has not been reviewed.
    Proposed,
    AwaitingApproval,
    /// The call may start when its turn comes.
    Allowed,
    /// The call has started. With `asking`, its tool waits for an approver.
    Running {
        asking: bool,
    },
    /// The call has its result, which is this message to the model.
    Done(Message),
}

impl State {
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Returns the run that is under way, which may be stopping.
    pub fn current_run(&self) -> Option<RunId> {
        self.run().map(|run| run.id)
    }

    /// Returns the run that is under way, unless it is stopping.
    pub fn active_run(&self) -> Option<RunId> {
        self.run().filter(|run| run.stopping.is_none()).map(|run| run.id)
    }

    /// Returns the current run, and then the queued ones.
    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.current_run().into_iter().chain(self.queue.iter().map(|queued| queued.run))
    }

    pub fn run_usage(&self) -> Option<Usage> {
        self.run().map(|run| run.usage)
    }

    pub fn progress(&self) -> RunProgress {
        self.run()
            .map(|run| RunProgress {
                spent: self.spent,
                compactions: run.compactions,
                malformed_calls: run.malformed_calls,
                must_compact: run.must_compact,
            })
            .unwrap_or_default()
    }

    pub fn active_agent(&self) -> Option<&str> {
        self.active_agent.as_deref()
    }

    /// Returns the agent that has the conversation from the next request on.
    pub fn next_agent(&self) -> Option<&str> {
        self.next_agent.as_deref()
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// Whether a new run can continue from one that failed or reached a limit.
    pub fn is_resumable(&self) -> bool {
        self.is_resumable && self.run.is_none()
    }

    /// Whether a tool holds state that would be lost if the session left memory.
    pub fn has_tool_state(&self) -> bool {
        self.stateful_tools.any_live()
    }

    /// Marks the open run and the queue as interrupted, with the sub-agents that the run waits for.
    ///
    /// A crash leaves no entry, so whoever loads a journal whose writer is gone must call this.
    pub fn interrupt(&mut self) {
        self.is_interrupted = self.run.is_some() || !self.queue.is_empty();

        for child in &mut self.children {
            let is_in_background = child.call.is_some_and(|call| self.background.is_running(call));
            if !is_in_background {
                child.state.interrupt();
            }
        }
    }

    /// Checks that every call outside the open batch has its result. This fails only for a state
    /// that was loaded from a damaged or edited journal.
    pub fn check(&self) -> Result<(), PairingError> {
        for messages in [self.history.transcript().as_slice(), self.history.view()] {
            if pairing::open_calls(messages)? != self.batch().len() {
                return Err(PairingError::MissingResult);
            }
        }

        for child in &self.children {
            child.state.check()?;
        }
        Ok(())
    }

    pub(in crate::machine) fn run(&self) -> Option<&Run> {
        self.run.as_deref()
    }

    pub(in crate::machine) fn stopping(&self) -> Option<&Stopping> {
        self.run()?.stopping.as_ref()
    }

    pub(in crate::machine) fn is_stopping(&self) -> bool {
        self.stopping().is_some()
    }

    /// Whether another agent takes the conversation over at the next request.
    pub(in crate::machine) fn is_handing_off(&self) -> bool {
        self.next_agent != self.active_agent
    }

    pub(in crate::machine) fn queue(&self) -> &VecDeque<QueuedPrompt> {
        &self.queue
    }

    pub(in crate::machine) fn batch(&self) -> &[PendingCall] {
        self.run().map_or(&[], |run| &run.batch)
    }

    pub(in crate::machine) fn running_calls(&self) -> impl Iterator<Item = &PendingCall> {
        self.batch().iter().filter(|pending| pending.is_running())
    }

    /// Returns the deferred calls, the calls of the batch, and then the nested calls. A deferred
    /// call comes first because its batch may still hold it, with its handle as its result.
    pub(in crate::machine) fn pending_calls(&self) -> impl Iterator<Item = &PendingCall> {
        let nested = self.nested.iter().map(|nested| &nested.pending);
        self.background.deferred_calls().chain(self.batch()).chain(nested)
    }

    /// Returns what a call waits for, unless its result has come.
    pub(in crate::machine) fn wait_of<'a>(&self, pending: &'a PendingCall) -> Option<&'a Wait> {
        let is_open = pending.is_running() && self.unchecked.get(pending.call.id).is_none();
        pending.wait.as_deref().filter(|_| is_open)
    }

    /// Whether a call waits for the user or for another session, which may take any time.
    pub(in crate::machine) fn awaits_answer(&self, pending: &PendingCall) -> bool {
        matches!(self.wait_of(pending), Some(Wait::Question(_) | Wait::Message { .. }))
            && !pending.is_cancelled
    }

    pub(in crate::machine) fn pending_call(&self, call: CallId) -> Option<&PendingCall> {
        self.pending_calls().find(|pending| pending.call.id == call)
    }

    pub(in crate::machine) fn pending_call_mut(
        &mut self,
        call: CallId,
    ) -> Option<&mut PendingCall> {
        let in_batch = self.run.as_mut().and_then(|run| run.call_mut(call));
        self.background.deferred_mut(call).or(in_batch).or(self.nested.pending_mut(call))
    }
}

impl Run {
    fn call_mut(&mut self, call: CallId) -> Option<&mut PendingCall> {
        self.batch.iter_mut().find(|pending| pending.call.id == call)
    }

    fn new(id: RunId) -> Self {
        Self {
            id,
            phase: Phase::RequestNeeded,
            batch: Vec::new(),
            fingerprints: None,
            unsent: Vec::new(),
            stopping: None,
            withdrawn: Vec::new(),
            time_limit: None,
            structured_output: None,
            usage: Usage::default(),
            failures: RepeatedFailures::default(),
            results: RepeatedResults::default(),
            rejected_answers: 0,
            last_rejection: None,
            compactions: 0,
            malformed_calls: 0,
            is_prompt_withheld: false,
            must_compact: false,
            only_compacts: false,
        }
    }
}

impl PendingCall {
    fn new(call: &ToolCall) -> Self {
        Self {
            call: call.clone(),
            nature: Nature::default(),
            stage: Stage::Proposed,
            modified_by: None,
            approval: Approval::NotGranted,
            expires: None,
            approval_details: None,
            footprint: None,
            wait: None,
            question: None,
            starts: 0,
            is_cancelled: false,
            awaits_hooks: false,
        }
    }

    /// Whether the call needs approval before it can start.
    pub fn is_awaiting_approval(&self) -> bool {
        self.stage == Stage::AwaitingApproval
    }

    /// Whether the call waits for a decision, either before it starts or on a question.
    pub fn is_asking(&self) -> bool {
        matches!(self.stage, Stage::AwaitingApproval | Stage::Running { asking: true })
    }

    /// Returns the question for whose answer the call's running tool waits.
    pub fn tool_question(&self) -> Option<&Question> {
        self.question.as_deref().filter(|_| self.is_running())
    }

    /// Whether the call waits for a decision, or its running tool for an answer.
    pub fn is_asking_anyone(&self) -> bool {
        self.is_asking() || self.tool_question().is_some()
    }

    /// Whether the call may start when its turn comes.
    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Allowed && !self.awaits_hooks
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done(_))
    }

    /// Whether the call waits for an approval whose time is up.
    pub fn has_expired(&self, now: Duration) -> bool {
        self.is_asking() && self.expires.is_some_and(|expires| expires <= now)
    }

    /// Whether the call has had a start, other than the current one, that a crash cut off.
    pub fn has_earlier_start(&self) -> bool {
        let current_starts = u32::from(self.is_running());
        self.starts > current_starts
    }

    fn result_message(&self) -> Option<&Message> {
        match &self.stage {
            Stage::Done(message) => Some(message),
            _ => None,
        }
    }
}
