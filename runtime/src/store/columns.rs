//! The column encodings and the errors that the SQL stores share.

use super::{
    Activity, Failure,
    format::{self, VERSION},
};
use crate::{error::StoreError, journal::Entry, protocol::SessionStatus};

/// The assignments with which an upsert adds to the row `kept` of the table `activity`.
pub(super) const ADD_ACTIVITY: &str = "runs = kept.runs + excluded.runs,
    failures = kept.failures + excluded.failures, waits = kept.waits + excluded.waits,
    input_tokens = kept.input_tokens + excluded.input_tokens,
    output_tokens = kept.output_tokens + excluded.output_tokens, cost = kept.cost + excluded.cost";

/// A store has a format that this release cannot read.
#[derive(Debug, thiserror::Error)]
#[error(
    "it has format {found}, from a newer haltable, and this one reads up to {VERSION}; upgrade"
)]
pub(super) struct NewerFormatError {
    found: i64,
}

/// Checks that this release can read a store's format version.
pub(super) fn check_version(found: i64) -> Result<u32, NewerFormatError> {
    match u32::try_from(found) {
        Ok(version @ ..=VERSION) => Ok(version),
        _ => Err(NewerFormatError { found }),
    }
}

/// The error for a write to a store that was opened read-only.
pub(super) fn read_only_error() -> StoreError {
    StoreError::failed("it was opened for reading only")
}

pub(super) fn encode_entries(entries: &[Entry]) -> Result<Vec<String>, StoreError> {
    entries.iter().map(|entry| serde_json::to_string(entry).map_err(StoreError::failed)).collect()
}

/// Decodes the entry at `position`. `json` is `None` if the journal has a gap there.
pub(super) fn decode_entry(position: i64, json: Option<&str>) -> Result<Entry, StoreError> {
    let Some(json) = json else {
        return Err(StoreError::Damaged(format!("entry {position} is missing")));
    };
    format::parse(json)
        .map_err(|error| StoreError::Damaged(format!("entry {position} cannot be read: {error}")))
}

pub(super) fn encode_status(status: SessionStatus) -> &'static str {
    match status {
        SessionStatus::Idle => "idle",
        SessionStatus::Waiting => "waiting",
        SessionStatus::Running | SessionStatus::Interrupted => "running",
    }
}

pub(super) fn decode_status(name: &str) -> SessionStatus {
    match name {
        "idle" => SessionStatus::Idle,
        "waiting" => SessionStatus::Waiting,
        _ => SessionStatus::Running,
    }
}

pub(super) fn encode_failure(failure: Option<&Failure>) -> Option<String> {
    serde_json::to_string(failure?).ok()
}

pub(super) fn decode_failure(json: Option<String>) -> Option<Failure> {
    serde_json::from_str(&json?).ok()
}

/// Returns the whole numbers of an activity, in the order of the table's columns.
pub(super) fn encode_counts(activity: &Activity) -> [i64; 5] {
    let Activity { runs, failures, waits, input_tokens, output_tokens, cost: _ } = *activity;
    [runs, failures, waits, input_tokens, output_tokens].map(|count| count as i64)
}

pub(super) fn decode_activity(counts: [i64; 5], cost: f64) -> Activity {
    let [runs, failures, waits, input_tokens, output_tokens] = counts.map(|count| count as u64);
    Activity { runs, failures, waits, input_tokens, output_tokens, cost }
}

/// Returns the query that sums the rows of `source` three times. Each result has one of an hour, a
/// user and an agent, and then the counts and the cost. It is one query, so that the sums agree.
pub(super) fn select_activity(source: &str) -> String {
    let sums =
        "CAST(sum(runs) AS bigint), CAST(sum(failures) AS bigint), CAST(sum(waits) AS bigint),
        CAST(sum(input_tokens) AS bigint), CAST(sum(output_tokens) AS bigint), sum(cost)";
    format!(
        r#"WITH chosen AS MATERIALIZED (SELECT * FROM {source})
        SELECT hour, CAST(NULL AS text), CAST(NULL AS text), {sums} FROM chosen GROUP BY hour
        UNION ALL SELECT NULL, "user", NULL, {sums} FROM chosen GROUP BY "user"
        UNION ALL SELECT NULL, NULL, agent, {sums} FROM chosen GROUP BY agent"#
    )
}
