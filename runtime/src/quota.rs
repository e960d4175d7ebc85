//! A budget of tokens that outlasts a run.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// Tokens that many runs draw on, such as one user's for a day.
///
/// Once it is used up, a run ends with [`Limit::Tokens`](crate::Limit::Tokens) in place of its next
/// request, and can be resumed later. Requests that are under way go on, so it can be overdrawn.
/// Both methods run inside a session, and must not block.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// struct Million(AtomicU64);
///
/// impl haltable::Quota for Million {
///     fn spend(&self, tokens: u64) {
///         self.0.fetch_add(tokens, Relaxed);
///     }
///
///     fn check(&self) -> Result<(), String> {
///         if self.0.load(Relaxed) < 1_000_000 { Ok(()) } else { Err("The tokens are gone.".into()) }
///     }
/// }
/// ```
pub trait Quota: Send + Sync + 'static {
    /// Counts a request's tokens, in and out, as soon as it has ended. Where the provider gave no
    /// full count, as after a cancel, they are estimated.
    fn spend(&self, tokens: u64);

    /// Whether another request may be made. The error is the text that the run ends with.
    fn check(&self) -> Result<(), String>;
}

/// An agent's quotas, with those of the agents above it.
#[derive(Clone, Default)]
pub(crate) struct Quotas(Vec<Arc<dyn Quota>>);

impl Quotas {
    pub fn add(&mut self, quota: &Arc<dyn Quota>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, quota)) {
            self.0.push(quota.clone());
        }
    }

    pub fn inherit(&mut self, above: &Self) {
        above.0.iter().for_each(|quota| self.add(quota));
    }

    pub fn spend(&self, tokens: u64) {
        for quota in self.0.iter().filter(|_| tokens > 0) {
            let _ = catch_unwind(AssertUnwindSafe(|| quota.spend(tokens)));
        }
    }

    /// One that panics has refused.
    pub fn check(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|quota| {
            catch_unwind(AssertUnwindSafe(|| quota.check()))
                .unwrap_or_else(|_| Err("A quota panicked.".into()))
        })
    }
}
