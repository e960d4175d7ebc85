//! The version of the stored format, and the parser for stored JSON. See docs/store-format.md.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The format's version. It goes up by one in each release that stores anything that the previous
/// release could not read.
pub(super) const VERSION: u32 = 2;
/// The deepest nesting that is parsed. It exceeds that of any value parsed from JSON text, plus the
/// levels that an entry adds around the value.
const MAX_DEPTH: usize = 400;

/// Returns a session's agent in format 1, where only the service named one, in the metadata.
pub(super) fn agent_in_format_1(metadata: &Value) -> Option<String> {
    metadata["service"]["agent"].as_str().map(String::from)
}

/// Parses stored JSON, allowing deeper nesting than `serde_json::from_str` does.
///
/// With the usual limit, one call's deeply nested arguments could make a whole journal unreadable.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    match serde_json::from_str(text) {
        Err(_) if nesting_depth(text) <= MAX_DEPTH => parse_without_limit(text),
        result => result,
    }
}

fn parse_without_limit<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    let value = T::deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(value)
}

fn nesting_depth(text: &str) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => {
                bytes.next();
            }
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
