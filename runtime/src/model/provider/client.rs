//! One exchange with a model: encode, send, read.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use async_openai::error::OpenAIError;
use futures::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    super::{
        deltas::Deltas,
        protocol::{Reply, Request},
    },
    chat,
    dialect::Dialect,
    endpoint::{Config, Endpoint, Wire},
    messages,
    reading::{Reader, Reading, garbled},
    responses, transport,
};
use crate::{
    error::{BuildError, ModelError, ModelErrorKind},
    message::Part,
};

const AFTER_FINISH: Duration = Duration::from_secs(5);
/// No text takes fewer tokens than one for this many bytes, white space aside.
const MAX_BYTES_PER_TOKEN: u64 = 6;
const USUAL_BYTES_PER_TOKEN: u64 = 4;
/// A smaller count than this is no context size.
const MIN_TRUNCATED_TOKENS: u64 = 256;
const TRUNCATED: &str = "The server counted far fewer input tokens than it was sent, so it has probably \
    dropped part of the conversation. Ollama does so beyond its context length: raise \
    OLLAMA_CONTEXT_LENGTH, or set the context window to that length so that the conversation is compacted.";

pub(super) struct Client {
    pub endpoint: Arc<Endpoint>,
    pub http: reqwest::Client,
    openai: async_openai::Client<Config>,
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Result<Self, BuildError> {
        let (http, endpoint) = (transport::http(&endpoint.url)?, Arc::new(endpoint));
        Ok(Self { openai: transport::openai(http.clone(), endpoint.clone()), endpoint, http })
    }

    pub async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let mut reply =
            self.exchange(request, deltas).await.map_err(|error| self.endpoint.redact(error))?;
        let usage = reply.usage.unwrap_or_default();
        // Some servers report a call that the limit cut as an ordinary one.
        let ends_in_broken_call =
            matches!(reply.parts.last(), Some(Part::Call(call)) if !call.arguments.is_object());
        reply.cut |= ends_in_broken_call
            && self.endpoint.max_output_tokens.is_some_and(|limit| usage.output_tokens >= limit);
        if matches!(self.endpoint.quirks.dialect, Dialect::Ollama | Dialect::Generic)
            && was_truncated(request, usage.input_tokens)
        {
            deltas.warning(TRUNCATED);
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let endpoint = &*self.endpoint;
        match endpoint.wire {
            Wire::Chat => {
                let events =
                    self.openai.chat().create_stream_byot(chat::body(request, endpoint)).await;
                self.read::<chat::Reader>(events.map_err(convert)?.map_err(convert), deltas).await
            }
            Wire::Responses => {
                let events = self
                    .openai
                    .responses()
                    .create_stream_byot(responses::body(request, endpoint))
                    .await;
                self.read::<responses::Reader>(events.map_err(convert)?.map_err(convert), deltas)
                    .await
            }
            Wire::Messages => {
                let post =
                    self.http.post(endpoint.url_of("/messages")).headers(endpoint.headers.clone());
                let post = post
                    .json(&messages::body(request, endpoint))
                    .build()
                    .map_err(|error| convert(error.without_url().into()))?;
                let events = transport::events(transport::send(&self.http, post).await?);
                self.read::<messages::Reader>(
                    events.map(|event| serde_json::from_str(&event).map_err(|_| garbled(&event))),
                    deltas,
                )
                .await
            }
        }
    }

    async fn read<R: Reader>(
        &self,
        events: impl Stream<Item = Result<Value, ModelError>>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let (mut events, mut reading) = (pin!(events), Reading::<R>::default());
        loop {
            // All that can follow a finish reason is the usage, which is not worth a stall.
            let event = if reading.has_finish_reason() {
                deltas.progress();
                timeout(AFTER_FINISH.min(deltas.stall_timeout / 2), events.try_next())
                    .await
                    .unwrap_or(Ok(None))
            } else {
                events.try_next().await
            };
            // An empty array stands for a stream that ended without saying how.
            if reading.add(event?.unwrap_or(Value::Array(Vec::new())), deltas)? {
                break;
            }
        }
        reading.into_reply(&self.endpoint.origin, deltas)
    }
}

fn convert(error: OpenAIError) -> ModelError {
    match &error {
        OpenAIError::Boxed(error) if let Some(ours) = error.downcast_ref::<ModelError>() => {
            ours.clone()
        }
        OpenAIError::JSONDeserialize(_, event) => garbled(event),
        other => ModelError::new(ModelErrorKind::Malformed, format!("the request failed: {other}")),
    }
}

fn was_truncated(request: Request<'_>, counted: u64) -> bool {
    let texts = || {
        let parts = request.messages.iter().flat_map(|message| message.parts());
        let texts = parts.filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Result(result) => Some(&*result.output),
            _ => None,
        });
        texts.chain([request.instructions])
    };
    // A count that is just a usual context size needs less to be suspect.
    let is_round = counted > 2000 && counted.next_power_of_two() - counted < 8;
    let is_over = |bytes: usize| {
        bytes as u64 > counted * if is_round { USUAL_BYTES_PER_TOKEN } else { MAX_BYTES_PER_TOKEN }
    };
    // Runs of spaces, dashes and the like take few tokens, so the second look leaves them out.
    counted >= MIN_TRUNCATED_TOKENS
        && is_over(texts().map(str::len).sum())
        && is_over(texts().flat_map(str::chars).filter(|c| c.is_alphanumeric()).count())
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.endpoint.model)
    }
}
