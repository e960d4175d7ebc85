//! Encodes a request as a Chat Completions body, which borrows from the transcript.

use std::{
    borrow::Cow,
    collections::{HashMap, VecDeque},
    mem,
};

use async_openai::types::chat::{
    ChatCompletionNamedToolChoice, ChatCompletionToolChoiceOption, FunctionName, ToolChoiceOptions,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    model::{
        Request, ToolChoice,
        provider::{
            dialect::ReasoningReplay,
            encode::{
                self, ToolDeclaration, ToolOffer,
                cache::{self, Encoded},
                ids::{self, WireId, WireIds},
            },
            endpoint::Endpoint,
            family::Family,
        },
    },
    protocol::{CallId, Message, Part, Role, ToolCall, ToolResult},
};

/// The signature that Gemini documents for calls that another model made.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

// async-openai's types for messages are not used, because they would copy the whole transcript for
// every request, and have no place for the fields that other providers add.
#[derive(Serialize)]
struct ChatRequest<'a> {
    #[serde(flatten)]
    fields: Cow<'a, Map<String, Value>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ChatTool<'a>>,
    messages: Vec<Encoded<'a, ChatMessage<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<ChatCompletionToolChoiceOption>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ChatTool<'a> {
    function: ToolDeclaration<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: ChatContent<'a>,
    },
    Assistant {
        content: Option<ChatContent<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ChatToolCall<'a>>,
        #[serde(flatten)]
        extra_fields: Map<String, Value>,
    },
    Tool {
        tool_call_id: ChatCallId<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        content: &'a str,
    },
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum ChatContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<ChatPart<'a>>),
}

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChatPart<'a> {
    Text {
        text: Cow<'a, str>,
    },
    ImageUrl {
        image_url: ImageUrl<'a>,
    },
    /// Reasoning in Mistral's form.
    Thinking {
        thinking: Vec<ChatPart<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        signature: Option<&'a str>,
    },
}

#[derive(Clone, Serialize)]
struct ImageUrl<'a> {
    url: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ChatToolCall<'a> {
    id: ChatCallId<'a>,
    function: FunctionCall<'a>,
    #[serde(flatten)]
    extra_fields: Map<String, Value>,
}

#[derive(Serialize)]
struct FunctionCall<'a> {
    name: &'a str,
    arguments: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum ChatCallId<'a> {
    Own(WireId<'a>),
    /// The provider's id, which is sent back only if reasoning details may refer to it.
    Provider(&'a str),
}

pub(crate) fn body<'a>(request: Request<'a>, endpoint: &'a Endpoint) -> impl Serialize + 'a {
    let ToolOffer { tools, choice } = ToolOffer::new(request, endpoint);
    // Providers refuse this field in a request without tools.
    let omitted_field = tools.is_empty().then_some("parallel_tool_calls");

    ChatRequest {
        fields: endpoint.body_fields_for(request, omitted_field),
        tools: tools.into_iter().map(|function| ChatTool { function }).collect(),
        messages: TranscriptEncoder::encode(request, endpoint),
        tool_choice: tool_choice(&choice),
    }
}

fn tool_choice(choice: &ToolChoice) -> Option<ChatCompletionToolChoiceOption> {
    use ChatCompletionToolChoiceOption::{Function, Mode};

    match choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some(Mode(ToolChoiceOptions::None)),
        ToolChoice::Required => Some(Mode(ToolChoiceOptions::Required)),
        ToolChoice::Tool(name) => {
            let function = FunctionName { name: name.clone() };
            Some(Function(ChatCompletionNamedToolChoice { function }))
        }
    }
}

/// Turns a transcript into chat messages. The two do not correspond one to one: user messages may
/// be joined, and messages are inserted where a provider needs them.
struct TranscriptEncoder<'a> {
    endpoint: &'a Endpoint,
    ids: WireIds<'a>,
    messages: Vec<Encoded<'a, ChatMessage<'a>>>,
    /// The latest user message, which is held back in case the next one must be joined to it.
    pending_user: Option<PendingUser<'a>>,
    /// The images in the current batch's results. A tool message can hold only text, so they follow
    /// the batch in a user message.
    pending_images: Vec<ChatPart<'a>>,
    /// Whether the last message was a tool result.
    follows_result: bool,
    /// The calls whose results have not been encoded yet.
    open_calls: VecDeque<SentCall<'a>>,
    /// The call that first used each of the provider's ids. Later calls cannot use the same one.
    provider_ids: HashMap<&'a str, CallId>,
}

struct PendingUser<'a> {
    content: ChatContent<'a>,
    /// The transcript's message, if the content consists of exactly that one.
    source: Option<&'a Message>,
}

/// The id and the name under which a call is sent.
#[derive(Clone, Copy)]
struct SentCall<'a> {
    id: ChatCallId<'a>,
    name: &'a str,
}

