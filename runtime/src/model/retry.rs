//! Retries a failed request to one model, and waits between the attempts.

use std::time::Duration;

use tokio::time::sleep;
use tracing::Span;

use super::{Deltas, Reply, Request, dyn_model::ModelInner};
use crate::{error::ModelError, sys::backoff::backoff, telemetry};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A request is not retried if the server asks for a longer wait than this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

impl ModelInner {
    /// Makes attempts until one succeeds, the error is not retryable, or no retries are left.
    pub(super) async fn respond_with_retries(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let mut retries = 0;
        let mut result = self.attempt(request, deltas).await;

        while let Err(error) = &result
            && retries < self.max_retries
            && let Some(delay) = retry_delay(error, retries)
        {
            deltas.discard(error.to_string(), delay);
            // No concurrency permit is held during this wait. A cancel drops the future.
            sleep(delay).await;

            retries += 1;
            result = self.attempt(request, deltas).await;
        }

        let summary = result.as_ref().map(|reply| (reply.usage, reply.finish_reason.as_deref()));
        telemetry::end_request(&Span::current(), summary);
        result
    }
}

/// Returns how long to wait before the next attempt, or `None` if there should not be one.
///
/// The server's `Retry-After` takes precedence. Without it, the delay doubles with each retry.
fn retry_delay(error: &ModelError, retries: u32) -> Option<Duration> {
    if !error.is_retryable() {
        return None;
    }

    let backoff = backoff(FIRST_BACKOFF, MAX_BACKOFF, retries);
    // Jitter keeps sessions that failed together from retrying together.
    let jitter = backoff.mul_f64(fastrand::f64() / 2.0);

    match error.retry_after() {
        Some(requested) if requested > MAX_RETRY_AFTER => None,
        Some(requested) => Some(requested + jitter.min(requested / 4)),
        None => Some(backoff - jitter),
    }
}
