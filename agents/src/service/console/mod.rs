//! The console: a few files that are part of the binary.

use axum::{
    Router,
    extract::OriginalUri,
    http::header,
    response::{Html, IntoResponse},
    routing::get,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(page))
}

/// The router may be nested, so the page names its files by the last part of its own path.
async fn page(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || "-._~%".contains(c) {
            c.into()
        } else {
            format!("%{:02X}", c as u32)
        }
    };
    let base = format!("./{}", String::from_iter(last.chars().map(safe)));
    let html = include_str!("index.html").replace("{base}", base.trim_end_matches('/'));
    (
        [(header::CONTENT_SECURITY_POLICY, POLICY), (header::REFERRER_POLICY, "no-referrer")],
        Html(html),
    )
}
