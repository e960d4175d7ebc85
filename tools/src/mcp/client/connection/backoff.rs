//! Spaces out the attempts at something that keeps ending or failing.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// An attempt that has lasted this long was a success, so the next one need not wait.
const STABLE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Backoff {
    delay: Duration,
    last_start: Option<Instant>,
}

impl Backoff {
    /// Returns when the next attempt may start. The first one may start at once.
    pub fn next_start(&mut self) -> Instant {
        let is_failing = self.last_start.is_some_and(|start| start.elapsed() < STABLE_AFTER);
        self.delay = if is_failing {
            (self.delay * 2).clamp(FIRST_DELAY, MAX_DELAY)
        } else {
            Duration::ZERO
        };
        *self.last_start.insert(Instant::now() + self.delay)
    }
}
