//! The sessions and steps of a scenario.

use std::time::Duration;

use serde_json::Value;

use crate::{
    protocol::{Command, Decision, SessionId},
    store::SessionInfo,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Scenario {
    pub sessions: Vec<SessionInfo>,
    /// The session that the next step is addressed to.
    current: Option<SessionId>,
    pub steps: Vec<(SessionId, Action)>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Send(Command),
    /// Answers a waiting call of the tool with this name.
    Answer(String, Answer),
    Wait(Duration),
}

#[derive(Clone, Debug)]
pub(super) enum Answer {
    Decision(Decision),
    Data(Value),
}

impl Scenario {
    pub fn switch_to(&mut self, info: SessionInfo) -> SessionId {
        let id = *self.current.insert(info.id);
        if self.sessions.iter().all(|known| known.id != id) {
            self.sessions.push(info);
        }
        id
    }

    pub fn push(&mut self, action: Action) {
        let session = self.current.unwrap_or_else(|| self.switch_to(SessionInfo::new()));
        self.steps.push((session, action));
    }
}
