//! The store that keeps sessions in PostgreSQL. See docs/store-format.md for its tables.

mod activity;
pub(crate) mod connection;
mod notes;
mod owner;
mod rows;
mod schema;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio_postgres::{Row, types::ToSql};

use super::{
    ActivityReport, Allowance, Note, Store,
    activity::{ActivityCounter, hour_of},
    allowance::{period_seconds, unix_seconds},
    columns,
    filter::Filter,
    format::VERSION,
    index,
    info::SessionInfo,
    summary::SummaryChange,
};
use crate::{
    error::StoreError,
    journal::Entry,
    protocol::{SessionId, SessionStatus},
};
use connection::{PooledClient, PostgresPool, QueryOutput, column};
use owner::Owner;
use rows::{Condition, InfoRow, encode_calls, select_info};

/// A store in PostgreSQL, which processes on many machines can share. Clones are handles to the
/// same store.
///
/// The store has a pool of up to eight connections. One more holds an advisory lock, which tells
/// other processes that this one is alive. While the server is unavailable, as in a restart, each
/// read and write waits for up to 30 s.
///
/// A thread of the store's own drives the connections, so any tokio runtime can use the store.
///
/// ```no_run
/// use haltable::{Runtime, store::PostgresStore};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let store = PostgresStore::connect("postgres://agents@db.internal/agents?sslmode=verify-full").await?;
/// let runtime = Runtime::with_store(store);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresStore {
    database: PostgresPool,
    /// The format's version, which can be an earlier one if the store was opened read-only.
    version: u32,
    /// The identity under which this store claims sessions, or `None` if it was opened read-only.
    owner: Option<Arc<Owner>>,
    /// See [`with_fencing_token`](Self::with_fencing_token).
    fencing_token: Option<SystemTime>,
}

impl PostgresStore {
    /// Connects, and creates or migrates the tables in the schema `haltable`.
    ///
    /// `url` is a `postgres://` URL or libpq's `host=… dbname=…`, and libpq's variables and files,
    /// such as `PGSSLMODE` and `~/.pgpass`, fill in what it leaves out. Tables that a newer release
    /// wrote are refused and left untouched.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let (database, mut client) = connect_pool(url).await?;
        schema::migrate(&mut client).await.map_err(|error| unusable(&database, error))?;
        drop(client);

        let Some(owner) = Owner::acquire(&database).await else {
            let reason = "it takes no second connection; raise `max_connections`";
            return Err(unusable(&database, reason));
        };
        Ok(Self { database, version: VERSION, owner: Some(Arc::new(owner)), fencing_token: None })
    }

    /// Connects without migrating the store or writing to it. Returns `None` if there are no
    /// tables.
    ///
    /// This is for the `haltable` command.
    #[doc(hidden)]
    pub async fn connect_read_only(url: &str) -> Result<Option<Self>, StoreError> {
        let (database, client) = connect_pool(url).await?;
        let version =
            schema::version(&**client).await.map_err(|error| unusable(&database, error))?;
        Ok((version > 0).then_some(Self { database, version, owner: None, fencing_token: None }))
    }

    /// The store's connection pool, which a cluster uses for its own tables.
    #[doc(hidden)]
    pub fn database(&self) -> &PostgresPool {
        &self.database
    }

    /// Returns a handle for a cluster worker. The *fencing token* is the time at which the worker
    /// was assigned the session. The handle's claim takes the session over from any owner with an
    /// earlier token, even a live one. A token can claim a session only once.
    #[doc(hidden)]
    #[must_use]
    pub fn with_fencing_token(&self, fencing_token: SystemTime) -> Self {
        Self { fencing_token: Some(fencing_token), ..self.clone() }
    }

    /// Fails if the store is read-only.
    fn owner(&self) -> Result<&Owner, StoreError> {
        self.owner.as_deref().ok_or_else(columns::read_only_error)
    }

    async fn list_where(
        &self,
        mut condition: Condition,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        let limit = condition.bind(i64::try_from(limit).unwrap_or(i64::MAX));
        let select = select_info(self.version);
        let sql = format!("{select} {} ORDER BY {} LIMIT {limit}", condition.sql, condition.order);
        let rows = self.database.query(&sql, &condition.values()).await?;
        // A damaged session is listed too, so that it can be deleted.
        rows.iter().map(|row| Ok(InfoRow::decode(row)?.into_info())).collect()
    }

    /// Claims a session by a fencing token, which the `ticket` column holds.
    async fn take_over(
        &self,
        session: SessionId,
        fencing_token: SystemTime,
    ) -> Result<u64, StoreError> {
        let sql = format!(
            "UPDATE haltable.sessions SET epoch = epoch + 1, owner = $2, ticket = $3, background = '{{}}'
            WHERE id = $1 AND (ticket IS NULL OR ticket < $3) AND {} RETURNING epoch",
            declare_format()
        );
        let key = self.owner()?.key;
        let rows = self.database.query(&sql, &[&session.uuid(), &key, &fencing_token]).await?;
        claimed_epoch(&rows)
    }
}

