//! An HTTP client that sends a token with each request, and renews the token once if it is refused.

use std::{collections::HashMap, sync::Arc};

use reqwest::{
    Client, StatusCode,
    header::{HeaderName, HeaderValue},
};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::{
        auth::AuthError,
        common::client_side_sse::BoxedSseResponse,
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
            StreamableHttpResponseLimits,
        },
    },
};

use super::Authenticator;
use crate::mcp::client::error::ServerError;

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpError = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub(crate) struct AuthorizedClient {
    client: Client,
    auth: Option<Arc<Authenticator>>,
}

impl AuthorizedClient {
    pub fn new(client: Client, auth: Option<Arc<Authenticator>>) -> Self {
        Self { client, auth }
    }

    pub async fn post(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        self.send(|token| {
            let (uri, message) = (uri.clone(), message.clone());
            let (session, headers) = (session.clone(), headers.clone());
            self.client
                .post_message_with_response_limits(uri, message, session, token, headers, limits)
        })
        .await
    }

    pub async fn get(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Result<BoxedSseResponse, HttpError> {
        self.send(|token| {
            let (uri, last) = (uri.clone(), last_event.clone());
            let (session, headers) = (session.clone(), headers.clone());
            self.client
                .get_stream_with_max_sse_event_size(uri, session, last, token, headers, limit)
        })
        .await
    }

    pub async fn delete(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.send(|token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn send<T, F: Future<Output = Result<T, HttpError>>>(
        &self,
        request: impl Fn(Option<String>) -> F,
    ) -> Result<T, HttpError> {
        let Some(auth) = &self.auth else { return request(None).await };
        let token = auth.token(None).await.map_err(refusal)?;
        let mut response = request(token.clone()).await;

        // After a 401 the server has done nothing, so the request can be sent again.
        if response.as_ref().is_err_and(is_unauthorized)
            && let Some(rejected) = token
            && let Some(renewed) = auth.token(Some(&rejected)).await.map_err(refusal)?
        {
            response = request(Some(renewed)).await;
        }

        match response {
            Err(error) if is_unauthorized(&error) => Err(refusal(auth.explain_unauthorized())),
            Err(StreamableHttpError::InsufficientScope(error))
                if error.www_authenticate_header.contains("insufficient_scope") =>
            {
                let scopes = error.required_scope.unwrap_or_default();
                Err(refusal(auth.explain_missing_scopes(&scopes).await))
            }
            response => response,
        }
    }
}

/// Returns the phrase that says why a request had no token that the server takes. The server has not
/// acted on such a request.
pub(crate) fn as_refusal(error: &HttpError) -> Option<&str> {
    match error {
        StreamableHttpError::Auth(AuthError::OAuthError(phrase)) => Some(phrase),
        _ => None,
    }
}

fn refusal(error: ServerError) -> HttpError {
    StreamableHttpError::Auth(AuthError::OAuthError(error.to_string()))
}

/// Whether the status was 401. rmcp has an error of its own only for one that has a challenge.
fn is_unauthorized(error: &HttpError) -> bool {
    match error {
        StreamableHttpError::AuthRequired(_) => true,
        StreamableHttpError::UnexpectedServerResponse(text) => text.starts_with("HTTP 401"),
        StreamableHttpError::Client(error) => error.status() == Some(StatusCode::UNAUTHORIZED),
        _ => false,
    }
}
