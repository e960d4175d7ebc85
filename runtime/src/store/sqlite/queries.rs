//! The SQL behind the store's methods for sessions and quotas.
//!
//! These functions run on a worker's thread. Those that write run inside its transaction, and run
//! again if another job in that transaction fails.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, OptionalExtension, params, params_from_iter, types::Value};

use super::{
    activity,
    owner::Owner,
    rows::{Condition, InfoRow, SELECT_INFO, decode_calls, encode_calls, now_micros, to_micros},
};
use crate::{
    error::StoreError,
    journal::Entry,
    protocol::{SessionId, SessionStatus},
    store::{
        Activity, Allowance, activity::ActivityCounter, allowance::unix_seconds, columns,
        info::SessionInfo, summary::SummaryChange,
    },
};

/// The result of a query that the store may refuse.
///
/// The outer error is SQLite's, and rolls the shared transaction back. The inner error, such as
/// [`StoreError::Fenced`], concerns only this query.
type QueryResult<T> = rusqlite::Result<Result<T, StoreError>>;

/// Entries as JSON, with all else that appending them changes. This is worked out before the
/// writer's thread is taken up.
pub(super) struct Batch {
    entries: Vec<String>,
    status: SessionStatus,
    wakes: Option<Option<SystemTime>>,
    summary: SummaryChange,
    activity: Option<(i64, Activity)>,
}

impl Batch {
    pub fn new(entries: &[Entry], status: SessionStatus) -> Result<Self, StoreError> {
        Ok(Self {
            entries: columns::encode_entries(entries)?,
            status,
            wakes: Entry::last_wakes(entries),
            summary: SummaryChange::of(entries),
            activity: ActivityCounter::count_write(entries),
        })
    }
}

/// Makes `owner` the session's owner, and returns the new epoch.
pub(super) fn claim(db: &Connection, id: &str, owner: &Owner) -> QueryResult<u64> {
    let current_owner: Option<String> = db
        .prepare_cached("SELECT owner FROM sessions WHERE id = ?")?
        .query_row([id], |row| row.get(0))
        .optional()?
        .flatten();
    if current_owner.is_some_and(|name| owner.is_other_live_owner(&name)) {
        return Ok(Err(StoreError::Busy));
    }

    let sql = "INSERT INTO sessions (id, updated, epoch, owner) VALUES (?1, ?2, 1, ?3)
        ON CONFLICT (id) DO UPDATE SET epoch = epoch + 1, owner = ?3, background = NULL
        RETURNING epoch";
    let epoch: i64 = db
        .prepare_cached(sql)?
        .query_row(params![id, now_micros(), owner.name()], |row| row.get(0))?;
    Ok(Ok(epoch as u64))
}

pub(super) fn release(db: &Connection, id: &str, epoch: u64) -> rusqlite::Result<()> {
    let sql = "UPDATE sessions SET owner = NULL, background = NULL WHERE id = ? AND epoch = ?";
    db.prepare_cached(sql)?.execute(params![id, epoch as i64])?;
    Ok(())
}

pub(super) fn append(
    db: &Connection,
    id: &str,
    epoch: u64,
    position: u64,
    batch: &Batch,
) -> QueryResult<()> {
    let first = position as i64;
    let sql = "SELECT key, coalesce(user, ''), agent, background FROM sessions
        WHERE id = ? AND epoch = ? AND length = ?";
    let session: Option<(i64, String, Option<String>, Option<String>)> = db
        .prepare_cached(sql)?
        .query_row(params![id, epoch as i64, first], |row| row.try_into())
        .optional()?;
    let Some((key, user, agent, background)) = session else { return Ok(Err(StoreError::Fenced)) };

    let mut insert = db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?)")?;
    for (position, entry) in (first..).zip(&batch.entries) {
        insert.execute(params![key, position, entry])?;
    }

    let summary = &batch.summary;
    let mut calls = decode_calls(background);
    summary.apply_to_calls(&mut calls);
    let sql = "UPDATE sessions SET length = ?, updated = ?, status = ?, title = coalesce(title, ?),
        failure = iif(?, ?, failure), background = ? WHERE key = ?";
    db.prepare_cached(sql)?.execute(params![
        first + batch.entries.len() as i64,
        now_micros(),
        columns::encode_status(batch.status),
        summary.title,
        summary.failure.is_some(),
        columns::encode_failure(summary.failure.as_ref().and_then(Option::as_ref)),
        encode_calls(&calls),
        key
    ])?;
    if let Some(wakes) = batch.wakes {
        db.prepare_cached("UPDATE sessions SET wakes = ? WHERE key = ?")?
            .execute(params![wakes.map(to_micros), key])?;
    }
    if let Some((agent, (hour, counted))) = agent.zip(batch.activity) {
        activity::add(db, &(hour, user, agent), &counted)?;
    }
    Ok(Ok(()))
}

