//! One HTTP exchange with a model: encodes the request, posts it, and streams the reply.

use std::{fmt, time::Duration};

use reqwest::{RequestBuilder, Response};
use serde::Serialize;
use tokio::{task::yield_now, time::timeout};

use super::{
    anthropic::{self, MessagesReader},
    connections::Connections,
    credentials::SentCredentials,
    diagnosis::diagnose,
    endpoint::Endpoint,
    openai_chat::{self, ChatReader},
    openai_responses::{self, ResponsesReader},
    settings::{EndpointSettings, WireFormat},
    stream::{ReplyReader, RequestedTags, StreamParser, sse::BodyEnd},
    table_query::table_query,
    transport, truncation,
};
use crate::{
    error::{BuildError, ModelError, ModelErrorKind},
    model::{Deltas, Reply, Request, table::TableQuery},
};

/// How long to wait for more events once the finish reason has arrived.
const AFTER_FINISH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the body to end after its last event.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(20);
const MAX_DRAIN_BYTES: usize = 8 << 10;
/// How much is parsed before the task yields, so that subscribers can take their deltas.
const BYTES_PER_YIELD: usize = 8 << 10;

/// The client behind both `OpenAi` and `Anthropic`.
pub(in crate::model) struct ModelClient {
    pub(super) endpoint: Endpoint,
    pub(super) connections: Connections,
}

impl ModelClient {
    pub(super) fn new(mut settings: EndpointSettings) -> Result<Self, BuildError> {
        let http_client = settings.http_client.take();
        let endpoint = Endpoint::new(settings)?;
        let connections = Connections::new(endpoint.server.base_url(), http_client)?;
        Ok(Self { endpoint, connections })
    }

    pub fn id(&self) -> String {
        self.endpoint.id()
    }

    /// Returns the most tools that the provider takes in one request.
    pub fn max_tools(&self) -> usize {
        let Endpoint { format, quirks, .. } = &self.endpoint;
        if *format == WireFormat::Chat { quirks.max_tools } else { usize::MAX }
    }

    /// Returns what to look the model up by, if the table of public models may list it.
    pub fn table_query(&self) -> Option<TableQuery> {
        table_query(&self.endpoint)
    }

    /// Returns the size of the context window as the server, or else the table, gives it.
    pub(super) async fn context_window(&self) -> Option<usize> {
        match self.ask_context_window().await {
            Ok(Some(tokens)) => Some(tokens),
            _ => self.table_query()?.find().await?.context_window(),
        }
    }

    pub(super) async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let mut sent = SentCredentials::new();
        let result = self.exchange(request, &mut sent, deltas).await;
        let mut reply = result
            .map_err(|error| diagnose(error, request, &self.endpoint))
            .map_err(|error| self.endpoint.server.redact(error, &sent))?;

        if truncation::last_call_was_truncated(&reply, &self.endpoint) {
            reply.truncated = true;
        }
        if truncation::input_was_truncated(request, &reply, &self.endpoint) {
            deltas.warning(truncation::INPUT_WARNING);
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        request: Request<'_>,
        sent: &mut SentCredentials,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let endpoint = &self.endpoint;
        let server = &endpoint.server;
        let post = match endpoint.format {
            WireFormat::Chat => {
                self.post(server.url("/chat/completions"), openai_chat::body(request, endpoint))
            }
            WireFormat::Responses => {
                self.post(server.url("/responses"), openai_responses::body(request, endpoint))
            }
            WireFormat::Messages => {
                self.post(server.messages_url(&endpoint.model), anthropic::body(request, endpoint))
            }
        };

        let response = self.send(post?, sent).await?;

        match endpoint.format {
            WireFormat::Chat => self.read_reply::<ChatReader>(request, response, deltas).await,
            WireFormat::Responses => {
                self.read_reply::<ResponsesReader>(request, response, deltas).await
            }
            WireFormat::Messages => {
                self.read_reply::<MessagesReader>(request, response, deltas).await
            }
        }
    }

    fn post(&self, url: String, body: impl Serialize) -> Result<RequestBuilder, ModelError> {
        let http = self.connections.client().map_err(|error| {
            ModelError::new(ModelErrorKind::Unreachable, error.to_string()).with_source(error)
        })?;
        Ok(http.post(url).json(&body))
    }

    /// Sends a request with the server's headers. If credentials that can change are refused, it is
    /// sent once more with new ones.
    pub(super) async fn send(
        &self,
        request: RequestBuilder,
        sent: &mut SentCredentials,
    ) -> Result<Response, ModelError> {
        let server = &self.endpoint.server;
        if server.has_changing_credentials()
            && let Some(first_try) = request.try_clone()
        {
            match transport::send(first_try.headers(server.headers(sent).await?)).await {
                Err(error) if refuses_credentials(&error) => {}
                result => return result,
            }
        }
        transport::send(request.headers(server.headers(sent).await?)).await
    }

    async fn read_reply<R: ReplyReader>(
        &self,
        request: Request<'_>,
        mut response: Response,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let mut parser = StreamParser::<R>::new(RequestedTags::of(request));
        let mut read_error = None;
        while !parser.is_done() {
            let chunk = if parser.has_finish_reason() {
                // Only the usage can still follow, and the reply must not fail as stalled for that.
                deltas.keep_alive();
                let wait = AFTER_FINISH_TIMEOUT.min(deltas.stall_timeout / 2);
                timeout(wait, response.chunk()).await.unwrap_or(Ok(None))
            } else {
                response.chunk().await
            };

            match chunk {
                Ok(Some(bytes)) => {
                    for piece in bytes.chunks(BYTES_PER_YIELD) {
                        parser.push(piece, deltas);
                        if piece.len() == BYTES_PER_YIELD {
                            yield_now().await;
                        }
                    }
                }
                Ok(None) => parser.close(BodyEnd::Closed, deltas),
                Err(error) => {
                    parser.close(BodyEnd::Failed(transport::root_cause(&error)), deltas);
                    read_error = Some(error.without_url());
                }
            }
        }
        let reply =
            parser.into_reply(&self.endpoint.origin, deltas).map_err(|error| match read_error {
                Some(source) => error.with_source(source),
                None => error,
            })?;

        // A connection can be reused only if its body has been read to the end.
        let _ = timeout(DRAIN_TIMEOUT, transport::read_body(&mut response, MAX_DRAIN_BYTES)).await;
        Ok(reply)
    }
}

/// Whether new credentials may help. AWS answers an expired token with a 403.
fn refuses_credentials(error: &ModelError) -> bool {
    match error.http_status() {
        Some(401) => true,
        Some(403) => error.to_string().to_lowercase().contains("expired"),
        _ => false,
    }
}

impl fmt::Debug for ModelClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.endpoint.model)
    }
}
