//! The messages that a session's actor receives, and the address to which they are sent.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    driver::{BudgetVerdict, WriteResult},
    event_bus::{EventBus, Events},
    turn::TurnReport,
};
use crate::{
    context::{CancelScope, Extensions},
    error::Error,
    hook::Veto,
    journal::{Delivery, Envelope, EnvelopeKey},
    machine::{Input, NewWait, OpenCall, Plan},
    model::DynModel,
    pipeline::NestedRequest,
    protocol::{
        CallId, CallResult, Charge, Command, Decision, Message, Outcome, Question, RequestId,
        RunId, Schedule, Sender, SessionId, SessionStatus, Undo, Undone, Usage,
    },
};

/// The way back to a running tool that has asked the user.
pub(super) struct AnswerTx {
    /// It takes the data, or the reason for declining.
    pub sender: oneshot::Sender<Result<Value, String>>,
    /// Whether the call has withdrawn an earlier question, whose answer may still be on its way.
    pub follows_withdrawal: bool,
}

/// A message to a session, from a handle, from its runtime or from one of its own tasks.
pub(super) enum SessionMsg {
    FromHandle(HandleMsg),
    /// A handle or the last subscriber has been dropped, or the session has been cancelled.
    CheckShutdown,
    /// The session has been idle for long enough to be unloaded.
    IdleTimeout,
    /// It is time to check whether a store that has failed works again.
    RetryStore,
    /// The runtime is draining. The sender is dropped once no request or call is in progress.
    Drain(oneshot::Sender<()>),

    /// An input that goes to the state machine as it is.
    Input(Input),
    /// The hooks have seen the prompt or steer that would start this run.
    PromptChecked(RunId, Result<Message, Veto>),
    /// The tool of the running call `parent` makes a call.
    NestedCall {
        parent: CallId,
        request: Box<NestedRequest>,
    },
    /// The tool of a running call wants to make a model request.
    ToolRequest {
        id: RequestId,
        call: CallId,
        admission: oneshot::Sender<Result<(), String>>,
    },
    /// A tool's model request is over.
    ToolRequestEnded {
        id: RequestId,
        call: CallId,
        charge: Option<Charge>,
    },
    /// A call's task has finished.
    CallFinished {
        call: CallId,
        result: CallResult,
        /// Identifies the task, so that a stale result can be recognised.
        cancel_scope: CancelScope,
    },
    /// A call's task has finished, and has left the call to wait for an answer.
    CallWaits {
        call: CallId,
        wait: NewWait,
        cancel_scope: CancelScope,
    },
    /// A model turn of this run has finished.
    TurnFinished(RunId, TurnReport),
    /// The budgets have been checked for the next wake-up. There is no verdict if the store failed.
    BudgetsChecked(Option<BudgetVerdict>),
    /// An attempt to deliver an envelope to this session is over. It has failed if there is no
    /// report.
    DeliveryEnded(SessionId, EnvelopeKey, Option<Delivery>),
    /// A running call asks for approval.
    QuestionAsked {
        call: CallId,
        question: String,
        roles: Vec<String>,
        answer: oneshot::Sender<Decision>,
    },
    /// A running call asks the user.
    ToolAsksUser {
        call: CallId,
        question: Box<Question>,
        answer: AnswerTx,
    },
    /// An approver has decided.
    ApproverDecided {
        call: CallId,
        decision: Decision,
        /// The decision is stale if this token has been cancelled.
        cancel_token: CancellationToken,
    },
    /// The store has answered a write to the journal.
    WriteFinished(WriteResult),
}

