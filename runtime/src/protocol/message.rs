//! The messages of a transcript. Each is an immutable, shared list of parts.

use std::{
    fmt, iter,
    sync::{Arc, OnceLock},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::{call_result::CallStatus, display_by_name, id::CallId, image::Image};
use crate::text::{
    number::require_exact_numbers,
    secret::{any_text, has_secret, mask_json, mask_text, masked},
};

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A prompt or a steer.
    User,
    /// The model.
    Assistant,
    /// The result of one call.
    Tool,
}

display_by_name!(Role);

/// One message of a transcript. Clones share it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Message(Arc<Body>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Message")]
struct Body {
    role: Role,
    parts: Box<[Part]>,
    #[serde(skip)]
    encoding: OnceLock<Option<Encoding>>,
}

/// A message's JSON in one wire format. It is cached, because every request sends the message
/// again.
pub(crate) struct Encoding {
    /// The dialect and origin of the endpoint that the JSON was made for.
    pub form: Arc<str>,
    pub items: Box<[Box<RawValue>]>,
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.role() == other.role() && self.parts() == other.parts()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("role", &self.role()).field("parts", &self.parts()).finish()
    }
}

impl Message {
    /// A message with these parts, for a transcript that the host kept in its own form.
    pub fn new(role: Role, parts: impl Into<Box<[Part]>>) -> Self {
        Self(Arc::new(Body { role, parts: parts.into(), encoding: OnceLock::new() }))
    }

    /// A message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, [Part::Text(text.into())])
    }

    /// A tool message with a call's result, and the images that belong to it.
    pub(crate) fn tool_result(result: ToolResult, images: impl IntoIterator<Item = Image>) -> Self {
        let images = images.into_iter().map(Part::Image);
        let parts: Vec<_> = iter::once(Part::Result(result)).chain(images).collect();
        Self::new(Role::Tool, parts)
    }

    /// The message with an image added.
    #[must_use]
    pub fn with_image(&self, image: Image) -> Self {
        let parts: Vec<_> = self.parts().iter().cloned().chain([Part::Image(image)]).collect();
        Self::new(self.role(), parts)
    }

    /// The message with all its text rewritten by `change`: plain text, reasoning, a tool's output,
    /// and each string value in a call's arguments.
    ///
    /// If the reasoning changes, the message's [`Opaque`] parts are dropped, because a provider
    /// keeps a signed copy of the reasoning in them.
    #[must_use]
    pub fn map_text(&self, mut change: impl FnMut(&str) -> String) -> Self {
        let mut parts = self.parts().to_vec();
        let mut has_new_reasoning = false;
        for part in &mut parts {
            match part {
                Part::Text(text) => *text = change(text),
                Part::Reasoning(text) => {
                    let changed = change(text);
                    has_new_reasoning |= changed != *text;
                    *text = changed;
                }
                Part::Call(call) => map_strings(Arc::make_mut(&mut call.arguments), &mut change),
                Part::Result(result) => result.output = change(&result.output).into(),
                Part::Image(_) | Part::Opaque(_) => {}
            }
        }

        if has_new_reasoning {
            parts.retain(|part| !matches!(part, Part::Opaque(_)));
        }
        Self::new(self.role(), parts)
    }

    /// Who the message is from.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The message's parts, in order.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    /// The message's text, or a tool message's output. Reasoning is left out.
    pub fn text(&self) -> String {
        let texts = self.parts().iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Result(result) => Some(&*result.output),
            _ => None,
        });
        texts.collect()
    }

    /// The calls that the message asks for.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts().iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }

    /// The message's images.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts().iter().filter_map(|part| match part {
            Part::Image(image) => Some(image),
            _ => None,
        })
    }

    /// The result that a tool message carries.
    pub fn result(&self) -> Option<&ToolResult> {
        match self.parts() {
            [Part::Result(result), ..] => Some(result),
            _ => None,
        }
    }

    pub(crate) fn has_images(&self) -> bool {
        self.images().next().is_some()
    }

    pub(crate) fn has_opaque_parts(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Part::Opaque(_)))
    }

    /// Returns the message without the opaque data that `is_unwanted` picks.
    pub(crate) fn without_opaque_parts(&self, is_unwanted: impl Fn(&Opaque) -> bool) -> Self {
        let is_removed = |part: &Part| matches!(part, Part::Opaque(opaque) if is_unwanted(opaque));
        if !self.parts().iter().any(is_removed) {
            return self.clone();
        }

        let parts: Vec<_> = self.parts().iter().filter(|part| !is_removed(part)).cloned().collect();
        Self::new(self.role(), parts)
    }

    pub(crate) fn mask_secrets(&mut self) {
        // Most messages have no secret, and need not be copied.
        if !self.parts().iter().any(Part::has_secret) {
            return;
        }

        let mut parts = self.parts().to_vec();
        for part in &mut parts {
            part.mask_secrets();
        }
        *self = Self::new(self.role(), parts);
    }

    /// Returns the cached encoding, which the first caller makes. A later caller must check its
    /// form.
    pub(crate) fn encoding(&self, make: impl FnOnce() -> Option<Encoding>) -> Option<&Encoding> {
        self.0.encoding.get_or_init(make).as_ref()
    }
}