impl<'a> TranscriptEncoder<'a> {
    fn encode(request: Request<'a>, endpoint: &'a Endpoint) -> Vec<Encoded<'a, ChatMessage<'a>>> {
        let mut encoder = Self {
            endpoint,
            ids: WireIds::new(request.messages, endpoint),
            messages: Vec::with_capacity(request.messages.len() + 1),
            pending_user: None,
            pending_images: Vec::new(),
            follows_result: false,
            open_calls: VecDeque::new(),
            provider_ids: HashMap::new(),
        };

        if !request.instructions.trim().is_empty() {
            let system = ChatMessage::System { content: request.instructions };
            encoder.messages.push(Encoded::Fresh(system));
        }
        for message in request.messages {
            encoder.add_message(message);
        }
        encoder.flush_images();
        encoder.flush_user();
        encoder.messages
    }

    fn add_message(&mut self, message: &'a Message) {
        if let Some(result) = message.result() {
            self.add_result(message, result);
            return;
        }

        self.flush_images();
        match message.role() {
            Role::Assistant if encode::has_text_or_calls(message) => self.add_assistant(message),
            Role::User => self.add_user(user_content(message), Some(message)),
            _ => {}
        }
    }

    fn add_result(&mut self, message: &'a Message, result: &'a ToolResult) {
        self.flush_user();
        let unknown_call = SentCall { id: ChatCallId::Own(self.ids.get(result.call)), name: "" };
        let call = self.open_calls.pop_front().unwrap_or(unknown_call);

        if message.has_images() {
            let text = format!("From the result of {}:", call.name).into();
            self.pending_images.push(ChatPart::Text { text });
            self.pending_images.extend(image_parts(message));
        }

        let name = self.endpoint.quirks.needs_signatures.then_some(call.name);
        let is_cacheable =
            matches!(call.id, ChatCallId::Own(WireId::Short(id)) if id == result.call);
        push(&mut self.messages, is_cacheable.then_some(message), self.endpoint, || {
            ChatMessage::Tool { tool_call_id: call.id, name, content: &result.output }
        });
        self.follows_result = true;
    }

    fn add_user(&mut self, content: ChatContent<'a>, source: Option<&'a Message>) {
        let follows_result = mem::take(&mut self.follows_result);
        if follows_result && needs_assistant_after_results(self.endpoint) {
            self.messages.push(Encoded::Fresh(ChatMessage::Assistant {
                content: Some(ChatContent::Text("OK.".into())),
                tool_calls: Vec::new(),
                extra_fields: Map::new(),
            }));
        }

        let user = match self.pending_user.take_if(|_| joins_user_messages(self.endpoint)) {
            Some(earlier) => PendingUser { content: earlier.content.join(content), source: None },
            None => PendingUser { content, source },
        };
        self.flush_user();
        self.pending_user = Some(user);
    }

    fn add_assistant(&mut self, message: &'a Message) {
        self.flush_user();
        self.follows_result = false;

        self.open_calls.clear();
        for (call, data) in calls_with_data(message, self.endpoint) {
            let id = self.choose_id(call, data["id"].as_str());
            self.open_calls.push_back(SentCall { id, name: encode::tool_name(call) });
        }

        // Whether a provider's id can be used depends on the earlier messages.
        let is_cacheable = self.open_calls.iter().all(|call| matches!(call.id, ChatCallId::Own(_)));
        push(&mut self.messages, is_cacheable.then_some(message), self.endpoint, || {
            assistant_message(message, &self.open_calls, self.endpoint)
        });
    }

    fn choose_id(&mut self, call: &ToolCall, provider_id: Option<&'a str>) -> ChatCallId<'a> {
        if let Some(provider_id) = provider_id
            && !ids::are_numbered(self.endpoint)
        {
            let first_call = *self.provider_ids.entry(provider_id).or_insert(call.id);
            if first_call == call.id {
                return ChatCallId::Provider(provider_id);
            }
        }
        ChatCallId::Own(self.ids.get(call.id))
    }

    fn flush_images(&mut self) {
        if !self.pending_images.is_empty() {
            let images = mem::take(&mut self.pending_images);
            self.add_user(ChatContent::Parts(images), None);
        }
    }

    fn flush_user(&mut self) {
        if let Some(PendingUser { content, source }) = self.pending_user.take() {
            push(&mut self.messages, source, self.endpoint, || ChatMessage::User {
                content: content.clone(),
            });
        }
    }
}

/// Appends a chat message. If it depends only on the transcript's message `source`, it is cached
/// there.
fn push<'a>(
    messages: &mut Vec<Encoded<'a, ChatMessage<'a>>>,
    source: Option<&'a Message>,
    endpoint: &Endpoint,
    encode: impl Fn() -> ChatMessage<'a>,
) {
    match source {
        Some(source) => cache::append(messages, source, endpoint, || [encode()]),
        None => messages.push(Encoded::Fresh(encode())),
    }
}

fn needs_assistant_after_results(endpoint: &Endpoint) -> bool {
    endpoint.quirks.needs_assistant_after_results || endpoint.family == Family::Mistral
}