/// A request from a [`Session`](super::Session) handle or from a tool, with the channel for its reply.
pub(super) enum HandleMsg {
    /// A prompt from a [`Run`](super::Run), which shares the cancel scope and awaits the outcome.
    Run {
        run: RunId,
        prompt: Message,
        cancel_scope: CancelScope,
        values: Extensions,
        waiter: ReplyTx<Outcome>,
    },
    Command {
        command: Command,
        /// Who sent the command, or `None` for the host.
        sender: Option<Box<Sender>>,
        /// The values for the run that the command starts or resumes.
        values: Extensions,
        reply: ReplyTx<Option<RunId>>,
    },
    Resume(Extensions, ReplyTx<Option<RunParts>>),
    Compact(Extensions, ReplyTx<RunParts>),
    Import(Vec<Message>, ReplyTx<()>),
    Undo(Undo, ReplyTx<Undone>),
    SetModel(DynModel, ReplyTx<()>),
    Transcript(ReplyTx<Arc<Vec<Message>>>),
    Status(ReplyTx<SessionStatus>),
    Usage(ReplyTx<Usage>),
    ActiveAgent(ReplyTx<Option<String>>),
    OpenCalls(ReplyTx<Vec<OpenCall>>),
    Preview(CallId, ReplyTx<Option<Preview>>),
    Wait(StatusWaiter),
    Schedules(ReplyTx<Vec<Schedule>>),
    /// The tool of a running call sets something up. The reply has the schedule, if it adds one.
    Plan(CallId, Box<Plan>, ReplyTx<Option<Schedule>>),
    /// Another session has sent this envelope.
    Deliver(Box<Envelope>, ReplyTx<Delivery>),
    /// The session may be due, or may have a run that was interrupted.
    Wake(ReplyTx<()>),
}

pub(super) type ReplyTx<T> = oneshot::Sender<Result<T, Error>>;

/// Makes a call's preview, outside the session's actor.
pub(super) type Preview = BoxFuture<'static, Option<String>>;

/// A caller that waits for the session to stop working.
pub(super) struct StatusWaiter {
    pub until: WaitUntil,
    pub reply: ReplyTx<SessionStatus>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitUntil {
    /// No work is in progress, though a run may be waiting for approval or an answer.
    Settled,
    /// No run is in progress, queued or waiting.
    Idle,
}

/// The parts from which a [`Run`](super::Run) handle is assembled.
pub(super) struct RunParts {
    pub id: RunId,
    pub cancel_scope: CancelScope,
    pub events: Events,
    pub outcome: oneshot::Receiver<Result<Outcome, Error>>,
}

impl HandleMsg {
    /// Replies with an error, without carrying the request out.
    pub fn reject(self, error: Error, event_bus: &EventBus) {
        match self {
            Self::Run { run, waiter, .. } => {
                event_bus.end_run(run);
                let _ = waiter.send(Err(error));
            }
            Self::Command { reply, .. } => _ = reply.send(Err(error)),
            Self::Resume(_, reply) => _ = reply.send(Err(error)),
            Self::Import(_, reply) | Self::SetModel(_, reply) | Self::Wake(reply) => {
                _ = reply.send(Err(error))
            }
            Self::Compact(_, reply) => _ = reply.send(Err(error)),
            Self::Usage(reply) => _ = reply.send(Err(error)),
            Self::Undo(_, reply) => _ = reply.send(Err(error)),
            Self::Schedules(reply) => _ = reply.send(Err(error)),
            Self::Plan(_, _, reply) => _ = reply.send(Err(error)),
            Self::Deliver(_, reply) => _ = reply.send(Err(error)),
            Self::Transcript(reply) => _ = reply.send(Err(error)),
            Self::Status(reply) => _ = reply.send(Err(error)),
            Self::ActiveAgent(reply) => _ = reply.send(Err(error)),
            Self::Preview(_, reply) => _ = reply.send(Err(error)),
            Self::OpenCalls(reply) => _ = reply.send(Err(error)),
            Self::Wait(waiter) => _ = waiter.reply.send(Err(error)),
        }
    }
}

/// Receives a session's messages. It lets the driver reach the actor without depending on it.
pub(super) trait Recipient: Send + Sync {
    fn send(self: Arc<Self>, message: SessionMsg);
}

/// The address through which a session's own tasks report back to it.
///
/// It is a strong reference, so a session that has no handle left lives until its tasks finish.
#[derive(Clone)]
pub(super) struct SessionAddr {
    recipient: Option<Arc<dyn Recipient>>,
}

impl SessionAddr {
    pub fn new(session: &Weak<dyn Recipient>) -> Self {
        Self { recipient: session.upgrade() }
    }

    pub fn send(&self, message: SessionMsg) {
        if let Some(recipient) = self.recipient.clone() {
            recipient.send(message);
        }
    }
}
