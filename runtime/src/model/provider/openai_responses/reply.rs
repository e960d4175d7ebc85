//! Assembles a reply from the events of the Responses API, which describe its output items.
//!
//! Data that must be sent back to the model is kept in opaque parts: each reasoning item in full,
//! and `{"phase": ..}` before the text that it belongs to. Commentary is not part of the answer, so
//! it becomes reasoning, and `{"phase": .., "text": ..}` keeps it as a message.

use serde_json::{Value, json};

use crate::{
    model::provider::stream::{
        MAX_PARTS, ReplyReader, ReplyStatus, arguments_text, content_text,
        json::{Json, JsonExt},
        restart::OpeningTracker,
        sink::ReplySink,
    },
    protocol::{Opaque, Part, ToolCall},
};

#[derive(Default)]
pub(crate) struct ResponsesReader {
    items: Vec<OutputItem>,
    openings: OpeningTracker,
}

struct OutputItem {
    kind: OutputKind,
    index: Option<u64>,
    /// The item as the server last described it, or null if only its deltas have arrived.
    json: Value,
    /// The text, the reasoning or the arguments, depending on the kind.
    text: String,
    is_done: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum OutputKind {
    Message,
    Reasoning,
    Call,
}

impl ReplyReader for ResponsesReader {
    fn detect_restart(&mut self, event: &Json<'_>) -> bool {
        let starts_reply = match event.field("type").as_str() {
            Some("response.created") => {
                self.openings.on_opening(event.field("response").field("id"))
            }
            Some("response.output_item.added") => {
                self.openings.on_part_start(event.field("output_index"))
            }
            // An item may arrive in this one event, without having been added first.
            Some("response.output_item.done") if self.openings.is_undecided() => {
                let index = event.field("output_index");
                let was_added = self
                    .items
                    .iter()
                    .any(|item| !item.is_done && item.index == index.whole_number());
                self.openings.on_part_start(index) && !was_added
            }
            _ => false,
        };
        starts_reply && !self.items.is_empty()
    }

    fn read_event(
        &mut self,
        event: &Json<'_>,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    ) {
        let event_type = event.field("type").as_str().unwrap_or_default();
        let Some(name) = event_type.strip_prefix("response.") else {
            if event.field("output").is_array() {
                // The server ignored `stream: true`, and sent the whole response.
                self.read_final_response(event, "completed", status, sink);
            }
            return;
        };
        status.format_recognised = true;

        let index = event.field("output_index").whole_number();
        // A repeated or late `done` event would otherwise create a second item.
        if name.ends_with(".done") && self.is_item_done(index) {
            return;
        }

        let id = event.field("item_id").as_str();
        let delta = event.field("delta").as_str().unwrap_or_default();
        if name == "refusal.delta" {
            status.refusal.push_str(delta);
        }
        match name {
            "output_item.added" => self.add_item(index, event.field("item"), sink),
            "output_item.done" => self.complete_item(index, event.field("item"), sink),
            "output_text.delta" | "refusal.delta" => {
                self.open_item(OutputKind::Message, index, id).append(delta, sink);
            }
            "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
                self.open_item(OutputKind::Reasoning, index, id).append(delta, sink);
            }
            "reasoning_summary_part.added"
                if event.field("summary_index").whole_number() > Some(0) =>
            {
                self.open_item(OutputKind::Reasoning, index, id).append("\n\n", sink);
            }
            "function_call_arguments.delta" => {
                self.open_item(OutputKind::Call, index, id).append(delta, sink);
            }
            "function_call_arguments.done" => {
                let arguments = arguments_text(event.field("arguments"));
                self.open_item(OutputKind::Call, index, id).set_full_text(&arguments, sink);
            }
            "completed" | "done" | "incomplete" | "failed" => {
                self.read_final_response(event.field("response"), name, status, sink);
            }
            _ => {}
        }
    }

    fn part_count(&self) -> usize {
        self.items.len()
    }

    fn into_parts(self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part> {
        // If a reply has nothing but commentary, that is all the answer there is.
        let has_more_than_commentary = self.items.iter().any(|item| match item.kind {
            OutputKind::Message => !item.is_commentary() && !item.text.trim().is_empty(),
            OutputKind::Reasoning => false,
            OutputKind::Call => true,
        });

        let mut parts = Vec::new();
        for item in self.items {
            let is_aside = has_more_than_commentary && item.is_commentary();
            let OutputItem { kind, json, text, .. } = item;
            match kind {
                OutputKind::Message if is_aside => {
                    if !text.trim().is_empty() {
                        let message = json!({"phase": json["phase"], "text": text});
                        parts.extend([Part::Reasoning(text), Part::Opaque(opaque(message))]);
                    }
                }
                OutputKind::Call => {
                    let name = json["name"].as_str().unwrap_or_default();
                    parts.push(Part::Call(ToolCall::parse(name, &text)));
                }
                OutputKind::Message => {
                    if let Some(phase) = json["phase"].as_str()
                        && !phase.is_empty()
                        && !text.trim().is_empty()
                    {
                        parts.push(Part::Opaque(opaque(json!({"phase": phase}))));
                    }
                    parts.push(Part::Text(text));
                }
                OutputKind::Reasoning => {
                    if !text.is_empty() {
                        parts.push(Part::Reasoning(text));
                    }
                    if is_self_contained(&json) {
                        parts.push(Part::Opaque(opaque(json)));
                    }
                }
            }
        }
        parts
    }
}

impl ResponsesReader {
    fn is_item_done(&self, index: Option<u64>) -> bool {
        index.is_some()
            && self.items.iter().rfind(|item| item.index == index).is_some_and(|item| item.is_done)
    }