fn joins_user_messages(endpoint: &Endpoint) -> bool {
    endpoint.quirks.joins_user_messages
        || matches!(endpoint.family, Family::Mistral | Family::Gemma)
}

fn image_parts(message: &Message) -> impl Iterator<Item = ChatPart<'_>> {
    message.images().map(|image| ChatPart::ImageUrl { image_url: ImageUrl { url: image.url() } })
}

fn user_content(message: &Message) -> ChatContent<'_> {
    let has_images = message.has_images();
    let mut parts = match encode::non_blank_text(message) {
        Some(text) if !has_images => return ChatContent::Text(text),
        Some(text) => vec![ChatPart::Text { text }],
        None => Vec::new(),
    };
    parts.extend(image_parts(message));
    ChatContent::Parts(parts)
}

/// Returns whether opaque data belongs to the call that follows it, rather than to the whole
/// message.
fn is_call_data(data: &Value) -> bool {
    data["call"].is_object()
}

/// Returns each call of a message with its opaque data, which is null if it has none.
fn calls_with_data<'a>(
    message: &'a Message,
    endpoint: &Endpoint,
) -> impl Iterator<Item = (&'a ToolCall, &'a Value)> {
    let mut next_call_data = None;
    message.parts().iter().filter_map(move |part| {
        if let Part::Call(call) = part {
            return Some((call, next_call_data.take().unwrap_or(&Value::Null)));
        }
        if let Some(data) = encode::own_opaque_data(part, endpoint)
            && is_call_data(data)
        {
            next_call_data = Some(data);
        }
        None
    })
}

fn assistant_message<'a>(
    message: &'a Message,
    sent_calls: &VecDeque<SentCall<'a>>,
    endpoint: &Endpoint,
) -> ChatMessage<'a> {
    let own_data = |key: &str| {
        let parts = message.parts().iter();
        let mut all = parts.filter_map(|part| encode::own_opaque_data(part, endpoint));
        all.rfind(|data| data.get(key).is_some()).unwrap_or(&Value::Null)
    };
    let data = own_data("fields");

    let mut content = encode::non_blank_text(message).map(ChatContent::Text);
    let mut extra_fields = clone_object(&data["fields"]);

    let reasoning_field = match endpoint.quirks.reasoning_replay {
        ReasoningReplay::AsReceived => data["reasoning"].as_str(),
        ReasoningReplay::Never => None,
        ReasoningReplay::Always => Some("reasoning_content"),
    };
    match reasoning_field {
        Some("content") => {
            let mut parts = vec![ChatPart::Thinking {
                thinking: vec![ChatPart::Text { text: reasoning_text(message).into() }],
                signature: data["signature"].as_str(),
            }];
            if let Some(text) = content {
                parts.extend(text.into_parts());
            }
            content = Some(ChatContent::Parts(parts));
        }
        Some(field) => {
            extra_fields.insert(field.into(), reasoning_text(message).into());
        }
        None if endpoint.quirks.reasoning_replay == ReasoningReplay::AsReceived => {
            let tags = &own_data("tags")["tags"];
            if let Some((opening, closing)) = tags[0].as_str().zip(tags[1].as_str()) {
                let text =
                    format!("{opening}{}{closing}\n\n{}", reasoning_text(message), message.text());
                content = Some(ChatContent::Text(text.into()));
            }
        }
        None => {}
    }

    let tool_calls = tool_calls(message, sent_calls, endpoint);
    ChatMessage::Assistant { content, tool_calls, extra_fields }
}

fn tool_calls<'a>(
    message: &'a Message,
    sent_calls: &VecDeque<SentCall<'a>>,
    endpoint: &Endpoint,
) -> Vec<ChatToolCall<'a>> {
    let mut tool_calls = Vec::new();
    for ((call, data), sent) in calls_with_data(message, endpoint).zip(sent_calls) {
        let arguments = encode::arguments_object(call).to_string();
        tool_calls.push(ChatToolCall {
            id: sent.id,
            function: FunctionCall { name: sent.name, arguments },
            extra_fields: clone_object(&data["call"]),
        });
    }

    if endpoint.quirks.needs_signatures
        && let Some(first) = tool_calls.first_mut()
    {
        let placeholder = || json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}});
        first.extra_fields.entry("extra_content").or_insert_with(placeholder);
    }
    tool_calls
}

fn reasoning_text(message: &Message) -> String {
    let texts = message.parts().iter().filter_map(|part| match part {
        Part::Reasoning(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

fn clone_object(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

impl<'a> ChatContent<'a> {
    fn join(self, later: Self) -> Self {
        match (self, later) {
            (Self::Text(earlier), Self::Text(later)) => {
                Self::Text(format!("{earlier}\n\n{later}").into())
            }
            (earlier, later) => {
                let mut parts = earlier.into_parts();
                parts.extend(later.into_parts());
                Self::Parts(parts)
            }
        }
    }

    fn into_parts(self) -> Vec<ChatPart<'a>> {
        match self {
            Self::Text(text) => vec![ChatPart::Text { text }],
            Self::Parts(parts) => parts,
        }
    }
}
