//! Decodes the rows of the `sessions` table, and turns a [`Filter`] into SQL.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use rusqlite::{Row, types::Value};

use super::owner;
use crate::{
    protocol::{CallId, SessionId},
    store::{Summary, columns, filter::Filter, format, info::SessionInfo},
};

/// Selects the rows for [`InfoRow::decode`]. It names no columns, because a store that is opened
/// read-only may have an earlier format.
pub(super) const SELECT_INFO: &str = "SELECT * FROM sessions";

/// A row of the `sessions` table, as far as it can be decoded.
pub(super) enum InfoRow {
    Intact(SessionInfo),
    /// The metadata is not valid JSON, and has been replaced with null.
    DamagedMetadata(SessionInfo),
    DamagedId,
}

impl InfoRow {
    /// `owners` is the folder of the store's [owners](owner::Owner).
    pub fn decode(row: &Row<'_>, owners: &Path) -> rusqlite::Result<Self> {
        let id: String = row.get("id")?;
        let Ok(id) = id.parse() else { return Ok(Self::DamagedId) };
        let metadata = format::parse(&row.get::<_, String>("metadata")?);
        let is_intact = metadata.is_ok();
        let metadata = metadata.unwrap_or_default();
        let info = SessionInfo {
            id,
            name: row.get("name")?,
            user: row.get("user")?,
            agent: row.get("agent").unwrap_or_else(|_| format::agent_in_format_1(&metadata)),
            metadata,
            updated: from_micros(row.get("updated")?),
            status: columns::decode_status(&row.get::<_, String>("status")?),
            wakes: row.get("wakes").ok().map(from_micros),
            summary: decode_summary(row, owners).ok(),
        };
        Ok(if is_intact { Self::Intact(info) } else { Self::DamagedMetadata(info) })
    }

    pub fn into_info(self) -> Option<SessionInfo> {
        match self {
            Self::Intact(info) | Self::DamagedMetadata(info) => Some(info),
            Self::DamagedId => None,
        }
    }
}

/// Fails for a row of format 1.
fn decode_summary(row: &Row<'_>, owners: &Path) -> rusqlite::Result<Summary> {
    let owner: Option<String> = row.get("owner")?;
    let background: Option<String> = row.get("background")?;
    let is_alive = |_: &String| owner.is_some_and(|name| owner::is_alive(owners, &name));
    Ok(Summary {
        title: row.get("title")?,
        failure: columns::decode_failure(row.get("failure")?),
        background_calls: decode_calls(background.filter(is_alive)),
    })
}

/// The column `background` holds a JSON array, or null in place of an empty one.
pub(super) fn encode_calls(calls: &[CallId]) -> Option<String> {
    serde_json::to_string(calls).ok().filter(|_| !calls.is_empty())
}

pub(super) fn decode_calls(json: Option<String>) -> Vec<CallId> {
    json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

/// The SQL that follows `FROM sessions` to apply a filter, and the values of its parameters.
pub(super) struct Condition {
    pub sql: String,
    pub values: Vec<Value>,
    /// The order in which the sessions are listed.
    pub order: &'static str,
}

impl Condition {
    /// Also requires this column not to be null.
    pub fn with_column(mut self, column: &str) -> Self {
        self.sql += &format!(" AND {column} IS NOT NULL");
        self
    }

    /// Matches the sessions whose `(wakes, id)` comes after the given pair.
    pub fn wakeups(after: Option<(SystemTime, SessionId)>) -> Self {
        let (time, id) =
            after.map(|(time, id)| (to_micros(time), id.to_string())).unwrap_or_default();
        Self {
            sql: "WHERE wakes IS NOT NULL AND (wakes, id) > (?, ?)".into(),
            values: vec![time.into(), id.into()],
            order: "wakes, id",
        }
    }

    pub fn new(filter: &Filter) -> Self {
        let mut sql = if filter.unfinished || filter.waiting {
            // Without the hint, SQLite would scan all sessions in the order of their times.
            String::from("INDEXED BY unfinished WHERE status <> 'idle'")
        } else {
            String::from("WHERE true")
        };
        let mut values = Vec::new();

        if filter.waiting {
            sql += " AND status = 'waiting'";
        }
        if let Some(user) = &filter.user {
            sql += " AND user = ?";
            values.push(user.clone().into());
        }
        if let Some((updated, id)) = filter.before {
            sql += " AND (updated, id) < (?, ?)";
            values.push(to_micros(updated).into());
            values.push(id.to_string().into());
        }
        Self { sql, values, order: "updated DESC, id DESC" }
    }
}

/// The current time as the `updated` column holds it, in microseconds since the Unix epoch.
pub(super) fn now_micros() -> i64 {
    to_micros(SystemTime::now())
}

pub(super) fn to_micros(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_micros().try_into().unwrap_or(i64::MAX)
}

fn from_micros(micros: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.max(0) as u64)
}
