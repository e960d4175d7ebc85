//! Creates the tables, or migrates those of an earlier release.

use tokio_postgres::{Client, Error, GenericClient, IsolationLevel, error::SqlState};
use uuid::Uuid;

use super::{activity, connection::error_message, rows::encode_calls};
use crate::store::{
    backfill::Backfill,
    columns::{self, NewerFormatError},
    format::VERSION,
};

/// The advisory lock by which processes that start together migrate one after the other. Its key is
/// "haltable" in ASCII.
const MIGRATION_LOCK: i64 = 0x6861_6c74_6162_6c65;
/// Without a timeout, a process that freezes or is cut off in a migration keeps the tables locked.
const SET_IDLE_TIMEOUT: &str = "SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// Each migration leads to the next version of the format. A released migration never changes.
const MIGRATIONS: [&str; VERSION as usize] = [include_str!("1.sql"), include_str!("2.sql")];

/// Why the database cannot be used as a store.
#[derive(Debug, thiserror::Error)]
pub(super) enum SetupError {
    #[error("{0}")]
    Query(String),
    #[error("its encoding is not UTF8; make a database with `ENCODING 'UTF8'`")]
    Encoding,
    #[error(transparent)]
    NewerFormat(#[from] NewerFormatError),
    #[error("its tables cannot be brought to format {VERSION}: {cause}{remedy}")]
    Migration { cause: String, remedy: &'static str },
}

impl From<Error> for SetupError {
    fn from(error: Error) -> Self {
        Self::Query(error_message(&error))
    }
}

impl SetupError {
    fn migration(error: Error) -> Self {
        let remedy = match error.code() {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "; connect once as a role that owns the schema `haltable` and its tables, or that may create it"
            }
            _ => "",
        };
        Self::Migration { cause: error_message(&error), remedy }
    }
}

/// Reads the store's format version, which is 0 if there is no store. Fails for a newer release's.
pub(super) async fn version(client: &impl GenericClient) -> Result<u32, SetupError> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'haltable' AND tablename = 'format'";
    if client.query_opt(exists, &[]).await?.is_none() {
        return Ok(0);
    }

    let row = client.query_one("SELECT version FROM haltable.format", &[]).await?;
    let found: i32 = row.try_get(0)?;
    Ok(columns::check_version(found.into())?)
}

/// Runs the migrations that the store lacks, all in one transaction.
pub(super) async fn migrate(client: &mut Client) -> Result<(), SetupError> {
    let encoding = client.query_one("SHOW server_encoding", &[]).await?;
    if encoding.try_get::<_, &str>(0)? != "UTF8" {
        return Err(SetupError::Encoding);
    }
    // Opening a store that is up to date takes no lock, and needs no right to create tables.
    if version(&*client).await? == VERSION {
        return Ok(());
    }

    // A stricter level would hide what another process has migrated while this one waited.
    let transaction =
        client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    let take_lock = format!("{SET_IDLE_TIMEOUT}; SELECT pg_advisory_xact_lock({MIGRATION_LOCK})");
    transaction.batch_execute(&take_lock).await?;

    // `CREATE SCHEMA IF NOT EXISTS` needs the right to create schemas even if this one exists.
    let find_schema = "SELECT FROM pg_namespace WHERE nspname = 'haltable'";
    if transaction.query_opt(find_schema, &[]).await?.is_none() {
        transaction.batch_execute("CREATE SCHEMA haltable").await.map_err(SetupError::migration)?;
    }

    let found = version(&transaction).await?;
    for migration in &MIGRATIONS[found as usize..] {
        transaction.batch_execute(migration).await.map_err(SetupError::migration)?;
    }
    if found == 1 {
        backfill(&transaction).await.map_err(SetupError::migration)?;
    }
    let set_version = format!("UPDATE haltable.format SET version = {VERSION}");
    transaction.batch_execute(&set_version).await.map_err(SetupError::migration)?;
    Ok(transaction.commit().await?)
}

/// Fills in what format 2 keeps beside the journals.
async fn backfill(client: &impl GenericClient) -> Result<(), Error> {
    let select = r#"SELECT id, "user", metadata,
            ARRAY(SELECT entry FROM haltable.entries WHERE session = id ORDER BY position)
        FROM haltable.sessions WHERE id > $1 ORDER BY id LIMIT 1"#;
    let select = client.prepare(select).await?;
    let update =
        "UPDATE haltable.sessions SET agent = $2, title = $3, failure = $4, background = $5
        WHERE id = $1";
    let update = client.prepare(update).await?;

    let mut backfill = Backfill::default();
    // Ids sort by the time at which they were made.
    let mut id = Uuid::nil();
    while let Some(row) = client.query_opt(&select, &[&id]).await? {
        id = row.try_get(0)?;
        let (agent, summary) =
            backfill.add_session(row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        let failure = columns::encode_failure(summary.failure.as_ref());
        let background = encode_calls(&summary.background_calls);
        client.execute(&update, &[&id, &agent, &summary.title, &failure, &background]).await?;
    }

    let source = r#"(SELECT $1::uuid, $2::text, $3::text) AS session (id, "user", agent)"#;
    let add = client.prepare(&activity::add_statement(source, 4)).await?;
    for ((hour, user, agent), counted) in &backfill.activity {
        let counts = columns::encode_counts(counted).to_vec();
        client.execute(&add, &[&id, user, agent, hour, &counts, &counted.cost]).await?;
    }
    Ok(())
}
