//! What the terminal and the JSON interface have in common.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    future::pending,
    path::Path,
};

use haltable::{
    CallId, Command, Decision, Event, EventKind, RunStatus, Runtime, Session, model::ToolCall,
};
use tokio::sync::watch;

use crate::{
    exit::Exit,
    stdio::{console::Console, signals::Signals},
    ui::{closing::Leftovers, edits::Edits},
};

pub const MESSAGE_TOOL: &str = "message_tool";
const NOBODY_TO_APPROVE: &str = "It needs approval, and there is nobody to ask.";
const NOBODY_TO_ANSWER: &str =
    "There is nobody to ask. Go on without the answer, or say what you need.";

/// How much of a session an interface serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Any number of runs, until stdin ends.
    Chat,
    /// The run that has been started, and any that an earlier process queued behind it. For
    /// `resume`, also the runs that are overdue.
    Run,
    /// The run of `haltable call`, of which only the requests for approval are shown.
    Call,
}

/// What happens to a request for approval, or to a question, when there is nobody to ask.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenUnattended {
    Deny,
    /// The call stays pending in the store, for a later process to ask about.
    Wait,
}

/// How an interface stopped showing its runs.
#[derive(Clone, Copy)]
pub enum Ending {
    /// A run finished with this status. Among several, it is one that did not complete.
    Finished(RunStatus),
    /// The interface saw no run finish.
    NoOutcome,
    /// A signal arrived and nobody read the remaining output.
    Abandoned(Exit),
}

impl Ending {
    /// Converts the result of [`Signals::run_or_abandon`].
    pub fn new(shown: Result<Option<RunStatus>, Exit>) -> Self {
        match shown {
            Ok(Some(status)) => Self::Finished(status),
            Ok(None) => Self::NoOutcome,
            Err(exit) => Self::Abandoned(exit),
        }
    }
}

/// The session that an interface shows, and the streams that it shows it on.
#[derive(Clone, Copy)]
pub struct UiContext<'a> {
    pub session: &'a Session,
    pub runtime: &'a Runtime,
    pub console: &'a Console,
    pub signals: &'a Signals,
    /// The folder in which the agent's tools work.
    pub root: &'a Path,
    pub edits: &'a Edits,
    pub mode: Mode,
    pub when_unattended: WhenUnattended,
    /// Why the sessions whose answers this one waits for cannot give them, whenever that is so.
    pub obstacle: &'a watch::Receiver<Option<String>>,
    /// Set when the interface closes the session.
    pub leftovers: &'a Cell<Leftovers>,
}

/// Waits for the next [obstacle](UiContext::obstacle). This function is cancel safe.
pub async fn next_obstacle(obstacle: &mut watch::Receiver<Option<String>>) -> String {
    while obstacle.changed().await.is_ok() {
        if let Some(text) = obstacle.borrow_and_update().clone() {
            return text;
        }
    }
    pending().await
}

/// Tracks the requests for approval and the questions that cannot be left pending when nobody is
/// there, because the call that asks would not outlast this process.
#[derive(Default)]
pub struct EphemeralRequests {
    /// The background calls, and the calls of their sub-agents.
    background: HashSet<CallId>,
    /// The calls that ask, each with what the model is told if it is denied.
    pending: HashMap<CallId, &'static str>,
}

impl EphemeralRequests {
    pub fn observe(&mut self, event: &Event, when_unattended: WhenUnattended) {
        let in_background = event.parent.is_some_and(|call| self.background.contains(&call));
        match &event.kind {
            EventKind::CallStarted { call, .. } if in_background || asks_for_background(call) => {
                self.background.insert(call.id);
            }
            EventKind::ApprovalRequested { call, question, .. }
                if in_background
                    || event.nested
                    || question.is_some()
                    || when_unattended == WhenUnattended::Deny =>
            {
                self.pending.insert(call.id, NOBODY_TO_APPROVE);
            }
            EventKind::QuestionAsked { call, running, .. }
                if in_background || *running || when_unattended == WhenUnattended::Deny =>
            {
                self.pending.insert(*call, NOBODY_TO_ANSWER);
            }
            EventKind::CallFinished { call, result, .. } => {
                self.pending.remove(&call.id);
                if in_background || !result.data["handle"].is_u64() {
                    self.background.remove(&call.id);
                }
            }
            EventKind::BackgroundFinished { call, .. } => {
                self.background.remove(call);
            }
            _ => {}
        }
    }

    /// Denies the pending calls. The session refuses the answer for a call that has been answered
    /// or cancelled meanwhile, which does no harm.
    pub fn deny_all(&mut self, session: &Session) {
        for (call, reason) in self.pending.drain() {
            drop(session.send(Command::answer(call, Decision::Deny(reason.into()))));
        }
    }
}

pub fn asks_for_background(call: &ToolCall) -> bool {
    ["background", "keep"].iter().any(|key| call.arguments[key] == true)
}
