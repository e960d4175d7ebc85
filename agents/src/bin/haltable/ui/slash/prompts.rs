//! The prompts of MCP servers, each of which is the command `/SERVER:PROMPT` in a chat.

use std::time::Duration;

use haltable::{
    Image,
    model::{Message, Role},
};
use haltable_agents::__private::{McpServers, ServerPrompt};

use super::{
    ChatHost, skills,
    table::{Action, Definition, HELP_COLUMNS, SlashCommands},
};
use crate::{exit::CliError, stdio::escape::one_line, ui::format};

/// How long a server may hold the chat up to list its prompts.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns all commands, with the skills and the servers' prompts as they are now, and a warning for
/// each server that has not listed its prompts.
pub async fn load(host: &dyn ChatHost) -> (SlashCommands, Vec<String>) {
    let (mut commands, mut warnings) = (SlashCommands::built_in(), Vec::new());
    commands.0.extend(host.skills().iter().map(skills::define));
    for list in host.servers().prompts(LIST_TIMEOUT).await {
        match list {
            Ok(prompts) => commands.0.extend(prompts.into_iter().map(define)),
            Err(error) => warnings.push(format!("No prompts: {}.", error.message)),
        }
    }
    (commands, warnings)
}

/// Fetches the text and the images of a prompt, with the arguments in `line`.
pub async fn fetch(
    servers: &McpServers,
    prompt: &ServerPrompt,
    line: &str,
) -> Result<(String, Vec<Image>), CliError> {
    let arguments = parse_arguments(prompt, line)
        .map_err(|cause| CliError::usage(format!("{cause}; write {}", usage(prompt))))?;
    let messages = servers.get_prompt(prompt, arguments).await?;
    Ok((join_messages(&messages), messages.iter().flat_map(Message::images).cloned().collect()))
}

fn define(prompt: ServerPrompt) -> Definition {
    let help = format::excerpt(&prompt.description, HELP_COLUMNS);
    Definition { usage: usage(&prompt), help, action: Action::Prompt(prompt) }
}

fn usage(prompt: &ServerPrompt) -> String {
    let word = |name: &str| one_line(&name.replace(char::is_whitespace, "_"));
    let mut usage = format!("/{}:{}", word(&prompt.server), word(&prompt.name));
    for argument in &prompt.arguments {
        let name = word(&argument.name);
        usage += &if argument.is_required { format!(" {name}") } else { format!(" [{name}]") };
    }
    usage
}

/// Reads values in the order of the arguments, or as `NAME=VALUE`. The last argument to get a value
/// takes the rest of the line.
fn parse_arguments(prompt: &ServerPrompt, line: &str) -> Result<Vec<(String, String)>, String> {
    let mut open: Vec<_> = prompt.arguments.iter().collect();
    let mut values = Vec::new();
    let mut rest = line.trim();

    while !rest.is_empty() {
        if open.is_empty() {
            return Err("there are too many arguments".into());
        }
        let named = open.iter().enumerate().find_map(|(index, argument)| {
            Some((index, rest.strip_prefix(&argument.name)?.strip_prefix('=')?))
        });
        let (index, text) = named.unwrap_or((0, rest));
        let argument = open.remove(index);

        let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''));
        let quoted = quote.and_then(|quote| text[1..].split_once(quote));
        let (value, after) = match quoted {
            Some((value, after)) if after.is_empty() || !open.is_empty() => (value, after),
            _ if open.is_empty() => (text, ""),
            _ if quote.is_some() => return Err("a quote is not closed".into()),
            _ => text.split_once(char::is_whitespace).unwrap_or((text, "")),
        };
        values.push((argument.name.clone(), value.into()));
        rest = after.trim_start();
    }

    match open.iter().find(|argument| argument.is_required) {
        Some(missing) => Err(format!("`{}` is missing", missing.name)),
        None => Ok(values),
    }
}

/// Joins messages into the text of one. If some are the assistant's, each is labelled with its role.
fn join_messages(messages: &[Message]) -> String {
    let is_dialogue = messages.iter().any(|message| message.role() != Role::User);
    let paragraph = |message: &Message| {
        let label = match message.role() {
            _ if !is_dialogue => "",
            Role::User => "User: ",
            _ => "Assistant: ",
        };
        let text = message.text();
        let has_only_images = text.is_empty() && message.images().next().is_some();
        format!("{label}{}", if has_only_images { "[image]" } else { &text })
    };
    messages.iter().map(paragraph).collect::<Vec<_>>().join("\n\n")
}
