//! What the three readers share: errors, usage, finish reasons, and how a stream may end.
//!
//! Events are read as plain JSON, so that a field that is missing, null or of another type only
//! ever means that there is nothing new.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    super::{deltas::Deltas, protocol::Reply},
    fault,
    sse::End,
};
use crate::{
    error::{ModelError, ModelErrorKind},
    message::{Opaque, Part},
    outcome::Usage,
    spelling::brief,
};

/// The most calls, blocks or items in one reply.
pub(super) const MAX_PIECES: usize = 2048;

/// Puts the parts of a reply together from the events of one wire format.
pub(super) trait Reader: Default {
    fn read(&mut self, event: &mut Value, status: &mut Status, deltas: &mut Deltas<'_>);

    /// How many calls, blocks or items it holds.
    fn pieces(&self) -> usize;

    fn into_parts(self, opaque: impl Fn(Value) -> Opaque) -> Vec<Part>;
}

/// What a reader has learnt of the reply as a whole.
#[derive(Default)]
pub(super) struct Status {
    /// An event was of this wire format.
    pub recognised: bool,
    /// The format's own last event has come.
    pub over: bool,
    pub finish_reason: Option<String>,
    /// The counts under each of their names. They are totals so far, so the last stands.
    counts: [Option<u64>; 8],
}

impl Status {
    pub fn finish(&mut self, reason: &Value) {
        self.finish_reason = filled(reason).map(String::from).or(self.finish_reason.take());
    }

    pub fn count(&mut self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        let first = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| number(name.split('.').fold(usage, |inner, key| &inner[key])))
        };
        let found = [
            first(&["prompt_tokens", "input_tokens"]),
            first(&["completion_tokens", "output_tokens"]),
            first(&["total_tokens"]),
            first(&[
                "prompt_tokens_details.cached_tokens",
                "input_tokens_details.cached_tokens",
                "prompt_cache_hit_tokens",
            ]),
            first(&[
                "prompt_tokens_details.cache_write_tokens",
                "input_tokens_details.cache_write_tokens",
            ]),
            first(&[
                "completion_tokens_details.reasoning_tokens",
                "output_tokens_details.reasoning_tokens",
            ]),
            // Only beside Anthropic's `input_tokens` are these two not part of the input's count.
            first(&["cache_read_input_tokens"]).filter(|_| usage["prompt_tokens"].is_null()),
            first(&["cache_creation_input_tokens"]).filter(|_| usage["prompt_tokens"].is_null()),
        ];
        // A zero after a real count is a field that the server filled in for form's sake.
        for (count, new) in self.counts.iter_mut().zip(found) {
            *count = new.filter(|new| *new > 0).or(*count).or(new);
        }
    }

    fn usage(&self) -> Option<Usage> {
        self.counts[0].or(self.counts[1])?;
        let [input, output, total, cached, written, reasoning, read_apart, written_apart] =
            self.counts.map(Option::unwrap_or_default);
        let input = input + read_apart + written_apart;
        // Gemini and xAI count reasoning only in the total.
        let all_output = output.max(total.saturating_sub(input));
        Some(Usage {
            cached_tokens: cached + read_apart,
            cache_write_tokens: written + written_apart,
            reasoning_tokens: reasoning.max(all_output - output),
            ..Usage::new(input, all_output)
        })
    }
}

/// One reply being read.
#[derive(Default)]
pub(super) struct Reading<R> {
    reader: R,
    status: Status,
}

impl<R: Reader> Reading<R> {
    /// Takes one of the framer's events, and says whether the reply is whole.
    pub fn add(&mut self, mut event: Value, deltas: &mut Deltas<'_>) -> Result<bool, ModelError> {
        if event.is_array() {
            return self.end(End::deserialize(&event[0]).unwrap_or(End::Closed)).map(|()| true);
        }
        let places = [
            &event["error"],
            &event["response"]["error"],
            &event["x_groq"]["error"],
            &event["choices"][0]["error"],
        ];
        let is_error = |error: &&Value| {
            filled(error).is_some()
                || error.get(0).is_some()
                || error.as_object().is_some_and(|fields| !fields.is_empty())
        };
        if let Some(error) = places
            .into_iter()
            .find(is_error)
            .or((event["type"] == "error" || event["object"] == "error").then_some(&event))
        {
            [&event["usage"], &event["response"]["usage"]]
                .into_iter()
                .for_each(|usage| self.status.count(usage));
            self.status.usage().into_iter().for_each(|usage| deltas.usage(usage));
            return Err(fault::in_stream(error));
        }
        self.reader.read(&mut event, &mut self.status, deltas);
        self.status.usage().into_iter().for_each(|usage| deltas.usage(usage));
        if self.reader.pieces() > MAX_PIECES {
            return Err(unusable(&format!("it has more than {MAX_PIECES} parts")));
        }
        Ok(self.status.over)
    }

