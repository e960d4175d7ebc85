//! Replaces secrets with a mask in everything that a session stores or shows.
//!
//! The whole process shares one list of secrets, because one agent's tool can come across another
//! agent's key.

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
    mem,
    ops::Bound,
};

use parking_lot::RwLock;
use serde_json::Value;

/// The text that replaces a secret.
pub(crate) const MASK: &str = "[secret masked by haltable]";
/// The shortest secret. A shorter value, such as the API key `ollama`, may be an ordinary word.
const MIN_SECRET_CHARS: usize = 16;
/// A stream holds back the possible start of a secret once it has this many bytes. Holding back
/// shorter starts would delay ordinary text, such as every chunk that ends in `s`.
const MIN_HELD_BYTES: usize = 4;
/// How many rotating secrets stay masked after they were replaced. They may still be valid.
const MAX_RETIRED_SECRETS: usize = 1024;
/// The count of uses that marks a secret as permanent.
const PERMANENT: usize = usize::MAX;

/// A header, a variable or a query parameter whose name contains one of these words carries a
/// secret.
pub const SECRET_WORDS: [&str; 7] = ["auth", "cookie", "key", "password", "secret", "sig", "token"];

static SECRETS: RwLock<Secrets> = RwLock::new(Secrets::new());

/// Masks a value in every result, message, event and journal of this process, from now on.
///
/// Providers' keys, a service's tokens and PostgreSQL's passwords are masked automatically. A value
/// of fewer than 16 characters is not masked. A tool call that would write the mask is refused.
///
/// ```
/// use haltable::{DynTool, tool::Arguments};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// haltable::add_secret("whsec_5f2a9c81d7e04b36");
/// let settings = DynTool::declare("settings", async |_: Arguments| Ok("key: whsec_5f2a9c81d7e04b36"));
/// let result = settings.build()?.call(serde_json::json!({})).await;
/// assert_eq!(&*result.output, "key: [secret masked by haltable]");
/// # Ok(()) }
/// ```
pub fn add_secret(value: &str) {
    SECRETS.write().add(value);
}

/// A secret that will be replaced, such as an access token. It is masked while this value lives,
/// and then until `MAX_RETIRED_SECRETS` others have been dropped.
#[allow(missing_debug_implementations, reason = "it holds a secret")]
pub struct RotatingSecret(String);

impl RotatingSecret {
    /// Starts to mask `value`.
    pub fn new(value: &str) -> Self {
        SECRETS.write().add_uses(value, 1);
        Self(value.into())
    }
}

impl Drop for RotatingSecret {
    fn drop(&mut self) {
        SECRETS.write().retire(mem::take(&mut self.0));
    }
}

/// Whether a header or a query parameter of this name carries a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// Returns the text with each secret replaced by the mask.
pub fn masked(text: &str) -> Cow<'_, str> {
    SECRETS.read().mask(text, 0, None).text
}

/// Masks the secrets in a string, in place.
pub(crate) fn mask_text(text: &mut String) {
    if let Cow::Owned(changed) = masked(text) {
        *text = changed;
    }
}

/// Masks the secrets in all of a value's strings and keys.
pub fn mask_json(value: &mut Value) {
    match value {
        Value::String(text) => mask_text(text),
        Value::Array(items) => {
            for item in items {
                mask_json(item);
            }
        }
        Value::Object(fields) => {
            if fields.keys().any(|key| has_secret(key)) {
                for (key, field) in mem::take(fields) {
                    fields.insert(masked(&key).into_owned(), field);
                }
            }
            for field in fields.values_mut() {
                mask_json(field);
            }
        }
        _ => {}
    }
}

pub(crate) fn has_secret(text: &str) -> bool {
    matches!(masked(text), Cow::Owned(_))
}

/// Whether any of a value's strings or keys passes `test`.
pub(crate) fn any_text(value: &Value, test: fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| test(key) || any_text(value, test))
        }
        _ => false,
    }
}

/// Masks text that arrives in chunks, where a secret may be split between two of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct StreamMask {
    /// The end of the text so far, if it may be the start of a secret.
    tail: String,
    /// How many bytes of the tail have been emitted already.
    emitted: usize,
}

