//! Encodes a request as a body for the Messages API, which borrows from the transcript.

use std::{borrow::Cow, iter};

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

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
    protocol::{CallStatus, Image, Message, Part, Role},
};

#[derive(Serialize)]
struct MessagesRequest<'a> {
    #[serde(flatten)]
    fields: Cow<'a, Map<String, Value>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<WithCacheControl<'a, AnthropicTool<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<[WithCacheControl<'a, ContentBlock<'a>>; 1]>,
    messages: Vec<AnthropicMessage<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
}

/// An item that may end an entry of the provider's prompt cache.
///
/// The last tool and the system prompt each end one, so that all sessions of an agent share them.
#[derive(Serialize)]
struct WithCacheControl<'a, T> {
    #[serde(flatten)]
    item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

#[derive(Serialize)]
struct AnthropicTool<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    input_schema: &'a RawValue,
}

#[derive(Serialize)]
struct AnthropicMessage<'a> {
    role: Role,
    content: Vec<Encoded<'a, ContentBlock<'a>>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock<'a> {
    Text {
        text: Cow<'a, str>,
    },
    Image {
        source: ImageSource<'a>,
    },
    ToolUse {
        id: WireId<'a>,
        name: &'a str,
        input: Cow<'a, Value>,
    },
    ToolResult {
        tool_use_id: WireId<'a>,
        content: Vec<ContentBlock<'a>>,
        is_error: bool,
    },
    /// Thinking, or a block of one of the server's own tools, exactly as the model sent it.
    #[serde(untagged)]
    Verbatim(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct ImageSource<'a> {
    media_type: &'a str,
    data: &'a str,
}

pub(crate) fn body<'a>(request: Request<'a>, endpoint: &'a Endpoint) -> impl Serialize + 'a {
    let ToolOffer { tools, choice } = ToolOffer::new(request, endpoint);
    let omitted_field = must_omit_thinking(request.messages, endpoint).then_some("thinking");
    let fields = endpoint.body_fields_for(request, omitted_field);
    let cache_control =
        endpoint.body_fields.get("cache_control").filter(|_| fields.contains_key("cache_control"));

    MessagesRequest {
        fields,
        tools: encode_tools(tools, cache_control),
        system: text_block(request.instructions)
            .map(|item| [WithCacheControl { item, cache_control }]),
        messages: encode_messages(request.messages, endpoint),
        tool_choice: tool_choice(&choice),
    }
}

/// Returns whether the request must go without its thinking budget.
///
/// With a budget, the provider refuses to continue an assistant turn that began without thinking.
/// Such a turn is left by a compaction, or by a change of model, instructions or tools.
fn must_omit_thinking(messages: &[Message], endpoint: &Endpoint) -> bool {
    if endpoint.thinking_budget.is_none() {
        return false;
    }

    let current_turn = messages.rsplit(|message| message.role() == Role::User).next();
    let Some([first, ..]) = current_turn else { return false };
    !verbatim_blocks(first, endpoint).any(is_thinking)
}

fn verbatim_blocks<'a>(
    message: &'a Message,
    endpoint: &Endpoint,
) -> impl Iterator<Item = &'a Value> {
    message.parts().iter().filter_map(move |part| encode::own_opaque_data(part, endpoint))
}

fn is_thinking(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
}

fn encode_tools<'a>(
    declarations: Vec<ToolDeclaration<'a>>,
    cache_control: Option<&'a Value>,
) -> Vec<WithCacheControl<'a, AnthropicTool<'a>>> {
    let mut tools = Vec::with_capacity(declarations.len());
    for ToolDeclaration { name, description, parameters, .. } in declarations {
        let item = AnthropicTool { name, description, input_schema: parameters };
        tools.push(WithCacheControl { item, cache_control: None });
    }

    if let Some(last) = tools.last_mut() {
        last.cache_control = cache_control;
    }
    tools
}