    fn add_item(&mut self, index: Option<u64>, json: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        sink.keep_alive();
        if let Some(kind) = OutputKind::of(json) {
            self.items.push(OutputItem::new(kind, index, json.into()));
        }
    }

    fn complete_item(&mut self, index: Option<u64>, json: &Json<'_>, sink: &mut ReplySink<'_, '_>) {
        let Some(kind) = OutputKind::of(json) else { return };
        let id = json.field("call_id").as_str().or(json.field("id").as_str());
        let item = self.open_item(kind, index, id);

        let full_text = match kind {
            OutputKind::Message => content_text(json.field("content")),
            OutputKind::Reasoning if item.text.is_empty() => {
                content_text(json.field("content")) + &content_text(json.field("summary"))
            }
            OutputKind::Reasoning => String::new(),
            OutputKind::Call => arguments_text(json.field("arguments")).into(),
        };

        // If a call's name came only when it was added, that description is kept.
        if kind != OutputKind::Call || json.field("name").non_empty_str().is_some() {
            item.json = json.into();
        }
        item.set_full_text(&full_text, sink);
        item.is_done = true;
    }

    fn read_final_response(
        &mut self,
        response: &Json<'_>,
        event_name: &str,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    ) {
        self.complete_remaining_items(response.field("output").items(), sink);
        status.tokens.update(response.field("usage"));

        let output = response.field("output").items().iter();
        let mut contents = output.flat_map(|item| item.field("content").items());
        if let Some(refusal) = contents.find_map(|part| part.field("refusal").non_empty_str()) {
            status.refusal = refusal.into();
        }

        // For any other detailed reason, the status `incomplete` is kept. It counts as truncation,
        // because the last call may be incomplete.
        let detailed_reason = response.field("incomplete_details").field("reason").as_str();
        let finish_reason = detailed_reason
            .filter(|reason| matches!(*reason, "content_filter" | "max_output_tokens"))
            .or(response.field("status").non_empty_str())
            .unwrap_or(event_name);
        status.update_finish_reason(Some(finish_reason));
        status.saw_final_event = true;
    }

    /// Reads the items in the final event's list that are not done yet. Some servers send an item
    /// only there. Ids are unreliable, so each done item cancels out one listed item of its kind.
    fn complete_remaining_items(&mut self, output: &[Json<'_>], sink: &mut ReplySink<'_, '_>) {
        let mut done_kinds: Vec<_> =
            self.items.iter().filter(|item| item.is_done).map(|item| item.kind).collect();

        // One item over the limit is enough for the reply to be refused.
        for json in output.iter().take(MAX_PARTS + 1) {
            let Some(kind) = OutputKind::of(json) else { continue };
            if let Some(position) = done_kinds.iter().position(|done| *done == kind) {
                done_kinds.swap_remove(position);
            } else {
                self.complete_item(None, json, sink);
            }
        }
    }

    /// Returns the unfinished item that an event is about, and creates it if there is none. Both
    /// the id and the index are tried, because some servers send no index, and some change their
    /// ids.
    fn open_item(
        &mut self,
        kind: OutputKind,
        index: Option<u64>,
        id: Option<&str>,
    ) -> &mut OutputItem {
        let is_open = |item: &OutputItem| item.kind == kind && !item.is_done;
        let id_matches = |item: &OutputItem| {
            id.is_some_and(|id| item.json["id"] == id || item.json["call_id"] == id)
        };
        let index_fits =
            |item: &OutputItem| index.is_none() || item.index.is_none() || item.index == index;

        let by_id = self.items.iter().position(|item| is_open(item) && id_matches(item));
        let by_index = || self.items.iter().rposition(|item| is_open(item) && index_fits(item));
        match by_id.or_else(by_index) {
            Some(position) => &mut self.items[position],
            None => self.items.push_mut(OutputItem::new(kind, index, Value::Null)),
        }
    }
}

impl OutputKind {
    fn of(item: &Json<'_>) -> Option<Self> {
        match item.field("type").as_str()? {
            "message" => Some(Self::Message),
            "reasoning" => Some(Self::Reasoning),
            "function_call" => Some(Self::Call),
            _ => None,
        }
    }
}

impl OutputItem {
    fn new(kind: OutputKind, index: Option<u64>, json: Value) -> Self {
        Self { kind, index, json, text: String::new(), is_done: false }
    }

    fn is_commentary(&self) -> bool {
        self.json["phase"] == "commentary"
    }

    fn append(&mut self, text: &str, sink: &mut ReplySink<'_, '_>) {
        if text.is_empty() {
            return;
        }

        match self.kind {
            OutputKind::Message if self.is_commentary() => sink.reasoning(text),
            OutputKind::Message => sink.text(text),
            OutputKind::Reasoning => sink.reasoning(text),
            OutputKind::Call => sink.keep_alive(),
        }
        self.text.push_str(text);
    }

    /// Sets the item's complete text, and publishes the end of it if that was not streamed. An
    /// empty text leaves the streamed one in place.
    fn set_full_text(&mut self, full_text: &str, sink: &mut ReplySink<'_, '_>) {
        if let Some(rest) = full_text.strip_prefix(&self.text) {
            self.append(rest, sink);
        } else if !full_text.is_empty() {
            self.text = full_text.into();
        }
    }
}

/// Returns whether a reasoning item can be sent back. If it had only an id and a summary, the
/// provider would look it up among stored responses, and none are stored.
fn is_self_contained(reasoning: &Value) -> bool {
    let is_encrypted = reasoning["encrypted_content"].as_str().is_some_and(|text| !text.is_empty());
    is_encrypted || reasoning["content"].get(0).is_some()
}
