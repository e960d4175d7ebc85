//! Encodes a request as a body for the Responses API, which borrows from the transcript.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    model::{
        Request, ToolChoice,
        provider::{
            encode::{
                self, ToolDeclaration, ToolOffer,
                cache::{self, Encoded},
                ids::{WireId, WireIds},
            },
            endpoint::Endpoint,
        },
    },
    protocol::{Message, Part, Role},
};

#[derive(Serialize)]
struct ResponsesRequest<'a> {
    #[serde(flatten)]
    fields: Cow<'a, Map<String, Value>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ResponsesTool<'a>>,
    input: Vec<Encoded<'a, InputItem<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ResponsesTool<'a> {
    #[serde(flatten)]
    function: ToolDeclaration<'a>,
    /// This is always sent as `false`. Without it, the provider makes optional parameters required.
    strict: bool,
}

/// An item of the conversation. Messages and calls are sent without their item ids, which the
/// provider would look up among stored responses.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputItem<'a> {
    Message {
        role: Role,
        content: Vec<ItemContent<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    FunctionCall {
        call_id: WireId<'a>,
        name: &'a str,
        arguments: String,
    },
    FunctionCallOutput {
        call_id: WireId<'a>,
        output: FunctionOutput<'a>,
    },
    /// A reasoning item, exactly as the model sent it.
    #[serde(untagged)]
    Reasoning(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ItemContent<'a> {
    InputText { text: &'a str },
    InputImage { image_url: &'a str, detail: &'a str },
    OutputText { text: &'a str },
}

#[derive(Serialize)]
#[serde(untagged)]
enum FunctionOutput<'a> {
    Text(&'a str),
    Parts(Vec<ItemContent<'a>>),
}

pub(crate) fn body<'a>(request: Request<'a>, endpoint: &'a Endpoint) -> impl Serialize + 'a {
    let ToolOffer { tools, choice } = ToolOffer::new(request, endpoint);
    // Providers refuse this field in a request without tools.
    let omitted_field = tools.is_empty().then_some("parallel_tool_calls");

    let ids = WireIds::new(request.messages, endpoint);
    let mut input = Vec::with_capacity(request.messages.len());
    for message in request.messages {
        cache::append(&mut input, message, endpoint, || input_items(message, &ids, endpoint));
    }

    ResponsesRequest {
        fields: endpoint.body_fields_for(request, omitted_field),
        instructions: request.instructions.trim(),
        tools: tools
            .into_iter()
            .map(|function| ResponsesTool { function, strict: false })
            .collect(),
        input,
        tool_choice: tool_choice(&choice),
    }
}

fn tool_choice(choice: &ToolChoice) -> Option<Value> {
    match choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some(json!("none")),
        ToolChoice::Required => Some(json!("required")),
        ToolChoice::Tool(name) => Some(json!({"type": "function", "name": name})),
    }
}

fn input_items<'a>(
    message: &'a Message,
    ids: &WireIds<'a>,
    endpoint: &Endpoint,
) -> Vec<InputItem<'a>> {
    if let Some(result) = message.result() {
        let output = if message.parts().len() == 1 {
            FunctionOutput::Text(&result.output)
        } else {
            FunctionOutput::Parts(input_content(message))
        };
        return vec![InputItem::FunctionCallOutput { call_id: ids.get(result.call), output }];
    }

    match message.role() {
        Role::Assistant => assistant_items(message, ids, endpoint),
        role => vec![InputItem::Message { role, content: input_content(message), phase: None }],
    }
}

fn input_content(message: &Message) -> Vec<ItemContent<'_>> {
    let content = message.parts().iter().filter_map(|part| match part {
        Part::Text(text) => Some(ItemContent::InputText { text }),
        Part::Result(result) => Some(ItemContent::InputText { text: &result.output }),
        Part::Image(image) => {
            Some(ItemContent::InputImage { image_url: image.url(), detail: "auto" })
        }
        _ => None,
    });
    content.collect()
}

fn assistant_items<'a>(
    message: &'a Message,
    ids: &WireIds<'a>,
    endpoint: &Endpoint,
) -> Vec<InputItem<'a>> {
    let mut items = Vec::new();
    let mut next_phase = None;
    for part in message.parts() {
        match part {
            Part::Text(text) => items.push(assistant_message(text, next_phase.take())),
            Part::Call(call) => items.push(InputItem::FunctionCall {
                call_id: ids.get(call.id),
                name: encode::tool_name(call),
                arguments: encode::arguments_object(call).to_string(),
            }),
            _ => match encode::own_opaque_data(part, endpoint) {
                Some(data) if data["type"] == "reasoning" => items.push(InputItem::Reasoning(data)),
                Some(data) => match data["text"].as_str() {
                    Some(text) => items.push(assistant_message(text, data["phase"].as_str())),
                    None => next_phase = data["phase"].as_str(),
                },
                None => {}
            },
        }
    }

    // The provider refuses reasoning that is not followed by a message or a call.
    while matches!(items.last(), Some(InputItem::Reasoning(_))) {
        items.pop();
    }
    items
}

fn assistant_message<'a>(text: &'a str, phase: Option<&'a str>) -> InputItem<'a> {
    InputItem::Message {
        role: Role::Assistant,
        content: vec![ItemContent::OutputText { text }],
        phase,
    }
}