pub(super) fn read(
    db: &Connection,
    id: &str,
    position: u64,
    limit: usize,
) -> QueryResult<Vec<Entry>> {
    // A session that does not exist reads as an empty journal.
    let (key, length): (i64, i64) = db
        .prepare_cached("SELECT key, length FROM sessions WHERE id = ?")?
        .query_row([id], |row| row.try_into())
        .optional()?
        .unwrap_or_default();
    let first = i64::try_from(position).unwrap_or(i64::MAX);
    let end = length.min(first.saturating_add_unsigned(limit as u64));

    let sql = "SELECT position, entry FROM entries
        WHERE session = ? AND position >= ? AND position < ? ORDER BY position";
    let mut select = db.prepare_cached(sql)?;
    let mut rows = select.query([key, first, end])?;

    // Each position that the session should have is checked, so that a gap is noticed.
    let mut entries = Vec::new();
    for position in first..end {
        let row = rows.next()?.filter(|row| row.get(0) == Ok(position));
        let json = row.and_then(|row| row.get_ref(1).ok()?.as_str().ok());
        match columns::decode_entry(position, json) {
            Ok(entry) => entries.push(entry),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(entries))
}

pub(super) fn save(db: &Connection, info: &SessionInfo) -> QueryResult<()> {
    let SessionInfo { name, user, agent, .. } = info;
    let (id, metadata) = (info.id.to_string(), info.metadata.to_string());
    let is_name_taken = db
        .prepare_cached("SELECT 1 FROM sessions WHERE name = ? AND id <> ?")?
        .exists(params![name, id])?;
    if is_name_taken {
        return Ok(Err(StoreError::NameTaken));
    }

    let sql = "INSERT INTO sessions (id, name, metadata, updated, user, agent)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (id) DO UPDATE SET name = ?2, metadata = ?3, updated = ?4, user = ?5, agent = ?6";
    db.prepare_cached(sql)?.execute(params![id, name, metadata, now_micros(), user, agent])?;
    Ok(Ok(()))
}

/// Finds a session by `key`, which is its id or its name.
pub(super) fn find(db: &Connection, owners: &Path, key: &str) -> rusqlite::Result<Option<InfoRow>> {
    let (column, value) = match key.parse::<SessionId>() {
        Ok(id) => ("id", id.to_string()),
        Err(_) => ("name", key.to_owned()),
    };
    db.prepare_cached(&format!("{SELECT_INFO} WHERE {column} = ?"))?
        .query_row([value], |row| InfoRow::decode(row, owners))
        .optional()
}

pub(super) fn list(
    db: &Connection,
    owners: &Path,
    condition: &Condition,
    limit: usize,
) -> rusqlite::Result<Vec<SessionInfo>> {
    let sql = format!("{SELECT_INFO} {} ORDER BY {} LIMIT ?", condition.sql, condition.order);
    let limit = Value::from(i64::try_from(limit).unwrap_or(i64::MAX));
    let values = condition.values.iter().chain([&limit]);

    let mut select = db.prepare_cached(&sql)?;
    let rows = select.query_map(params_from_iter(values), |row| InfoRow::decode(row, owners))?;
    // A damaged session is listed if it can be identified, so that it can be deleted.
    Ok(rows.filter_map(|row| row.ok()?.into_info()).collect())
}

pub(super) fn count(db: &Connection, condition: &Condition) -> rusqlite::Result<usize> {
    let count: i64 = db
        .prepare_cached(&format!("SELECT count(*) FROM sessions {}", condition.sql))?
        .query_row(params_from_iter(&condition.values), |row| row.get(0))?;
    Ok(count as usize)
}

pub(super) fn delete(db: &Connection, id: &str, epoch: u64) -> QueryResult<()> {
    let sql = "SELECT key, epoch = ? FROM sessions WHERE id = ?";
    let session: Option<(i64, bool)> =
        db.query_row(sql, params![epoch as i64, id], |row| row.try_into()).optional()?;
    let Some((key, is_latest_epoch)) = session else { return Ok(Ok(())) };
    if !is_latest_epoch {
        return Ok(Err(StoreError::Fenced));
    }

    db.execute("DELETE FROM entries WHERE session = ?", [key])?;
    db.execute("DELETE FROM sessions WHERE key = ?", [key])?;
    Ok(Ok(()))
}

pub(super) fn add_to_allowance(
    db: &Connection,
    name: &str,
    amount: i64,
    period: Duration,
    now: SystemTime,
) -> rusqlite::Result<Allowance> {
    let (ends, used): (i64, i64) = db
        .prepare_cached("SELECT ends, tokens FROM allowances WHERE name = ?")?
        .query_row([name], |row| row.try_into())
        .optional()?
        .unwrap_or_default();
    let allowance = Allowance { ends: ends as u64, used: used as u64 }.plus(amount, period, now);
    if amount != 0 {
        db.prepare_cached("DELETE FROM allowances WHERE ends <= ?")?
            .execute([unix_seconds(now) as i64])?;
        db.prepare_cached("INSERT OR REPLACE INTO allowances VALUES (?, ?, ?)")?
            .execute(params![name, allowance.ends as i64, allowance.used as i64])?;
    }
    Ok(allowance)
}
