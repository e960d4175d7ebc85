//! The agent loop as a pure state machine: no I/O, no clock, no randomness.
//!
//! [`decide`] turns one [`Input`] into entries and effects. Only [`State::apply`] changes the
//! state, so the journal alone is enough to rebuild it.

mod background;
mod batch;
mod client;
mod history;
mod jobs;
mod open;
mod recovery;
mod remembered;
mod repeats;
mod run;
mod senders;
mod state;
mod team;
mod tree;

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    approval::Decision,
    compaction::Compaction,
    entry::{Entry, Fact, Receipt},
    id::{CallId, RunId, SessionId},
    message::{Message, ToolCall},
    outcome::{CallResult, CancelReason, Outcome, RunStatus, Usage},
    policy::{Limits, Nature},
    rule::Rule,
    sender::Sender,
};
pub(crate) use background::BACKGROUND_TOOL;
pub(crate) use history::History;
pub use open::{CallStage, OpenCall};
use remembered::Remembered;
pub(crate) use state::{Progress, State};
pub(crate) use tree::Target;

/// Something that happened to the session.
#[derive(Debug)]
pub(crate) enum Input {
    Prompt {
        run: RunId,
        message: Message,
    },
    Steer(RunId, Message),
    /// The id is for a new run, if one is needed.
    Resume(RunId),
    /// The session is being closed while its run waits for approval.
    Suspend,
    /// The session is ending, and its background calls with it.
    CancelJobs,
    /// The session has come back into memory. The id is for the entry.
    Reloaded(RunId),
    Import(RunId, Vec<Message>),
    /// Ends the run with this status, once its work has stopped.
    Stop {
        run: RunId,
        status: RunStatus,
        text: String,
    },
    /// Cancels this run, or the current one.
    CancelRun(Option<RunId>),
    CancelCall(CallId),
    Answer {
        call: CallId,
        decision: Decision,
        /// `None` is the host.
        by: Option<Sender>,
    },
    ClientResult(CallId, Result<Value, String>),
    /// The command that was just taken had an idempotency key. The id is for the entry.
    Received(RunId, Receipt),
    Replied(RunId, Replied),
    /// In place of a reply: the request is to be made again, with less.
    Compacted(RunId, Compaction, Usage),
    /// A running call has a question.
    Asked {
        call: CallId,
        question: String,
    },
    /// A running call, or a hook on its result, has raised a halt. Its end is still to come.
    Halted(CallId, String),
    /// A call's work is over.
    CallEnded {
        call: CallId,
        result: CallResult,
    },
}

impl Input {
    /// What it is about, which may be a sub-agent's.
    pub fn target(&self) -> Option<Target> {
        match self {
            Self::Steer(run, _)
            | Self::Stop { run, .. }
            | Self::CancelRun(Some(run))
            | Self::Replied(run, _)
            | Self::Compacted(run, ..) => Some(Target::Run(*run)),
            Self::CancelCall(call)
            | Self::Answer { call, .. }
            | Self::ClientResult(call, _)
            | Self::Halted(call, _)
            | Self::Asked { call, .. }
            | Self::CallEnded { call, .. } => Some(Target::Call(*call)),
            _ => None,
        }
    }
}

/// A model request that is over.
#[derive(Debug)]
pub(crate) struct Replied {
    pub message: Option<Message>,
    pub usage: Usage,
    /// The tokens of the request with its reply, or 0 if that is not whole.
    pub size: u64,
    pub end: ReplyEnd,
    pub screened: Vec<Screening>,
}

/// How a model request ended.
#[derive(Debug)]
pub(crate) enum ReplyEnd {
    Whole,
    /// The model's token limit cut the reply.
    Cut,
    Cancelled,
    Failed(String),
    /// A hook kept the request from being made.
    Vetoed {
        halts: bool,
        text: String,
    },
    /// A hook refused the reply.
    Refused(String),
    /// A hook halted the run on the reply.
    Halted(String),
}

/// What the hooks made of a call that they did not let pass as it was.
#[derive(Debug)]
pub(crate) struct Screening(pub CallId, pub Screened);

#[derive(Debug)]
pub(crate) enum Screened {
    Changed(Arc<Value>),
    Refused(String),
    Halted(String),
}

/// The agent that had taken over when a call was made. By the time that a background call is
/// carried out, another may have.
pub(crate) type InCharge = Option<Arc<str>>;

