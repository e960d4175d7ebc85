//! An HTTP client that makes sure every request gets either a response or an error.
//!
//! rmcp matches a response to its request by ID alone, and skips an event that it cannot parse, so
//! a call could wait for ever. Here, whatever comes back for a POST counts as its response.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt};
use haltable::__private::repair_unicode;
use reqwest::{
    StatusCode,
    header::{HeaderName, HeaderValue},
};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::{
        common::client_side_sse::BoxedSseResponse,
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
            StreamableHttpResponseLimits,
        },
    },
};
use serde_json::json;

use super::{
    ToolsVersion,
    handshake::LatestHandshake,
    listener::SessionStream,
    status::{Rejection, with_status},
};
use crate::mcp::client::auth::AuthorizedClient;
use crate::mcp::transport::{
    MAX_MESSAGE_BYTES,
    envelope::{Envelope, MessageKind},
    unreadable::garbled,
};

const WRONG_ID: &str = "it is not the answer to this request";

type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub(super) struct StrictHttpClient {
    client: AuthorizedClient,
    /// The stream on which the server can also respond later.
    session_stream: Arc<SessionStream>,
    tools_version: ToolsVersion,
    latest_handshake: LatestHandshake,
}

impl StrictHttpClient {
    pub fn new(
        client: AuthorizedClient,
        tools_version: ToolsVersion,
        latest_handshake: LatestHandshake,
    ) -> Self {
        Self { client, session_stream: Arc::default(), tools_version, latest_handshake }
    }
}

impl StreamableHttpClient for StrictHttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        use StreamableHttpPostResponse::{Accepted, Json, Sse};

        let request = match &message {
            JsonRpcMessage::Request(request) => Some(request),
            _ => None,
        };
        let id = request.map(|request| request.id.clone());
        let is_handshake = request
            .is_some_and(|request| matches!(request.request, ClientRequest::InitializeRequest(_)));
        let has_session = session.is_some();

        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        let posting = self.client.post(uri, message, session, headers, limits);
        let (response, status) = with_status(posting).await;
        let Some(id) = id else { return response };

        let response = match status.filter(|status| !status.is_success()) {
            Some(status) => interpret_failure(response, status, &id, is_handshake)?,
            None => response?,
        };
        // rmcp replaces an expired session by itself, and the new one may have other tools.
        if is_handshake {
            self.tools_version.bump_quietly();
        }

        let failed =
            |reason: String| Err(StreamableHttpError::UnexpectedServerResponse(reason.into()));
        match response {
            Json(reply, session) if is_response_to(&reply, &id) => {
                if is_handshake {
                    self.latest_handshake.record(&reply);
                }
                Ok(Json(reply, session))
            }
            Json(JsonRpcMessage::Error(reply), session) if is_handshake => {
                Ok(Json(JsonRpcMessage::error(reply.error, Some(id)), session))
            }
            Json(JsonRpcMessage::Error(reply), _) => failed(reply.error.message.into()),
            Json(_, session) => {
                Ok(Json(JsonRpcMessage::error(garbled(WRONG_ID), Some(id)), session))
            }
            Sse(events, session) if is_handshake => {
                let events = Sse(repair_stream(events, Some(id)), session);
                let (reply, session) = events.expect_initialized::<reqwest::Error>().await?;
                self.latest_handshake.record(&reply);
                Ok(Json(reply, session))
            }
            Sse(events, session) => Ok(Sse(repair_stream(events, Some(id)), session)),
            Accepted if !has_session || self.session_stream.is_down() => {
                failed("the request was accepted, and no answer came with that".into())
            }
            other => Ok(other),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.client.delete(uri, session, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, HttpError> {
        let get = |last_event| {
            self.client.get(
                uri.clone(),
                session.clone(),
                last_event,
                headers.clone(),
                MAX_MESSAGE_BYTES,
            )
        };
        let events = if self.session_stream.is_resumed_by(&last_event) {
            self.session_stream.open(last_event, &self.tools_version, get).await?
        } else {
            get(last_event).await?
        };
        Ok(repair_stream(events, None))
    }
}

/// Interprets a response to `request` whose status is a failure. It is passed on only if its body is
/// the server's own error for that request.
fn interpret_failure(
    response: Result<StreamableHttpPostResponse, HttpError>,
    status: StatusCode,
    request: &RequestId,
    is_handshake: bool,
) -> Result<StreamableHttpPostResponse, HttpError> {
    let (reason, error, is_answer) = match &response {
        Ok(StreamableHttpPostResponse::Json(reply @ JsonRpcMessage::Error(error), _)) => {
            (&*error.error.message, Some(&error.error), is_response_to(reply, request))
        }
        Err(StreamableHttpError::UnexpectedServerResponse(text)) => {
            (text.strip_prefix(&format!("HTTP {status}: ")).unwrap_or(text), None, false)
        }
        Err(
            StreamableHttpError::HttpStatus(_) | StreamableHttpError::ResponseBodyTooLarge { .. },
        ) => ("", None, false),
        _ => return response,
    };

    let rejection = Rejection { status, reason: reason.trim().into() };
    if !is_handshake && rejection.ends_session(error) {
        Err(StreamableHttpError::SessionExpired)
    } else if is_answer {
        response
    } else {
        Err(rejection.into_error())
    }
}

/// Whether `message` is the response to `request`. The IDs are compared as text, because some
/// servers return a numeric ID as a string.
fn is_response_to(message: &ServerJsonRpcMessage, request: &RequestId) -> bool {
    let id = match message {
        JsonRpcMessage::Response(response) => Some(&response.id),
        JsonRpcMessage::Error(error) => error.id.as_ref(),
        _ => None,
    };
    id.is_some_and(|id| id.to_string() == request.to_string())
}

/// Replaces each response in `events` that cannot be used with an error. `request` is the request
/// that the stream belongs to, if that is known.
fn repair_stream(events: BoxedSseResponse, request: Option<RequestId>) -> BoxedSseResponse {
    let repaired = events.map_ok(move |mut event| {
        if matches!(event.event.as_deref(), None | Some("" | "message"))
            && let Some(data) = &event.data
            && let Some(repaired) = repair_event_data(data, request.as_ref())
        {
            event.data = Some(repaired);
        }
        event
    });
    repaired.boxed()
}

/// Returns the replacement for an event's data, or `None` if the event is not a response.
fn repair_event_data(data: &str, request: Option<&RequestId>) -> Option<String> {
    let envelope = Envelope::of(data.as_bytes());
    if envelope.kind() != MessageKind::Response {
        return None;
    }

    let repaired = repair_unicode(data.as_bytes());
    let error = match serde_json::from_str::<ServerJsonRpcMessage>(&repaired) {
        Ok(reply) if request.is_none_or(|request| is_response_to(&reply, request)) => {
            return Some(repaired);
        }
        Ok(JsonRpcMessage::Error(reply)) => reply.error,
        Ok(_) => garbled(WRONG_ID),
        Err(error) => garbled(error),
    };
    Some(json!(ServerJsonRpcMessage::error(error, request.cloned().or(envelope.id))).to_string())
}
