//! Creates the tables, or migrates those of an earlier release.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{activity, rows::encode_calls};
use crate::store::{backfill::Backfill, columns, format::VERSION};

/// Marks a database as a haltable store. It is "halt" in ASCII.
const APPLICATION_ID: u32 = 0x6861_6c74;
pub(super) const NOT_A_STORE: &str = "it is not a haltable store; name another file";

/// Each migration leads to the next version of the format. A released migration never changes.
const MIGRATIONS: [&str; VERSION as usize] = [include_str!("1.sql"), include_str!("2.sql")];

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Reads the store's format version, which is 0 for an empty database.
///
/// Fails for another program's database, and for the store of a newer release.
pub(super) fn version(db: &Connection) -> Result<u32, BoxError> {
    // A single statement sees a consistent state even while another process creates the store.
    let sql = "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let (application, version, has_tables): (i64, i64, bool) =
        db.query_row(sql, [], |row| row.try_into())?;
    if application == i64::from(APPLICATION_ID) {
        Ok(columns::check_version(version)?)
    } else if application == 0 && !has_tables {
        Ok(0)
    } else {
        Err(NOT_A_STORE.into())
    }
}

/// Runs the migrations that the store lacks, all in one transaction.
pub(super) fn migrate(db: &mut Connection) -> Result<(), BoxError> {
    if version(db)? == VERSION {
        return Ok(());
    }

    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have migrated the store while this one waited for the lock.
    let found = version(&transaction)?;
    for migration in &MIGRATIONS[found as usize..] {
        transaction.execute_batch(migration)?;
    }
    if found == 1 {
        backfill(&transaction)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", VERSION)?;
    Ok(transaction.commit()?)
}

/// Fills in what format 2 keeps beside the journals.
fn backfill(db: &Connection) -> rusqlite::Result<()> {
    let mut select_session =
        db.prepare("SELECT key, user, metadata FROM sessions WHERE key > ? ORDER BY key LIMIT 1")?;
    let mut select_entries =
        db.prepare("SELECT entry FROM entries WHERE session = ? ORDER BY position")?;
    let mut update = db.prepare(
        "UPDATE sessions SET agent = ?, title = ?, failure = ?, background = ? WHERE key = ?",
    )?;

    let mut backfill = Backfill::default();
    let mut last_key = i64::MIN;
    while let Some((key, user, metadata)) = select_session
        .query_row([last_key], |row| Ok((row.get(0)?, row.get(1)?, row.get(2).unwrap_or_default())))
        .optional()?
    {
        // A damaged entry may not even be text.
        let journal = select_entries.query_map([key], |row| Ok(row.get(0).unwrap_or_default()))?;
        let journal = journal.collect::<Result<_, _>>()?;
        let (agent, summary) = backfill.add_session(user, metadata, journal);
        let failure = columns::encode_failure(summary.failure.as_ref());
        let background = encode_calls(&summary.background_calls);
        update.execute(params![agent, summary.title, failure, background, key])?;
        last_key = key;
    }
    backfill.activity.iter().try_for_each(|(key, counted)| activity::add(db, key, counted))
}
