//! Turns a front end's messages, context and state into what the model is told.
//!
//! The context and the state follow the user's words in the same message. So they have no more
//! authority than the user, pass the same hooks, and are in the journal.

use haltable::Image;
use serde_json::{Value, json};

use super::input::{Message, RunAgentInput};
use crate::host::{digest::sha256_hex, error::ApiError};

const CONTEXT_START: &str = "<application_context>\n\
    The application that the user is working in reports this now, in place of any earlier report.\n";
const CONTEXT_END: &str = "</application_context>";
const NO_CONTEXT: &str = "There is nothing to report.\n";
/// A prompt needs text.
const ONLY_IMAGES: &str = "(See the attached image.)";

/// The content of one or more messages.
#[derive(Default)]
pub struct Content {
    pub text: String,
    pub images: Vec<Image>,
    /// Why parts were left out. AG-UI does not let such a part fail a run.
    pub warnings: Vec<String>,
}

impl Content {
    pub fn of(messages: &[&Message]) -> Result<Self, ApiError> {
        let mut content = Self::default();
        for message in messages {
            match &message.content {
                Value::String(text) => content.add_text(text),
                Value::Array(parts) => parts.iter().for_each(|part| content.add_part(part)),
                Value::Null => {}
                _ => {
                    return Err(ApiError::invalid_request(format!(
                        "the `content` of the message `{:.80}` must be text or a list of parts",
                        message.id
                    )));
                }
            }
        }
        Ok(content)
    }

    /// Returns the text of a prompt with this content, and with `context` if the model needs it.
    pub fn prompt_text(&self, context: Option<&str>) -> Result<String, ApiError> {
        let words = match self.text.trim() {
            "" if self.images.is_empty() => {
                return Err(ApiError::invalid_request("the new message is empty; give it text"));
            }
            "" => ONLY_IMAGES,
            _ => self.text.as_str(),
        };
        Ok(context.map_or_else(|| words.into(), |context| format!("{words}\n\n{context}")))
    }

    /// Notes that a part cannot be passed on. The model is told too, so that it can say so.
    pub fn leave_out(&mut self, reason: &str) {
        let warning = format!("An attachment was left out: {reason}.");
        self.add_text(&format!("({warning})"));
        self.warnings.push(warning);
    }

    fn add_text(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(text);
    }

    fn add_part(&mut self, part: &Value) {
        match part["type"].as_str() {
            Some("text") => self.add_text(part["text"].as_str().unwrap_or_default()),
            Some("image") => match read_image(&part["source"]) {
                Ok(image) => self.images.push(image),
                Err(reason) => self.leave_out(&reason),
            },
            _ => self.leave_out("only text and images can be sent"),
        }
    }
}

fn read_image(source: &Value) -> Result<Image, String> {
    let value = source["value"].as_str().unwrap_or_default();
    let url = match source["type"].as_str() {
        // The type of an image is read from its content.
        Some("data") => format!("data:;base64,{value}"),
        Some("url") if value.starts_with("data:") => value.into(),
        _ => return Err("the service fetches no images, so send the image's data".into()),
    };
    Image::try_from(url).map_err(|error| error.to_string())
}

/// Returns the idempotency key of a user's message. An edit makes it another message.
pub fn idempotency_key(message: &Message) -> String {
    format!("ag-ui:{}", sha256_hex(&json!([message.id, message.content]).to_string()))
}

/// Returns the request's context and state as the model is told them, unless it has been already.
/// `told` is what it was told last.
pub fn changed_context(input: &RunAgentInput, told: Option<&str>) -> Option<String> {
    let entries = input.context.iter().flatten();
    let mut report: String =
        entries.map(|entry| format!("{}: {}\n", entry.description, entry.value)).collect();
    if !input.state.is_null() && input.state != json!({}) {
        report.push_str(&format!("Its state: {}\n", input.state));
    }

    if report.is_empty() {
        told?;
        report.push_str(NO_CONTEXT);
    }
    let context = format!("{CONTEXT_START}{report}{CONTEXT_END}");
    (told != Some(&*context)).then_some(context)
}

/// Splits a stored prompt into the user's words and the context that came with them.
pub fn split_context(prompt: &str) -> (&str, Option<&str>) {
    match prompt.find(CONTEXT_START).map(|start| prompt.split_at(start)) {
        Some((words, context)) => (words.trim_end(), Some(context)),
        None => (prompt, None),
    }
}
