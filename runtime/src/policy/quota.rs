//! A budget that outlasts a run.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::future::BoxFuture;

use crate::{error::StoreError, protocol::Usage, sys::panic::catch_panic};

/// A budget that many runs draw on, such as one user's tokens for a day.
///
/// Once the quota is used up, a run ends with [`RunStatus::Limit`](crate::RunStatus::Limit) in place
/// of its next request, and can be resumed later. No method may block.
///
/// [`Runtime::token_quota`](crate::Runtime::token_quota) makes a quota that is kept in the store.
/// A quota of your own needs [`spend`](Self::spend) and [`check`](Self::check). With only those, it
/// learns of a request when that has ended, so requests that run at once can overdraw it. To prevent
/// that, also implement [`reserve`](Self::reserve) and [`settle`](Self::settle).
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// struct Million(AtomicU64);
///
/// impl haltable::Quota for Million {
///     fn spend(&self, usage: &haltable::Usage) {
///         self.0.fetch_add(usage.total_tokens(), Relaxed);
///     }
///
///     fn check(&self) -> Result<(), String> {
///         if self.0.load(Relaxed) < 1_000_000 { Ok(()) } else { Err("The tokens are gone.".into()) }
///     }
/// }
/// ```
pub trait Quota: Send + Sync + 'static {
    /// Counts a request as soon as it has ended. Where its usage is `incomplete`, as after a
    /// cancel, the tokens in and out are estimated.
    fn spend(&self, usage: &Usage);

    /// Checks that another request may be made. The error is the text that the run ends with.
    fn check(&self) -> Result<(), String>;

    /// Sets an estimate aside for a request that is about to be made, or refuses the request. By
    /// default this only calls [`check`](Self::check).
    ///
    /// Each success is followed by one call of [`settle`](Self::settle). A cancel drops the future,
    /// which must then leave nothing reserved.
    fn reserve(&self, estimate: &Usage) -> impl Future<Output = Result<(), QuotaError>> + Send
    where
        Self: Sized,
    {
        let _ = estimate;
        async { self.check().map_err(QuotaError::Tokens) }
    }

    /// Replaces a reserved estimate with what its request has used, which may be nothing. By
    /// default this calls [`spend`](Self::spend) if the request has used any tokens.
    fn settle(&self, estimate: &Usage, usage: &Usage) {
        let _ = estimate;
        if usage.total_tokens() > 0 {
            self.spend(usage);
        }
    }

    /// Whether the quota counts cost, so that every model must have
    /// [prices](crate::model::DynModel::prices). The default is `false`.
    fn needs_prices(&self) -> bool {
        false
    }

    /// Returns the address of what this quota's clones share, so that they are charged once.
    #[doc(hidden)]
    fn shared_address(&self) -> Option<usize> {
        None
    }
}

/// Why a [`Quota`] refuses a request.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QuotaError {
    /// The model requests are used up. The run ends with this text and
    /// [`Limit::Steps`](crate::Limit).
    #[error("{0}")]
    Steps(String),
    /// The tokens are used up. The run ends with this text and [`Limit::Tokens`](crate::Limit).
    #[error("{0}")]
    Tokens(String),
    /// The money is used up. The run ends with this text and [`Limit::Cost`](crate::Limit).
    #[error("{0}")]
    Cost(String),
    /// The quota's count cannot be read or written. The run fails, and can be resumed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A [`Quota`] whose `reserve` can be called through a trait object.
trait DynQuota: Quota {
    fn reserve_boxed<'a>(&'a self, estimate: &'a Usage) -> BoxFuture<'a, Result<(), QuotaError>>;
}

impl<Q: Quota> DynQuota for Q {
    /// A panic counts as a refusal.
    fn reserve_boxed<'a>(&'a self, estimate: &'a Usage) -> BoxFuture<'a, Result<(), QuotaError>> {
        Box::pin(async move {
            let result = catch_panic(async { self.reserve(estimate).await }).await;
            result.unwrap_or_else(|_| Err(QuotaError::Tokens("A quota panicked.".into())))
        })
    }
}

/// A set of quotas, which are reserved and settled together.
#[derive(Clone, Default)]
pub(crate) struct Quotas {
    quotas: Vec<Arc<dyn DynQuota>>,
}

/// An estimate that quotas have set aside. Dropping it settles them.
pub(crate) struct Reservation<'a> {
    quotas: &'a [Arc<dyn DynQuota>],
    estimate: Usage,
    /// What the request has used.
    pub usage: Usage,
}

impl Quotas {
    pub fn add(&mut self, quota: impl Quota) {
        self.quotas.push(Arc::new(quota));
    }

    /// Adds the quotas of another set, except those that would then be charged twice.
    pub fn add_all(&mut self, others: &Self) {
        for quota in &others.quotas {
            let address = quota.shared_address();
            let is_known = self.quotas.iter().any(|known| {
                Arc::ptr_eq(known, quota)
                    || (address.is_some() && known.shared_address() == address)
            });
            if !is_known {
                self.quotas.push(quota.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.quotas.is_empty()
    }

    pub fn need_prices(&self) -> bool {
        self.quotas.iter().any(|quota| quota.needs_prices())
    }

    /// Reserves the estimate in every quota, or in none.
    pub async fn reserve(&self, estimate: Usage) -> Result<Reservation<'_>, QuotaError> {
        let mut reservation = Reservation { quotas: &[], estimate, usage: Usage::default() };
        for (index, quota) in self.quotas.iter().enumerate() {
            quota.reserve_boxed(&estimate).await?;
            reservation.quotas = &self.quotas[..=index];
        }
        Ok(reservation)
    }
}

impl Drop for Reservation<'_> {
    /// A panic in one quota does not keep the others from counting.
    fn drop(&mut self) {
        for quota in self.quotas {
            let _ = catch_unwind(AssertUnwindSafe(|| quota.settle(&self.estimate, &self.usage)));
        }
    }
}
