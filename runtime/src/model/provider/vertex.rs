//! What differs on Google's Vertex AI.
//!
//! It is recognised by the path of its URLs, which stays the same behind a gateway.

use reqwest::Url;
use serde_json::{Map, Value};

/// Vertex's name for the version of the Messages API that `anthropic-version` names elsewhere.
const ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

/// Returns the segments of a Vertex URL's path, up to the end of `projects/…/locations/…`.
fn location_path(url: &Url) -> Option<Vec<&str>> {
    let mut segments: Vec<&str> = url.path_segments()?.collect();
    let start =
        segments.windows(4).position(|four| matches!(four, ["projects", _, "locations", _]))?;
    segments.truncate(start + 4);
    Some(segments)
}

pub(super) fn is_vertex(url: &Url) -> bool {
    location_path(url).is_some()
}

/// Returns the URL of Claude's Messages API, or `None` if the base URL is not Vertex's.
pub(super) fn messages_url(base_url: &Url, model: &str) -> Option<Url> {
    let mut url = base_url.clone();
    url.set_path(&location_path(base_url)?.join("/"));
    let method = format!("{model}:streamRawPredict");
    url.path_segments_mut().ok()?.extend(["publishers", "anthropic", "models", &method]);
    Some(url)
}

/// Adapts the user's fields for Claude: the version is in the body, and the model is in the URL.
pub(super) fn adapt_messages_fields(fields: &mut Map<String, Value>) {
    fields.insert("model".into(), Value::Null);
    fields.entry("anthropic_version").or_insert_with(|| ANTHROPIC_VERSION.into());
}
