//! The calls that wait for a step of the scenario.

use std::mem;

use super::process::Process;
use crate::{
    machine::{CallStage, OpenCall},
    protocol::{CallId, SessionId},
};

/// A call that waits for a person or a client.
pub(super) struct WaitingCall {
    pub session: SessionId,
    /// The model's call that this one is, or is nested in. A repeat keeps that id.
    pub outermost: CallId,
    pub open: OpenCall,
}

impl WaitingCall {
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let (this, that) = (&self.open, &other.open);
        (self.outermost, this.stage, &this.question)
            == (other.outermost, that.stage, &that.question)
            && (&this.call.tool, &this.call.arguments) == (&that.call.tool, &that.call.arguments)
    }

    pub fn wants_approval(&self) -> bool {
        self.open.stage == CallStage::Waiting
    }
}

pub(super) fn awaited(is_approval: bool) -> &'static str {
    if is_approval { "approval" } else { "an answer" }
}

/// Lists the waiting calls of sessions that are at rest.
pub(super) fn waiting_calls(process: &Process) -> Vec<WaitingCall> {
    let mut waiting = Vec::new();
    for session in &process.log.lock().sessions {
        collect_waiting(session.info.id, None, session.state.open_calls(), &mut waiting);
    }
    waiting
}

fn collect_waiting(
    session: SessionId,
    above: Option<CallId>,
    calls: Vec<OpenCall>,
    waiting: &mut Vec<WaitingCall>,
) {
    for mut open in calls {
        let outermost = above.filter(|_| open.nested).unwrap_or(open.call.id);
        let below = mem::take(&mut open.calls);
        // At rest, a call that is running and has made no calls is a client's.
        let is_clients = open.stage == CallStage::Running && below.is_empty();
        if is_clients || matches!(open.stage, CallStage::Waiting | CallStage::Question) {
            waiting.push(WaitingCall { session, outermost, open });
        }
        collect_waiting(session, Some(outermost), below, waiting);
    }
}
