//! The middleware that logs and counts requests, authenticates them, and applies a user's limits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, HeaderValue, Method, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use haltable::Command;

use crate::host::{
    error::{ApiError, ErrorCode},
    session_host::SessionHost,
    user::User,
};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// The body of a cancel or a stop is always smaller than this.
pub const MAX_CANCEL_BYTES: usize = 1024;
/// How much of an oversized body is read and discarded. A client that is cut off while it is still
/// sending might never see the error.
const MAX_DISCARDED_BYTES: usize = 64 << 20;

/// Counts and logs each request, and adds the headers that every response has.
pub async fn observe(
    State(host): State<Arc<SessionHost>>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let method = request.method().clone();
    let matched_path = request.extensions().get::<MatchedPath>().cloned();
    let route = matched_path.as_ref().map_or("", MatchedPath::as_str);

    let mut response = next.run(request).await;

    let status = response.status().as_u16();
    let elapsed = started.elapsed();
    host.metrics.record_request(route, status, elapsed);
    let user = response.extensions().get::<User>().map(|user| user.name.as_str());
    // Requests that need no token are not logged: probes and the console's files would flood the log.
    if user.is_some() || status == 401 {
        tracing::info!(%method, route, status, user, ms = elapsed.as_millis() as u64, "a request");
    }

    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Finds a request's user, and handles the request within that user's limits.
pub async fn authenticate(
    State(host): State<Arc<SessionHost>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let user = find_user(&host, &request)?;
    let mut response = run_within_limits(&host, &user, request, next).await.into_response();
    // `observe` logs the user from here.
    response.extensions_mut().insert(user);
    Ok(response)
}

/// Returns the user that an embedder's middleware has set, or else the user of the bearer token.
pub fn find_user(host: &SessionHost, request: &Request) -> Result<User, ApiError> {
    let of_token = || host.bearer_tokens.user(bearer_token(request.headers())?);
    request.extensions().get::<User>().or_else(of_token).cloned().ok_or_else(|| {
        let message = "send a valid token, as `Authorization: Bearer TOKEN`";
        ApiError::new(ErrorCode::Unauthorized, message)
    })
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn run_within_limits(
    host: &SessionHost,
    user: &User,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let account = host.account(&user.name);
    let (mut parts, body) = request.into_parts();
    let (permit, body) = match account.request_permits.clone().try_acquire_owned() {
        Ok(permit) => (Some(permit), read_body(body, host.limits.body_bytes).await?),
        // The user is at the limit, where only a cancel gets through.
        Err(_) => {
            let body = read_body(body, MAX_CANCEL_BYTES).await.ok();
            let Some(body) = body.filter(|body| is_cancel(&parts, body)) else {
                let message = format!("you have {} requests open already", host.limits.requests);
                return Err(ApiError::new(ErrorCode::TooManyRequests, message));
            };
            (account.cancel_permits.clone().acquire_owned().await.ok(), body)
        }
    };
    parts.extensions.insert(user.clone());

    // The handler has its own task, so that a client that disconnects cannot stop it halfway.
    let handler = tokio::spawn(async move {
        let _account = account;
        let _permit = permit;
        next.run(Request::from_parts(parts, body.into())).await
    });
    handler
        .await
        .map_err(|_| ApiError::new(ErrorCode::Internal, "the request failed; the log says why"))
}

fn is_cancel(parts: &Parts, body: &[u8]) -> bool {
    let path = parts.uri.path();
    let is_cancel_command = || matches!(serde_json::from_slice(body), Ok(Command::Cancel { .. }));
    parts.method == Method::POST
        && (path.ends_with("/stop") || (path.ends_with("/commands") && is_cancel_command()))
}

/// Buffers a body of up to `limit` bytes, which must arrive within [`BODY_TIMEOUT`].
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    tokio::time::timeout(BODY_TIMEOUT, collect_body(body, limit)).await.map_err(|_| {
        ApiError::new(ErrorCode::RequestTimeout, format!("the body took over {BODY_TIMEOUT:?}"))
    })?
}

async fn collect_body(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let too_large = || ApiError::new(ErrorCode::TooLarge, format!("a body may take {limit} bytes"));
    let read_limit = limit.saturating_add(MAX_DISCARDED_BYTES);
    if body.size_hint().lower() > read_limit as u64 {
        return Err(too_large());
    }

    let mut chunks = body.into_data_stream();
    let mut buffer = Vec::new();
    let mut bytes_read = 0;
    while let Some(chunk) = chunks.next().await
        && bytes_read <= read_limit
    {
        let chunk =
            chunk.map_err(|_| ApiError::invalid_request("the body broke off; send it again"))?;
        bytes_read += chunk.len();
        if bytes_read <= limit {
            buffer.extend_from_slice(&chunk);
        }
    }
    if bytes_read > limit { Err(too_large()) } else { Ok(buffer.into()) }
}
