//! Sums up runs, failures, waits, tokens and cost: the caller's own or, for an admin, everyone's.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{Extension, extract::State};
use haltable::{
    Error,
    store::{Activity, Filter, StoreError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    host::{
        clock::since_epoch,
        error::{ApiError, ErrorCode},
        session_host::SessionHost,
        user::User,
    },
    service::{extract::QueryParams, response::JsonResponse},
};

const DEFAULT_HOURS: u32 = 24;
const MAX_HOURS: u32 = 366 * 24;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
pub struct OverviewQuery {
    /// How many hours to cover, the last of which is the current one: 24 by default.
    #[schemars(range(min = 1, max = MAX_HOURS))]
    hours: Option<u32>,
    /// Only the sessions of this user. Only an admin can name another user.
    user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    /// The start of the first hour, in milliseconds since 1970.
    since: u64,
    /// How many sessions have the status `running` now.
    running: usize,
    /// How many sessions have the status `waiting` now.
    waiting: usize,
    total: Activity,
    /// The hours in which something happened, the earliest first.
    hours: Vec<HourActivity>,
    /// In the order of their names.
    agents: Vec<NamedActivity>,
    /// In the order of their names.
    users: Vec<NamedActivity>,
}

#[derive(Serialize, JsonSchema)]
struct HourActivity {
    /// The hour's start, in milliseconds since 1970.
    time: u64,
    #[serde(flatten)]
    activity: Activity,
}

#[derive(Serialize, JsonSchema)]
struct NamedActivity {
    name: String,
    #[serde(flatten)]
    activity: Activity,
}

pub async fn get_overview(
    State(host): State<Arc<SessionHost>>,
    Extension(user): Extension<User>,
    QueryParams(query): QueryParams<OverviewQuery>,
) -> Result<JsonResponse<Overview>, ApiError> {
    let hours = query.hours.unwrap_or(DEFAULT_HOURS);
    if !(1..=MAX_HOURS).contains(&hours) {
        return Err(ApiError::invalid_request(format!("`hours` must be from 1 to {MAX_HOURS}")));
    }
    let mut filter = Filter::new();
    filter.user = user.scope(query.user)?;

    let this_hour = since_epoch(SystemTime::now()).as_secs() / HOUR.as_secs();
    let since = SystemTime::UNIX_EPOCH + HOUR * (this_hour as u32).saturating_sub(hours - 1);
    let report = match host.runtime.activity(filter.user.as_deref(), since).await {
        Err(Error::Store(StoreError::Unusable(_))) => {
            let message = "the service's store counts no activity, so there is no overview";
            return Err(ApiError::new(ErrorCode::Refused, message));
        }
        report => report?,
    };
    let unfinished = host.runtime.count(&filter.clone().unfinished()).await?;
    let waiting = host.runtime.count(&filter.waiting()).await?;

    let mut total = Activity::default();
    report.by_hour.values().for_each(|activity| total += *activity);
    let millis = |time| since_epoch(time).as_millis() as u64;
    let hour = |(time, activity)| HourActivity { time: millis(time), activity };
    Ok(JsonResponse(Overview {
        since: millis(since),
        running: unfinished.saturating_sub(waiting),
        waiting,
        total,
        hours: report.by_hour.into_iter().map(hour).collect(),
        agents: named(report.by_agent),
        users: named(report.by_user),
    }))
}

fn named(by_name: BTreeMap<String, Activity>) -> Vec<NamedActivity> {
    by_name.into_iter().map(|(name, activity)| NamedActivity { name, activity }).collect()
}
