//! Reads a reply from the events of its content blocks. Thinking blocks are kept whole, to go back.

use serde_json::Value;

use super::super::{
    super::deltas::Deltas,
    reading::{self, Status, arguments_of, filled, items, number, take},
};
use crate::message::{Opaque, Part, ToolCall};

#[derive(Default)]
pub(in super::super) struct Reader(Vec<Block>);

struct Block {
    index: Option<u64>,
    start: Value,
    /// The text, thinking or arguments.
    text: String,
    signature: String,
}

impl reading::Reader for Reader {
    fn read(&mut self, event: &mut Value, status: &mut Status, deltas: &mut Deltas<'_>) {
        let index = number(&event["index"]);
        match take(event, "type").as_str() {
            Some("message_start") => self.message(&mut take(event, "message"), status, deltas),
            // The server ignored `stream: true`.
            Some("message") => self.message(event, status, deltas),
            Some("content_block_start") => self.start(index, take(event, "content_block"), deltas),
            Some("content_block_delta") => self.delta(index, &event["delta"], deltas),
            Some("message_delta") => {
                status.finish(&event["delta"]["stop_reason"]);
                status.count(&event["usage"]);
            }
            Some("message_stop") => status.over = true,
            _ => {}
        }
    }

    fn pieces(&self) -> usize {
        self.0.len()
    }

    fn into_parts(self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part> {
        let mut parts = Vec::new();
        for Block { mut start, text, signature, .. } in self.0 {
            match start["type"].as_str() {
                Some("text") => parts.push(Part::Text(text)),
                Some("tool_use") => {
                    let arguments =
                        if text.is_empty() { arguments_of(&start["input"]) } else { text };
                    parts.push(Part::Call(ToolCall::parse(
                        start["name"].as_str().unwrap_or_default(),
                        &arguments,
                    )));
                }
                Some("thinking") => {
                    (start["thinking"], start["signature"]) =
                        (text.clone().into(), signature.into());
                    parts.extend((!text.is_empty()).then_some(Part::Reasoning(text)));
                    parts.push(Part::Opaque(opaque(start).bound_to_history()));
                }
                Some("redacted_thinking") => {
                    parts.push(Part::Opaque(opaque(start).bound_to_history()))
                }
                _ => {}
            }
        }
        parts
    }
}

impl Reader {
    fn message(&mut self, message: &mut Value, status: &mut Status, deltas: &mut Deltas<'_>) {
        status.recognised = true;
        status.count(&message["usage"]);
        status.finish(&message["stop_reason"]);
        items(&mut take(message, "content"))
            .for_each(|block| self.start(None, block.take(), deltas));
    }

    fn start(&mut self, index: Option<u64>, start: Value, deltas: &mut Deltas<'_>) {
        deltas.progress();
        self.0
            .push_mut(Block {
                index,
                start: start.clone(),
                text: String::new(),
                signature: String::new(),
            })
            .extend(&start, deltas);
    }

    fn delta(&mut self, index: Option<u64>, delta: &Value, deltas: &mut Deltas<'_>) {
        let kind = match delta["type"].as_str() {
            Some("input_json_delta") => "tool_use",
            Some("thinking_delta" | "signature_delta") => "thinking",
            _ => "text",
        };
        let is_it = |block: &&mut Block| {
            block.start["type"] == kind && (index.is_none() || block.index == index)
        };
        match self.0.iter_mut().rfind(is_it) {
            Some(block) => block.extend(delta, deltas),
            None if kind == "tool_use" => {}
            // The block was never opened.
            None => {
                self.start(index, serde_json::json!({"type": kind}), deltas);
                self.delta(index, delta, deltas);
            }
        }
    }
}

impl Block {
    fn extend(&mut self, more: &Value, deltas: &mut Deltas<'_>) {
        let (key, publish): (_, fn(&mut Deltas<'_>, &str)) = match self.start["type"].as_str() {
            Some("text") => ("text", |deltas, text| deltas.text(text)),
            Some("thinking") => ("thinking", |deltas, text| deltas.reasoning(text)),
            _ => ("partial_json", |deltas, _| deltas.progress()),
        };
        if let Some(text) = filled(&more[key]) {
            publish(deltas, text);
            self.text.push_str(text);
        }
        self.signature.extend(filled(&more["signature"]));
    }
}
