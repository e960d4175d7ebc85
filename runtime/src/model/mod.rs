//! Language models: the trait, clients for real providers, and a script for tests.

// A request passes through these files, from the outside in:
//
// - `dyn_model.rs` says which fallback takes over from a model that has failed.
// - `repair/` tries a request that one model has refused as invalid again, without some part of it.
// - `metering.rs` charges each try to quotas, and to the run of a tool that makes it.
// - `retry.rs` retries one model, and waits between the attempts.
// - `attempt.rs` waits for a concurrency permit, watches for a stall, and counts the usage.
// - `provider/` makes the HTTP request, and streams the reply into the sink in `deltas.rs`.
//
// `pricing.rs` and `window.rs` know a model's prices and context window. They turn to `table.rs` last.

mod attempt;
mod deltas;
mod dyn_model;
mod metering;
mod pricing;
mod provider;
mod recording;
mod repair;
mod retry;
mod scripted;
mod table;
mod window;

use serde_json::Value;

use crate::{protocol::Usage, tool::DynTool};

pub use deltas::Deltas;
pub use dyn_model::DynModel;
pub(crate) use metering::{Payer, Payment, RequestError};
pub use pricing::Prices;
#[cfg(fuzzing)]
pub use provider::fuzz;
pub use provider::{Anthropic, Credentials, CredentialsReason, Dialect, ModelBuilder, OpenAi};
pub use recording::Recording;
pub(crate) use repair::RepairLadder;
pub use scripted::{ScriptedModel, Turn};
pub(crate) use window::ModelState;

pub use crate::{
    error::{ModelError, ModelErrorKind},
    protocol::{Message, Opaque, Part, Role, ToolCall, ToolResult},
};

/// A language model.
///
/// ```
/// use haltable::model::{Deltas, Model, ModelError, Reply, Request};
///
/// struct Parrot;
///
/// impl Model for Parrot {
///     fn name(&self) -> &str {
///         "parrot"
///     }
///
///     async fn respond(&self, request: Request<'_>, deltas: &mut Deltas<'_>) -> Result<Reply, ModelError> {
///         let prompt = request.messages.last().map(|message| message.text()).unwrap_or_default();
///         deltas.text(&prompt);
///         Ok(Reply::new().with_text(prompt))
///     }
/// }
/// ```
pub trait Model: Send + Sync + 'static {
    /// Returns the model's name, for traces and error messages.
    fn name(&self) -> &str;

    /// Returns the provider's name, for traces.
    fn provider(&self) -> &str {
        "custom"
    }

    /// Returns the size of the context window in tokens, if it is known. The answer is cached.
    fn context_window(&self) -> impl Future<Output = Option<usize>> + Send {
        async { None }
    }

    /// Returns the complete reply, and passes its text to `deltas` as it arrives.
    ///
    /// A cancel drops the future, which must close the connection.
    fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> impl Future<Output = Result<Reply, ModelError>> + Send;
}

/// A request to a model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The system prompt, which may be empty.
    pub instructions: &'a str,
    /// The transcript. Each call is followed by its result, in the order asked.
    pub messages: &'a [Message],
    /// The tools that the model may call.
    pub tools: &'a [DynTool],
    /// Whether the model must call a tool.
    pub tool_choice: &'a ToolChoice,
    /// The body fields of haltable's own that the provider has refused.
    pub(crate) omitted_fields: &'a [String],
    /// The limit on output tokens that the provider has named, if it refused haltable's default.
    pub(crate) max_output_tokens: Option<u64>,
}

impl<'a> Request<'a> {
    /// Creates a request with no instructions and no tools, as a test of a model needs. See
    /// [`Deltas::record`] for an example.
    pub fn new(messages: &'a [Message]) -> Self {
        Self {
            instructions: "",
            messages,
            tools: &[],
            tool_choice: &ToolChoice::Auto,
            omitted_fields: &[],
            max_output_tokens: None,
        }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn with_instructions(self, instructions: &'a str) -> Self {
        Self { instructions, ..self }
    }

    /// Sets the tools that the model may call.
    #[must_use]
    pub fn with_tools(self, tools: &'a [DynTool]) -> Self {
        Self { tools, ..self }
    }

    /// Sets whether the model must call a tool.
    #[must_use]
    pub fn with_tool_choice(self, tool_choice: &'a ToolChoice) -> Self {
        Self { tool_choice, ..self }
    }
}

/// Whether a model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model must not call a tool.
    None,
    /// The model must call at least one tool.
    Required,
    /// The model must call the tool with this name.
    Tool(String),
}

impl ToolChoice {
    pub(crate) fn forces_call(&self) -> bool {
        matches!(self, Self::Required | Self::Tool(_))
    }
}

/// A model's reply to one request.
///
/// ```
/// use haltable::model::Reply;
///
/// let reply = Reply::new().with_text("Let me look.").with_call("weather", serde_json::json!({"city": "Oslo"}));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Reply {
    pub(crate) parts: Vec<Part>,
    pub(crate) usage: Option<Usage>,
    /// The size of the conversation with this reply, if `usage` adds up several passes over it.
    pub(crate) context_tokens: Option<u64>,
    pub(crate) truncated: bool,
    pub(crate) paused: bool,
    pub(crate) finish_reason: Option<String>,
}

impl Reply {
    /// Creates an empty reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text.
    pub fn with_text(self, text: impl Into<String>) -> Self {
        self.with_part(Part::Text(text.into()))
    }

    /// Adds a call.
    pub fn with_call(self, tool: &str, arguments: Value) -> Self {
        self.with_part(Part::Call(ToolCall::new(tool, arguments)))
    }

    /// Adds any part.
    pub fn with_part(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// Sets how many tokens the request used.
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Marks the reply as truncated by the token limit. Its last call, if any, will not run.
    pub fn with_cut(self) -> Self {
        Self { truncated: true, ..self }
    }

    /// Returns how many tokens the request used, if the model reported that.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// Returns whether the token limit truncated the reply.
    pub fn is_cut(&self) -> bool {
        self.truncated
    }

    /// Returns the reply's parts, in order.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Returns the reply's parts, for a hook to change.
    pub fn parts_mut(&mut self) -> &mut Vec<Part> {
        &mut self.parts
    }

    /// Returns all of the reply's text, without its reasoning.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }
}
