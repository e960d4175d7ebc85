//! The limits that apply to each user.

/// The limits that apply to each user.
///
/// A request that exceeds one gets status 413 or 429, but a cancel always gets through.
///
/// ```
/// let mut limits = haltable_agents::service::Limits::default();
/// limits.tokens_a_day = Some(2_000_000);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The size of one request's body, in bytes. The default is 4 MiB.
    pub body_bytes: usize,
    /// The number of concurrent requests. The default is 128.
    pub requests: usize,
    /// The number of stored sessions. The default is 10,000.
    pub sessions: usize,
    /// The number of sessions that have a run, even one that waits for approval. The default is 256.
    ///
    /// A run that a schedule, an outside event or a message starts counts, but is not held back.
    pub runs: usize,
    /// The number of open event streams. The default is 512.
    pub subscribers: usize,
    /// The number of input and output tokens in 24 hours. By default there is no limit.
    ///
    /// Once they are used, each run ends with the status `limit` at its next model request, and
    /// no run starts by itself.
    pub tokens_a_day: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 4 << 20,
            requests: 128,
            sessions: 10_000,
            runs: 256,
            subscribers: 512,
            tokens_a_day: None,
        }
    }
}
