//! Lets the host list a server's prompts, and fetch their messages.

use haltable::model::{Message, Part, Role};
use rmcp::model::{GetPromptRequest, GetPromptRequestParams};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{McpClient, content::Content, error::ServerError, listing::List, request};
use crate::mcp::McpError;

/// A template for messages, which a server offers for the user to choose.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct McpPrompt {
    /// The server's name for it.
    pub name: String,
    /// What it is for, in the server's words.
    pub description: Option<String>,
    /// The texts that fill it in.
    #[serde(default, deserialize_with = "or_default")]
    pub arguments: Vec<McpPromptArgument>,
}

/// An argument of an [`McpPrompt`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct McpPromptArgument {
    /// The argument's name.
    pub name: String,
    /// What it means, in the server's words.
    pub description: Option<String>,
    /// Whether it must be given.
    #[serde(default, deserialize_with = "or_default")]
    pub required: bool,
}

/// Prompts. These methods fail on a client that gives each user a server of their own.
impl McpClient {
    /// Lists the server's prompts. The list is empty if the server does not have the feature.
    pub async fn prompts(&self) -> Result<Vec<McpPrompt>, McpError> {
        self.server.list_as(List::Prompts).await
    }

    /// Returns the messages of a prompt, filled in with these arguments by name.
    ///
    /// ```
    /// use haltable::Session;
    /// use haltable_tools::mcp::McpClient;
    ///
    /// async fn review(git: &McpClient, session: &Session) -> Result<(), Box<dyn std::error::Error>> {
    ///     for message in git.get_prompt("review", [("branch", "main")]).await? {
    ///         println!("{}", session.run(message).await?.text);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn get_prompt(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Vec<Message>, McpError> {
        let mut params = GetPromptRequestParams::new(name);
        let arguments = arguments.into_iter();
        params.arguments =
            Some(arguments.map(|(name, text)| (name.into(), Value::String(text.into()))).collect());

        let request = GetPromptRequest::new(params).into();
        let result = request::send_for_host(&self.server, request).await?;
        let messages = result["messages"].as_array().ok_or_else(|| {
            let phrase = "answered the request for a prompt with something else";
            self.server.error(ServerError::new(phrase))
        })?;
        Ok(messages.iter().map(to_message).collect())
    }
}

fn to_message(message: &Value) -> Message {
    let mut content = Content::default();
    content.add_block(&message["content"]);

    let role = if message["role"] == "assistant" { Role::Assistant } else { Role::User };
    let texts = content.lines.into_iter().map(Part::Text);
    let parts: Vec<_> = texts.chain(content.images.into_iter().map(Part::Image)).collect();
    Message::new(role, parts)
}

/// Reads null as the default.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
