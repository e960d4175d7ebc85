//! The models that are reached over HTTP, in three wire formats.
//!
//! `builder` collects the `settings`, which are checked and become an `endpoint` with its `server`.
//! Each request is first given a `translation` for the model. `client` then takes three steps:
//!
//! 1. The wire format's `request.rs` encodes the body, with the help of `encode`.
//! 2. `transport` sends it over one of the `connections`, with the current `credentials`. If it is
//!    refused, `errors` classifies the error, and `diagnosis` finds the part that is to blame.
//! 3. `stream` splits the response into events, and the wire format's `reply.rs` assembles them.
//!
//! Only requests depend on the provider's `dialect` and the model's `family`. All replies are
//! parsed leniently.

mod anthropic;
mod auth;
mod builder;
mod client;
mod connections;
mod context_window;
mod credentials;
mod diagnosis;
mod dialect;
mod encode;
mod endpoint;
mod errors;
mod family;
mod openai_chat;
mod openai_responses;
mod retry_after;
mod server;
mod settings;
mod stream;
mod table_query;
mod translation;
mod transport;
mod truncation;
mod vertex;

use std::{any::Any, sync::Arc};

use super::{Deltas, Model, Reply, Request};
use crate::error::{BuildError, ModelError};
use settings::WireFormat;

pub use builder::ModelBuilder;
pub(super) use client::ModelClient;
pub use credentials::{Credentials, CredentialsReason};
pub use dialect::Dialect;
#[cfg(fuzzing)]
pub use stream::fuzz::fuzz;

/// A model behind OpenAI's API, or any server that is compatible with it.
///
/// It uses Chat Completions, unless it is built with [`responses`](ModelBuilder::responses).
/// Clones share their connections.
///
/// ```
/// use haltable::model::OpenAi;
///
/// let ollama = OpenAi::builder("qwen3").base_url("http://localhost:11434/v1").temperature(0.2).build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenAi(Arc<ModelClient>);

/// A model behind Anthropic's Messages API, with prompt caching on. Clones share their connections.
///
/// ```
/// use haltable::model::Anthropic;
///
/// let claude = Anthropic::builder("claude-sonnet-4-5").api_key("...").max_output_tokens(4000).build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Anthropic(Arc<ModelClient>);

/// Returns the client of an [`OpenAi`] or an [`Anthropic`], which knows more than [`Model`] can say.
pub(super) fn client_of(model: &dyn Any) -> Option<&ModelClient> {
    match model.downcast_ref::<OpenAi>() {
        Some(model) => Some(&model.0),
        None => Some(&model.downcast_ref::<Anthropic>()?.0),
    }
}

/// Implements the constructors and [`Model`] for a wrapper around [`ModelClient`].
macro_rules! impl_model {
    ($model:ident, $format:expr) => {
        impl $model {
            /// Builds the named model, with the base URL and API key from
            /// [the environment](ModelBuilder::env).
            pub fn from_env(model: impl Into<String>) -> Result<Self, BuildError> {
                Self::builder(model).env().build()
            }

            /// Returns a builder for the named model. It ignores the environment by default.
            pub fn builder(model: impl Into<String>) -> ModelBuilder<Self> {
                ModelBuilder::new(model.into(), $format, Self)
            }
        }

        impl Model for $model {
            fn name(&self) -> &str {
                &self.0.endpoint.model
            }

            fn provider(&self) -> &str {
                self.0.endpoint.provider()
            }

            async fn context_window(&self) -> Option<usize> {
                self.0.context_window().await
            }

            fn respond(
                &self,
                request: Request<'_>,
                deltas: &mut Deltas<'_>,
            ) -> impl Future<Output = Result<Reply, ModelError>> + Send {
                translation::respond(&self.0, request, deltas)
            }
        }
    };
}

impl_model!(OpenAi, WireFormat::Chat);
impl_model!(Anthropic, WireFormat::Messages);
