//! Language models: the trait, a client for OpenAI-compatible servers, and a script for tests.

mod openai;
mod protocol;
mod scripted;

pub use openai::{OpenAi, OpenAiBuilder};
pub(crate) use protocol::DynModel;
pub use protocol::{Deltas, Model, Reply, Request};
pub use scripted::{ScriptedModel, Turn};

pub use crate::{
    error::{ModelError, ModelErrorKind},
    message::{Message, Part, Role, ToolCall, ToolResult},
};
