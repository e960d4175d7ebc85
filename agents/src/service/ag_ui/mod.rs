//! AG-UI, the protocol of web front ends such as CopilotKit, on the service's commands and events.
//!
//! A thread is a session, and its journal is the only record. For each request, `history` finds what
//! is new, `commands` sends that, and `follower` turns the events that the front end has not
//! `seen` into AG-UI's. A run of AG-UI ends when the session's run does, or when that has to wait for the
//! front end.

// Each module imports only from the groups above its own.
mod attendance;
mod ids;
mod input;

mod output;
mod progress;
mod prompt;
mod thread;

mod conversation;
mod waits;

mod history;
mod writer;

mod seen;

mod commands;
mod translator;

mod follower;

mod stream;

mod route;

use std::sync::Arc;

use aide::axum::{ApiRouter, routing::post_with};
use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, HeaderValue, header},
    middleware::Next,
    response::Response,
};

use super::{openapi::describe, origin::AllowedOrigins, state::AppState};
use crate::host::error::ApiError;

const PATH: &str = "/v1/ag-ui/{agent}";

pub fn routes() -> ApiRouter<AppState> {
    let description = describe("run_ag_ui", "Runs an agent for a front end that speaks AG-UI");
    ApiRouter::new().api_route(PATH, post_with(route::run_agent, description))
}

/// Lets pages of the allowed origins use the route. This comes before authentication, because a
/// browser sends no token with a preflight request.
pub async fn check_origin(
    State(origins): State<Arc<AllowedOrigins>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    // The router may be nested under a prefix.
    let route = request.extensions().get::<MatchedPath>();
    let is_own_route = route.is_some_and(|route| route.as_str().ends_with(PATH));
    if !is_own_route || !is_cross_origin(request.headers()) {
        return Ok(next.run(request).await);
    }

    let mut response = origins.admit(request, next, "POST", "retry-after").await?;
    // An embedder may sign its users in with cookies.
    let allowed = HeaderValue::from_static("true");
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, allowed);
    Ok(response)
}

/// Whether the request comes from a page of another origin than the service's.
fn is_cross_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    if !headers.contains_key(header::ORIGIN) {
        return false;
    }
    // Browsers say which it is, except over plain HTTP. A proxy may have changed `Host`.
    match text("sec-fetch-site") {
        Some(site) => site != "same-origin",
        None => {
            let authority = text("origin").and_then(|origin| origin.split_once("://"));
            authority.is_none_or(|(_, authority)| Some(authority) != text("host"))
        }
    }
}
