//! What a front end is sent: the events of AG-UI 1.0 that the service uses.

use std::sync::Arc;

use haltable::{CallId, RunId};
use serde::Serialize;
use serde_json::{Value, json};

use super::input::{Message, Role};

pub const PROTOCOL_VERSION: &str = "1.0";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    #[serde(flatten)]
    pub kind: OutputKind,
    /// The run of the sub-agent that the event comes from or is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent_run_id: Option<RunId>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub enum OutputKind {
    RunStarted {
        thread_id: String,
        run_id: String,
        protocol_version: &'static str,
        metadata: Value,
    },
    RunFinished {
        thread_id: String,
        run_id: String,
        outcome: RunOutcome,
        #[serde(skip_serializing_if = "Value::is_null")]
        result: Value,
        #[serde(skip_serializing_if = "Value::is_null")]
        metadata: Value,
    },
    RunError {
        message: String,
        code: &'static str,
    },

    TextMessageStart {
        message_id: String,
        role: Role,
    },
    TextMessageContent {
        message_id: String,
        delta: String,
    },
    TextMessageEnd {
        message_id: String,
    },

    ReasoningStart {
        message_id: String,
    },
    ReasoningMessageStart {
        message_id: String,
        role: Role,
    },
    ReasoningMessageContent {
        message_id: String,
        delta: String,
    },
    ReasoningMessageEnd {
        message_id: String,
    },
    ReasoningEnd {
        message_id: String,
    },

    ToolCallStart {
        tool_call_id: CallId,
        tool_call_name: Arc<str>,
        parent_message_id: String,
    },
    ToolCallArgs {
        tool_call_id: CallId,
        delta: String,
    },
    ToolCallEnd {
        tool_call_id: CallId,
    },
    ToolCallResult {
        message_id: String,
        tool_call_id: CallId,
        content: Arc<str>,
        role: Role,
        metadata: Value,
    },

    SubagentStarted {
        name: Arc<str>,
        parent_tool_call_id: CallId,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_subagent_run_id: Option<RunId>,
    },
    SubagentFinished {
        outcome: SubagentOutcome,
    },
    SubagentError {
        message: String,
        code: String,
    },

    MessagesSnapshot {
        messages: Vec<Message>,
    },
    Custom {
        name: &'static str,
        value: Value,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum RunOutcome {
    Success {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pending_tool_call_ids: Vec<CallId>,
    },
    Interrupt {
        interrupts: Vec<Interrupt>,
    },
    Cancelled,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum SubagentOutcome {
    Success,
    Suspended { interrupt_ids: Vec<String> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Interrupt {
    pub id: String,
    pub reason: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<CallId>,
    pub response_schema: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent_run_id: Option<RunId>,
    pub metadata: Value,
}

impl OutputKind {
    pub fn warning(message: &str) -> Self {
        Self::Custom { name: "haltable.warning", value: json!({"message": message}) }
    }
}
