//! The agent loop as a pure state machine: no I/O, no clock, no randomness.
//!
//! [`decide`] turns one [`Input`] into entries and effects. Only [`State::apply`] changes the
//! state, so the journal alone is enough to rebuild it.

mod batch;
mod history;
mod recovery;
mod repeats;
mod run;
mod state;

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    approval::Decision,
    compaction::Compaction,
    entry::{Entry, Fact},
    id::{CallId, RunId},
    message::{Message, ToolCall},
    outcome::{CallResult, CancelReason, Outcome, RunStatus, Usage},
    policy::{Limits, Nature},
};
pub(crate) use history::History;
pub(crate) use state::{Progress, State};

/// Something that happened to the session.
#[derive(Debug)]
pub(crate) enum Input {
    Prompt {
        run: RunId,
        message: Message,
    },
    Steer(Message),
    /// The id is for a new run, if one is needed.
    Resume(RunId),
    /// The session is being closed while its run waits for approval.
    Suspend,
    /// The session has come back into memory. The id is for the entry.
    Reloaded(RunId),
    Import(RunId, Vec<Message>),
    /// Ends the current run with this status, once its work has stopped.
    Stop {
        status: RunStatus,
        text: String,
    },
    /// Cancels this run, or the current one.
    CancelRun(Option<RunId>),
    CancelCall(CallId),
    Answer {
        call: CallId,
        decision: Decision,
    },
    Replied(Replied),
    /// In place of a reply: the request is to be made again, with less.
    Compacted(Compaction, Usage),
    /// A running call has a question.
    Asked {
        call: CallId,
        question: String,
    },
    /// A call's work is over.
    CallEnded {
        call: CallId,
        result: CallResult,
    },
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

/// Something that the driver must do.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Send the transcript to the model. [`Input::Replied`] must follow.
    Request(RunId),
    /// Run the call. [`Input::CallEnded`] must follow.
    Start {
        run: RunId,
        call: ToolCall,
        nature: Nature,
        amended: bool,
    },
    /// Find someone to answer. [`Input::Answer`] may follow.
    Ask {
        call: ToolCall,
        question: Option<String>,
        expires_in: Option<Duration>,
    },
    /// Nobody need answer any longer. A running call that asked gets the decision.
    Settle {
        call: CallId,
        decision: Decision,
    },
    CancelCall(RunId, CallId),
    CancelRun(RunId, CancelReason),
    /// Give the run's caller its outcome.
    Finish(RunId, Outcome),
}

impl Effect {
    /// Whether this must not wait for the store, which may be slow or failing.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::CancelCall(..) | Self::CancelRun(..))
    }
}

/// What the machine needs to know of the agent.
pub(crate) trait Gate {
    fn limits(&self) -> &Limits;

    /// Validates a call and applies the rules. One that is `approved` is not asked about again.
    fn review(&self, call: &ToolCall, approved: bool) -> Review;

    /// What a model is told that answers in words, if a structured answer is wanted.
    fn reminder(&self) -> Option<&str>;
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
    let mut machine = Machine { state, gate, now, step: Step::default() };
    // An interrupted run is woken by whatever changes it, and by nothing else.
    let wakes = !matches!(input, Input::Suspend | Input::Reloaded(_));
    match input {
        Input::Prompt { run, message } => machine.prompt(run, message)?,
        Input::Resume(next) => machine.resume(next),
        Input::Suspend => machine.suspend(),
        Input::Reloaded(id) => machine.reloaded(id),
        Input::Import(id, messages) => machine.import(id, &messages)?,
        Input::Steer(message) => machine.steer(message)?,
        Input::Stop { status, text } => machine.stop(status, text),
        Input::CancelRun(run) => machine.cancel_run(run),
        Input::CancelCall(call) => machine.cancel_call(call)?,
        Input::Answer { call, decision } => machine.answer(call, decision)?,
        Input::Replied(replied) => machine.replied(replied),
        Input::Compacted(compaction, usage) => machine.compacted(compaction, usage),
        Input::Asked { call, question } => machine.asked(call, question)?,
        Input::CallEnded { call, result } => machine.call_ended(call, result),
    }
    if wakes
        && machine.state.is_dormant()
        && !(machine.step.entries.is_empty() && machine.step.effects.is_empty())
    {
        machine.wake();
    }
    if !machine.state.is_dormant() {
        machine.advance();
    }
    Ok(machine.step)
}

/// Ends the open run of a copy of a session, for which there is no agent.
pub(crate) fn abandon(state: &mut State) -> Vec<Entry> {
    struct NoAgent(Limits);

    impl Gate for NoAgent {
        fn limits(&self) -> &Limits {
            &self.0
        }

        fn review(&self, _: &ToolCall, _: bool) -> Review {
            Review::Deny(String::new())
        }

        fn reminder(&self) -> Option<&str> {
            None
        }
    }

    let mut machine = Machine {
        state,
        gate: &NoAgent(Limits::default()),
        now: Duration::ZERO,
        step: Step::default(),
    };
    machine.abandon();
    machine.step.entries
}

/// One decision in the making.
struct Machine<'a> {
    state: &'a mut State,
    gate: &'a dyn Gate,
    now: Duration,
    step: Step,
}

impl Machine<'_> {
    /// Records a fact about the current run.
    fn record(&mut self, fact: Fact) {
        if let Some(run) = self.state.current() {
            self.record_for(run, fact);
        }
    }

    fn record_for(&mut self, run: RunId, fact: Fact) {
        let entry = Entry::new(run, fact);
        self.state.apply(&entry);
        self.step.entries.push(entry);
    }

    fn effect(&mut self, effect: Effect) {
        self.step.effects.push(effect);
    }
}