/// Something that the driver must do.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Send the transcript to the model. [`Input::Replied`] must follow.
    Request(RunId),
    /// Run the call. [`Input::CallEnded`] must follow.
    Start {
        run: RunId,
        agent: InCharge,
        call: ToolCall,
        nature: Nature,
        amended: bool,
    },
    /// Find someone to answer. [`Input::Answer`] may follow.
    Ask {
        run: RunId,
        call: ToolCall,
        question: Option<String>,
        expires_in: Option<Duration>,
    },
    /// A sub-agent starts or resumes this run, for a call of the run `above`.
    Begin {
        run: RunId,
        session: SessionId,
        above: RunId,
        agent: InCharge,
        background: bool,
        call: CallId,
        tool: Arc<str>,
    },
    /// Nobody need answer any longer. A running call that asked gets the decision.
    Settle {
        call: CallId,
        decision: Decision,
    },
    /// Answer `call` with what the background call `job` has put out, unless that ends within `time`.
    Watch {
        run: RunId,
        call: CallId,
        job: CallId,
        time: Duration,
    },
    /// End the client's call if it is cancelled, or not answered within `time`.
    AwaitClient {
        run: RunId,
        call: CallId,
        time: Duration,
    },
    CancelCall(RunId, CallId),
    CancelJob(CallId),
    CancelRun(RunId, CancelReason),
    /// Give the run's caller its outcome.
    Finish(RunId, Outcome),
}

impl Effect {
    /// Whether this must not wait for the store, which may be slow or failing.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self,
            Self::Begin { .. } | Self::CancelCall(..) | Self::CancelJob(_) | Self::CancelRun(..)
        )
    }
}

/// What the machine needs to know of the agent.
pub(crate) trait Gate {
    fn limits(&self) -> &Limits;

    /// Whether the quotas that it shares with other sessions allow another request.
    fn check_quotas(&self) -> Result<(), String> {
        Ok(())
    }

    /// Validates a call and applies the rules. One that is `approved` is not asked about again.
    fn review(&self, call: &ToolCall, approved: bool, remembered: &[Rule]) -> Review;

    /// The sub-agent that this tool stands for.
    fn member(&self, tool: &str) -> Option<&dyn Gate>;

    /// The agent of this name that the conversation can be handed to.
    fn successor(&self, name: Option<&str>) -> Option<&dyn Gate>;

    fn role(&self, tool: &str) -> Role;

    /// The roles that the approver of this call needs.
    fn roles(&self, call: &ToolCall) -> Vec<String>;

    /// What a model is told that answers in words, if a structured answer is wanted.
    fn reminder(&self) -> Option<&str>;
}

/// Who carries a call out: the tool's own code, the session's client, or the machine.
#[derive(PartialEq)]
pub(crate) enum Role {
    Tool,
    Client,
    SubAgent,
    Transfer(Option<Arc<str>>),
    Background,
}

/// What is to become of a call. Those that may run carry their mended arguments.
pub(crate) enum Review {
    Invalid(String),
    Allow(ToolCall, Nature),
    Ask(ToolCall, Nature),
    Deny(String),
    Halt(String),
    /// The call is the structured answer, or a faulty try at it.
    Answer(Result<Value, String>),
}

/// What one input led to.
#[derive(Debug, Default)]
pub(crate) struct Step {
    pub entries: Vec<Entry>,
    pub effects: Vec<Effect>,
}

/// Takes the session as far as this input allows. An input that is refused changes nothing.
/// `now` is the time since 1970.
pub(crate) fn decide(
    state: &mut State,
    gate: &dyn Gate,
    now: Duration,
    input: Input,
) -> Result<Step, String> {
    let mut machine = Machine::new(state, gate, now);
    // An interrupted run is woken by whatever changes it, and by nothing else.
    let wakes = !matches!(
        input,
        Input::Suspend | Input::Reloaded(_) | Input::Received(..) | Input::CancelJobs
    ) && !input.target().is_some_and(|target| machine.is_in_background(target));
    match input {
        Input::Answer { call, decision: Decision::ApproveAlways(pattern), by } => {
            machine.remember(call, pattern, by)?
        }
        input => machine.take(input)?,
    }
    if wakes
        && machine.state.is_dormant()
        && !(machine.step.entries.is_empty() && machine.step.effects.is_empty())
    {
        machine.wake();
    }
    if machine.state.is_dormant() {
        machine.advance_jobs();
    } else {
        machine.advance();
    }
    Ok(machine.step)
}

/// Ends the open run of a copy of a session, for which there is no agent.
pub(crate) fn abandon(state: &mut State, now: Duration) -> Vec<Entry> {
    let gate = &NoAgent::default();
    let mut machine = Machine::new(state, gate, now);
    machine.lose_jobs();
    machine.abandon();
    machine.step.entries
}

