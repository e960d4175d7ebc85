//! The table of routes.
//!
//! In the handlers' modules, the names and doc comments of the types that derive `JsonSchema` are
//! part of the OpenAPI document.

// Each module imports only from the groups above its own.
mod event_id;
#[cfg(feature = "all-tools")]
mod mcp_servers;
mod overview;
mod runs;
mod sessions;
mod status;
mod stop;

mod approvals;
mod create;
mod events;
mod list;
mod rename;

mod commands;
mod fork;

#[cfg(any(feature = "ag-ui", feature = "cluster"))]
use std::sync::Arc;

use aide::axum::{
    ApiRouter,
    routing::{delete_with, get_with, patch_with, post_with},
};
use axum::{
    Router,
    http::header,
    middleware::from_fn_with_state,
    routing::{any, get},
};

#[cfg(feature = "ag-ui")]
use super::{ag_ui, origin::AllowedOrigins};
use super::{
    console, middleware,
    openapi::{self, describe},
    state::AppState,
};
use crate::host::error::{ApiError, ErrorCode};
#[cfg(feature = "cluster")]
use crate::host::session_host::SessionHost;

pub fn router(state: AppState, #[cfg(feature = "ag-ui")] origins: Arc<AllowedOrigins>) -> Router {
    let (api, document) = openapi::build(api_routes);
    let document = ([(header::CONTENT_TYPE, "application/json")], document);

    let router = api
        .route("/metrics", get(status::metrics))
        .method_not_allowed_fallback(method_not_allowed)
        .route("/v1/{*other}", any(not_found))
        .route_layer(from_fn_with_state(state.host.clone(), middleware::authenticate))
        // The routes from here on need no token.
        .route("/healthz", get(status::healthz))
        .route("/readyz", get(status::readyz))
        .route("/openapi.json", get(document))
        .merge(console::router())
        .method_not_allowed_fallback(method_not_allowed)
        // axum cannot nest a router that has a fallback under a prefix that has a parameter.
        .route("/{*other}", any(not_found));
    #[cfg(feature = "ag-ui")]
    let router = router.layer(from_fn_with_state(origins, ag_ui::check_origin));
    router.layer(from_fn_with_state(state.host.clone(), middleware::observe)).with_state(state)
}

/// Returns the routes that the OpenAPI document describes.
fn api_routes() -> ApiRouter<AppState> {
    let routes = ApiRouter::new();
    #[cfg(feature = "ag-ui")]
    let routes = routes.merge(ag_ui::routes());
    #[cfg(feature = "all-tools")]
    let routes = routes.merge(mcp_servers::routes());
    routes
        .api_route("/v1/me", get_with(status::get_user, describe("get_user", "Who the caller is")))
        .api_route(
            "/v1/agents",
            get_with(status::list_agents, describe("list_agents", "The agents, the default first")),
        )
        .api_route(
            "/v1/sessions",
            post_with(create::create_session, describe("create_session", "Makes a session")),
        )
        .api_route(
            "/v1/sessions",
            get_with(
                list::list_sessions,
                describe("list_sessions", "The caller's sessions, or for an admin everybody's"),
            ),
        )
        .api_route(
            "/v1/sessions/{id}",
            get_with(sessions::get_session, describe("get_session", "One session")),
        )
        .api_route(
            "/v1/sessions/{id}",
            delete_with(
                sessions::delete_session,
                describe("delete_session", "Stops and deletes it"),
            ),
        )
        .api_route(
            "/v1/sessions/{id}",
            patch_with(rename::rename_session, describe("rename_session", "Renames it")),
        )
        .api_route(
            "/v1/sessions/{id}/stop",
            post_with(
                stop::stop_session,
                describe("stop_session", "Stops its run and its background calls"),
            ),
        )
        .api_route(
            "/v1/sessions/{id}/transcript",
            get_with(sessions::get_transcript, describe("get_transcript", "Its conversation")),
        )
        .api_route(
            "/v1/sessions/{id}/calls",
            get_with(sessions::get_calls, describe("get_calls", "Its tree of open calls")),
        )
        .api_route(
            "/v1/sessions/{id}/schedules",
            get_with(sessions::get_schedules, describe("get_schedules", "Its schedules")),
        )
        .api_route(
            "/v1/sessions/{id}/runs",
            get_with(runs::list_runs, describe("list_runs", "Its runs")),
        )
        .api_route(
            "/v1/sessions/{id}/runs/{run}/diff",
            get_with(runs::get_diff, describe("get_diff", "What a run has changed in files")),
        )
        .api_route(
            "/v1/sessions/{id}/fork",
            post_with(fork::fork_session, describe("fork_session", "Copies it up to a run")),
        )
        .api_route(
            "/v1/sessions/{id}/commands",
            post_with(commands::send_command, describe("send_command", "Sends one command")),
        )
        .api_route(
            "/v1/sessions/{id}/events",
            get_with(events::get_events, describe("get_events", "Its events, past and live")),
        )
        .api_route(
            "/v1/stop",
            post_with(
                stop::stop_all,
                describe("stop_all", "Stops the caller's work, or for an admin everybody's"),
            ),
        )
        .api_route(
            "/v1/overview",
            get_with(
                overview::get_overview,
                describe("get_overview", "Runs, failures, waits, tokens and cost"),
            ),
        )
        .api_route(
            "/v1/approvals",
            get_with(
                approvals::list_approvals,
                describe("list_approvals", "What waits for the caller"),
            ),
        )
}

/// Returns the routes of a cluster's worker, which are only those for monitoring.
#[cfg(feature = "cluster")]
pub fn worker_router(host: Arc<SessionHost>) -> Router {
    Router::new()
        .route("/metrics", get(status::metrics))
        .route_layer(from_fn_with_state(host.clone(), middleware::authenticate))
        .route("/healthz", get(status::healthz))
        .route("/readyz", get(status::readyz))
        .with_state(host)
}

async fn not_found() -> ApiError {
    ApiError::new(ErrorCode::NotFound, "there is no such route; see /openapi.json")
}

async fn method_not_allowed() -> ApiError {
    ApiError::new(ErrorCode::MethodNotAllowed, "the route has no such method")
}
