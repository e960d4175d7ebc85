//! What the journal keeps of a request beside its messages, so that a replay can tell whether
//! today's agent would send the same one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What an agent puts into a request before the hooks see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Setup {
    /// The agent's own instructions.
    pub instructions: String,
    /// Whether the date follows the instructions. The date itself has an entry of its own.
    pub tells_date: bool,
    /// The paragraphs that quote the instructions of the tools' servers.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub server_instructions: String,
    pub tools: Vec<OfferedTool>,
    pub tool_choice: String,
    /// What the model could take. Only the offer of an agent with registries depends on that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    pub has_hooks: bool,
    /// The agent's limit on the duration of a call, in milliseconds.
    pub tool_timeout: u64,
}

/// A tool's name, with digests of the rest of its definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OfferedTool {
    pub name: String,
    pub description: u32,
    pub parameters: u32,
}

/// How much a model can be offered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// The context window, in tokens.
    pub window: usize,
    pub max_tools: usize,
}

/// A digest of each part of a request that the hooks have changed. What they wrote is not kept,
/// because a hook's change is for one request only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Edits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<u32>,
}

/// What a request that a model has answered was made of.
#[derive(Clone, Debug)]
pub(crate) struct SentRequest {
    /// The digest of the setup.
    pub digest: u32,
    /// This is `None` if the journal has the setup already.
    pub setup: Option<Arc<Setup>>,
    pub edits: Edits,
}