impl StreamMask {
    /// Adds a chunk, and returns the text that can be emitted now.
    ///
    /// The first few bytes of a secret may get through. See [`MIN_HELD_BYTES`].
    pub fn push<'a>(&mut self, chunk: &'a str) -> Cow<'a, str> {
        self.push_with(&SECRETS.read(), chunk, MIN_HELD_BYTES)
    }

    /// Like [`push`](Self::push), but lets no byte of a secret through. It is for text that nobody
    /// is waiting to see.
    pub fn push_strict<'a>(&mut self, chunk: &'a str) -> Cow<'a, str> {
        self.push_with(&SECRETS.read(), chunk, 1)
    }

    /// The text that is being held back, which the caller emits when the stream ends.
    pub fn rest(&self) -> String {
        SECRETS.read().mask(&self.tail, self.emitted, None).text.into_owned()
    }

    fn push_with<'a>(
        &mut self,
        secrets: &Secrets,
        chunk: &'a str,
        min_held: usize,
    ) -> Cow<'a, str> {
        if self.tail.is_empty() {
            let Masked { text, rest } = secrets.mask(chunk, 0, Some(min_held));
            *self = rest;
            return text;
        }

        let joined = mem::take(&mut self.tail) + chunk;
        let Masked { text, rest } = secrets.mask(&joined, self.emitted, Some(min_held));
        *self = rest;
        text.into_owned().into()
    }
}

/// A set of secrets, indexed for searching text.
struct Secrets {
    /// Each secret, with the number of [`RotatingSecret`]s and retired entries that use it.
    values: BTreeMap<Box<[u8]>, usize>,
    /// The rotating secrets that have been dropped, oldest first.
    retired: VecDeque<String>,
    /// Whether any secret starts with a given pair of bytes. This rules out nearly every position
    /// in a text.
    starts: [[bool; 256]; 256],
}

/// The result of [`Secrets::mask`].
struct Masked<'a> {
    /// The masked text that can be emitted.
    text: Cow<'a, str>,
    /// The state from which a stream continues.
    rest: StreamMask,
}

impl Secrets {
    const fn new() -> Self {
        Self { values: BTreeMap::new(), retired: VecDeque::new(), starts: [[false; 256]; 256] }
    }

    fn add(&mut self, value: &str) {
        self.add_uses(value, PERMANENT);
    }

    fn add_uses(&mut self, value: &str, count: usize) {
        for form in forms_of(value) {
            self.starts[usize::from(form[0])][usize::from(form[1])] = true;
            let uses = self.values.entry(form).or_default();
            *uses = uses.saturating_add(count);
        }
    }

    /// Passes one use of a secret on to the list of retired secrets.
    fn retire(&mut self, value: String) {
        // A value that is issued again and again takes only one place.
        let displaced = match self.retired.iter().position(|retired| *retired == value) {
            Some(index) => self.retired.remove(index),
            None if self.retired.len() == MAX_RETIRED_SECRETS => self.retired.pop_front(),
            None => None,
        };
        self.retired.push_back(value);

        for form in forms_of(&displaced.unwrap_or_default()) {
            match self.values.get_mut(&form) {
                None | Some(&mut PERMANENT) => {}
                Some(1) => _ = self.values.remove(&form),
                Some(uses) => *uses -= 1,
            }
        }
    }

    /// Masks `text`, and omits its first `emitted` bytes from the result.
    ///
    /// `min_held` is `None` for a complete text. For a stream, an ending that may be the start of a
    /// secret is held back if it has at least that many bytes.
    fn mask<'a>(&self, text: &'a str, mut emitted: usize, min_held: Option<usize>) -> Masked<'a> {
        let bytes = text.as_bytes();
        // This stays empty, and so allocates nothing, unless a secret is found.
        let mut output = String::new();
        let mut position = if self.values.is_empty() { bytes.len() } else { 0 };
        while position < bytes.len() {
            let unread = &bytes[position..];
            if !self.may_start(unread) {
                position += 1;
            } else if min_held.is_some() && self.is_proper_prefix(unread) {
                break;
            } else if let Some(length) = self.longest_match(unread) {
                output.push_str(&text[emitted..position.max(emitted)]);
                output.push_str(MASK);
                position += length;
                emitted = position;
            } else {
                position += 1;
            }
        }

        let tail = &text[position..];
        let is_tail_held = tail.len() >= min_held.unwrap_or(1);
        let end = if is_tail_held { position.max(emitted) } else { text.len() };
        let plain = &text[emitted..end];
        Masked {
            text: if output.is_empty() { plain.into() } else { (output + plain).into() },
            rest: StreamMask { tail: tail.into(), emitted: end - position },
        }
    }

    fn may_start(&self, text: &[u8]) -> bool {
        match *text {
            [first, second, ..] => self.starts[usize::from(first)][usize::from(second)],
            _ => true,
        }
    }

    /// Whether `text` is the start of a longer secret.
    fn is_proper_prefix(&self, text: &[u8]) -> bool {
        let mut later = self.values.range::<[u8], _>((Bound::Excluded(text), Bound::Unbounded));
        later.next().is_some_and(|(value, _)| value.starts_with(text))
    }

    /// The length of the longest secret that the text starts with.
    fn longest_match(&self, text: &[u8]) -> Option<usize> {
        let start = text.get(..MIN_SECRET_CHARS)?;
        let candidates =
            self.values.range::<[u8], _>((Bound::Included(start), Bound::Included(text)));
        candidates.rev().find(|(value, _)| text.starts_with(value)).map(|(value, _)| value.len())
    }
}

