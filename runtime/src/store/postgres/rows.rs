//! Decodes the rows of the `sessions` table, and turns a [`Filter`] into SQL.

use std::time::SystemTime;

use tokio_postgres::{Row, types::ToSql};
use uuid::Uuid;

use super::connection::column;
use crate::{
    error::StoreError,
    protocol::{CallId, SessionId},
    store::{Summary, columns, filter::Filter, format, info::SessionInfo},
};

/// The columns that every format has.
const FORMAT_1_COLUMNS: &str = r#"id, name, "user", metadata, updated, status"#;
/// The owner's advisory lock can be taken only if that owner is dead, and its calls with it.
const LIVE_BACKGROUND: &str = "CASE WHEN background = '{}' OR owner IS NULL THEN '{}'
    WHEN pg_try_advisory_xact_lock_shared(owner) THEN '{}' ELSE background END";

/// Selects the columns that [`InfoRow::decode`] expects, from a store of this format version.
pub(super) fn select_info(version: u32) -> String {
    let later = match version {
        ..2 => String::new(),
        _ => format!(", wakes, agent, title, failure, {LIVE_BACKGROUND}"),
    };
    format!("SELECT {FORMAT_1_COLUMNS}{later} FROM haltable.sessions")
}

pub(super) fn encode_calls(calls: &[CallId]) -> Vec<Uuid> {
    calls.iter().map(|call| call.uuid()).collect()
}

/// A row of the `sessions` table, as far as it can be decoded.
pub(super) enum InfoRow {
    Intact(SessionInfo),
    /// The metadata is not valid JSON, and has been replaced with null.
    DamagedMetadata(SessionInfo),
}

impl InfoRow {
    pub fn decode(row: &Row) -> Result<Self, StoreError> {
        let metadata = format::parse(column(row, 3)?);
        let is_intact = metadata.is_ok();
        let metadata = metadata.unwrap_or_default();
        let mut info = SessionInfo {
            id: SessionId::from(column::<Uuid>(row, 0)?),
            name: column(row, 1)?,
            user: column(row, 2)?,
            agent: format::agent_in_format_1(&metadata),
            metadata,
            updated: column(row, 4)?,
            status: columns::decode_status(column(row, 5)?),
            wakes: None,
            summary: None,
        };
        if row.len() > 6 {
            let calls: Vec<Uuid> = column(row, 10)?;
            info.wakes = column(row, 6)?;
            info.agent = column(row, 7)?;
            info.summary = Some(Summary {
                title: column(row, 8)?,
                failure: columns::decode_failure(column(row, 9)?),
                background_calls: calls.into_iter().map(CallId::from).collect(),
            });
        }
        Ok(if is_intact { Self::Intact(info) } else { Self::DamagedMetadata(info) })
    }

    pub fn into_info(self) -> SessionInfo {
        match self {
            Self::Intact(info) | Self::DamagedMetadata(info) => info,
        }
    }
}

/// The SQL that follows `FROM sessions` to apply a filter, and the values of its parameters.
#[derive(Default)]
pub(super) struct Condition {
    pub sql: String,
    /// The order in which the sessions are listed.
    pub order: &'static str,
    values: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Condition {
    pub fn new(filter: &Filter) -> Self {
        let mut condition = Self::default();
        let mut sql = String::from("WHERE true");
        if filter.unfinished || filter.waiting {
            sql += " AND status <> 'idle'";
        }
        if filter.waiting {
            sql += " AND status = 'waiting'";
        }
        match &filter.user {
            // No user's name contains a NUL, and the server would refuse the query.
            Some(user) if user.contains('\0') => sql += " AND false",
            Some(user) => sql += &format!(r#" AND "user" = {}"#, condition.bind(user.clone())),
            None => {}
        }
        if let Some((updated, id)) = filter.before {
            let updated = condition.bind(updated);
            let id = condition.bind(id.uuid());
            sql += &format!(" AND (updated, id) < ({updated}, {id})");
        }
        Self { sql, order: "updated DESC, id DESC", ..condition }
    }

    /// Matches the sessions whose `(wakes, id)` comes after the given pair.
    pub fn wakeups(after: Option<(SystemTime, SessionId)>) -> Self {
        let mut condition = Self::default();
        let mut sql = String::from("WHERE wakes IS NOT NULL");
        if let Some((wakes, id)) = after {
            let wakes = condition.bind(wakes);
            let id = condition.bind(id.uuid());
            sql += &format!(" AND (wakes, id) > ({wakes}, {id})");
        }
        Self { sql, order: "wakes, id", ..condition }
    }

    /// Adds a parameter, and returns its placeholder, such as `$1`.
    pub fn bind(&mut self, value: impl ToSql + Send + Sync + 'static) -> String {
        self.values.push(Box::new(value));
        format!("${}", self.values.len())
    }

    pub fn values(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.values.iter().map(|value| &**value as _).collect()
    }
}