/// Stands in for an agent that is not there, so that its run can be ended.
#[derive(Default)]
struct NoAgent(Limits);

impl Gate for NoAgent {
    fn limits(&self) -> &Limits {
        &self.0
    }

    fn review(&self, _: &ToolCall, _: bool, _: &[Rule]) -> Review {
        Review::Deny("Its agent is no longer there.".into())
    }

    fn member(&self, _: &str) -> Option<&dyn Gate> {
        None
    }

    fn successor(&self, _: Option<&str>) -> Option<&dyn Gate> {
        None
    }

    fn role(&self, _: &str) -> Role {
        Role::Tool
    }

    fn roles(&self, _: &ToolCall) -> Vec<String> {
        Vec::new()
    }

    fn reminder(&self) -> Option<&str> {
        None
    }
}

/// One decision in the making.
struct Machine<'a> {
    state: &'a mut State,
    /// The session's own agent, which may have handed the conversation on.
    first: &'a dyn Gate,
    now: Duration,
    /// How the run ends, if an ancestor has spent a budget.
    exhausted: Option<Outcome>,
    /// The root's.
    remembered: Remembered,
    /// What ends now was cut off by a crash.
    recovering: bool,
    /// The root's.
    paused: bool,
    step: Step,
}

impl<'a> Machine<'a> {
    fn new(state: &'a mut State, first: &'a dyn Gate, now: Duration) -> Self {
        Self {
            remembered: state.remembered.clone(),
            paused: state.paused,
            state,
            first,
            now,
            exhausted: None,
            recovering: false,
            step: Step::default(),
        }
    }

    /// The agent in charge.
    fn gate(&self) -> &'a dyn Gate {
        self.first.successor(self.state.in_charge()).unwrap_or(self.first)
    }

    fn review(&self, call: &ToolCall, approved: bool) -> Review {
        self.gate().review(call, approved, self.remembered.rules())
    }

    /// Hands an input to the session that it is about: this one, or one below.
    fn take(&mut self, input: Input) -> Result<(), String> {
        if let Some(call) = input.target().and_then(|target| self.way_to(target)) {
            return self.in_child(call, |child| child.take(input)).unwrap_or(Ok(()));
        }
        match input {
            Input::Prompt { run, message } => self.prompt(run, message)?,
            Input::Resume(next) => self.resume(next),
            Input::Suspend => self.suspend(),
            Input::CancelJobs => self.cancel_jobs(true),
            Input::Reloaded(id) => self.reloaded(id),
            Input::Import(id, messages) => self.import(id, &messages)?,
            Input::CancelRun(run) => self.cancel_run(run),
            Input::CancelCall(call) => self.cancel_call(call)?,
            Input::Answer { call, decision, by: None } => self.answer(call, decision)?,
            Input::Answer { call, decision, by: Some(by) } => self.answer_as(call, decision, by)?,
            Input::ClientResult(call, result) => self.client_result(call, result)?,
            Input::Received(id, receipt) => self.received(id, receipt),
            Input::Asked { call, question } => self.asked(call, question)?,
            Input::Halted(call, text) if self.state.jobs.find(call).is_some() => {
                self.halt_from_background(text)
            }
            Input::Halted(_, text) => self.stop(RunStatus::Halted, text),
            Input::CallEnded { call, result } => self.call_ended(call, result),
            Input::Steer(run, _)
            | Input::Stop { run, .. }
            | Input::Replied(run, _)
            | Input::Compacted(run, ..)
                if self.state.current() != Some(run) =>
            {
                return Err(format!("run {run} is not under way; send the text as a prompt"));
            }
            Input::Steer(_, message) => self.steer(message)?,
            Input::Stop { status, text, .. } => self.stop(status, text),
            Input::Replied(_, replied) => self.replied(replied),
            Input::Compacted(_, compaction, usage) => self.compacted(compaction, usage),
        }
        Ok(())
    }

    /// Records a fact about the current run.
    fn record(&mut self, fact: Fact) {
        if let Some(run) = self.state.current() {
            self.record_for(run, fact);
        }
    }

    fn record_for(&mut self, run: RunId, fact: Fact) {
        let entry = self.entry(run, fact);
        self.state.apply(&entry);
        self.step.entries.push(entry);
    }

    fn entry(&self, run: RunId, fact: Fact) -> Entry {
        Entry::new(run, fact, self.now)
    }

    fn effect(&mut self, effect: Effect) {
        self.step.effects.push(effect);
    }
}
