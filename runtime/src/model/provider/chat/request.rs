//! The body of a request. It borrows the transcript.

use std::{borrow::Cow, collections::HashMap};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::super::{
    super::protocol::{Request, ToolChoice},
    dialect::Echo,
    endpoint::Endpoint,
    history::{self, Declaration, WireId},
};
use crate::{
    id::CallId,
    message::{Message, Part, Role},
};

/// What Gemini documents for calls that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    fields: Cow<'a, Map<String, Value>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<WireMessage<'a>>,
    #[serde(skip_serializing_if = "Value::is_null")]
    tool_choice: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Declaration<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Option<Content<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
        #[serde(flatten)]
        fields: Map<String, Value>,
    },
    Tool {
        tool_call_id: Id<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<ContentPart<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text {
        text: Cow<'a, str>,
    },
    ImageUrl {
        image_url: ImageUrl<'a>,
    },
    Thinking {
        thinking: [Box<ContentPart<'a>>; 1],
        #[serde(skip_serializing_if = "Option::is_none")]
        signature: Option<&'a str>,
    },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: Id<'a>,
    function: Function<'a>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Id<'a> {
    Ours(WireId),
    Theirs(&'a str),
}

pub(in super::super) fn body<'a>(
    request: Request<'a>,
    endpoint: &'a Endpoint,
) -> impl Serialize + 'a {
    let (tools, choice) = history::offer(request, endpoint);
    let fields = endpoint.fields_without(tools.is_empty().then_some("parallel_tool_calls"));
    let tool_choice = match choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Tool(name) => json!({"type": "function", "function": {"name": name}}),
    };
    let content = request.instructions;
    let messages =
        Vec::from_iter((!content.trim().is_empty()).then_some(WireMessage::System { content }));
    let mut encoder = Encoder {
        endpoint,
        messages,
        images: Vec::new(),
        batch: Vec::new(),
        their_ids: HashMap::new(),
    };
    request.messages.iter().for_each(|message| encoder.add(message));
    encoder.end_results();
    let tools = tools.into_iter().map(|function| Tool { function }).collect();
    Body { fields, tools, messages: encoder.messages, tool_choice }
}

struct Encoder<'a> {
    endpoint: &'a Endpoint,
    messages: Vec<WireMessage<'a>>,
    /// A tool message holds only text, so the batch's images follow it in a user message.
    images: Vec<ContentPart<'a>>,
    /// The latest calls, the last first, with the ids and names that they were sent under.
    batch: Vec<(Id<'a>, &'a str)>,
    /// Each of the provider's ids is used for only one call.
    their_ids: HashMap<&'a str, CallId>,
}

impl<'a> Encoder<'a> {
    fn add(&mut self, message: &'a Message) {
        let mut images = message
            .images()
            .map(|image| ContentPart::ImageUrl { image_url: ImageUrl { url: image.url() } })
            .peekable();
        if let Some(result) = message.result() {
            let (tool_call_id, name) =
                self.batch.pop().unwrap_or((Id::Ours(WireId(result.call)), ""));
            if images.peek().is_some() {
                let text = format!("From the result of {name}:").into();
                self.images.extend([ContentPart::Text { text }].into_iter().chain(images));
            }
            let name = self.endpoint.quirks.needs_signatures.then_some(name);
            return self.messages.push(WireMessage::Tool {
                tool_call_id,
                name,
                content: &result.output,
            });
        }
        self.end_results();
        match (message.role(), history::text(message)) {
            (Role::Assistant, text) if history::says_something(message) => {
                self.assistant(message, text)
            }
            (Role::User, Some(text)) if images.peek().is_none() => self.user(Content::Text(text)),
            (Role::User, text) => self.user(Content::Parts(
                text.map(|text| ContentPart::Text { text }).into_iter().chain(images).collect(),
            )),
            _ => {}
        }
    }

    fn end_results(&mut self) {
        if !self.images.is_empty() {
            let images = std::mem::take(&mut self.images);
            self.user(Content::Parts(images));
        }
    }

