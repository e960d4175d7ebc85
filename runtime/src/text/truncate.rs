//! Truncates text and JSON to a size, keeping the head and the tail.
//!
//! Secrets are masked first, because truncation could leave a part of one that is no longer
//! recognised.

use std::{borrow::Cow, fmt, io, ops::Range};

use serde_json::{Map, Value};

use super::{
    pointer::{self, POINTER_BYTES},
    secret::{StreamMask, any_text, mask_json, masked},
};

// A note, such as `[... 1234 bytes omitted ...]`, replaces the middle of a truncated text.
const NOTE_START: &str = "\n[... ";
const NOTE_END: &str = " bytes omitted ...]\n";
/// The end of the note that replaces the middle of a truncated array.
const ITEMS_NOTE_END: &str = " items omitted ...]";
/// The space that is reserved for a note. No note is as long as this.
const NOTE_BYTES: usize = 64;
/// How many pointers to saved outputs a cut keeps. A command has one for each of its two streams.
const MAX_KEPT_POINTERS: usize = 2;
/// The most characters of untrusted text that a message quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// The head and tail of a text of any length, gathered in bounded memory.
///
/// ```
/// let mut excerpt = haltable::tool::Excerpt::new(100);
/// for line in 0..1000 {
///     excerpt.push(&format!("{line}\n"));
/// }
/// let text = excerpt.to_string();
/// assert!(text.len() <= 100 && text.starts_with("0\n") && text.ends_with("999\n"));
/// assert!(text.contains("bytes omitted"));
/// ```
#[derive(Clone, Debug)]
pub struct Excerpt {
    limit: usize,
    head: String,
    omitted: usize,
    tail: String,
    mask: StreamMask,
}

impl Excerpt {
    /// Creates an empty excerpt that displays as at most `limit` bytes. If the limit is too small
    /// for the note about omitted bytes, only that note is displayed.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            head: String::new(),
            omitted: 0,
            tail: String::new(),
            mask: StreamMask::default(),
        }
    }

    /// Appends text.
    pub fn push(&mut self, text: &str) {
        let text = self.mask.push_strict(text);
        self.push_masked(&text);
    }

    /// Appends text whose secrets have been masked. All of an excerpt's text must come in one way.
    pub(crate) fn push_masked(&mut self, text: &str) {
        let half = self.limit / 2;

        let head_space = half.saturating_sub(self.head.len());
        let (head, mut rest) = text.split_at(text.ceil_char_boundary(head_space));
        self.head.push_str(head);

        // A long text replaces the whole tail, and only its end is copied.
        if rest.len() > self.limit {
            let start = rest.floor_char_boundary(rest.len() - half);
            self.omitted += self.tail.len() + start;
            self.tail.clear();
            rest = &rest[start..];
        }
        self.tail.push_str(rest);

        // The tail may grow to twice the size that is shown, so that each byte is moved about once.
        if self.tail.len() > self.limit {
            let start = self.tail.floor_char_boundary(self.tail.len() - half);
            self.tail.drain(..start);
            self.omitted += start;
        }
    }

    /// Whether some of the text will be omitted.
    pub fn is_cut(&self) -> bool {
        self.len() > self.limit
    }

    /// How many bytes have been pushed, including those that are omitted.
    pub(crate) fn len(&self) -> usize {
        self.head.len() + self.omitted + self.tail.len() + self.mask.rest().len()
    }

    /// Renders the text in at most `limit` bytes, which must not exceed the excerpt's own limit.
    pub(crate) fn render(&self, limit: usize) -> String {
        cut(&self.with_gap(), limit).into_owned()
    }

    /// Returns all that the excerpt holds, with a note in place of what it has dropped.
    pub(crate) fn with_gap(&self) -> String {
        let Self { head, omitted, tail, .. } = self;
        let rest = self.mask.rest();
        match omitted {
            0 => format!("{head}{tail}{rest}"),
            _ => format!("{head}{NOTE_START}{omitted}{NOTE_END}{tail}{rest}"),
        }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(self.limit))
    }
}

/// Truncates text to at most `limit` bytes, by replacing its middle with a note.
/// [Secrets](crate::add_secret) are masked.
///
/// ```
/// let log = "line\n".repeat(1000);
/// assert!(haltable::tool::cut(&log, 200).len() <= 200);
/// ```
pub fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    match masked(text) {
        Cow::Borrowed(text) => shorten(text, limit),
        Cow::Owned(text) => shorten(&text, limit).into_owned().into(),
    }
}

