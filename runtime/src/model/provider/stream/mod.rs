//! Parses a streamed reply, and handles what the wire formats share: errors, restarts and endings.
//!
//! [`SseDecoder`] splits the bytes into events, and a [`ReplyReader`] for the wire format assembles
//! them into the reply's parts. Nothing here does I/O.
//!
//! Events are read as untyped JSON, because real servers break any schema. A field that is missing,
//! null or of an unexpected type is ignored.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
pub(super) mod json;
pub(super) mod restart;
pub(super) mod sink;
pub(super) mod sse;
mod tags;
mod usage;

use std::{borrow::Cow, mem, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::errors;
use crate::{
    error::{ModelError, ModelErrorKind, Refusal},
    model::{Deltas, Reply},
    protocol::{Opaque, Part},
    text::{
        truncate::{cut, truncate_for_message},
        unicode::repair_unicode,
    },
};
use json::{Json, JsonExt, quote_inexact_arguments};
use sink::{ReplySink, StreamedText};
use sse::{BodyEnd, SseDecoder};
use tags::OpenBlock;
pub(super) use tags::RequestedTags;
use usage::TokenCounts;

/// The maximum number of calls, blocks or items in one reply.
pub(super) const MAX_PARTS: usize = 2048;
/// The most bytes of a refusal's explanation that an error repeats.
const MAX_REFUSAL_BYTES: usize = 1000;

/// Assembles the parts of a reply from the events of one wire format.
pub(super) trait ReplyReader: Default {
    /// Whether reasoning that came between tags in the text can be sent back in the same way.
    const KEEPS_TAGS: bool = false;

    /// Returns whether this event starts the reply again, as happens when a gateway retries in
    /// mid-stream. It is called before `read_event`. After a restart, the event goes to a new
    /// reader.
    fn detect_restart(&mut self, event: &Json<'_>) -> bool;

    fn read_event(
        &mut self,
        event: &Json<'_>,
        status: &mut ReplyStatus,
        sink: &mut ReplySink<'_, '_>,
    );

    /// Returns how many calls, blocks or items the reader holds.
    fn part_count(&self) -> usize;

    /// Returns the reply's parts. `opaque` labels data that must be sent back to this model.
    fn into_parts(self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part>;
}

/// What a reader has learnt about the reply as a whole.
#[derive(Default)]
pub(super) struct ReplyStatus {
    /// Whether any event was in the expected wire format.
    pub format_recognised: bool,
    /// Whether the wire format's final event has arrived.
    pub saw_final_event: bool,
    pub tokens: TokenCounts,
    /// How the model or the provider has explained a refusal, if at all.
    pub refusal: String,
    finish_reason: Option<String>,
}

impl ReplyStatus {
    /// Records a finish reason. `None` leaves an earlier one in place.
    pub fn update_finish_reason(&mut self, reason: Option<&str>) {
        if let Some(reason) = reason {
            self.finish_reason = Some(reason.into());
        }
    }
}

/// Turns the bytes of a response's body into a [`Reply`].
pub(super) struct StreamParser<R> {
    decoder: SseDecoder,
    partial: PartialReply<R>,
}

impl<R: ReplyReader> StreamParser<R> {
    pub fn new(requested_tags: RequestedTags) -> Self {
        let streamed = StreamedText::new(requested_tags);
        let partial = PartialReply { requested_tags, streamed, ..PartialReply::default() };
        Self { decoder: SseDecoder::default(), partial }
    }

    /// Parses the next bytes of the body.
    pub fn push(&mut self, bytes: &[u8], deltas: &mut Deltas<'_>) {
        self.decoder.push(bytes, &mut |event| self.partial.add_event(event, deltas));
    }

    /// Tells the parser that no more bytes will come.
    pub fn close(&mut self, end: BodyEnd, deltas: &mut Deltas<'_>) {
        self.decoder.close(end, &mut |event| self.partial.add_event(event, deltas));
    }

    /// Returns whether further bytes would be ignored.
    pub fn is_done(&self) -> bool {
        self.partial.is_done() || self.decoder.end().is_some()
    }

    pub fn has_finish_reason(&self) -> bool {
        self.partial.status.finish_reason.is_some()
    }

    /// Returns the reply, whose opaque data is labelled with `origin`.
    pub fn into_reply(
        self,
        origin: &Arc<str>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let PartialReply { reader, status, requested_tags, streamed, error } = self.partial;
        if let Some(error) = error {
            return Err(error);
        }
        check_complete(&status, self.decoder.end().unwrap_or(&BodyEnd::Closed))?;

        let reason = truncate_for_message(status.finish_reason.as_deref().unwrap_or_default());
        let finish = classify_finish(&reason, &status.refusal)?;
        if finish == Finish::Unexplained {
            deltas.warning("The server gave no finish reason, so its reply may be incomplete.");
        }

        let truncated = finish == Finish::Truncated;
        let paused = finish == Finish::Paused;
        let parts = assemble_parts(reader, &finish, requested_tags, origin);
        streamed.reconcile(&parts, deltas);
        let is_empty = !parts.iter().any(|part| matches!(part, Part::Call(_) | Part::Text(_)));
        if is_empty && !truncated && !paused {
            deltas
                .warning(format!("The model's reply was empty. Its finish reason was `{reason}`."));
        }

        let usage = status.tokens.to_usage();
        let context_tokens = status.tokens.context_tokens();
        let finish_reason = status.finish_reason;
        Ok(Reply { parts, usage, context_tokens, truncated, paused, finish_reason })
    }
}

/// Returns a reply's parts, whose texts together are exactly the answer.
fn assemble_parts<R: ReplyReader>(
    reader: R,
    finish: &Finish,
    requested_tags: RequestedTags,
    origin: &Arc<str>,
) -> Vec<Part> {
    let opaque = |data| Opaque::new(origin.clone(), data);
    let mut parts = reader.into_parts(opaque);

    let has_calls = parts.iter().any(|part| matches!(part, Part::Call(_)));
    let is_unfinished = has_calls || *finish == Finish::Truncated;
    let open_block = if is_unfinished { OpenBlock::Reasoning } else { OpenBlock::Answer };
    // A model goes on from the reasoning behind its calls, but is done with that behind an answer.
    if let Some(tags) = tags::extract_reasoning(&mut parts, open_block, requested_tags)
        && has_calls
        && R::KEEPS_TAGS
    {
        parts.insert(0, Part::Opaque(opaque(json!({"tags": tags}))));
    }

    join_blank_texts(&mut parts);
    parts
}

/// Moves the white space of each blank text to a neighbour, because a transcript keeps no blank
/// parts.
fn join_blank_texts(parts: &mut [Part]) {
    let mut previous: Option<&mut String> = None;
    for part in parts {
        let Part::Text(text) = part else { continue };
        match &mut previous {
            Some(earlier) if text.trim().is_empty() => earlier.push_str(&mem::take(text)),
            Some(earlier) if earlier.trim().is_empty() => {
                text.insert_str(0, &mem::take(*earlier));
                previous = Some(text);
            }
            _ => previous = Some(text),
        }
    }
}

/// The reply that the events so far add up to.
#[derive(Default)]
struct PartialReply<R> {
    reader: R,
    status: ReplyStatus,
    requested_tags: RequestedTags,
    streamed: StreamedText,
    error: Option<ModelError>,
}

impl<R: ReplyReader> PartialReply<R> {
    fn is_done(&self) -> bool {
        self.status.saw_final_event || self.error.is_some()
    }

    fn add_event(&mut self, event: &str, deltas: &mut Deltas<'_>) {
        if self.is_done() {
            return;
        }

        self.error = self.parse_event(event, deltas).err();
        if let Some(usage) = self.status.tokens.to_usage() {
            deltas.usage(usage);
        }
    }

    fn parse_event(&mut self, event: &str, deltas: &mut Deltas<'_>) -> Result<(), ModelError> {
        let text = quote_inexact_arguments(event);
        if let Ok(json) = serde_json::from_str(&text) {
            return self.read_event(&json, deltas);
        }

        let repaired = repair_unicode(text.as_bytes());
        let json = serde_json::from_str(&repaired).map_err(|_| {
            malformed(&format!("an event is no valid JSON: {}", truncate_for_message(event)))
        })?;
        self.read_event(&json, deltas)
    }

    fn read_event(&mut self, event: &Json<'_>, deltas: &mut Deltas<'_>) -> Result<(), ModelError> {
        if let Some(error) = find_error(event) {
            // A reply that fails has still used tokens.
            self.status.tokens.update(event.field("usage"));
            self.status.tokens.update(event.field("response").field("usage"));
            return Err(errors::from_event(&Value::from(error)));
        }

        if self.reader.detect_restart(event) {
            deltas.discard("the server started its reply again".into(), Duration::ZERO);
            self.status.finish_reason = None;
            self.status.refusal.clear();
            self.streamed = StreamedText::new(self.requested_tags);
            self.reader = R::default();
            // The new reader must see how its reply began, to detect a further restart.
            self.reader.detect_restart(event);
        }

        self.reader.read_event(event, &mut self.status, &mut self.streamed.sink(deltas));
        if self.reader.part_count() > MAX_PARTS {
            return Err(malformed(&format!("it has more than {MAX_PARTS} parts")));
        }
        Ok(())
    }
}

/// Fails unless the stream had a final event, a finish reason or an end marker.
fn check_complete(status: &ReplyStatus, end: &BodyEnd) -> Result<(), ModelError> {
    match end {
        _ if status.saw_final_event => Ok(()),
        BodyEnd::Malformed(reason) => Err(malformed(reason)),
        _ if status.finish_reason.is_some() => Ok(()),
        BodyEnd::Complete if status.format_recognised => Ok(()),
        BodyEnd::Complete => {
            Err(malformed("it is empty or of another kind; check the base URL and the wire format"))
        }
        BodyEnd::Closed => Err(interrupted("the server ended it early")),
        BodyEnd::Failed(cause) => Err(interrupted(cause)),
    }
}

/// How a usable reply finished.
#[derive(PartialEq)]
enum Finish {
    Normal,
    /// The reply reached a limit on tokens.
    Truncated,
    /// The server interrupted a long turn, which goes on when the reply is sent back.
    Paused,
    /// The server gave no finish reason.
    Unexplained,
}

/// Interprets any provider's finish reason, and fails if it means that the reply must not be used.
fn classify_finish(reason: &str, refusal: &str) -> Result<Finish, ModelError> {
    let stopped = |kind, cause| {
        let mut message = format!("the reply was stopped by {cause} ({reason})");
        if !refusal.is_empty() {
            message = format!("{message}: {}", cut(refusal, MAX_REFUSAL_BYTES));
        }
        ModelError::new(kind, message)
    };

    // Gemini appends its native reason after a colon.
    match reason.to_lowercase().split(':').next().unwrap_or_default() {
        "length"
        | "model_length"
        | "max_tokens"
        | "max_output_tokens"
        | "model_context_window_exceeded"
        | "incomplete" => Ok(Finish::Truncated),
        "content_filter" | "refusal" | "safety" | "recitation" | "prohibited_content" => {
            let error = stopped(ModelErrorKind::Rejected, "the provider's content filter");
            Err(error.with_refusal(Some(Refusal::PolicyBlock)))
        }
        "function_call_filter" | "malformed_function_call" => {
            let error = stopped(ModelErrorKind::Malformed, "a malformed call");
            Err(error.with_refusal(Some(Refusal::MalformedCall)))
        }
        "error"
        | "failed"
        | "abort"
        | "aborted"
        | "insufficient_system_resource"
        | "schema_enforcement_failed" => {
            Err(stopped(ModelErrorKind::Unavailable, "a failure at the server"))
        }
        "pause_turn" => Ok(Finish::Paused),
        "" => Ok(Finish::Unexplained),
        _ => Ok(Finish::Normal),
    }
}

/// Returns the error that an event reports, wherever the provider has put it.
fn find_error<'e>(event: &'e Json<'e>) -> Option<&'e Json<'e>> {
    let parents =
        [event, event.field("response"), event.field("x_groq"), event.field("choices").get(0)];
    for parent in parents {
        let error = parent.field("error");
        // Some servers send an empty `error` when nothing is wrong.
        let is_present = match error {
            Json::Object(fields) => !fields.is_empty(),
            Json::Array(items) => !items.is_empty(),
            Json::Str(text) => !text.is_empty(),
            Json::Null | Json::Bool(_) | Json::Number(_) => false,
        };
        if is_present {
            return Some(error);
        }
    }

    let is_error = |name| event.field(name).as_str() == Some("error");
    (is_error("type") || is_error("object")).then_some(event)
}

fn malformed(reason: &str) -> ModelError {
    ModelError::new(
        ModelErrorKind::Malformed,
        format!("the server's reply cannot be used: {reason}"),
    )
}

fn interrupted(cause: &str) -> ModelError {
    ModelError::new(ModelErrorKind::Interrupted, format!("the model's reply broke off: {cause}"))
}

/// Returns the text of content that is either a string, or an array of parts that each have a
/// `text` or a `refusal`.
pub(super) fn content_text(content: &Json<'_>) -> String {
    if let Some(text) = content.as_str() {
        return text.into();
    }
    let parts = content.items().iter();
    parts
        .filter_map(|part| part.field("text").non_empty_str().or(part.field("refusal").as_str()))
        .collect()
}

/// Returns a call's arguments as JSON text, whether they came as a string or as an object.
pub(super) fn arguments_text<'a>(arguments: &'a Json<'_>) -> Cow<'a, str> {
    match arguments {
        Json::Null => "".into(),
        Json::Str(text) => text.as_ref().into(),
        other => other.to_string().into(),
    }
}
