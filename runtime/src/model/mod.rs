//! Language models: the trait, clients for real providers, and a script for tests.

mod deltas;
mod managed;
mod protocol;
mod provider;
mod scripted;

pub use deltas::Deltas;
pub use managed::{DynModel, Prices};
pub use protocol::{Model, Reply, Request, ToolChoice};
#[cfg(fuzzing)]
pub use provider::fuzz;
pub use provider::{Anthropic, Dialect, ModelBuilder, OpenAi};
pub use scripted::{ScriptedModel, Turn};

pub use crate::{
    error::{ModelError, ModelErrorKind},
    message::{Message, Opaque, Part, Role, ToolCall, ToolResult},
};