/// Rewrites each string in a value. Keys stay as they are, because they are a tool's parameters.
fn map_strings(value: &mut Value, change: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => {
            for item in items {
                map_strings(item, change);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                map_strings(field, change);
            }
        }
        _ => {}
    }
}

/// Text becomes a user's message.
impl<T: Into<String>> From<T> for Message {
    fn from(text: T) -> Self {
        Self::user(text)
    }
}

/// A piece of a [`Message`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Plain text.
    Text(String),
    /// What the model thought before it answered.
    Reasoning(String),
    /// A call that the model asks for.
    Call(ToolCall),
    /// The answer to a call.
    Result(ToolResult),
    /// An image in a prompt, or after the result that it belongs to.
    Image(Image),
    /// Something that only the model's provider can read.
    Opaque(Opaque),
}

impl Part {
    /// Whether providers accept the part in a message from `role`, which is the user or the model.
    pub(crate) fn is_allowed_for(&self, role: Role) -> bool {
        match self {
            Self::Text(text) => !text.trim().is_empty(),
            Self::Image(_) => role == Role::User,
            Self::Call(_) | Self::Reasoning(_) | Self::Opaque(_) => role == Role::Assistant,
            Self::Result(_) => false,
        }
    }

    pub(crate) fn has_secret(&self) -> bool {
        match self {
            Self::Text(text) | Self::Reasoning(text) => has_secret(text),
            Self::Call(call) => has_secret(&call.tool) || any_text(&call.arguments, has_secret),
            Self::Result(result) => has_secret(&result.output),
            Self::Opaque(opaque) => any_text(&opaque.data, has_secret),
            Self::Image(_) => false,
        }
    }

    pub(crate) fn mask_secrets(&mut self) {
        match self {
            Self::Text(text) | Self::Reasoning(text) => mask_text(text),
            Self::Call(call) => *call = call.masked(),
            Self::Result(result) => result.output = masked(&result.output).into(),
            Self::Opaque(opaque) => mask_json(Arc::make_mut(&mut opaque.data)),
            Self::Image(_) => {}
        }
    }
}

/// A provider's own data, such as a signature. It goes back as it came, and only to its origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opaque {
    origin: Arc<str>,
    data: Arc<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    bound_to_history: bool,
    /// A digest of the instructions and tools under which alone the data is valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setup: Option<u32>,
}

impl Opaque {
    /// Data that is sent back only to the model that identifies itself as `origin`.
    pub fn new(origin: impl Into<Arc<str>>, data: Value) -> Self {
        Self { origin: origin.into(), data: Arc::new(data), bound_to_history: false, setup: None }
    }

    /// The model that the data belongs to.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The provider's data.
    pub fn data(&self) -> &Value {
        &self.data
    }

    /// Marks the data as valid only while all earlier messages stay as they are.
    pub(crate) fn bound_to_history(self) -> Self {
        Self { bound_to_history: true, ..self }
    }

    pub(crate) fn is_bound_to_history(&self) -> bool {
        self.bound_to_history
    }

    /// Marks the data as valid only with the same earlier messages, and under the instructions and
    /// tools that have this digest.
    pub(crate) fn bind_to_setup(&mut self, digest: u32) {
        self.bound_to_history = true;
        self.setup = Some(digest);
    }

    pub(crate) fn setup(&self) -> Option<u32> {
        self.setup
    }
}

/// A request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// Its id. A session gives each call a new one when it records the model's reply.
    #[serde(rename = "call")]
    pub id: CallId,
    /// The name of the tool, which the model may have invented.
    pub tool: Arc<str>,
    /// The arguments. Text that was no JSON, or that has a number which parsing would change, is
    /// kept here as a string.
    pub arguments: Arc<Value>,
}

impl ToolCall {
    /// A call with these arguments.
    pub fn new(tool: &str, arguments: Value) -> Self {
        Self { id: CallId::new(), tool: tool.into(), arguments: Arc::new(arguments) }
    }

    /// A call whose arguments are the JSON text that a model wrote. No text means no arguments.
    pub fn parse(tool: &str, arguments: &str) -> Self {
        let arguments = match serde_json::from_str(arguments) {
            Ok(value) if require_exact_numbers(arguments).is_ok() => value,
            _ if arguments.trim().is_empty() => Map::new().into(),
            // The text is kept, so that validation can tell the model what is wrong with it.
            _ => arguments.into(),
        };
        Self::new(tool, arguments)
    }

    /// Returns the same call, with the same id, but with other arguments.
    pub(crate) fn with_arguments(&self, arguments: Arc<Value>) -> Self {
        Self { id: self.id, tool: self.tool.clone(), arguments }
    }

    /// Returns the same call with its secrets masked.
    pub(crate) fn masked(&self) -> Self {
        let mut arguments = self.arguments.clone();
        if any_text(&arguments, has_secret) {
            mask_json(Arc::make_mut(&mut arguments));
        }
        Self { id: self.id, tool: masked(&self.tool).into(), arguments }
    }
}

/// What the model is told of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call that this answers.
    pub call: CallId,
    /// How it ended.
    pub status: CallStatus,
    /// The text for the model.
    pub output: Arc<str>,
}

impl ToolResult {
    /// The result of this call.
    pub fn new(call: CallId, status: CallStatus, output: &str) -> Self {
        Self { call, status, output: output.into() }
    }
}