fn tool_choice(choice: &ToolChoice) -> Option<Value> {
    match choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some(json!({"type": "none"})),
        ToolChoice::Required => Some(json!({"type": "any"})),
        ToolChoice::Tool(name) => Some(json!({"type": "tool", "name": name})),
    }
}

/// Encodes the transcript. Consecutive messages of one role are merged, because all the results of
/// a batch must be in a single user message.
fn encode_messages<'a>(
    transcript: &'a [Message],
    endpoint: &Endpoint,
) -> Vec<AnthropicMessage<'a>> {
    let ids = WireIds::new(transcript, endpoint);
    let mut messages: Vec<AnthropicMessage<'a>> = Vec::new();
    for group in transcript.chunk_by(|earlier, later| earlier.role() == later.role()) {
        for message in group.iter().filter(|message| !is_only_thinking(message, endpoint)) {
            let role = if message.result().is_some() { Role::User } else { message.role() };
            let merged = match messages.last_mut() {
                Some(last) if last.role == role => last,
                _ => messages.push_mut(AnthropicMessage { role, content: Vec::new() }),
            };
            cache::append(&mut merged.content, message, endpoint, || {
                message_blocks(message, &ids, endpoint)
            });
        }

        // Nothing may come between the results of a batch.
        if let Some(last) = messages.last_mut() {
            let blocks = group.iter().flat_map(|message| error_images(message, &ids));
            last.content.extend(blocks.map(Encoded::Fresh));
        }
    }
    messages
}

fn is_only_thinking(message: &Message, endpoint: &Endpoint) -> bool {
    message.role() == Role::Assistant
        && !encode::has_text_or_calls(message)
        && verbatim_blocks(message, endpoint).all(is_thinking)
}

fn message_blocks<'a>(
    message: &'a Message,
    ids: &WireIds<'a>,
    endpoint: &Endpoint,
) -> Vec<ContentBlock<'a>> {
    let blocks = message.parts().iter().filter_map(|part| part_block(part, ids, endpoint));
    let Some(result) = message.result() else { return blocks.collect() };

    let is_error = result.status != CallStatus::Ok;
    let content =
        blocks.filter(|block| !is_error || matches!(block, ContentBlock::Text { .. })).collect();
    vec![ContentBlock::ToolResult { tool_use_id: ids.get(result.call), content, is_error }]
}

/// Returns the images of a failed call, with a caption. The provider takes only text in its result.
fn error_images<'a>(message: &'a Message, ids: &WireIds<'a>) -> Vec<ContentBlock<'a>> {
    let failure = message.result().filter(|result| result.status != CallStatus::Ok);
    let Some(result) = failure.filter(|_| message.has_images()) else {
        return Vec::new();
    };

    let text = format!("From the result of the call {}:", json!(ids.get(result.call))).into();
    iter::once(ContentBlock::Text { text }).chain(message.images().map(image_block)).collect()
}

fn image_block(image: &Image) -> ContentBlock<'_> {
    let source = ImageSource { media_type: image.media_type(), data: image.base64() };
    ContentBlock::Image { source }
}

fn part_block<'a>(
    part: &'a Part,
    ids: &WireIds<'a>,
    endpoint: &Endpoint,
) -> Option<ContentBlock<'a>> {
    match part {
        Part::Text(text) => text_block(text),
        Part::Result(result) => text_block(&result.output),
        Part::Image(image) => Some(image_block(image)),
        Part::Call(call) => Some(ContentBlock::ToolUse {
            id: ids.get(call.id),
            name: encode::tool_name(call),
            input: encode::arguments_object(call),
        }),
        _ => encode::own_opaque_data(part, endpoint).map(ContentBlock::Verbatim),
    }
}

/// Makes a text block unless the text is blank, which the provider refuses.
fn text_block(text: &str) -> Option<ContentBlock<'_>> {
    (!text.trim().is_empty()).then(|| ContentBlock::Text { text: text.into() })
}
