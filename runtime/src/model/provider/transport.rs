//! HTTP, for all three formats.
//!
//! It also lies under async-openai, whose own transport would retry by itself, read bodies of any
//! size, and hand its event parser input that makes it panic.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_openai::{error::OpenAIError, middleware::HttpRequestFactory};
use futures::{Stream, StreamExt};
use reqwest::{Request, Response, Url};

use super::{
    endpoint::{Config, Endpoint},
    fault,
    sse::{End, Framer},
};
use crate::error::{BuildError, ModelError, ModelErrorKind, causes, describe};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The most of a refusal that is read.
const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub(super) fn http(url: &Url) -> Result<reqwest::Client, BuildError> {
    let mut http = reqwest::Client::builder()
        .user_agent(concat!("haltable/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // Loading the system's certificates is slow, and fails where there are none.
        http = http.tls_certs_only([]);
    }
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        http = http.no_proxy();
    }
    http.build()
        .map_err(|error| BuildError::new(format!("HTTP cannot be set up: {}", describe(&error))))
}

/// async-openai's client, on this transport. Its errors are boxed [`ModelError`]s.
pub(super) fn openai(
    http: reqwest::Client,
    endpoint: Arc<Endpoint>,
) -> async_openai::Client<Config> {
    let client = async_openai::Client::build(http.clone(), Config(endpoint));
    client.with_http_service(tower::service_fn(move |request: HttpRequestFactory| {
        let http = http.clone();
        async move {
            let response = send(&http, request.build().await?)
                .await
                .map_err(|error| OpenAIError::Boxed(error.into()))?;
            let tidy = events(response)
                .map(|event| Ok::<_, Infallible>(["data: ", &event, "\n\n"].concat()));
            Ok::<_, OpenAIError>(Response::from(http::Response::new(reqwest::Body::wrap_stream(
                tidy,
            ))))
        }
    }))
}

pub(super) async fn send(http: &reqwest::Client, request: Request) -> Result<Response, ModelError> {
    let url = request.url().clone();
    // Without its query, which may hold a key.
    let server = url.as_str().split('?').next().unwrap_or_default();
    match http.execute(request).await {
        Ok(response) if response.status().is_success() => Ok(response),
        Ok(mut response) => {
            let body = read(&mut response, MAX_REFUSAL_BYTES).await;
            Err(fault::refusal(
                server,
                response.status(),
                response.headers(),
                &String::from_utf8_lossy(&body),
            ))
        }
        Err(error) if error.is_connect() => {
            let message = format!(
                "cannot reach {server}: {}; check the base URL, and that the server is running",
                root_cause(&error)
            );
            Err(ModelError::new(ModelErrorKind::Unreachable, message))
        }
        Err(error) => Err(ModelError::new(
            ModelErrorKind::Interrupted,
            format!("{server} gave no reply: {}", root_cause(&error)),
        )),
    }
}

/// The body's events, as [`Framer`] gives them.
pub(super) fn events(response: Response) -> impl Stream<Item = String> + Send {
    let batches = futures::stream::unfold(Some((response, Framer::default())), async |state| {
        let ((mut response, mut framer), mut events) = (state?, Vec::new());
        let mut emit = |event: &str| events.push(event.to_owned());
        match response.chunk().await {
            Ok(Some(bytes)) => framer.push(&bytes, &mut emit),
            Ok(None) => framer.end(End::Closed, &mut emit),
            Err(error) => framer.end(End::Broke(root_cause(&error)), &mut emit),
        }
        Some((events, (!framer.has_ended()).then_some((response, framer))))
    });
    batches.flat_map(futures::stream::iter)
}

/// As much of the body as comes, up to about `limit` bytes.
pub(super) async fn read(response: &mut Response, limit: usize) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(bytes)) = response.chunk().await
    {
        body.extend_from_slice(&bytes);
    }
    body
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or("the connection failed".into(), ToString::to_string)
}
