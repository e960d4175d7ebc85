//! Checks a request's `Host` and `Origin`, so that a web page cannot use the server unasked.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{header, uri::Authority},
    middleware::Next,
    response::Response,
};
use haltable::BuildError;

use super::McpSettings;
use crate::{
    host::error::ApiError,
    service::origin::{AllowedOrigins, host_name},
};

pub(super) struct AllowedCallers {
    origins: AllowedOrigins,
    server_names: Vec<String>,
}

impl AllowedCallers {
    pub fn new(settings: &McpSettings) -> Result<Self, BuildError> {
        let name = |text: &String| {
            host_name(text).ok_or_else(|| {
                BuildError::new(format!(
                    "`{text:.80}` is no server name; write one such as mcp.example.com"
                ))
            })
        };
        Ok(Self {
            origins: AllowedOrigins::new(&settings.origins)?,
            server_names: settings.server_names.iter().map(name).collect::<Result<_, _>>()?,
        })
    }

    /// A page can point a name of its own at this server, but not an address or `localhost`.
    fn allows_host(&self, request: &Request) -> bool {
        let from_header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
        let host = from_header.or(request.uri().authority().map(Authority::as_str));
        host.and_then(host_name).is_some_and(|name| {
            name == "localhost"
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.server_names.contains(&name)
        })
    }
}

/// Refuses a request from elsewhere, and adds the headers by which a browser lets an allowed page in.
pub(super) async fn check(
    State(allowed): State<Arc<AllowedCallers>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !allowed.allows_host(&request) {
        return Err(ApiError::forbidden(
            "the server does not go by this `Host`; pass it as --server-name",
        ));
    }
    allowed.origins.admit(request, next, "GET, POST, DELETE", "mcp-session-id").await
}