    fn user(&mut self, content: Content<'a>) {
        let Endpoint { quirks, model, .. } = self.endpoint;
        // It is these models' templates that refuse, so they do on any server.
        let is_named = |part| model.to_lowercase().contains(part);
        match self.messages.last_mut() {
            Some(WireMessage::Tool { .. })
                if quirks.needs_turn_after_results || is_named("stral") =>
            {
                let content = Some(Content::Text("OK.".into()));
                self.messages.push(WireMessage::Assistant {
                    content,
                    tool_calls: Vec::new(),
                    fields: Map::new(),
                });
            }
            Some(WireMessage::User { content: earlier })
                if quirks.joins_user_turns || is_named("stral") || is_named("gemma") =>
            {
                return *earlier =
                    std::mem::replace(earlier, Content::Parts(Vec::new())).join(content);
            }
            _ => {}
        }
        self.messages.push(WireMessage::User { content });
    }

    fn assistant(&mut self, message: &'a Message, text: Option<Cow<'a, str>>) {
        let (mut tool_calls, mut reasoning) = (Vec::new(), String::new());
        let (mut for_message, mut for_call) = (&Value::Null, &Value::Null);
        for part in message.parts() {
            match (part, history::own(part, self.endpoint)) {
                (_, Some(data)) if data["call"].is_object() => for_call = data,
                (_, Some(data)) => for_message = data,
                (Part::Reasoning(text), _) => reasoning.push_str(text),
                (Part::Call(call), _) => {
                    let data = std::mem::replace(&mut for_call, &Value::Null);
                    let theirs = data["id"]
                        .as_str()
                        .filter(|id| *self.their_ids.entry(id).or_insert(call.id) == call.id);
                    let function = Function {
                        name: history::name(call),
                        arguments: history::arguments(call).to_string(),
                    };
                    tool_calls.push(Call {
                        id: theirs.map_or(Id::Ours(WireId(call.id)), Id::Theirs),
                        function,
                        fields: object(&data["call"]),
                    });
                }
                _ => {}
            }
        }
        if let Some(first) =
            tool_calls.first_mut().filter(|_| self.endpoint.quirks.needs_signatures)
        {
            first
                .fields
                .entry("extra_content")
                .or_insert_with(|| json!({"google": {"thought_signature": NO_SIGNATURE}}));
        }
        self.batch = tool_calls.iter().rev().map(|call| (call.id, call.function.name)).collect();

        let mut fields = object(&for_message["fields"]);
        let content = match (self.endpoint.quirks.reasoning, for_message["reasoning"].as_str()) {
            (Echo::AsItCame, Some("content")) => {
                let thinking = ContentPart::Thinking {
                    thinking: [ContentPart::Text { text: reasoning.into() }.into()],
                    signature: for_message["signature"].as_str(),
                };
                Some(Content::Parts(
                    [thinking]
                        .into_iter()
                        .chain(text.map(|text| ContentPart::Text { text }))
                        .collect(),
                ))
            }
            (Echo::Never, _) | (Echo::AsItCame, None) => text.map(Content::Text),
            (echo, field) => {
                let field = field.filter(|_| echo == Echo::AsItCame).unwrap_or("reasoning_content");
                fields.insert(field.into(), reasoning.into());
                text.map(Content::Text)
            }
        };
        self.messages.push(WireMessage::Assistant { content, tool_calls, fields });
    }
}

impl<'a> Content<'a> {
    fn join(self, later: Self) -> Self {
        let parts = |content| match content {
            Self::Text(text) => vec![ContentPart::Text { text }],
            Self::Parts(parts) => parts,
        };
        match (self, later) {
            (Self::Text(earlier), Self::Text(later)) => {
                Self::Text(format!("{earlier}\n\n{later}").into())
            }
            (earlier, later) => {
                Self::Parts(parts(earlier).into_iter().chain(parts(later)).collect())
            }
        }
    }
}

fn object(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}
