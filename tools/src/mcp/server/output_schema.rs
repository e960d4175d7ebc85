//! Keeps a tool's structured content within the output schema that its clients are shown.
//!
//! Data that was truncated, or changed by a hook, may miss the tool's own schema. Clients reject
//! such a result, and repeat a call that is marked as failed. So the schema that is listed also
//! allows a placeholder, which is sent in place of such data.

use serde_json::{Map, Value, json};

/// The keywords that stay at the top of a listed schema, where clients and references look for them.
const TOP_KEYWORDS: [&str; 2] = ["$defs", "description"];

/// What stands for data that is left out. It has the schema's type, if that is an array.
pub(super) fn placeholder(schema: &Value) -> Value {
    let placeholder = json!({"haltable/omitted": true});
    if schema["type"] == "array" { json!([placeholder]) } else { placeholder }
}

/// Widens a tool's schema, so that it also allows the placeholder.
pub(super) fn with_placeholder(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    // These two keywords depend on the `properties` beside them.
    let is_closed = keywords.contains_key("additionalProperties")
        || keywords.contains_key("unevaluatedProperties");
    let stays = |(keyword, value): &(String, Value)| match keyword.as_str() {
        "type" => matches!(value.as_str(), Some("object" | "array")),
        "properties" => !is_closed,
        keyword => TOP_KEYWORDS.contains(&keyword),
    };

    let (mut top, rest): (Map<_, _>, Map<_, _>) = keywords.clone().into_iter().partition(stays);
    top.insert("anyOf".into(), json!([rest, {"const": placeholder(schema)}]));
    top.into()
}
