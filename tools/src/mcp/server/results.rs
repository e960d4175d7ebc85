//! Turns the result of a call, or the outcome of a run, into MCP's result.

use haltable::{CallResult, CallStatus, Outcome, RunStatus};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

use super::output_schema::placeholder;

const DATA_LEFT_OUT: &str = "The call has succeeded. Its structured content is left out, because it \
    was too large or does not fit the tool's output schema.";

pub(super) fn of_call(result: CallResult, schema: Option<&Value>) -> CallToolResult {
    let images =
        result.images.iter().map(|image| ContentBlock::image(image.base64(), image.media_type()));
    let content = [ContentBlock::text(&*result.output)].into_iter().chain(images).collect();

    let mut reply = CallToolResult::success(content);
    reply.is_error = Some(result.status != CallStatus::Ok);
    with_data(reply, result.data, schema)
}

/// The runtime has already checked a run's data against the agent's schema.
pub(super) fn of_run(Outcome { status, text, data, .. }: Outcome) -> CallToolResult {
    let ending = match status {
        RunStatus::Completed => {
            let text = if text.is_empty() && !data.is_null() { data.to_string() } else { text };
            return with_data(CallToolResult::success(vec![ContentBlock::text(text)]), data, None);
        }
        RunStatus::Halted => "was halted",
        RunStatus::Limit => "met a limit",
        _ => "was stopped",
    };
    error_result(format!("The agent {ending}. {text}").trim_end())
}

/// Adds the data as structured content, or the placeholder if the data misses the tool's schema.
fn with_data(mut reply: CallToolResult, data: Value, schema: Option<&Value>) -> CallToolResult {
    let fits =
        |schema: &Value| jsonschema::validator_for(schema).is_ok_and(|it| it.is_valid(&data));
    match schema {
        None => reply.structured_content = Some(data).filter(Value::is_object),
        Some(schema) if fits(schema) => reply.structured_content = Some(data),
        Some(_) if reply.is_error == Some(true) => {}
        Some(schema) => {
            reply.structured_content = Some(placeholder(schema));
            reply.content.push(ContentBlock::text(DATA_LEFT_OUT));
        }
    }
    reply
}

pub(super) fn error_result(message: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message.into())])
}

pub(super) fn not_started() -> CallToolResult {
    error_result("The call was cancelled before it started. Nothing was done.")
}
