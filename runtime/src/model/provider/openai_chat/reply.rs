//! Assembles a reply from Chat Completions chunks.
//!
//! Data that must be sent back to the model is kept in opaque parts, of three shapes:
//!
//! - `{"reasoning": FIELD, "signature": .., "fields": {..}}` describes the whole message.
//! - `{"call": {..}, "id": ..}` precedes a call, and holds that call's extra fields.
//! - `{"tags": [OPENING, CLOSING]}` says that the reasoning came between these tags in the text.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{
    calls::{CallFragment, PartialCall},
    restart::{ChunkContent, RestartDetector},
};
use crate::{
    model::provider::stream::{
        MAX_PARTS, ReplyReader, ReplyStatus, content_text,
        json::{Json, JsonExt},
        sink::ReplySink,
    },
    protocol::{Opaque, Part, ToolCall},
};

const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];
/// The fields of a message in which providers put signatures.
const OPAQUE_FIELDS: [&str; 5] = [
    "extra_content",
    "reasoning_opaque",
    "encrypted_content",
    "thought_signature",
    "provider_specific_fields",
];

#[derive(Default)]
pub(crate) struct ChatReader {
    text: String,
    reasoning: String,
    /// The field that the reasoning came in: one of `REASONING_FIELDS`, or `content`.
    reasoning_field: Option<&'static str>,
    /// The signature that Mistral puts on reasoning in `content`.
    signature: Option<String>,
    /// The items of OpenRouter's `reasoning_details`.
    reasoning_details: Vec<Map<String, Value>>,
    opaque_fields: Map<String, Value>,
    calls: Vec<PartialCall>,
    restarts: RestartDetector,
}

impl ReplyReader for ChatReader {
    const KEEPS_TAGS: bool = true;

    fn detect_restart(&mut self, event: &Json<'_>) -> bool {
        let Some(choice) = first_choice_entries(event).next() else { return false };
        let delta = choice.field("delta");

        let id = event.field("id").non_empty_str();
        let role = delta.field("role").non_empty_str();
        let content = self.classify_content(delta);
        self.restarts.on_chunk(id, role, content)
    }

    fn read_event(
        &mut self,
        event: &Json<'_>,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    ) {
        status.tokens.update(event.field("x_groq").field("usage"));
        status.tokens.update(event.field("usage"));

        for choice in first_choice_entries(event) {
            status.format_recognised = true;
            status.update_finish_reason(choice.field("finish_reason").non_empty_str());
            status.tokens.update(choice.field("usage"));

            // A server that does not stream sends `message` in place of `delta`. Others send it as
            // well as their deltas, so it is read only if nothing has been streamed.
            let delta = choice.field("delta");
            let is_whole = delta.is_null() && self.text.is_empty() && self.calls.is_empty();
            let delta = if is_whole { choice.field("message") } else { delta };
            status.refusal.push_str(delta.field("refusal").as_str().unwrap_or_default());
            self.read_delta(delta, sink);
        }
    }

    fn part_count(&self) -> usize {
        self.calls.len() + self.reasoning_details.len()
    }

    fn into_parts(mut self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part> {
        // Reasoning details refer to calls by the provider's ids, so those must be sent back too.
        let keeps_ids = !self.reasoning_details.is_empty();
        if keeps_ids {
            self.opaque_fields.insert("reasoning_details".into(), self.reasoning_details.into());
        }

        let mut parts = Vec::new();
        if !self.reasoning.is_empty() {
            parts.push(Part::Reasoning(self.reasoning));
        }
        if self.reasoning_field.is_some() || !self.opaque_fields.is_empty() {
            parts.push(Part::Opaque(opaque(json!({
                "reasoning": self.reasoning_field,
                "signature": self.signature,
                "fields": self.opaque_fields,
            }))));
        }
        if !self.text.is_empty() {
            parts.push(Part::Text(self.text));
        }

        let mut signals_at_first_sight = HashMap::new();
        for partial in self.calls {
            let call = ToolCall::parse(&partial.name, &partial.arguments);

            // An identical call at the same index is a duplicate if any signal of a restart came
            // between the two. Otherwise the model really asked for it twice.
            let key = (partial.index, partial.name, call.arguments.clone());
            let signals = *signals_at_first_sight.entry(key).or_insert(partial.restart_signals);
            if signals != partial.restart_signals {
                continue;
            }

            if keeps_ids || !partial.extra_fields.is_empty() {
                let id = if keeps_ids { partial.id } else { None };
                parts.push(Part::Opaque(opaque(json!({"call": partial.extra_fields, "id": id}))));
            }
            parts.push(Part::Call(call));
        }
        parts
    }
}

impl ChatReader {
    fn classify_content(&self, delta: &Json<'_>) -> ChunkContent {
        let text = content_text(delta.field("content"));
        let reasoning = find_reasoning(delta).map_or("", |(_, reasoning)| reasoning);
        let fragment = delta.field("tool_calls").get(0);
        let has_fragment = !fragment.is_null();

        if !has_fragment && text.trim().is_empty() && reasoning.is_empty() {
            ChunkContent::Empty
        } else if self.text.is_empty() && self.reasoning.is_empty() && self.calls.is_empty() {
            ChunkContent::First
        } else if has_fragment {
            if self.reopens_first_call(fragment) {
                ChunkContent::FirstCallAgain
            } else {
                ChunkContent::Continuation
            }
        } else if !self.calls.is_empty()
            || begin_alike(&self.text, &text)
            || begin_alike(&self.reasoning, reasoning)
        {
            ChunkContent::TextAgain
        } else {
            ChunkContent::Continuation
        }
    }

