//! Checks a request's `Host` and `Origin`, so that a web page cannot use the server unasked.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use haltable::BuildError;

use super::McpSettings;
use crate::host::error::ApiError;

pub(super) struct AllowedCallers {
    origins: Vec<String>,
    server_names: Vec<String>,
}

impl AllowedCallers {
    pub fn new(settings: &McpSettings) -> Result<Self, BuildError> {
        let origin = |text: &String| {
            normal_origin(text).ok_or_else(|| {
                BuildError::new(format!(
                    "`{text:.80}` is no origin; write one such as https://app.example.com"
                ))
            })
        };
        let name = |text: &String| {
            host_name(text).ok_or_else(|| {
                BuildError::new(format!(
                    "`{text:.80}` is no server name; write one such as mcp.example.com"
                ))
            })
        };
        Ok(Self {
            origins: settings.origins.iter().map(origin).collect::<Result<_, _>>()?,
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

    fn allows_origin(&self, origin: &HeaderValue) -> bool {
        origin
            .to_str()
            .ok()
            .and_then(normal_origin)
            .is_some_and(|origin| self.origins.contains(&origin))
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
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else {
        return Ok(next.run(request).await);
    };
    if !allowed.allows_origin(&origin) {
        return Err(ApiError::forbidden("this `Origin` is not allowed; pass it as --allow-origin"));
    }

    let mut response = if request.method() == Method::OPTIONS {
        let methods = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")];
        let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let headers = asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]);
        (StatusCode::NO_CONTENT, methods, headers, ()).into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers
        .insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    Ok(response)
}

/// Returns an origin as a browser writes it: in lower case, and without its scheme's default port.
fn normal_origin(text: &str) -> Option<String> {
    let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
    let (scheme, host) = (uri.scheme_str()?, host_name(uri.authority()?.as_str())?);
    if uri.path_and_query().is_some_and(|rest| rest != "/") {
        return None;
    }
    Some(match (scheme, uri.port_u16()) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}"),
    })
}

/// Returns the host of `host[:port]`, in lower case.
fn host_name(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains(['@', '*']))?;
    Some(authority.host().to_ascii_lowercase())
}
