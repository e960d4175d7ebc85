//! What the service stores about a session, in the session's metadata beside its journal.

use haltable::store::SessionInfo;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client_tool::ClientTool;

#[derive(Serialize, Deserialize)]
pub struct SessionMeta {
    /// The name under which the session's agent is registered.
    pub agent: String,
    /// The title that the user has given, or in format 1 the start of the first prompt.
    pub title: Option<String>,
    /// The client's own data, which the service does not interpret.
    pub metadata: Value,
    pub tools: Vec<ClientTool>,
    /// Whether the client declares its tools anew with each request, as one of AG-UI does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tools_vary: bool,
}

impl SessionMeta {
    pub fn new(agent: impl Into<String>, metadata: Value) -> Self {
        Self { agent: agent.into(), title: None, metadata, tools: Vec::new(), tools_vary: false }
    }

    /// Returns `None` for a session that another program has put into the same store.
    pub fn read(info: &SessionInfo) -> Option<Self> {
        info.user.as_ref()?;
        Self::deserialize(&info.metadata["service"]).ok()
    }

    pub fn write_into(&self, info: SessionInfo) -> SessionInfo {
        info.agent(&self.agent).metadata(json!({"service": self}))
    }
}