    pub fn has_finish_reason(&self) -> bool {
        self.status.finish_reason.is_some()
    }

    fn end(&self, end: End) -> Result<(), ModelError> {
        let broke = |how| {
            Err(ModelError::new(
                ModelErrorKind::Interrupted,
                format!("the model's reply broke off: {how}"),
            ))
        };
        match end {
            End::Unusable(fault) => Err(unusable(&fault)),
            _ if self.status.finish_reason.is_some() => Ok(()),
            End::Marked if self.status.recognised => Ok(()),
            End::Marked => Err(unusable(
                "it is empty or of another kind; check the base URL and the wire format",
            )),
            End::Closed => broke("the server ended it early"),
            End::Broke(how) => broke(&how),
        }
    }

    pub fn into_reply(
        self,
        origin: &Arc<str>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let (usage, finish_reason) = (self.status.usage(), self.status.finish_reason);
        let parts = self.reader.into_parts(|data| Opaque::new(origin.clone(), data));
        let reason = brief(finish_reason.as_deref().unwrap_or_default());
        let stopped = |kind, why| {
            Err(ModelError::new(kind, format!("the reply was stopped by {why} ({reason})")))
        };
        // Gemini adds its own reason after a colon.
        let cut = match reason.to_lowercase().split(':').next().unwrap_or_default() {
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded"
            | "incomplete" => true,
            "content_filter" | "refusal" | "safety" | "recitation" | "prohibited_content" => {
                return stopped(ModelErrorKind::Rejected, "the provider's content filter");
            }
            "error"
            | "failed"
            | "abort"
            | "aborted"
            | "insufficient_system_resource"
            | "function_call_filter"
            | "malformed_function_call"
            | "schema_enforcement_failed" => {
                return stopped(ModelErrorKind::Unavailable, "a failure at the server");
            }
            "" => {
                deltas.warning("The server gave no finish reason, so its reply may be incomplete.");
                false
            }
            _ => false,
        };
        if !cut && parts.iter().all(|part| !matches!(part, Part::Call(_) | Part::Text(_))) {
            deltas
                .warning(format!("The model's reply was empty. Its finish reason was `{reason}`."));
        }
        Ok(Reply { parts, usage, cut, finish_reason })
    }
}

/// The error for an event that begins like JSON, and is none.
pub(super) fn garbled(event: &str) -> ModelError {
    unusable(&format!("an event is no valid JSON: {}", brief(event)))
}

fn unusable(fault: &str) -> ModelError {
    ModelError::new(
        ModelErrorKind::Malformed,
        format!("the server's reply cannot be used: {fault}"),
    )
}

/// The text, unless there is none: an empty string means nothing new, as null does.
pub(super) fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// A whole number, also as `3.0` or `"3"`. It is capped so that sums of a few cannot overflow.
pub(super) fn number(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (0.0..1e15).contains(&number).then_some(number as u64)
}

/// The items of an array, or none.
pub(super) fn items(value: &mut Value) -> impl Iterator<Item = &mut Value> {
    value.as_array_mut().into_iter().flatten()
}

/// A field to change or take, if the value is an object that has it.
pub(super) fn take(value: &mut Value, key: &str) -> Value {
    value.get_mut(key).map(Value::take).unwrap_or_default()
}

/// The text of a string, or of an array of parts, where each has it under `text` or `refusal`.
pub(super) fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| filled(&part["text"]).or(part["refusal"].as_str()))
            .collect(),
        _ => String::new(),
    }
}

/// A call's arguments as text, though they may have come as an object.
pub(super) fn arguments_of(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        whole => whole.to_string(),
    }
}
