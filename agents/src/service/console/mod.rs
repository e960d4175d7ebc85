//! Serves the web console, whose files are compiled into the binary.

use axum::{
    Router,
    extract::OriginalUri,
    http::header,
    response::{Html, IntoResponse},
    routing::get,
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// A file that the console's page loads.
struct Asset {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

/// Embeds files from the folder `assets`, which are listed by their media type.
macro_rules! assets {
    ($($media_type:literal: $($name:literal)+;)+) => {
        [$($(Asset {
            path: concat!("/console/", $name),
            media_type: $media_type,
            text: include_str!(concat!("assets/", $name)),
        },)+)+]
    };
}

const ASSETS: &[Asset] = &assets! {
    "image/svg+xml": "logo.svg";
    "text/css; charset=utf-8":
        "approval.css" "base.css" "changes.css" "layout.css" "list.css" "overview.css" "thread.css"
        "timeline.css";
    "text/javascript; charset=utf-8":
        "api.js" "approval.js" "call.js" "changes.js" "chart.js" "composer.js" "controls.js" "dock.js"
        "dom.js" "fold.js" "form.js" "format.js" "icons.js" "inbox.js" "list.js" "listed.js" "logins.js"
        "main.js" "markdown.js" "overview.js" "question.js" "rewind.js" "schedules.js" "session.js" "sidebar.js"
        "start.js" "state.js" "thread.js" "timeline.js" "title.js" "usage.js" "values.js";
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/", get(index_page));
    for asset in ASSETS {
        let headers = [
            (header::CONTENT_TYPE, asset.media_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        ];
        router = router.route(asset.path, get((headers, asset.text)));
    }
    router
}

async fn index_page(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    // The router may be nested, so the page finds its files through the last segment of its path.
    let last_segment = uri.path().rsplit('/').next().unwrap_or_default();
    let base = format!("./{}", escape_segment(last_segment));
    let html = include_str!("assets/index.html").replace("{base}", base.trim_end_matches('/'));

    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, Html(html))
}

/// Percent-encodes a path segment for use in an HTML attribute. Existing escapes are preserved.
fn escape_segment(segment: &str) -> String {
    let mut escaped = String::new();
    for character in segment.chars() {
        if character.is_ascii_alphanumeric() || "-._~%".contains(character) {
            escaped.push(character);
        } else {
            escaped.push_str(&format!("%{:02X}", u32::from(character)));
        }
    }
    escaped
}
