//! Exponential backoff.

use std::time::Duration;

/// Returns the delay before the next attempt, which doubles with each earlier retry up to `max`.
pub(crate) fn backoff(first: Duration, max: Duration, retries: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(retries)).min(max)
}
