//! The web origins whose pages may send requests, and the CORS headers that let them.

use axum::{
    extract::Request,
    http::{HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use haltable::BuildError;

use crate::host::error::ApiError;

pub struct AllowedOrigins(Vec<String>);

impl AllowedOrigins {
    pub fn new(origins: &[String]) -> Result<Self, BuildError> {
        let origin = |text: &String| {
            normal_origin(text).ok_or_else(|| {
                BuildError::new(format!(
                    "`{text:.80}` is no origin; write one such as https://app.example.com"
                ))
            })
        };
        origins.iter().map(origin).collect::<Result<_, _>>().map(Self)
    }

    /// Refuses a request from a page of another origin. An allowed page may use these `methods`, and
    /// read the `exposed` headers.
    pub async fn admit(
        &self,
        request: Request,
        next: Next,
        methods: &'static str,
        exposed: &'static str,
    ) -> Result<Response, ApiError> {
        let Some(origin) = request.headers().get(header::ORIGIN).cloned() else {
            return Ok(next.run(request).await);
        };
        let normal = origin.to_str().ok().and_then(normal_origin);
        if !normal.is_some_and(|origin| self.0.contains(&origin)) {
            let message = "this `Origin` is not allowed; pass it as --allow-origin";
            return Err(ApiError::forbidden(message));
        }

        let mut response = if request.method() == Method::OPTIONS {
            let methods = [(header::ACCESS_CONTROL_ALLOW_METHODS, methods)];
            let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
            let headers = asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]);
            (StatusCode::NO_CONTENT, methods, headers, ()).into_response()
        } else {
            next.run(request).await
        };
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
        headers.append(header::VARY, HeaderValue::from_static("origin"));
        Ok(response)
    }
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
pub fn host_name(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains(['@', '*']))?;
    Some(authority.host().to_ascii_lowercase())
}
