//! Cuts a body into its events, however it arrives and however loosely it follows the format.

use std::{borrow::Cow, mem};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::spelling::brief;

/// The most of one reply that is read. It also bounds async-openai's queue of events.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The longest line, and the longest event.
const MAX_LINE_BYTES: usize = 16 << 20;

/// How a body ended.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum End {
    /// With `[DONE]`, or it was one JSON document.
    Marked,
    Closed,
    Broke(String),
    Unusable(String),
}

/// Gives each event as one line of text that begins with `{`. The last is the [`End`] in an array,
/// which lets it pass through async-openai, whose streams otherwise all end alike.
#[derive(Default)]
pub(super) struct Framer {
    line: Vec<u8>,
    after_cr: bool,
    total: usize,
    /// The data of the open event, or until there has been any, the whole body.
    held: String,
    held_lines: usize,
    is_error: bool,
    streaming: bool,
    ended: bool,
}

impl Framer {
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(&str)) {
        let allowed = bytes.len().min(MAX_REPLY_BYTES - self.total);
        self.total += allowed;
        for piece in bytes[..allowed].split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            if self.ended
                || (mem::replace(&mut self.after_cr, piece.ends_with(b"\r")) && piece == b"\n")
            {
                continue;
            }
            self.line.extend_from_slice(piece);
            if self.line.len() + self.held.len() > MAX_LINE_BYTES {
                self.finish(
                    End::Unusable(format!(
                        "an event is over the limit of {} MiB",
                        MAX_LINE_BYTES >> 20
                    )),
                    emit,
                );
            } else if matches!(piece.last(), Some(b'\r' | b'\n')) {
                self.take_line(emit);
            }
        }
        if allowed < bytes.len() {
            self.finish(
                End::Unusable(format!("it is over the limit of {} MiB", MAX_REPLY_BYTES >> 20)),
                emit,
            );
        }
    }

    /// There are no more bytes.
    pub fn end(&mut self, end: End, emit: &mut impl FnMut(&str)) {
        if !self.ended && !self.line.is_empty() {
            self.take_line(emit);
        }
        let end = match serde_json::from_str::<Value>(&self.held) {
            _ if self.ended => return,
            // The server ignored `stream: true`.
            Ok(whole @ (Value::Object(_) | Value::Array(_))) if !self.streaming => {
                self.held = whole.to_string();
                self.dispatch(emit);
                End::Marked
            }
            _ if !self.streaming && !self.held.trim().is_empty() && matches!(end, End::Closed) => {
                End::Unusable(format!(
                    "it is no model's reply; check the base URL. It begins: {}",
                    brief(&self.held)
                ))
            }
            // A last event that lacks its blank line counts, unless it is cut off.
            parsed if self.streaming && (parsed.is_ok() || self.is_error) => {
                self.dispatch(emit);
                end
            }
            _ => end,
        };
        self.finish(end, emit);
    }

    fn take_line(&mut self, emit: &mut impl FnMut(&str)) {
        let mut bytes = mem::take(&mut self.line);
        let text = String::from_utf8_lossy(&bytes);
        let line = text.trim_start_matches('\u{feff}').trim_ascii();
        let (field, value) = line
            .split_once(':')
            .map_or((line, ""), |(field, value)| (field, value.trim_ascii_start()));
        match field {
            "data" | "error" | "event" => {
                if !mem::replace(&mut self.streaming, true) {
                    self.held.clear();
                }
                self.take_field(field, value, emit);
            }
            "" if self.streaming && line.is_empty() => self.dispatch(emit),
            "" | "id" | "retry" => {}
            _ if !self.streaming => self.held.extend([line, "\n"]),
            _ => {}
        }
        bytes.clear();
        self.line = bytes;
    }

    fn take_field(&mut self, field: &str, value: &str, emit: &mut impl FnMut(&str)) {
        // Some servers put no blank line between events.
        if self.held_lines == 1
            && (field != "event" || value != "error")
            && serde_json::from_str::<IgnoredAny>(&self.held).is_ok()
        {
            self.dispatch(emit);
        }
        match (field, value) {
            ("event", name) => self.is_error = name == "error",
            (_, "[DONE]") => {
                self.dispatch(emit);
                self.finish(End::Marked, emit);
            }
            _ => {
                self.is_error |= field == "error";
                self.held.extend([if self.held.is_empty() { "" } else { " " }, value]);
                self.held_lines += 1;
            }
        }
    }

    fn dispatch(&mut self, emit: &mut impl FnMut(&str)) {
        let is_error = mem::take(&mut self.is_error);
        match &*self.held {
            "" => {}
            // Gemini puts its errors in an array.
            data if is_error || data.starts_with("[{") => {
                emit(&json!({"error": serde_json::from_str::<Value>(data).unwrap_or_else(|_| data.into())}).to_string());
            }
            data if data.starts_with('{') => emit(&without_half_characters(data)),
            // A heartbeat in words.
            _ => {}
        }
        self.held.clear();
        self.held_lines = 0;
    }

    fn finish(&mut self, end: End, emit: &mut impl FnMut(&str)) {
        if !mem::replace(&mut self.ended, true) {
            emit(&json!([end]).to_string());
        }
    }
}

/// Servers that count in UTF-16 can split a character between two events, and neither half is JSON
/// to a strict parser. Each becomes U+FFFD.
fn without_half_characters(event: &str) -> Cow<'_, str> {
    if !(event.contains("\\ud") || event.contains("\\uD"))
        || serde_json::from_str::<Value>(event).is_ok()
    {
        return event.into();
    }
    let mut pieces = event.split("\\u");
    let start = pieces.next().unwrap_or_default().to_owned();
    Cow::Owned(pieces.fold(start, |mended, piece| match piece.split_at_checked(4) {
        Some((code, rest))
            if u16::from_str_radix(code, 16).is_ok_and(|code| (0xd800..0xe000).contains(&code)) =>
        {
            mended + "\\ufffd" + rest
        }
        _ => mended + "\\u" + piece,
    }))
}
