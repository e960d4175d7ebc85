//! Finds the user of an MCP request, and handles the request within that user's limits.
//!
//! The service's own middleware lets a handler outlive its connection. It is not used here, because
//! a closed connection is how a client cancels in the revision 2026-07-28.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{Method, header},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use haltable_tools::mcp::EndpointError;
use serde_json::Value;

use super::endpoints::{Endpoints, unavailable};
use crate::{
    host::{
        error::{ApiError, ErrorCode},
        user::User,
    },
    service::middleware::{MAX_CANCEL_BYTES, find_user, read_body},
};

pub(super) async fn handle(
    State(endpoints): State<Arc<Endpoints>>,
    request: Request,
) -> Result<Response, ApiError> {
    let user = find_user(&endpoints.host, &request)?;
    let mut response = handle_for(&endpoints, &user, request).await.into_response();
    // `observe` logs the user from here.
    response.extensions_mut().insert(user);
    Ok(response)
}

async fn handle_for(
    endpoints: &Arc<Endpoints>,
    user: &User,
    request: Request,
) -> Result<Response, ApiError> {
    let host = &endpoints.host;
    let account = host.account(&user.name);
    let (mut parts, body) = request.into_parts();
    parts.headers.remove(header::AUTHORIZATION);

    let admission = if host.draining.is_cancelled() {
        Err(ApiError::draining())
    } else {
        account.request_permits.clone().try_acquire_owned().map_err(|_| {
            let message = format!("you have {} requests open already", host.limits.requests);
            ApiError::new(ErrorCode::TooManyRequests, message)
        })
    };
    let (_permit, body) = match admission {
        Ok(permit) => (Some(permit), read_body(body, host.limits.body_bytes).await?),
        Err(refusal) => {
            let body = read_body(body, MAX_CANCEL_BYTES).await.unwrap_or_default();
            if parts.method != Method::DELETE && !helps_a_call_end(&body) {
                return Err(refusal);
            }
            (account.cancel_permits.clone().acquire_owned().await.ok(), body)
        }
    };

    let post = (parts.method == Method::POST).then(|| endpoints.posts.token());
    let subscription = (parts.method == Method::GET).then(|| {
        account.subscriber_permits.clone().try_acquire_owned().map_err(|_| {
            let message = format!("you have {} streams open already", host.limits.subscribers);
            ApiError::new(ErrorCode::TooManySubscribers, message)
        })
    });
    let held = (post, subscription.transpose()?);

    let endpoint = endpoints.of_user(&user.name).await?;
    let response = endpoint.handle(parts, body.into(), user.roles.clone()).await.map_err(
        |error| match error {
            EndpointError::TooManySessions => {
                let message =
                    format!("you have {} sessions already; delete one", host.limits.sessions);
                ApiError::new(ErrorCode::TooManySessions, message)
            }
            EndpointError::Server(error) => unavailable(&user.name, &error),
        },
    )?;
    Ok(response.map(|body| holding(Body::new(body), held)))
}

/// Whether a message is a cancel, or the answer to a request for approval.
fn helps_a_call_end(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body).is_ok_and(|message| {
        message.get("method").is_none_or(|method| method == "notifications/cancelled")
    })
}

/// Has a stream hold a value until it has been sent or dropped.
fn holding(body: Body, value: impl Send + 'static) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().inspect(move |_| {
        let _held = &value;
    }))
}
