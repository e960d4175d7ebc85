//! Visits each part of a value together with its JSON Pointer, by which the validator names it.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

/// Whether a part that has been visited stays in the value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retention {
    Keep,
    /// Only a field of an object can be removed.
    Remove,
}

/// Calls `visitor` on the value and then on each of its parts, depth first.
pub(super) fn visit(value: &mut Value, mut visitor: impl FnMut(&str, &mut Value) -> Retention) {
    visit_at(&mut String::new(), value, &mut visitor);
}

fn visit_at(
    pointer: &mut String,
    value: &mut Value,
    visitor: &mut impl FnMut(&str, &mut Value) -> Retention,
) -> Retention {
    let retention = visitor(pointer, value);
    let length = pointer.len();
    let mut visit_part = |key: &str, part: &mut Value| {
        pointer.push_str(&segment(key));
        let retention = visit_at(pointer, part, visitor);
        pointer.truncate(length);
        retention
    };
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| visit_part(key, field) == Retention::Keep)
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit_part(&index.to_string(), item);
            }
        }
        _ => {}
    }
    retention
}

/// The escaped segment that a key adds to its object's pointer.
pub(super) fn segment(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The segment of a `$ref` that stands for a key, without its slash.
pub(super) fn segment_in_reference(key: &str) -> String {
    utf8_percent_encode(&segment(key)[1..], NON_ALPHANUMERIC).to_string()
}

/// The key that one segment of a `$ref` stands for.
pub(super) fn key_in_reference(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().replace("~1", "/").replace("~0", "~")
}
