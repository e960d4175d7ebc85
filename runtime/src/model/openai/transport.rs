//! The HTTP layer under async-openai.
//!
//! Its own would retry by itself, read bodies of any size, and hand its event parser input that
//! makes it panic. Its streams also end alike whether the reply was whole or not.

use std::{convert::Infallible, mem, time::Duration};

use async_openai::{Client, error::OpenAIError, middleware::HttpRequestFactory};
use bytes::Bytes;
use http::StatusCode;
use reqwest::{Response, Url};
use serde_json::{Value, json};

use super::{
    endpoint::Endpoint,
    stream::{End, error_text},
};
use crate::{
    error::{BuildError, ModelError, ModelErrorKind, causes, describe},
    spelling::brief,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The most of one reply that is read. It also bounds async-openai's queue of chunks.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The most of a refusal that is read.
const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub(super) fn client(endpoint: Endpoint) -> Result<Client<Endpoint>, BuildError> {
    let mut http = reqwest::Client::builder()
        .user_agent(concat!("haltable/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if endpoint.url.scheme() == "http" {
        // Loading the system's certificates is slow, and fails where there are none.
        http = http.tls_certs_only([]);
    }
    if matches!(endpoint.url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        http = http.no_proxy();
    }
    let http = http
        .build()
        .map_err(|e| BuildError::new(format!("HTTP cannot be set up: {}", describe(&e))))?;
    let client = Client::build(http.clone(), endpoint);
    Ok(client.with_http_service(tower::service_fn(move |request| send(http.clone(), request))))
}

async fn send(http: reqwest::Client, request: HttpRequestFactory) -> Result<Response, OpenAIError> {
    let request = request.build().await?;
    let url = request.url().clone();
    let response = match http.execute(request).await {
        Ok(response) if response.status().is_success() => response,
        Ok(response) => return Err(OpenAIError::Boxed(refusal(response).await.into())),
        Err(error) => return Err(OpenAIError::Boxed(unreachable(&url, &error).into())),
    };
    let events = futures::stream::unfold(Some((response, Tidier::default())), async |state| {
        let (mut response, mut tidier) = state?;
        let (text, more) = match response.chunk().await {
            Ok(Some(bytes)) => tidier.push(&bytes),
            Ok(None) => (tidier.end(End::Closed), false),
            Err(error) => (tidier.end(End::Broke(root_cause(&error))), false),
        };
        Some((Ok::<_, Infallible>(Bytes::from(text)), more.then_some((response, tidier))))
    });
    Ok(http::Response::new(reqwest::Body::wrap_stream(events)).into())
}

/// Passes a body on as whole lines of UTF-8, and marks its end with an event.
#[derive(Default)]
struct Tidier {
    held: Vec<u8>,
    total: usize,
    streaming: bool,
}

impl Tidier {
    /// The text that is ready, and whether to read on.
    fn push(&mut self, bytes: &[u8]) -> (String, bool) {
        self.total += bytes.len();
        if self.total > MAX_REPLY_BYTES {
            let fault =
                format!("the model's reply is over the limit of {} MiB", MAX_REPLY_BYTES >> 20);
            return (end_event(End::Unusable(fault)), false);
        }
        self.held.extend_from_slice(bytes);
        let Some(last) = bytes.iter().rposition(|byte| b"\r\n".contains(byte)) else {
            return (String::new(), true);
        };
        if !self.streaming && !is_event_stream(&self.held) {
            return (String::new(), true);
        }
        self.streaming = true;
        let rest = self.held.split_off(self.held.len() - bytes.len() + last + 1);
        (text(&mem::replace(&mut self.held, rest)), true)
    }

    fn end(&mut self, end: End) -> String {
        let rest = text(&self.held);
        if self.streaming || rest.trim().is_empty() {
            // A last event that lacks its line end counts, unless it is cut off.
            let whole = rest.strip_prefix("data:").map(str::trim).filter(|data| {
                *data == "[DONE]" || serde_json::from_str::<serde::de::IgnoredAny>(data).is_ok()
            });
            return format!("{}\n\n{}", if whole.is_some() { &rest } else { "" }, end_event(end));
        }
        // The server ignored `stream: true`, or is no model server.
        match (serde_json::from_str::<Value>(&rest), end) {
            (Ok(whole), _) if whole.get("choices").or(whole.get("error")).is_some() => {
                format!("data: {whole}\n\n")
            }
            (_, broke @ End::Broke(_)) => end_event(broke),
            _ => end_event(End::Unusable(format!(
                "the server's reply is no chat completion; check the base URL. It begins: {}",
                brief(&rest)
            ))),
        }
    }
}

fn is_event_stream(start: &[u8]) -> bool {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    ["data:", "event:", "id:", "retry:", ":"]
        .iter()
        .any(|field| start.starts_with(field.as_bytes()))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned()
}

fn end_event(end: End) -> String {
    format!("data: {}\n\n", json!({"haltable_end": end}))
}

async fn refusal(mut response: Response) -> ModelError {
    let mut body = Vec::new();
    while let (..MAX_REFUSAL_BYTES, Ok(Some(bytes))) = (body.len(), response.chunk().await) {
        body.extend_from_slice(&bytes);
    }
    let words =
        serde_json::from_slice(&body).map_or_else(|_| text(&body), |json| error_text(&json));
    let (status, server) = (response.status(), place(response.url()));
    let (kind, remedy) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            (ModelErrorKind::Unauthorized, "; check the API key")
        }
        StatusCode::NOT_FOUND => (
            ModelErrorKind::Rejected,
            "; check the model's name, and that the base URL ends in /v1",
        ),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            (ModelErrorKind::Unavailable, "")
        }
        _ if status.is_server_error() => (ModelErrorKind::Unavailable, ""),
        _ if status.is_redirection() => {
            (ModelErrorKind::Rejected, "; use the URL that it redirects to")
        }
        _ => (ModelErrorKind::Rejected, ""),
    };
    let said = if words.trim().is_empty() { String::new() } else { format!(". It said: {words}") };
    ModelError::new(kind, format!("{server} answered {status}{remedy}{said}"))
}

fn unreachable(url: &Url, error: &reqwest::Error) -> ModelError {
    let (server, cause) = (place(url), root_cause(error));
    if error.is_connect() {
        let message = format!(
            "cannot reach {server}: {cause}; check the base URL, and that the server is running"
        );
        ModelError::new(ModelErrorKind::Unreachable, message)
    } else {
        ModelError::new(ModelErrorKind::Interrupted, format!("{server} gave no reply: {cause}"))
    }
}

/// The URL without its query, which may hold a key.
fn place(url: &Url) -> &str {
    url.as_str().split('?').next().unwrap_or_default()
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or("the connection failed".into(), ToString::to_string)
}
