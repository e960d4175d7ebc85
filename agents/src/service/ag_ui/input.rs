//! What a front end sends: AG-UI's `RunAgentInput`.
//!
//! The protocol asks that unknown fields be ignored. The doc comments on these types and their
//! fields appear in the OpenAPI document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::host::client_tool::ClientTool;

/// AG-UI's request for a run.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunAgentInput {
    /// Names the conversation among the caller's, in 1 to 4,096 bytes.
    pub thread_id: String,
    /// It is only sent back.
    pub run_id: String,
    /// Only new user messages, and the results that open calls of the front end's tools wait for,
    /// reach the agent.
    pub messages: Vec<Message>,
    /// The tools that the front end runs: up to 128, in 256 KiB.
    pub tools: Option<Vec<Tool>>,
    /// What the front end wants the model to know.
    pub context: Option<Vec<Context>>,
    /// The front end's state, which the model is shown.
    #[serde(default)]
    pub state: Value,
    /// The answers to interrupts.
    pub resume: Option<Vec<ResumeEntry>>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiMessage")]
pub struct Message {
    pub id: String,
    pub role: Role,
    /// Text, or a list of parts.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub content: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Why the front end's tool failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent_run_id: Option<String>,
    // These go back to the front end in a snapshot of its messages.
    #[serde(flatten)]
    pub other_fields: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "AgUiRole")]
pub enum Role {
    Developer,
    System,
    Assistant,
    User,
    Tool,
    Activity,
    Reasoning,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgUiTool")]
pub struct Tool {
    name: String,
    #[serde(default)]
    description: String,
    /// The JSON Schema of its arguments.
    parameters: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgUiContext")]
pub struct Context {
    pub description: String,
    pub value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResumeEntry {
    pub interrupt_id: String,
    pub status: ResumeStatus,
    /// The answer, which matches the interrupt's `responseSchema`.
    #[serde(default)]
    pub payload: Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResumeStatus {
    Resolved,
    Cancelled,
}

impl RunAgentInput {
    pub fn resume(&self) -> &[ResumeEntry] {
        self.resume.as_deref().unwrap_or_default()
    }

    /// Whether the request only reads the thread, as a page does that has just been opened.
    pub fn only_watches(&self) -> bool {
        let acts = |message: &Message| matches!(message.role, Role::User | Role::Tool);
        !self.messages.iter().any(acts) && self.resume().is_empty()
    }

    pub fn client_tools(&self) -> Vec<ClientTool> {
        let convert = |tool: &Tool| ClientTool {
            name: tool.name.clone(),
            description: tool.description.clone(),
            // In AG-UI, an empty schema means the same as none.
            parameters: tool.parameters.clone().filter(|schema| !schema.is_empty()),
        };
        self.tools.iter().flatten().map(convert).collect()
    }
}

impl Message {
    pub fn new(id: String, role: Role, subagent_run_id: Option<String>) -> Self {
        Self {
            id,
            role,
            content: Value::Null,
            tool_calls: None,
            tool_call_id: None,
            error: None,
            subagent_run_id,
            other_fields: Map::new(),
        }
    }

    /// Returns the ids of the calls that the message makes or answers.
    pub fn call_ids(&self) -> impl Iterator<Item = &str> {
        let made = self.tool_calls.iter().flatten().filter_map(|call| call["id"].as_str());
        made.chain(self.tool_call_id.as_deref())
    }
}
