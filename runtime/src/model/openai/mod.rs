//! Streamed Chat Completions, from OpenAI or any server that speaks them.

mod endpoint;
mod request;
mod stream;
mod transport;

use std::{env, fmt, sync::Arc};

use async_openai::{Client, error::OpenAIError};
use futures::StreamExt;

use super::protocol::{Deltas, Model, Reply, Request};
use crate::error::{BuildError, ModelError, ModelErrorKind};
use endpoint::Endpoint;
use stream::{Assembler, Frame};

const OPENAI_URL: &str = "https://api.openai.com/v1";

/// A model behind an OpenAI-compatible server. Clones share their connections.
///
/// ```
/// use haltable::model::OpenAi;
///
/// let ollama = OpenAi::builder("qwen3").base_url("http://localhost:11434/v1").build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone)]
pub struct OpenAi(Arc<Inner>);

struct Inner {
    model: String,
    client: Client<Endpoint>,
}

/// Sets up an [`OpenAi`] model.
#[derive(Clone)]
#[must_use]
pub struct OpenAiBuilder {
    model: String,
    base_url: Option<String>,
    api_key: Option<String>,
}

impl OpenAi {
    /// The model of this name at `OPENAI_BASE_URL`, or else at OpenAI, with `OPENAI_API_KEY`.
    pub fn from_env(model: impl Into<String>) -> Result<Self, BuildError> {
        Self::builder(model).env().build()
    }

    /// Starts a model that reads nothing from the environment unless it is told to.
    pub fn builder(model: impl Into<String>) -> OpenAiBuilder {
        OpenAiBuilder { model: model.into(), base_url: None, api_key: None }
    }
}

impl OpenAiBuilder {
    /// Sets the server's URL, which usually ends in `/v1`. The default is OpenAI's.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: Some(url.into()), ..self }
    }

    /// Sets the key. A local server needs none.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Takes whichever of the two is not set from `OPENAI_BASE_URL` and `OPENAI_API_KEY`.
    pub fn env(self) -> Self {
        let read = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        Self {
            base_url: self.base_url.or_else(|| read("OPENAI_BASE_URL")),
            api_key: self.api_key.or_else(|| read("OPENAI_API_KEY")),
            ..self
        }
    }

    /// Checks the settings. It sends nothing.
    pub fn build(self) -> Result<OpenAi, BuildError> {
        if self.model.trim().is_empty() {
            return Err(BuildError::new("the model's name is empty; give one, such as gpt-4o"));
        }
        if self.base_url.is_none() && self.api_key.is_none() {
            return Err(BuildError::new(
                "OpenAI needs a key; set OPENAI_API_KEY, or set OPENAI_BASE_URL to use another server",
            ));
        }
        let endpoint = Endpoint::new(self.base_url.as_deref().unwrap_or(OPENAI_URL), self.api_key)?;
        Ok(OpenAi(Arc::new(Inner { model: self.model, client: transport::client(endpoint)? })))
    }
}

impl Model for OpenAi {
    fn name(&self) -> &str {
        &self.0.model
    }

    async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let Inner { model, client } = &*self.0;
        let exchange = async {
            let body = request::Body::new(model, request);
            let mut frames =
                client.chat().create_stream_byot::<_, Frame>(body).await.map_err(convert)?;
            let mut reply = Assembler::default();
            while let Some(frame) = frames.next().await {
                reply.add(frame.map_err(convert)?, deltas)?;
            }
            reply.finish()
        };
        exchange.await.map_err(|error| client.config().redact(error))
    }
}

fn convert(error: OpenAIError) -> ModelError {
    match &error {
        OpenAIError::Boxed(error) if let Some(ours) = error.downcast_ref::<ModelError>() => {
            ours.clone()
        }
        OpenAIError::JSONDeserialize(_, text) => {
            let message = format!(
                "the server's reply is no chat completion: {}",
                crate::spelling::brief(text)
            );
            ModelError::new(ModelErrorKind::Malformed, message)
        }
        other => {
            ModelError::new(ModelErrorKind::Malformed, format!("the reply cannot be read: {other}"))
        }
    }
}

impl fmt::Debug for OpenAi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenAi").field("model", &self.0.model).finish_non_exhaustive()
    }
}

impl fmt::Debug for OpenAiBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenAiBuilder").field("model", &self.model).finish_non_exhaustive()
    }
}
