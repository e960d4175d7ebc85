//! Questions about a session as a whole: its status, its open calls, and whether work is in flight.

use std::mem;

use serde::Serialize;
use serde_json::Value;

use super::{BackgroundCall, Child, PendingCall, Phase, Stage, State};
use crate::{
    journal::Wait,
    machine::{AgentView, ToolRoute},
    policy::RememberedApproval,
    protocol::{CallId, RunId, SessionStatus, ToolCall, display_by_name},
};

/// A call that has no result yet, or whose work goes on in the background.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct OpenCall {
    /// The call.
    #[serde(flatten)]
    pub call: ToolCall,
    /// The run that made it.
    pub run: RunId,
    /// How far it has got.
    pub stage: CallStage,
    /// What it asks its approver in mid-call, or what it asks the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// The answers that the user can choose from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// The JSON Schema that the user's answer must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// The number of the question, if its tool is running and may ask again. An answer repeats it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    /// The session whose answer it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Whether it is a call of a client's tool that waits for the client's result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client: bool,
    /// Whether it waits for its approval in the background, while the agent goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
    /// The roles that its approver needs.
    pub roles: Vec<String>,
    /// What an approval with `always` and no pattern would allow, if the call waits for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub always: Option<String>,
    /// When its approval expires, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
    /// Whether a tool has made it, and not a model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nested: bool,
    /// The open calls of the sub-agent that works on it, or those that its tool has made.
    pub calls: Vec<OpenCall>,
}

/// How far an [`OpenCall`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStage {
    /// It waits for an approval, before its start or in mid-call.
    Waiting,
    /// It waits for its turn.
    Queued,
    /// It has started.
    Running,
    /// It has given its handle, and its work goes on.
    Background,
    /// It waits for the user's answer to its question.
    Question,
    /// It waits for another session's answer to its message.
    Message,
}

display_by_name!(CallStage);

impl OpenCall {
    /// Flattens trees of calls, level by level, and keeps the calls that are at this stage.
    pub(crate) fn at_stage(mut calls: Vec<Self>, stage: CallStage) -> Vec<Self> {
        let mut index = 0;
        while let Some(call) = calls.get_mut(index) {
            let nested = mem::take(&mut call.calls);
            calls.extend(nested);
            index += 1;
        }

        calls.retain(|call| call.stage == stage);
        calls
    }
}

impl State {
    /// Returns the status that the session reports to its callers.
    pub fn status(&self) -> SessionStatus {
        if self.is_waiting() {
            SessionStatus::Waiting
        } else if self.is_interrupted() || self.is_resumable() {
            SessionStatus::Interrupted
        } else if self.run.is_some() || self.transactions.is_rolling_back() {
            SessionStatus::Running
        } else {
            SessionStatus::Idle
        }
    }

    /// Whether a tool's transaction is being rolled back.
    pub fn is_rolling_back(&self) -> bool {
        self.transactions.is_rolling_back()
    }

    /// Returns the status under which the store lists the session, so that unfinished runs and
    /// pending approvals can be found without replaying journals.
    pub fn listed_status(&self) -> SessionStatus {
        if self.is_asking() {
            SessionStatus::Waiting
        } else if self.runs().next().is_some()
            || self.background.can_go_on()
            || self.background.running().any(BackgroundCall::is_expected)
        {
            SessionStatus::Running
        } else {
            SessionStatus::Idle
        }
    }

    /// Whether the session has no run at work, or has asked for a decision or an answer.
    pub fn waits_for_person(&self) -> bool {
        self.status() != SessionStatus::Running || self.is_asking()
    }

    /// Whether a call of this session or of any descendant waits for a decision or an answer.
    fn is_asking(&self) -> bool {
        self.pending_calls()
            .any(|pending| pending.is_asking_anyone() || self.awaits_answer(pending))
            || self.children.iter().any(|child| child.state.is_asking())
    }

    /// Returns the running background calls, and then the batch's calls that have no result yet.
    pub fn open_calls(&self) -> Vec<OpenCall> {
        let in_background = self.background.running().filter_map(|background| {
            match background.pending().filter(|_| !background.has_started()) {
                Some(pending) => {
                    let open = self.open_pending_call(pending, background.run)?;
                    Some(OpenCall { background: true, ..open })
                }
                None => {
                    Some(self.open_call(&background.call, background.run, CallStage::Background))
                }
            }
        });
        let in_batch = self
            .batch()
            .iter()
            .filter_map(|pending| self.open_pending_call(pending, self.current_run()?));
        in_background.chain(in_batch).collect()
    }

