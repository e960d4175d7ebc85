//! What the commands need to know of a session beyond its handle.

use futures::future::LocalBoxFuture;
use haltable_agents::__private::McpServers;
use haltable_tools::skill::Skills;

use crate::exit::CliError;

/// What a chat needs from the command that has opened its session.
pub trait ChatHost {
    /// Returns the name of the model that answers the next prompt.
    fn model(&self) -> String;

    fn switch_model<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<(), CliError>>;

    /// Returns the MCP servers, whose prompts are commands.
    fn servers(&self) -> &McpServers;

    /// Returns the lead's skills, which are commands too.
    fn skills(&self) -> Skills;

    /// Lists the latest of the other stored sessions, those of this root first.
    fn stored_chats(&self) -> LocalBoxFuture<'_, Result<Vec<StoredChat>, CliError>>;

    /// Fails unless the chat can switch to the stored session with this name or id.
    fn check_stored<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Result<(), CliError>>;
}

pub struct StoredChat {
    /// The session's name or id.
    pub key: String,
    pub description: String,
}
