//! A user's tokens for the day. They are kept in the store, as the metadata of a session that is
//! nobody's, so neither a restart nor the deletion of sessions gives them back.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use haltable::{Error, Quota, Runtime, store::SessionInfo};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    error::{Code, Refusal},
    record::{digest, since_1970},
};

const DAY_SECONDS: u64 = 24 * 3600;

/// Clones are one allowance.
#[derive(Clone)]
pub(super) struct Allowance(Arc<Inner>);

struct Inner {
    limit: u64,
    runtime: Runtime,
    name: String,
    day: Mutex<Day>,
    /// Its place in the store and what that holds, once it has been read.
    stored: tokio::sync::Mutex<Option<(SessionInfo, Day)>>,
}

/// It starts with its first token.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Day {
    /// In seconds since 1970.
    ends: u64,
    tokens: u64,
}

impl Allowance {
    pub fn new(user: &str, limit: u64, runtime: Runtime) -> Self {
        let (name, day, stored) =
            (format!("tokens-{}", digest(user)), Mutex::default(), None.into());
        Self(Arc::new(Inner { limit, runtime, name, day, stored }))
    }

    /// Must come before any of the user's sessions is opened.
    pub async fn load(&self) -> Result<(), Error> {
        let mut stored = self.0.stored.lock().await;
        if stored.is_none() {
            let found = self.0.runtime.find(&self.0.name).await?;
            let info = found.unwrap_or_else(|| SessionInfo::new().name(&self.0.name));
            let day = Day::deserialize(&info.metadata["day"]).unwrap_or_default();
            (*self.today(), *stored) = (day, Some((info, day)));
        }
        Ok(())
    }

    /// All that was spent during one write goes into the next.
    pub async fn save(self) {
        let Some((info, saved)) = &mut *self.0.stored.lock().await else { return };
        let day = *self.today();
        if day.tokens > 0 && day != *saved {
            match self.0.runtime.save(info.clone().metadata(json!({"day": day}))).await {
                Ok(_) => *saved = day,
                Err(error) => tracing::error!(%error, "a user's tokens cannot be stored"),
            }
        }
    }

    /// Whether an agent or a write still has it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn admit(&self) -> Result<(), Refusal> {
        let left = Duration::from_secs(self.today().ends.saturating_sub(now()));
        self.check().map_err(|message| Refusal::new(Code::TooManyTokens, message).retry_after(left))
    }

    fn today(&self) -> MutexGuard<'_, Day> {
        let mut day = self.0.day.lock().unwrap_or_else(PoisonError::into_inner);
        if day.tokens == 0 || day.ends <= now() {
            *day = Day { ends: now() + DAY_SECONDS, tokens: 0 };
        }
        day
    }
}

impl Quota for Allowance {
    fn spend(&self, tokens: u64) {
        let mut day = self.today();
        day.tokens = day.tokens.saturating_add(tokens);
        tokio::spawn(self.clone().save());
    }

    fn check(&self) -> Result<(), String> {
        let (Day { ends, tokens }, limit) = (*self.today(), self.0.limit);
        if tokens < limit {
            return Ok(());
        }
        let minutes = ends.saturating_sub(now()).div_ceil(60);
        let wait = format!("{} h {} min", minutes / 60, minutes % 60);
        Err(format!("you have used your {limit} tokens for the day; there are more in {wait}"))
    }
}

fn now() -> u64 {
    since_1970(SystemTime::now()).as_secs()
}
