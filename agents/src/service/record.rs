//! What the service keeps of a session in the store, beside its journal.

use haltable::store::SessionInfo;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub agent: String,
    pub title: Option<String>,
    pub metadata: Value,
    pub tools: Vec<ClientTool>,
}

/// A tool that the client itself runs.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientTool {
    #[schemars(regex(pattern = "^[A-Za-z0-9_-]{1,64}$"))]
    pub name: String,
    /// What the model is told that it does.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its arguments, which are an object. Without it, it takes none. A `$ref`
    /// must point into it, and must not be recursive.
    #[serde(alias = "input_schema", alias = "schema")]
    pub parameters: Option<Map<String, Value>>,
}

impl Record {
    /// `None` for another program's session.
    pub fn of(info: &SessionInfo) -> Option<Self> {
        info.user.as_ref().and_then(|_| Self::deserialize(&info.metadata["service"]).ok())
    }

    pub fn put_into(&self, info: SessionInfo) -> SessionInfo {
        info.metadata(json!({"service": self}))
    }
}

/// A name for the store that stands for this text, whatever its length.
pub(super) fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