    /// Returns the calls whose work has started and not ended, at any depth.
    pub fn running_call_ids(&self) -> Vec<CallId> {
        let mut open = self.open_calls();
        let mut ids = Vec::new();
        while let Some(call) = open.pop() {
            let asks_midway = (call.stage == CallStage::Waiting && call.question.is_some())
                || self.has_tool_question(call.call.id);
            if asks_midway || matches!(call.stage, CallStage::Running | CallStage::Background) {
                ids.push(call.call.id);
            }
            open.extend(call.calls);
        }
        ids
    }

    fn open_pending_call(&self, pending: &PendingCall, run: RunId) -> Option<OpenCall> {
        let stage = match pending.stage {
            Stage::Proposed | Stage::Allowed => CallStage::Queued,
            Stage::AwaitingApproval | Stage::Running { asking: true } => CallStage::Waiting,
            Stage::Running { asking: false } => CallStage::Running,
            Stage::Done(_) => return None,
        };
        let mut open = self.open_call(&pending.call, run, stage);

        match (self.wait_of(pending), pending.tool_question()) {
            _ if pending.is_cancelled => {}
            (Some(Wait::Question(question)), _) | (_, Some(question)) => {
                open.stage = CallStage::Question;
                open.question = Some(question.text.clone());
                open.choices = question.choices.clone();
                open.schema = question.schema.clone();
                open.number = question.number;
            }
            (Some(Wait::Message { to }), None) => {
                open.stage = CallStage::Message;
                open.to = Some(to.clone());
            }
            (Some(Wait::Client { .. }), None) => open.client = true,
            (None, None) => {}
        }
        if pending.is_asking()
            && let Some(details) = &pending.approval_details
        {
            open.question = details.question.clone();
            open.roles = details.roles.clone();
            open.always = Some(RememberedApproval::describe(&pending.call));
        }
        if pending.is_awaiting_approval()
            && let Some(expires) = pending.expires
        {
            open.expires = Some(expires.as_millis().try_into().unwrap_or(u64::MAX));
        }
        Some(open)
    }

    fn open_call(&self, call: &ToolCall, run: RunId, stage: CallStage) -> OpenCall {
        let nested_calls = self.nested.made_by(call.id).filter_map(|nested| {
            Some(OpenCall { nested: true, ..self.open_pending_call(&nested.pending, run)? })
        });
        let calls = match self.child(call.id) {
            Some(child) => child.state.open_calls(),
            None => nested_calls.collect(),
        };

        OpenCall {
            call: call.clone(),
            run,
            stage,
            question: None,
            choices: Vec::new(),
            schema: None,
            number: None,
            to: None,
            client: false,
            background: false,
            roles: Vec::new(),
            always: None,
            expires: None,
            nested: false,
            calls,
        }
    }

    /// Whether this process has a request or a call in flight that will end by itself. A call that
    /// waits for a person, a client or a session does not count, nor does one that is kept alive.
    pub fn is_busy(&self, initial_agent: &dyn AgentView) -> bool {
        if self.is_interrupted() {
            return false;
        }

        let agent = initial_agent.handoff_target_or_self(self.active_agent());
        let has_nested_question = |call| {
            let mut asking = self.nested.iter().filter(|nested| nested.pending.is_asking_anyone());
            asking.any(|nested| self.nested.outermost(nested.parent) == call)
        };
        let is_tool_busy = |pending: &PendingCall| {
            !pending.is_asking_anyone()
                && pending.wait.is_none()
                && !has_nested_question(pending.call.id)
                && agent.route(&pending.call.tool) == ToolRoute::Tool
                && !self.is_delegated(pending.call.id)
        };
        let is_child_busy = |child: &Child| {
            let parent = initial_agent.handoff_target_or_self(child.parent_agent.as_deref());
            child.state.is_busy(parent.sub_agent(&child.tool).unwrap_or(initial_agent))
        };

        self.run().is_some_and(|run| run.phase == Phase::Requesting)
            || self.running_calls().any(is_tool_busy)
            || self.unchecked.any_being_checked()
            || self
                .background
                .live()
                .filter(|background| background.has_started() && !background.keep_alive)
                .any(|background| !self.is_delegated(background.call.id))
            || self.children.iter().any(is_child_busy)
    }
}
