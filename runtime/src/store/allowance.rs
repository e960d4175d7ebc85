//! The count that a store keeps for a quota.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SessionInfo, Store};
use crate::error::StoreError;

/// The key of a session's metadata under which a store with no table for counts keeps one.
const METADATA_KEY: &str = "day";

/// How much of a quota has been used in its current period. See [`Store::add_to_allowance`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Allowance {
    /// When the period ends, in seconds since the Unix epoch.
    pub ends: u64,
    /// The tokens that have been used, or the billionths of the cost.
    #[serde(rename = "tokens")]
    pub used: u64,
}

impl Allowance {
    /// Adds an amount, which is negative for a refund. If nothing has been used or the period is
    /// over, a new period starts at `now`.
    #[must_use]
    pub fn plus(self, amount: i64, period: Duration, now: SystemTime) -> Self {
        let now = unix_seconds(now);
        let current = if self.used == 0 || self.ends <= now {
            Self { ends: now.saturating_add(period_seconds(period)), used: 0 }
        } else {
            self
        };
        let used = current.used.saturating_add_signed(amount).min(i64::MAX as u64);
        Self { used, ..current }
    }
}

/// Returns a time in the unit of [`Allowance::ends`], within what a database can hold.
pub(super) fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().min(u64::MAX >> 2)
}

/// Rounds a period up to whole seconds, and keeps its end within what a database can hold.
pub(super) fn period_seconds(period: Duration) -> u64 {
    (period.as_secs_f64().ceil() as u64).min(u64::MAX >> 2)
}

/// Whether a session only holds a count, for a store that has no table for counts.
pub(super) fn is_count(info: &SessionInfo) -> bool {
    info.user.is_none() && Allowance::deserialize(&info.metadata[METADATA_KEY]).is_ok()
}

/// Keeps a count as the metadata of a session that has the count's name, and no user or entries.
pub(super) async fn add_in_session(
    store: &(impl Store + ?Sized),
    name: &str,
    amount: i64,
    period: Duration,
    now: SystemTime,
) -> Result<Allowance, StoreError> {
    let info = store.find(name).await?.unwrap_or_else(|| SessionInfo::new().name(name));
    let stored = Allowance::deserialize(&info.metadata[METADATA_KEY]).unwrap_or_default();
    let allowance = stored.plus(amount, period, now);
    if amount != 0 {
        store.save(&info.metadata(json!({METADATA_KEY: allowance}))).await?;
    }
    Ok(allowance)
}