/// Like [`cut`], for a text that is masked already. It does not read the process's secrets.
pub(crate) fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }

    // The pointers of an earlier cut must survive this one, as far as there is room for them.
    let pointers: Vec<_> = pointer::find(text).take(MAX_KEPT_POINTERS).collect();
    let pointers = &pointers[..pointers.len().min(limit / 2 / POINTER_BYTES)];
    let mut gap = middle(text, limit - pointers.len() * POINTER_BYTES);
    let mut kept = String::new();
    for pointer in pointers {
        if pointer.start < gap.end && gap.start < pointer.end {
            gap = gap.start.min(pointer.start)..gap.end.max(pointer.end);
            kept += &text[pointer.clone()];
        }
    }
    replace_with_note(text, gap, &kept).into()
}

/// Truncates a masked text that is over `limit`. The note points to the saved output `id`.
pub(crate) fn cut_pointing_to(text: &str, limit: usize, id: &str) -> String {
    let gap = middle(text, limit.saturating_sub(POINTER_BYTES));
    let pointer = pointer::to(id, gap.start);
    replace_with_note(text, gap, &pointer)
}

/// Returns what comes before the place at which a text was cut, or all of it if it is whole.
pub(crate) fn head_of(text: &str) -> &str {
    text.split_once(NOTE_START).filter(|(_, rest)| rest.contains(NOTE_END)).map_or(text, |it| it.0)
}

/// Returns the part of a text that must give way to a note, for the text to fit in `limit` bytes.
fn middle(text: &str, limit: usize) -> Range<usize> {
    let half = limit.saturating_sub(NOTE_BYTES) / 2;
    text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half)
}

fn replace_with_note(text: &str, gap: Range<usize>, pointers: &str) -> String {
    let (head, tail) = (&text[..gap.start], &text[gap.end..]);
    let omitted = original_len(&text[gap]);
    format!("{head}{NOTE_START}{omitted}{NOTE_END}{pointers}{tail}")
}

