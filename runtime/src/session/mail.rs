//! What the session actor is sent.

use std::sync::Arc;

use tokio::sync::oneshot::Sender;
use tokio_util::sync::CancellationToken;

use super::journal::Written;
use crate::{
    approval::Decision,
    command::Command,
    context::Stop,
    error::Error,
    id::{CallId, RunId},
    machine::Input,
    message::Message,
    model::DynModel,
    outcome::Outcome,
};

pub(super) enum Mail {
    /// A prompt from a `Run`, which holds its token and awaits its outcome.
    Run {
        run: RunId,
        prompt: Message,
        stop: Stop,
        waiter: Waiter,
    },
    Command(Command, Option<Sender<Result<Option<RunId>, Error>>>),
    SetModel(DynModel),
    Transcript(Sender<Arc<Vec<Message>>>),
    /// The sender is dropped when no run is left.
    WhenIdle(Sender<()>),
    /// Stop when no run is left.
    Close,

    Input(Input),
    /// A turn at the model is over. The error is for the caller, if the turn fails the run.
    Replied(Input, Option<Error>),
    OutOfTime(RunId, String),
    Asked {
        call: CallId,
        question: String,
        answer: Sender<Decision>,
    },
    /// An approver's answer. It is stale if the ticket has been cancelled.
    Decided {
        call: CallId,
        decision: Decision,
        ticket: CancellationToken,
    },
    Written(Written),
}

pub(super) type Waiter = Sender<Result<Outcome, Error>>;

/// The address of a session actor.
#[derive(Clone)]
pub(super) struct Mailbox(Arc<dyn Fn(Mail) + Send + Sync>);

impl Mailbox {
    pub fn new(deliver: impl Fn(Mail) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Never waits. Mail to a session that has ended is dropped, and with it any sender in it.
    pub fn send(&self, mail: Mail) {
        (self.0)(mail);
    }
}
