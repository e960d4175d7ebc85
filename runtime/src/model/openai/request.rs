//! The body of a request. It borrows the transcript, and copies none of it.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::super::protocol::Request;
use crate::{
    id::CallId,
    message::{Message, Part, Role, ToolCall},
    tool::is_legal_name,
};

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<Declaration<'a>>>,
    messages: Vec<WireMessage<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<WireId>,
    function: T,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: String,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    Assistant {
        content: Option<Cow<'a, str>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Function<Invocation<'a>>>,
    },
    Tool {
        tool_call_id: WireId,
        content: &'a str,
    },
}

/// Our own id goes out in place of the provider's, which may be empty or used twice.
struct WireId(CallId);

impl Serialize for WireId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("call_{}", self.0.uuid().simple()))
    }
}

impl<'a> Body<'a> {
    pub fn new(model: &'a str, request: Request<'a>) -> Self {
        let content = request.instructions;
        let system = (!content.trim().is_empty()).then_some(WireMessage::System { content });
        let tools = request.tools.iter().map(|tool| Function {
            id: None,
            function: Declaration {
                name: tool.name(),
                description: tool.description(),
                parameters: tool.parameters(),
            },
        });
        Self {
            model,
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            tools: tools.collect(),
            messages: system
                .into_iter()
                .chain(request.messages.iter().filter_map(encode))
                .collect(),
        }
    }
}

/// `None` for a message with nothing to send: providers refuse blank ones.
fn encode(message: &Message) -> Option<WireMessage<'_>> {
    let text = || match message.parts() {
        [Part::Text(text)] => Cow::from(text),
        _ => message.text().into(),
    };
    Some(match message.role() {
        Role::User => WireMessage::User { content: text() },
        Role::Tool => {
            let result = message.result()?;
            WireMessage::Tool { tool_call_id: WireId(result.call), content: &result.output }
        }
        Role::Assistant => {
            let content = Some(text()).filter(|text| !text.trim().is_empty());
            let tool_calls = Vec::from_iter(message.calls().map(invocation));
            if content.is_none() && tool_calls.is_empty() {
                return None;
            }
            WireMessage::Assistant { content, tool_calls }
        }
    })
}

/// A call as a provider takes it back, even if the model garbled it. Its result names the fault.
fn invocation(call: &ToolCall) -> Function<Invocation<'_>> {
    let name = if is_legal_name(&call.tool) { &call.tool } else { "invalid_tool_name" };
    let arguments = match &*call.arguments {
        object @ Value::Object(_) => object.to_string(),
        Value::String(text) if matches!(serde_json::from_str(text), Ok(Value::Object(_))) => {
            text.clone()
        }
        _ => "{}".into(),
    };
    Function { id: Some(WireId(call.id)), function: Invocation { name, arguments } }
}
