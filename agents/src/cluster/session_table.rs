//! A cluster's own queries on `haltable.sessions`, the table that the store maintains.

use haltable::{
    __private::{PostgresPool, column},
    SessionId,
    store::{SessionInfo, StoreError},
};

pub struct SessionRow {
    pub journal_len: u64,
    /// Whether a worker has claimed the session. That worker may since have been lost.
    pub has_owner: bool,
}

#[derive(Clone)]
pub struct SessionTable {
    database: PostgresPool,
}

impl SessionTable {
    pub fn new(database: PostgresPool) -> Self {
        Self { database }
    }

    pub async fn get(&self, session: SessionId) -> Result<Option<SessionRow>, StoreError> {
        let sql = "SELECT length, owner IS NOT NULL FROM haltable.sessions WHERE id = $1";
        let rows = self.database.query(sql, &[&session.uuid()]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let journal_len = column::<i64>(row, 0)? as u64;
        Ok(Some(SessionRow { journal_len, has_owner: column(row, 1)? }))
    }

    /// Lists the service's sessions that have a run or a wake-up, but have no worker and may have no
    /// workflow, as when they were moved into this store, or Temporal has lost its data.
    pub async fn orphans(&self) -> Result<Vec<SessionId>, StoreError> {
        let sql = r#"SELECT id::text FROM haltable.sessions
            WHERE (status <> 'idle' OR wakes IS NOT NULL) AND starts_with(metadata, '{"service":') AND CASE
                WHEN ticket IS NULL OR wakes < now() - interval '1 minute'
                    OR (status = 'running' AND updated < now() - interval '1 minute')
                THEN owner IS NULL OR pg_try_advisory_xact_lock_shared(owner) ELSE false END
            LIMIT 1000"#;
        let rows = self.database.query(sql, &[]).await?;
        rows.iter().map(|row| column::<&str>(row, 0)?.parse().map_err(StoreError::failed)).collect()
    }

    /// Unlike the store's `save`, this cannot bring a deleted session back.
    pub async fn update_info(&self, info: &SessionInfo) -> Result<(), StoreError> {
        let sql = "UPDATE haltable.sessions SET name = $2, agent = $3, metadata = $4 WHERE id = $1";
        let (id, metadata) = (info.id.uuid(), info.metadata.to_string());
        self.database.query(sql, &[&id, &info.name, &info.agent, &metadata]).await?;
        Ok(())
    }
}
