//! What passes between a session and a model.

use std::fmt;

use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    error::{ModelError, ModelErrorKind},
    event::EventKind,
    message::{Message, Part, ToolCall},
    outcome::Usage,
    tool::DynTool,
    unwind::contain,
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
///         let heard = request.messages.last().map(|message| message.text()).unwrap_or_default();
///         deltas.text(&heard);
///         Ok(Reply::new().text(heard))
///     }
/// }
/// ```
pub trait Model: Send + Sync + 'static {
    /// The name that traces show.
    fn name(&self) -> &str;

    /// Gives the whole reply, and passes its text to `deltas` as it comes.
    ///
    /// A cancel drops the future, and that must close the connection.
    fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> impl Future<Output = Result<Reply, ModelError>> + Send;
}

/// What a model is asked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The system prompt, which may be empty.
    pub instructions: &'a str,
    /// The transcript. Each call is followed by its result, in the order asked.
    pub messages: &'a [Message],
    /// The tools that it may call.
    pub tools: &'a [DynTool],
}

/// What a model answered.
///
/// ```
/// use haltable::model::Reply;
///
/// let reply = Reply::new().text("Let me look.").call("weather", serde_json::json!({"city": "Oslo"}));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Reply {
    pub(crate) parts: Vec<Part>,
    pub(crate) usage: Option<Usage>,
    pub(crate) cut: bool,
}

impl Reply {
    /// An empty reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.part(Part::Text(text.into()))
    }

    /// Adds a call.
    pub fn call(self, tool: &str, arguments: Value) -> Self {
        self.part(Part::Call(ToolCall::new(tool, arguments)))
    }

    /// Adds any part.
    pub fn part(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// Says how many tokens the request used.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Says that the model's token limit cut the reply. Its last call, if any, will not run.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    /// What it holds, in order.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }
}

/// Takes a reply as it streams. The text so far is kept if the request is cancelled.
pub struct Deltas<'a> {
    publish: &'a (dyn Fn(EventKind) + Sync),
    pub(crate) text: String,
}

impl<'a> Deltas<'a> {
    pub(crate) fn new(publish: &'a (dyn Fn(EventKind) + Sync)) -> Self {
        Self { publish, text: String::new() }
    }

    /// More of the answer.
    pub fn text(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.push_str(text);
            (self.publish)(EventKind::TextDelta { text: text.into() });
        }
    }

    /// More of the reasoning.
    pub fn reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            (self.publish)(EventKind::ReasoningDelta { text: text.into() });
        }
    }
}

impl fmt::Debug for Deltas<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deltas").finish_non_exhaustive()
    }
}

/// A [`Model`] behind a pointer. A panic in it counts as a failure.
pub(crate) trait DynModel: Send + Sync {
    fn name(&self) -> &str;
    fn respond<'a>(
        &'a self,
        request: Request<'a>,
        deltas: &'a mut Deltas<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>>;
}

impl<M: Model> DynModel for M {
    fn name(&self) -> &str {
        Model::name(self)
    }

    fn respond<'a>(
        &'a self,
        request: Request<'a>,
        deltas: &'a mut Deltas<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            contain(async move { Model::respond(self, request, deltas).await }).await.map_err(
                |panic| {
                    ModelError::new(
                        ModelErrorKind::Malformed,
                        format!("the model's code panicked: {panic}"),
                    )
                },
            )?
        })
    }
}
