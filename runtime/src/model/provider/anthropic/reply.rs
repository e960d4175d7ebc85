//! Assembles a reply from the events of the Messages API, which describe its content blocks.
//!
//! Thinking and the blocks of the server's own tools must be sent back to the model, so each is kept
//! in full in an opaque part.

use serde_json::{Value, json};

use crate::{
    model::provider::stream::{
        ReplyReader, ReplyStatus, arguments_text,
        json::{Json, JsonExt},
        restart::OpeningTracker,
        sink::ReplySink,
    },
    protocol::{Opaque, Part, ToolCall},
};

#[derive(Default)]
pub(crate) struct MessagesReader {
    blocks: Vec<PartialBlock>,
    openings: OpeningTracker,
}

/// A content block that is still being streamed.
#[derive(Default)]
struct PartialBlock {
    index: Option<u64>,
    /// The block as the server described it at its start.
    json: Value,
    /// The text, the thinking or the arguments, depending on the block's type.
    text: String,
    /// The arguments that a call started with, which are used if none are streamed.
    initial_input: String,
    signature: String,
}

impl ReplyReader for MessagesReader {
    fn detect_restart(&mut self, event: &Json<'_>) -> bool {
        let starts_reply = match event.field("type").as_str() {
            Some("message_start") => {
                let message = event.field("message");
                self.openings.on_opening(message.field("id")) || has_content(message)
            }
            Some("message") => has_content(event),
            Some("content_block_start") => self.openings.on_part_start(event.field("index")),
            _ => false,
        };
        starts_reply && !self.blocks.is_empty()
    }

    fn read_event(
        &mut self,
        event: &Json<'_>,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    ) {
        let index = event.field("index").whole_number();
        match event.field("type").as_str() {
            Some("message_start") => self.read_message(event.field("message"), status, sink),
            // The server ignored `stream: true`, and sent the whole message.
            Some("message") => self.read_message(event, status, sink),
            Some("content_block_start") => {
                self.start_block(index, event.field("content_block"), sink)
            }
            Some("content_block_delta") => self.read_delta(index, event.field("delta"), sink),
            Some("message_delta") => {
                read_stop(event.field("delta"), status);
                status.tokens.update(event.field("usage"));
            }
            Some("message_stop") => status.saw_final_event = true,
            _ => {}
        }
    }

    fn part_count(&self) -> usize {
        self.blocks.len()
    }

    fn into_parts(self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part> {
        let mut parts = Vec::new();
        for PartialBlock { mut json, text, initial_input, signature, .. } in self.blocks {
            match json["type"].as_str() {
                Some("text") => parts.push(Part::Text(text)),
                Some("tool_use") => {
                    let name = json["name"].as_str().unwrap_or_default();
                    let arguments = if text.is_empty() { initial_input } else { text };
                    parts.push(Part::Call(ToolCall::parse(name, &arguments)));
                }
                Some("thinking") => {
                    json["thinking"] = text.as_str().into();
                    json["signature"] = signature.into();
                    if !text.is_empty() {
                        parts.push(Part::Reasoning(text));
                    }
                    parts.push(Part::Opaque(opaque(json).bound_to_history()));
                }
                Some("redacted_thinking") => {
                    parts.push(Part::Opaque(opaque(json).bound_to_history()));
                }
                Some(_) => {
                    let input = if text.is_empty() { initial_input } else { text };
                    if let Ok(input) = serde_json::from_str(&input) {
                        json["input"] = input;
                    }
                    parts.push(Part::Opaque(opaque(json)));
                }
                None => {}
            }
        }
        parts
    }
}

impl MessagesReader {
    fn read_message(
        &mut self,
        message: &Json<'_>,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    ) {
        status.format_recognised = true;
        status.tokens.update(message.field("usage"));
        read_stop(message, status);

        for block in message.field("content").items() {
            self.start_block(None, block, sink);
        }
    }

    fn start_block(&mut self, index: Option<u64>, json: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        sink.keep_alive();
        let block = self.blocks.push_mut(PartialBlock {
            index,
            json: json.into(),
            initial_input: arguments_text(json.field("input")).into(),
            ..PartialBlock::default()
        });
        block.append(json, sink);
    }

    fn read_delta(&mut self, index: Option<u64>, delta: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        let block_type = match delta.field("type").as_str() {
            Some("input_json_delta") => "tool_use",
            Some("compaction_delta") => "compaction",
            Some("thinking_delta" | "signature_delta") => "thinking",
            _ => "text",
        };
        let block = self.blocks.iter_mut().rfind(|block| {
            // The calls of the server's own tools have types such as `server_tool_use`.
            let has_type = block.json["type"].as_str().is_some_and(|name| {
                name == block_type || (block_type == "tool_use" && name.ends_with("_tool_use"))
            });
            has_type && (index.is_none() || block.index == index)
        });

        match block {
            Some(block) if block_type == "compaction" => block.append_summary(delta, sink),
            Some(block) => block.append(delta, sink),
            // A call that was never started has no name, and a compaction may lack its start.
            None if matches!(block_type, "tool_use" | "compaction") => {}
            // Text and thinking are usable even if their block was never started.
            None => {
                let json = json!({"type": block_type});
                let block =
                    self.blocks.push_mut(PartialBlock { index, json, ..PartialBlock::default() });
                block.append(delta, sink);
            }
        }
    }
}

impl PartialBlock {
    /// Appends a piece of the summary with which the server has compacted the conversation.
    fn append_summary(&mut self, delta: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        sink.keep_alive();
        for name in ["content", "encrypted_content"] {
            let Some(more) = delta.field(name).as_str() else { continue };
            match &mut self.json[name] {
                Value::String(text) => text.push_str(more),
                field => *field = more.into(),
            }
        }
    }

    /// Appends the content of a delta, or of the block's start, which has the same fields.
    fn append(&mut self, delta: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        let field = match self.json["type"].as_str() {
            Some("text") => "text",
            Some("thinking") => "thinking",
            _ => "partial_json",
        };
        if let Some(text) = delta.field(field).non_empty_str() {
            match field {
                "text" => sink.text(text),
                "thinking" => sink.reasoning(text),
                _ => sink.keep_alive(),
            }
            self.text.push_str(text);
        }

        if let Some(signature) = delta.field("signature").as_str() {
            self.signature.push_str(signature);
        }
    }
}

/// Reads why a message has stopped.
fn read_stop(message: &Json<'_>, status: &mut ReplyStatus) {
    status.update_finish_reason(message.field("stop_reason").non_empty_str());

    let details = message.field("stop_details");
    let category = details.field("category").non_empty_str();
    match (details.field("explanation").non_empty_str(), category) {
        (Some(text), Some(category)) => status.refusal = format!("{text} (category: {category})"),
        (Some(text), None) | (None, Some(text)) => status.refusal = text.into(),
        (None, None) => {}
    }
}

fn has_content(message: &Json<'_>) -> bool {
    !message.field("content").items().is_empty()
}