/// Shortens untrusted text, so that it can be quoted within one line of a message.
pub(crate) fn truncate_for_message(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The length of a text before any earlier truncation, so that a text that is truncated twice still
/// says how much is missing.
fn original_len(text: &str) -> usize {
    let mut length = text.len();
    for note in text.split(NOTE_START).skip(1) {
        let digits = note.find(|c: char| !c.is_ascii_digit()).unwrap_or(0);
        if let Ok(omitted) = note[..digits].parse()
            && note[digits..].starts_with(NOTE_END)
        {
            let note_length = NOTE_START.len() + digits + NOTE_END.len();
            length = (length - note_length).saturating_add(omitted);
        }
    }
    length
}

/// Shrinks a value until its JSON takes at most `limit` bytes, keeping its shape where possible. A
/// long string or array keeps its head and its tail, with a note between them.
///
/// ```
/// let mut value = serde_json::json!({"id": 7, "log": "x".repeat(9000)});
/// haltable::tool::fit(&mut value, 500);
/// assert!(value["id"] == 7 && value.to_string().len() <= 500);
/// ```
pub fn fit(value: &mut Value, limit: usize) {
    mask_json(value);
    shrink(value, limit);
}

/// Whether a value has one of the notes that stand for what truncation left out.
pub(crate) fn is_truncated(value: &Value) -> bool {
    any_text(value, |text| text.contains(NOTE_END) || text.ends_with(ITEMS_NOTE_END))
}

/// Like [`fit`], for a value that is masked already. It does not read the process's secrets.
pub(crate) fn shrink(value: &mut Value, limit: usize) {
    let size = json_len(value);
    if size <= limit {
        return;
    }

    match value {
        Value::String(text) => *value = shrink_string(text, size, limit),
        Value::Array(items) if limit >= 4 * NOTE_BYTES => shrink_array(items, limit),
        Value::Object(fields) => {
            // Each key comes with a colon, and with a comma or the closing brace.
            let key_bytes: usize = fields.keys().map(|key| json_len(key) + 2).sum();
            match limit.checked_sub(key_bytes + 1) {
                Some(budget) if budget >= fields.len() * NOTE_BYTES => {
                    shrink_fields(fields, budget);
                }
                _ => shrink_as_string(value, limit),
            }
        }
        _ => shrink_as_string(value, limit),
    }
}

/// Replaces a value whose shape cannot be kept with its truncated JSON text.
fn shrink_as_string(value: &mut Value, limit: usize) {
    *value = value.to_string().into();
    shrink(value, limit);
}

fn shrink_string(text: &str, json_size: usize, limit: usize) -> Value {
    // Escapes make JSON longer than its text. They may be spread unevenly, so this is a first
    // guess.
    let mut budget = (text.len() as f64 * limit as f64 / json_size as f64) as usize;
    loop {
        let truncated = shorten(text, budget);
        if budget == 0 || json_len(&truncated) <= limit {
            return truncated.into();
        }
        budget = budget * 7 / 8;
    }
}

fn shrink_array(items: &mut Vec<Value>, limit: usize) {
    let half = (limit - NOTE_BYTES) / 2;
    let count = items.len();
    let head = take_fitting(items.iter().cloned(), half);
    let tail = take_fitting(items.drain(head.len()..).rev(), half);
    let omitted = count - head.len() - tail.len();

    *items = head;
    if omitted > 0 {
        items.push(format!("[... {omitted}{ITEMS_NOTE_END}").into());
    }
    items.extend(tail.into_iter().rev());
}

/// Takes items while they fit in `budget` bytes, with their commas. An item that is too large by
/// itself is shrunk first.
fn take_fitting(items: impl Iterator<Item = Value>, budget: usize) -> Vec<Value> {
    let mut taken = Vec::new();
    let mut used = 0;
    for mut item in items {
        shrink(&mut item, budget - 1);
        used += json_len(&item) + 1;
        if used > budget {
            break;
        }
        taken.push(item);
    }
    taken
}

/// Gives small fields all the bytes that they need, and splits the rest evenly among the large
/// ones.
fn shrink_fields(fields: &mut Map<String, Value>, mut budget: usize) {
    let mut values: Vec<_> = fields.values_mut().map(|value| (json_len(value), value)).collect();
    values.sort_by_key(|(size, _)| *size);

    let count = values.len();
    for (index, (size, value)) in values.into_iter().enumerate() {
        let share = size.min(budget / (count - index));
        shrink(value, share);
        budget -= share;
    }
}

/// The length of a value's JSON in bytes. For a string, this is never less than its own length.
pub fn json_len(value: &(impl serde::Serialize + ?Sized)) -> usize {
    let mut counter = ByteCounter::default();
    // Serialising a string or a JSON value cannot fail, and neither can the counter.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.bytes
}

/// A writer that only counts what is written to it.
#[derive(Default)]
struct ByteCounter {
    bytes: usize,
}

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_excerpt_equals_one_cut_of_the_whole_however_it_is_fed() {
        let text = "añ世🦀\n".repeat(300);
        let characters: Vec<char> = text.chars().collect();
        for limit in [200, 201, 1000, text.len() - 1, text.len()] {
            for size in [1, 7, 150, 5000] {
                let mut excerpt = Excerpt::new(limit);
                for chunk in characters.chunks(size) {
                    excerpt.push(&String::from_iter(chunk));
                }
                let shown = excerpt.to_string();
                assert_eq!(shown, cut(&text, limit), "limit {limit}, chunks of {size}");
                assert!(shown.len() <= limit);
            }
        }
    }

    #[test]
    fn a_second_cut_counts_what_the_first_one_omitted() {
        let text = "x".repeat(100_000);
        assert_eq!(cut(&cut(&text, 5000), 1064), cut(&text, 1064));
        assert!(cut(&text, 1064).contains(" 99000 bytes omitted"));
    }

    #[test]
    fn a_value_keeps_its_shape_and_its_small_fields() {
        let numbers: Vec<u32> = (0..9000).collect();
        let mut value = json!({"out": "\n".repeat(9000), "code": 7, "rows": numbers});
        fit(&mut value, 2000);
        assert!(value.to_string().len() <= 2000);
        assert_eq!(value["code"], 7);
        let rows = value["rows"].as_array().unwrap();
        assert_eq!((&rows[0], rows.last().unwrap()), (&json!(0), &json!(8999)));
        assert!(value["rows"].to_string().contains(&format!("{} items", 9001 - rows.len())));
    }

    #[test]
    fn values_of_awkward_shapes_still_fit() {
        let wide: Value = (0..5000).map(|n| (n.to_string(), n)).collect();
        let deep = (0..60).fold(json!("x".repeat(9000)), |inner, _| json!([{ "a": inner }]));
        for mut value in [wide, deep, json!(["\u{1}".repeat(5000)])] {
            fit(&mut value, 1024);
            assert!(value.to_string().len() <= 1024, "{value}");
        }
    }
}
