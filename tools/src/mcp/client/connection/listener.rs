//! Keeps open the stream on which a server announces changes, and renews it whenever it is lost.
//!
//! A change may be missed while there is no stream, so each new one makes the tools be listed again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::StatusCode;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ErrorCode, SubscriptionFilter},
    transport::{
        common::client_side_sse::BoxedSseResponse, streamable_http_client::StreamableHttpError,
    },
};
use tokio::time::{sleep_until, timeout};

use super::{ToolsVersion, backoff::Backoff, http_client::HttpError, status::with_status};

/// How long a server has to acknowledge a subscription.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Stays subscribed to changes of the tool list, which a server of version 2026-07-28 announces only
/// on request. This returns only if the server has no subscriptions.
pub(super) async fn stay_subscribed(peer: Peer<RoleClient>, tools_version: ToolsVersion) {
    let mut filter = SubscriptionFilter::new();
    filter.tools_list_changed = Some(true);

    let mut backoff = Backoff::default();
    loop {
        sleep_until(backoff.next_start()).await;
        match timeout(ACKNOWLEDGE_TIMEOUT, peer.listen(filter.clone())).await {
            Ok(Ok(mut subscription)) => {
                tools_version.bump();
                // The transport handles the notifications, so only their end matters here.
                while let Ok(Some(_)) = subscription.next().await {}
            }
            Ok(Err(ServiceError::McpError(error))) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                return;
            }
            Ok(Err(_)) | Err(_) => {}
        }
    }
}

/// The GET stream of an HTTP session, in the versions before 2026-07-28.
///
/// rmcp asks for the stream again when it ends, but gives up when that fails a few times.
#[derive(Default)]
pub(super) struct SessionStream {
    backoff: Mutex<Backoff>,
    /// The id of the stream's latest event, with which rmcp asks to resume it.
    last_event: Mutex<Option<String>>,
    has_been_open: AtomicBool,
    has_failed: AtomicBool,
}

impl SessionStream {
    /// Whether a GET with this `Last-Event-ID` is for this stream, and not for a request's response.
    pub fn is_resumed_by(&self, last_event: &Option<String>) -> bool {
        last_event.is_none() || *last_event == *self.last_event.lock()
    }

    /// Whether the latest attempt to open the stream has failed.
    pub fn is_down(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// Calls `get` with the id to resume from, until it succeeds or cannot succeed.
    pub async fn open<F: Future<Output = Result<BoxedSseResponse, HttpError>>>(
        self: &Arc<Self>,
        mut last_event: Option<String>,
        tools_version: &ToolsVersion,
        get: impl Fn(Option<String>) -> F,
    ) -> Result<BoxedSseResponse, HttpError> {
        let has_been_open = self.has_been_open.load(Ordering::Relaxed);
        let events = loop {
            let start = self.backoff.lock().next_start();
            sleep_until(start).await;
            let (error, status) = match with_status(get(last_event.clone())).await {
                (Ok(events), _) => break events,
                (Err(error), status) => (error, status),
            };
            self.has_failed.store(true, Ordering::Relaxed);

            match error {
                // A 404 for a stream that has never worked means that there is no route for GET.
                _ if !has_been_open && !status.is_none_or(is_transient) => {
                    return Err(StreamableHttpError::ServerDoesNotSupportSse);
                }
                StreamableHttpError::SessionExpired
                | StreamableHttpError::ServerDoesNotSupportSse => return Err(error),
                // The server may no longer know the event.
                _ if !status.is_none_or(is_transient) => last_event = None,
                _ => {}
            }
        };

        self.has_been_open.store(true, Ordering::Relaxed);
        if self.has_failed.swap(false, Ordering::Relaxed) || has_been_open {
            tools_version.bump();
        }
        let stream = self.clone();
        let events = events.inspect_ok(move |event| {
            if event.id.is_some() {
                stream.last_event.lock().clone_from(&event.id);
            }
        });
        Ok(events.boxed())
    }
}

/// Whether the same request may succeed later. A conflict is with a stream whose end the server has
/// yet to notice.
fn is_transient(status: StatusCode) -> bool {
    match status {
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => true,
        status => status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
    }
}
