//! Lists and fetches the prompts of the servers that have started.

use std::time::Duration;

use futures::future::join_all;
use haltable::model::Message;
use haltable_tools::mcp::{McpClient, McpPrompt};
use tokio::time::timeout;

use super::{McpServers, PromptArgument, ServerPrompt};
use crate::spec::error::ConfigError;

impl McpServers {
    /// Returns the prompts of each server, or why it has not listed them within `limit`.
    pub async fn prompts(&self, limit: Duration) -> Vec<Result<Vec<ServerPrompt>, ConfigError>> {
        let lists = self.clients.iter().map(|(entry, client)| list(&entry.name, client, limit));
        join_all(lists).await
    }

    /// Returns the messages of a prompt, filled in with these arguments by name.
    pub async fn get_prompt(
        &self,
        ServerPrompt { server, name, .. }: &ServerPrompt,
        arguments: Vec<(String, String)>,
    ) -> Result<Vec<Message>, ConfigError> {
        let Some((_, client)) = self.clients.iter().find(|(entry, _)| entry.name == *server) else {
            return Err(ConfigError::new(format!("there is no MCP server `{server}`")));
        };
        client.get_prompt(name, arguments).await.map_err(ConfigError::new)
    }
}

async fn list(
    server: &str,
    client: &McpClient,
    limit: Duration,
) -> Result<Vec<ServerPrompt>, ConfigError> {
    let prompts = timeout(limit, client.prompts()).await.map_err(|_| {
        ConfigError::new(format!("the MCP server `{server}` did not list any within {limit:?}"))
    })?;
    let prompts = prompts.map_err(ConfigError::new)?;
    Ok(prompts.into_iter().map(|prompt| convert(server, prompt)).collect())
}

fn convert(server: &str, prompt: McpPrompt) -> ServerPrompt {
    let arguments = prompt.arguments.into_iter();
    ServerPrompt {
        server: server.into(),
        name: prompt.name,
        description: prompt.description.unwrap_or_default(),
        arguments: arguments
            .map(|argument| PromptArgument { name: argument.name, is_required: argument.required })
            .collect(),
    }
}