/// Returns the forms in which a value is masked, which are none if it is too short.
fn forms_of(value: &str) -> Vec<Box<[u8]>> {
    let value = value.trim();
    if value.chars().count() < MIN_SECRET_CHARS {
        return Vec::new();
    }

    // Many tool results are JSON text, so the JSON-escaped form is a secret too.
    let json = Value::from(value).to_string();
    vec![value.as_bytes().into(), json.as_bytes()[1..json.len() - 1].into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-live-0123456789abcdef";

    fn secrets_of(values: &[&str]) -> Box<Secrets> {
        let mut secrets = Box::new(Secrets::new());
        for value in values {
            secrets.add(value);
        }
        secrets
    }

    #[test]
    fn the_longest_secret_is_masked_and_a_short_value_is_not() {
        let secrets =
            secrets_of(&[KEY, &format!("{KEY}-more"), "ollama", r#"pass"word\0123456789"#]);
        let mask = |text: &str| secrets.mask(text, 0, None).text.replace(MASK, "#");
        assert_eq!(mask(&format!("é{KEY}{KEY}-more {KEY}-m")), "é## #-m");
        assert_eq!(mask(r#"ollama {"p": "pass\"word\\0123456789"}"#), r##"ollama {"p": "#"}"##);
        assert_eq!(mask(&KEY[..KEY.len() - 1]), KEY[..KEY.len() - 1]);
    }

    #[test]
    fn rotation_forgets_only_the_secrets_that_were_retired_longest_ago() {
        let token = |number: usize| format!("token-{number:016}");
        let mut secrets = secrets_of(&[KEY]);
        secrets.add_uses("a-token-that-is-in-use", 1);
        let rotated = (0..3 * MAX_RETIRED_SECRETS).map(|number| token(number / 2));
        for value in [KEY.into(), "a-token-that-is-in-use".into()].into_iter().chain(rotated) {
            secrets.add_uses(&value, 1);
            secrets.retire(value);
        }

        assert_eq!(secrets.values.len(), MAX_RETIRED_SECRETS + 2);
        let is_masked = |text: &str| secrets.mask(text, 0, None).text == MASK;
        assert!(is_masked(KEY) && is_masked("a-token-that-is-in-use"));
        let oldest = MAX_RETIRED_SECRETS / 2;
        assert!(is_masked(&token(oldest)) && !is_masked(&token(oldest - 1)));
    }

    #[test]
    fn a_stream_shows_at_most_three_bytes_of_a_secret_however_it_is_split() {
        let secrets = secrets_of(&[KEY, "世界世界世界世界世界世界世界世界"]);
        let text = format!("ask sk-live {KEY}s世界 {} sk-li", "世界".repeat(8));
        let characters: Vec<char> = text.chars().collect();
        for size in 1..=characters.len() {
            let mut stream = StreamMask::default();
            let mut shown = String::new();
            for chunk in characters.chunks(size) {
                shown += &stream.push_with(&secrets, &String::from_iter(chunk), MIN_HELD_BYTES);
            }
            shown += &secrets.mask(&stream.tail, stream.emitted, None).text;
            let parts: Vec<_> = shown.split(MASK).collect();
            assert!("ask sk-live sk-".starts_with(parts[0]) && parts[0].len() >= 12, "{shown}");
            assert!(matches!(parts[1..], ["s世界 " | "s世界 世", " sk-li"]), "{shown}");
        }
    }
}