/// Creates the pool, and opens a first connection to check that the server can be reached.
async fn connect_pool(url: &str) -> Result<(PostgresPool, PooledClient), StoreError> {
    let database =
        PostgresPool::new(url).await.map_err(|error| StoreError::Unusable(error.to_string()))?;
    let client = database.client().await.map_err(|error| {
        unusable(&database, format!("{error}; check the URL, and that the server runs"))
    })?;
    Ok((database, client))
}

fn unusable(database: &PostgresPool, error: impl fmt::Display) -> StoreError {
    StoreError::Unusable(format!("PostgreSQL at {} cannot be used: {error}", database.target()))
}

/// An SQL condition that is always true, and that tells the database which format this release
/// writes. A trigger refuses a claim from a release whose format is older than the store's.
fn declare_format() -> String {
    format!("set_config('haltable.format', '{VERSION}', true) IS NOT NULL")
}

/// Reads the epoch that a claim returned. A claim that was refused returns no row.
fn claimed_epoch(rows: &[Row]) -> Result<u64, StoreError> {
    let row = rows.first().ok_or(StoreError::Busy)?;
    Ok(column::<i64>(row, 0)? as u64)
}

impl Store for PostgresStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        if let Some(fencing_token) = self.fencing_token {
            return self.take_over(session, fencing_token).await;
        }

        let owner = self.owner()?;
        let reservation = owner.claims.reserve(session)?;
        // The old owner's advisory lock can be taken only if that owner is dead.
        let sql = format!(
            "INSERT INTO haltable.sessions AS old (id, epoch, owner) VALUES ($1, 1, $2)
            ON CONFLICT (id) DO UPDATE SET epoch = old.epoch + 1, owner = $2, background = '{{}}'
            WHERE (old.owner IS NULL OR old.owner = $2 OR pg_try_advisory_xact_lock_shared(old.owner))
                AND {} RETURNING epoch",
            declare_format()
        );
        let rows = self.database.query(&sql, &[&session.uuid(), &owner.key]).await?;
        let epoch = claimed_epoch(&rows)?;
        reservation.confirm(epoch);
        Ok(epoch)
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        let sql = "UPDATE haltable.sessions SET owner = NULL, background = '{}'
            WHERE id = $1 AND epoch = $2";
        let result = self.database.query(sql, &[&session.uuid(), &(epoch as i64)]).await;
        // Even if the write failed, this store must be able to claim the session again.
        self.owner()?.claims.release(session, epoch);
        result.map(drop)
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        let id = session.uuid();
        let epoch = epoch as i64;
        let first = position as i64;
        let wakes = Entry::last_wakes(entries);
        let summary = SummaryChange::of(entries);
        let (hour, counted) = ActivityCounter::count_write(entries).unzip();
        let counted = counted.unwrap_or_default();
        let entries = columns::encode_entries(entries)?;
        let length = first + entries.len() as i64;

        let sql = format!(
            r#"WITH grown AS (
                UPDATE haltable.sessions SET length = $4, status = $5, updated = now(),
                    wakes = CASE WHEN $7 THEN $8 ELSE wakes END, title = coalesce(title, $9),
                    failure = CASE WHEN $10 THEN $11 ELSE failure END,
                    background = ARRAY(
                        SELECT unnest(background || $12::uuid[]) EXCEPT SELECT unnest($13::uuid[])
                    )
                WHERE id = $1 AND epoch = $2 AND length = $3 RETURNING id, "user", agent
            ), added AS (
                INSERT INTO haltable.entries SELECT id, $3 + number - 1, entry
                FROM grown, unnest($6::text[]) WITH ORDINALITY AS new (entry, number)
            ), counted AS ({}) SELECT FROM grown"#,
            activity::add_statement("grown", 14)
        );
        let values: [&(dyn ToSql + Sync); 16] = [
            &id,
            &epoch,
            &first,
            &length,
            &columns::encode_status(status),
            &entries,
            &wakes.is_some(),
            &wakes.flatten(),
            &summary.title,
            &summary.failure.is_some(),
            &columns::encode_failure(summary.failure.as_ref().and_then(Option::as_ref)),
            &encode_calls(&summary.started_calls),
            &encode_calls(&summary.ended_calls),
            &hour,
            &columns::encode_counts(&counted).to_vec(),
            &counted.cost,
        ];
        let QueryOutput { mut rows, was_retried } =
            self.database.query_with_retry_flag(&sql, &values).await?;
        if rows.is_empty() && was_retried {
            // An earlier attempt may have been committed, and its reply lost. Nobody else writes at
            // this epoch, so the journal's length shows whether it was.
            let sql = "SELECT FROM haltable.sessions WHERE id = $1 AND epoch = $2 AND length = $3";
            rows = self.database.query(sql, &[&id, &epoch, &length]).await?;
        }
        if rows.is_empty() { Err(StoreError::Fenced) } else { Ok(()) }
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let first = i64::try_from(position).unwrap_or(i64::MAX);
        let end = first.saturating_add_unsigned(limit as u64);
        // Each position that the session should have yields a row, so that a gap is noticed.
        let sql = "SELECT wanted, (
                SELECT entry FROM haltable.entries WHERE session = id AND position = wanted
            ) FROM haltable.sessions, generate_series($2, least($3, length) - 1) AS wanted
            WHERE id = $1 ORDER BY wanted";
        let rows = self.database.query(sql, &[&session.uuid(), &first, &end]).await?;
        rows.iter().map(|row| columns::decode_entry(column(row, 0)?, column(row, 1)?)).collect()
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        self.owner()?;

        let sql = r#"INSERT INTO haltable.sessions (id, name, "user", metadata, agent)
            VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id)
            DO UPDATE SET name = $2, "user" = $3, metadata = $4, agent = $5, updated = now()"#;
        let id = info.id.uuid();
        let metadata = info.metadata.to_string();
        self.database.query(sql, &[&id, &info.name, &info.user, &metadata, &info.agent]).await?;
        Ok(())
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        let select = select_info(self.version);
        let rows = match key.parse::<SessionId>() {
            Ok(id) => {
                self.database.query(&format!("{select} WHERE id = $1"), &[&id.uuid()]).await?
            }
            // No name contains a NUL, and the server would refuse the query.
            Err(_) if key.contains('\0') => Vec::new(),
            Err(_) => self.database.query(&format!("{select} WHERE name = $1"), &[&key]).await?,
        };

        let Some(row) = rows.first() else { return Ok(None) };
        match InfoRow::decode(row)? {
            InfoRow::Intact(info) => Ok(Some(info)),
            InfoRow::DamagedMetadata(_) => {
                Err(StoreError::Damaged("its metadata cannot be read".into()))
            }
        }
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.list_where(Condition::new(filter), limit).await
    }

    async fn list_failed(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        if self.version < 2 {
            return index::scan_for_failed(self, filter, limit).await;
        }
        let mut condition = Condition::new(filter);
        condition.sql += " AND failure IS NOT NULL";
        self.list_where(condition, limit).await
    }

    async fn list_in_background(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        if self.version < 2 {
            return index::scan_for_background(self, filter, limit).await;
        }
        let mut condition = Condition::new(filter);
        condition.sql += " AND background <> '{}'";
        self.list_where(condition, limit).await
    }

    async fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> Result<ActivityReport, StoreError> {
        activity::report(&self.database, user, hour_of(since)).await
    }

    async fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        self.list_where(Condition::wakeups(after), limit).await
    }

    /// If the connection is lost between the commit and its reply, the amount counts twice.
    async fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Result<Allowance, StoreError> {
        // Each write also deletes a few old counts that nobody is writing to.
        let sql = "WITH old AS (
                DELETE FROM haltable.allowances WHERE name IN (
                    SELECT name FROM haltable.allowances
                    WHERE ends < $4::int8 AND name <> $1
                    LIMIT 4 FOR UPDATE SKIP LOCKED
                )
            ) INSERT INTO haltable.allowances AS kept
            VALUES ($1, $4 + $3::int8, greatest($2::int8, 0))
            ON CONFLICT (name) DO UPDATE SET (ends, tokens) = (
                SELECT CASE WHEN goes_on THEN kept.ends ELSE excluded.ends END,
                    least(
                        greatest(CASE WHEN goes_on THEN kept.tokens ELSE 0 END::numeric + $2, 0),
                        9223372036854775807
                    )
                FROM (SELECT kept.tokens > 0 AND kept.ends > $4) AS it (goes_on)
            ) RETURNING ends, tokens";
        self.owner()?;

        let (seconds, now) = (period_seconds(period) as i64, unix_seconds(now) as i64);
        let rows = self.database.query(sql, &[&name, &amount, &seconds, &now]).await?;
        let Some(row) = rows.first() else { return Ok(Allowance::default()) };
        Ok(Allowance { ends: column::<i64>(row, 0)? as u64, used: column::<i64>(row, 1)? as u64 })
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        let condition = Condition::new(filter);
        let sql = format!("SELECT count(*) FROM haltable.sessions {}", condition.sql);
        let rows = self.database.query(&sql, &condition.values()).await?;
        let Some(row) = rows.first() else { return Ok(0) };
        Ok(column::<i64>(row, 0)? as usize)
    }

    async fn delete(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        let id = session.uuid();
        let sql = "DELETE FROM haltable.sessions WHERE id = $1 AND epoch = $2 RETURNING id";
        let deleted = self.database.query(sql, &[&id, &(epoch as i64)]).await?;
        self.owner()?.claims.release(session, epoch);

        // If no row was deleted, an earlier attempt may have deleted it already.
        let sql = "SELECT FROM haltable.sessions WHERE id = $1";
        let is_gone = !deleted.is_empty() || self.database.query(sql, &[&id]).await?.is_empty();
        if is_gone { Ok(()) } else { Err(StoreError::Fenced) }
    }

    async fn write_note(&self, user: &str, note: &Note) -> Result<(), StoreError> {
        self.owner()?;
        notes::write(&self.database, user, note).await
    }

    async fn read_note(&self, user: &str, name: &str) -> Result<Option<Note>, StoreError> {
        notes::read(&self.database, user, name).await
    }

    async fn delete_note(&self, user: &str, name: &str) -> Result<bool, StoreError> {
        self.owner()?;
        notes::delete(&self.database, user, name).await
    }

    async fn search_notes(
        &self,
        user: &str,
        words: &[String],
        limit: usize,
    ) -> Result<Vec<Note>, StoreError> {
        notes::search(&self.database, user, words, limit).await
    }

    async fn count_notes(&self, user: &str) -> Result<usize, StoreError> {
        notes::count(&self.database, user).await
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(self.database.target()).finish()
    }
}
