//! Takes the place of `clients.rs` in a build without MCP, and refuses every server.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use haltable::{model::Message, tool::Registry};
use serde_json::Value;

use super::{ServerEntry, ServerPrompt, ServerTools, Sharing, TeamUser};
use crate::{catalog::needs_all_tools, spec::error::ConfigError};

/// A set of servers that is always empty.
#[derive(Clone, Default)]
pub struct McpServers {}

impl McpServers {
    pub(crate) fn check_syntax(_: &Value) -> Result<(), ConfigError> {
        Err(needs_all_tools("MCP"))
    }

    pub(crate) fn check_restrictions(_: &Value) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Returns no paths, since no entry runs anything.
    pub fn paths(_: &Value) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Fails unless there are no entries.
    pub async fn connect(entries: Vec<ServerEntry>, _: Sharing<'_>) -> Result<Self, ConfigError> {
        if entries.is_empty() { Ok(Self {}) } else { Err(needs_all_tools("MCP")) }
    }

    /// Returns no warnings.
    pub fn warnings(&self) -> &[String] {
        &[]
    }

    pub(crate) fn tools(&self, _: &ServerEntry, _: Option<TeamUser<'_>>) -> Option<ServerTools> {
        None
    }

    pub(crate) fn own_tools(&self, _: &ServerEntry, _: &str, _: &Path) -> Option<Registry> {
        None
    }

    /// Returns no lists.
    pub async fn prompts(&self, _: Duration) -> Vec<Result<Vec<ServerPrompt>, ConfigError>> {
        Vec::new()
    }

    /// Fails, since there is no server to have a prompt.
    pub async fn get_prompt(
        &self,
        _: &ServerPrompt,
        _: Vec<(String, String)>,
    ) -> Result<Vec<Message>, ConfigError> {
        Err(needs_all_tools("MCP"))
    }

    pub(crate) async fn close(&self) {}
}