    fn reopens_first_call(&self, fragment: &Json<'_>) -> bool {
        let has_name = fragment.field("function").field("name").non_empty_str().is_some();
        let index = fragment.field("index").whole_number();
        has_name && self.calls.first().is_some_and(|first| first.index == index)
    }

    fn read_delta(&mut self, delta: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        if let Some((field, text)) = find_reasoning(delta) {
            self.push_reasoning(field, text, sink);
        }

        for (key, value) in delta.fields() {
            match (key, value) {
                ("content" | "refusal", Json::Str(text)) => self.push_text(text, sink),
                ("content", Json::Array(parts)) => {
                    for part in parts {
                        self.read_content_part(part, sink);
                    }
                }
                ("tool_calls", Json::Array(fragments)) => {
                    for fragment in fragments {
                        // One call over the limit is enough for the reply to be refused.
                        if self.calls.len() <= MAX_PARTS {
                            self.read_call_fragment(&CallFragment::new(fragment), sink);
                        }
                    }
                }
                ("reasoning_details", Json::Array(details)) => {
                    for detail in details.iter().filter_map(Json::as_object) {
                        sink.keep_alive();
                        self.push_reasoning_detail(detail.into());
                    }
                }
                _ if OPAQUE_FIELDS.contains(&key) => {
                    self.opaque_fields.insert(key.into(), value.into());
                }
                _ => {}
            }
        }
    }

    fn read_content_part(&mut self, part: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        match part.field("type").as_str() {
            Some("thinking") => {
                self.push_reasoning("content", &content_text(part.field("thinking")), sink);
                if let Some(signature) = part.field("signature").non_empty_str() {
                    self.signature = Some(signature.into());
                }
            }
            Some("text" | "output_text") | None => {
                self.push_text(part.field("text").as_str().unwrap_or_default(), sink);
            }
            Some(_) => {}
        }
    }

    fn read_call_fragment(&mut self, fragment: &CallFragment<'_>, sink: &mut ReplySink<'_, '_>) {
        let call = match fragment.find_call(&self.calls) {
            Some(position) => &mut self.calls[position],
            None if fragment.is_empty() => return,
            None => self.start_call(fragment.index),
        };

        let names_call = call.name.is_empty() && fragment.name.is_some();
        if names_call || !fragment.arguments.is_empty() {
            sink.keep_alive();
        }
        call.append(fragment);
    }

    fn start_call(&mut self, index: Option<u64>) -> &mut PartialCall {
        let index_went_back =
            index.is_some() && self.calls.last().is_some_and(|last| last.index > index);
        if index_went_back {
            self.restarts.count_signal();
        }

        let restart_signals = self.restarts.signal_count();
        self.calls.push_mut(PartialCall { index, restart_signals, ..PartialCall::default() })
    }

    fn push_text(&mut self, text: &str, sink: &mut ReplySink<'_, '_>) {
        sink.text(text);
        self.text.push_str(text);
    }

    fn push_reasoning(&mut self, field: &'static str, text: &str, sink: &mut ReplySink<'_, '_>) {
        sink.reasoning(text);
        self.reasoning.push_str(text);
        self.reasoning_field.get_or_insert(field);
    }

    /// Adds a reasoning detail. The pieces of one text are merged, because its signature comes last
    /// and covers the whole text.
    fn push_reasoning_detail(&mut self, detail: Map<String, Value>) {
        match self.reasoning_details.last_mut() {
            Some(last) if continues_detail(last, &detail) => merge_detail(last, detail),
            _ => self.reasoning_details.push(detail),
        }
    }
}

fn continues_detail(last: &Map<String, Value>, next: &Map<String, Value>) -> bool {
    let is_unsigned = last.get("signature").and_then(Value::as_str).is_none_or(str::is_empty);
    let is_encrypted = next.contains_key("data");
    is_unsigned && !is_encrypted && last.get("type") == next.get("type")
}

fn merge_detail(last: &mut Map<String, Value>, next: Map<String, Value>) {
    for (key, value) in next {
        match (last.get_mut(&key), value) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), Value::String(more))
                if key == "text" || key == "summary" =>
            {
                text.push_str(&more);
            }
            (_, value) => {
                last.insert(key, value);
            }
        }
    }
}

/// Returns a chunk's entries for the first choice, which is the only one that is requested.
fn first_choice_entries<'e, 'a>(event: &'e Json<'a>) -> impl Iterator<Item = &'e Json<'a>> {
    let choices = event.field("choices").items().iter();
    choices.filter(|choice| choice.field("index").whole_number().unwrap_or(0) == 0)
}

/// Returns the name and the text of a delta's first reasoning field. Some servers send the same
/// text under two names.
fn find_reasoning<'e>(delta: &'e Json<'_>) -> Option<(&'static str, &'e str)> {
    REASONING_FIELDS.into_iter().find_map(|name| Some((name, delta.field(name).non_empty_str()?)))
}

/// Returns whether neither text is empty, and one is a prefix of the other.
fn begin_alike(known: &str, new: &str) -> bool {
    !known.is_empty() && !new.is_empty() && (known.starts_with(new) || new.starts_with(known))
}
