//! Decodes the rows of the `sessions` table, and turns a [`Filter`] into SQL.

use std::time::SystemTime;

use tokio_postgres::{Row, types::ToSql};

use super::connection::column;
use crate::{
    error::StoreError,
    protocol::SessionId,
    store::{columns, filter::Filter, format, info::SessionInfo},
};

/// Selects the columns that [`InfoRow::decode`] expects, from a store of this format version.
pub(super) fn select_info(version: u32) -> String {
    let wakes = if version < 2 { "NULL::timestamptz" } else { "wakes" };
    format!(r#"SELECT id, name, "user", metadata, updated, status, {wakes} FROM haltable.sessions"#)
}

/// A row of the `sessions` table, as far as it can be decoded.
pub(super) enum InfoRow {
    Intact(SessionInfo),
    /// The metadata is not valid JSON, and has been replaced with null.
    DamagedMetadata(SessionInfo),
}

impl InfoRow {
    pub fn decode(row: &Row) -> Result<Self, StoreError> {
        let info = SessionInfo {
            id: SessionId::from(column::<uuid::Uuid>(row, 0)?),
            name: column(row, 1)?,
            user: column(row, 2)?,
            metadata: Default::default(),
            updated: column(row, 4)?,
            status: columns::decode_status(column(row, 5)?),
            wakes: column(row, 6)?,
        };
        match format::parse(column(row, 3)?) {
            Ok(metadata) => Ok(Self::Intact(SessionInfo { metadata, ..info })),
            Err(_) => Ok(Self::DamagedMetadata(info)),
        }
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
        if let Some(user) = &filter.user {
            sql += &format!(r#" AND "user" = {}"#, condition.bind(user.clone()));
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
