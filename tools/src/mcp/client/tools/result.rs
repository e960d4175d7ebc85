//! Converts the result of a server's tool into an [`Output`].

use haltable::{
    ToolError,
    tool::{Output, cut},
};
use serde_json::Value;

use crate::mcp::client::{connection::MAX_QUOTED_BYTES, content::Content, request::Response};

pub(super) fn parse(server: &str, response: Response) -> Result<Output, ToolError> {
    let Response { mut result, notes } = response;
    if result["resultType"].as_str().is_some_and(|kind| kind != "complete") {
        return Err(
            "the MCP server wants a later request for its result, which is not supported".into()
        );
    }
    if !has_known_shape(&result) {
        let message = format!(
            "The call may or may not have taken effect: the MCP server's answer is not a tool's result: {}",
            cut(&result.to_string(), MAX_QUOTED_BYTES)
        );
        return Err(ToolError::from(message).unconfirmed());
    }

    let data = result.get_mut("structuredContent").map(Value::take).unwrap_or_default();
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let mut content = Content::default();
    blocks.iter().for_each(|block| content.add_block(block));

    let texts: Vec<_> = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
    if !data.is_null() && !is_repeated_in(&data, &texts) {
        if !content.lines.is_empty() {
            content.lines.push(format!("[Structured content from the MCP server `{server}`]"));
        }
        content.lines.push(data.to_string());
    }

    if result["isError"] != true {
        return Ok(to_output(content, data, &notes));
    }
    if content.lines.iter().all(String::is_empty) {
        content.lines = vec!["the tool failed, and gave no reason".into()];
    }
    let output = content.images.into_iter().fold(Output::new(data).text(""), Output::image);
    Err(ToolError::from([content.lines, notes].concat().join("\n")).with_output(output))
}

/// Builds an output whose data is `data`, or else the text. Only the model gets the `notes`.
pub(super) fn to_output(content: Content, data: Value, notes: &[String]) -> Output {
    let mut text = content.lines.join("\n");
    let data = if data.is_null() { text.as_str().into() } else { data };
    for note in notes {
        text.extend(["\n", note]);
    }
    content.images.into_iter().fold(Output::new(data).text(text), Output::image)
}

/// Whether the text blocks have all that the structured content has.
fn is_repeated_in(data: &Value, texts: &[&str]) -> bool {
    // The Python SDK wraps a value that is no object, and gives each item of a list its own block.
    let wrapped = data.as_object().filter(|fields| fields.len() == 1).and(data.get("result"));
    let is_itemised = wrapped.and_then(Value::as_array).is_some_and(|items| {
        !items.is_empty()
            && items.len() == texts.len()
            && items.iter().zip(texts).all(|(item, text)| spells(text, item))
    });
    let has_data =
        |text: &&str| spells(text, data) || wrapped.is_some_and(|value| spells(text, value));
    is_itemised || texts.iter().any(has_data)
}

/// Whether `text` is this string, or is this value as JSON. Words may surround an object.
fn spells(text: &str, value: &Value) -> bool {
    let start = text.find('{').filter(|_| value.is_object());
    let parsed: Option<Value> = match start {
        Some(start) => serde_json::Deserializer::from_str(&text[start..])
            .into_iter()
            .next()
            .and_then(Result::ok),
        None => serde_json::from_str(text).ok(),
    };
    value == text || parsed.as_ref() == Some(value)
}

/// Whether `result` can be read as a tool's result without losing anything. An empty result
/// qualifies: it means that the tool has nothing to say.
fn has_known_shape(result: &Value) -> bool {
    let Value::Object(fields) = result else { return false };
    let says_nothing = |(key, value): (&String, &Value)| {
        value.is_null() || ["_meta", "isError", "resultType"].contains(&key.as_str())
    };

    let has_content = match &result["content"] {
        Value::Array(blocks) => blocks.iter().all(|block| {
            block.is_object() && (block["type"] != "text" || block["text"].is_string())
        }),
        Value::Null => !result["structuredContent"].is_null() || fields.iter().all(says_nothing),
        _ => false,
    };
    has_content && (result["isError"].is_boolean() || result["isError"].is_null())
}
