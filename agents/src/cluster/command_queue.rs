//! The table `haltable.orders`, through which commands and envelopes reach workers.
//!
//! The sender, which is a frontend or another worker, inserts a row. The session's worker executes
//! the command and writes an acknowledgement into the row. The sender reads that, and deletes the row.

use std::time::{Duration, SystemTime};

use haltable::{
    __private::{Delivery, PostgresPool, column},
    RunId, SessionId,
    store::StoreError,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

/// How long a frontend waits for an acknowledgement. No worker takes a command that is older.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(40);
/// The most commands that a worker reads at a time.
const BATCH_SIZE: i64 = 16;

/// What is asked of a session's worker.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueuedCommand {
    /// Send a user's command to the session.
    #[serde(rename = "command")]
    Send {
        user: String,
        roles: Vec<String>,
        #[serde(rename = "key")]
        idempotency_key: String,
        /// The command's JSON is held in a string, so that it can nest as deeply as in a request.
        command: String,
    },
    /// Close the session, which is about to be deleted.
    Close,
    /// Give the session another session's envelope, whose JSON is held in a string too.
    Deliver { envelope: String },
}

/// A worker's answer to a [`QueuedCommand`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandAck {
    /// The journal has the command, which may have started, queued or resumed a run.
    #[serde(rename = "taken")]
    Accepted(Option<RunId>),
    /// The session has taken an envelope, and reports this.
    Delivered(Delivery),
    Refused(String),
    #[serde(rename = "no_session")]
    SessionNotFound,
    /// The session could not be opened. The worker's log says why.
    Failed,
}

/// A row that no worker has acknowledged yet.
pub struct PendingCommand {
    pub id: Uuid,
    /// The command is `None` if this worker cannot parse it.
    pub command: Option<QueuedCommand>,
}

#[derive(Clone)]
pub struct CommandQueue {
    database: PostgresPool,
}

impl CommandQueue {
    pub fn new(database: PostgresPool) -> Self {
        Self { database }
    }

    /// Queues a command that a worker may take within `lifetime`. If the queue has this id already,
    /// that command keeps its place and any acknowledgement, and gets the new lifetime.
    pub async fn push(
        &self,
        id: Uuid,
        session: SessionId,
        command: &QueuedCommand,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO haltable.orders (id, session, body, expires)
            VALUES ($1, $2, $3, now() + make_interval(secs => $4))
            ON CONFLICT (id) DO UPDATE SET expires = excluded.expires";
        let body = json!(command).to_string();
        let seconds = lifetime.as_secs_f64();
        self.database.query(sql, &[&id, &session.uuid(), &body, &seconds]).await?;
        Ok(())
    }

    /// Reads a session's next commands in order. Fails if a newer fencing token owns the session.
    pub async fn pending(
        &self,
        session: SessionId,
        fencing_token: SystemTime,
    ) -> Result<Vec<PendingCommand>, StoreError> {
        // The left join yields a row even if the queue is empty, so the token is always checked.
        let sql = "SELECT next.id, next.body, EXISTS (
                SELECT FROM haltable.sessions WHERE id = $1 AND ticket > $2
            ) FROM (SELECT) AS always LEFT JOIN (
                SELECT id, body, place FROM haltable.orders
                WHERE session = $1 AND answer IS NULL AND expires > now() ORDER BY place LIMIT $3
            ) AS next ON true ORDER BY next.place";
        let rows =
            self.database.query(sql, &[&session.uuid(), &fencing_token, &BATCH_SIZE]).await?;

        let mut pending = Vec::new();
        for row in rows {
            let is_fenced: bool = column(&row, 2)?;
            if is_fenced {
                return Err(StoreError::Fenced);
            }
            if let Some(id) = column(&row, 0)? {
                let command = serde_json::from_str(column(&row, 1)?).ok();
                pending.push(PendingCommand { id, command });
            }
        }
        Ok(pending)
    }

    /// Acknowledges a command. It does nothing if a newer fencing token owns the session, because
    /// this worker's answer would then rest on outdated state.
    pub async fn write_ack(
        &self,
        id: Uuid,
        ack: &CommandAck,
        fencing_token: SystemTime,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE haltable.orders SET answer = $2, body = '' WHERE id = $1 AND NOT EXISTS (
            SELECT FROM haltable.sessions WHERE id = orders.session AND ticket > $3)";
        self.database.query(sql, &[&id, &json!(ack).to_string(), &fencing_token]).await?;
        Ok(())
    }

    pub async fn read_ack(&self, id: Uuid) -> Result<Option<CommandAck>, StoreError> {
        let sql = "SELECT answer FROM haltable.orders WHERE id = $1 AND answer IS NOT NULL";
        let rows = self.database.query(sql, &[&id]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let ack = serde_json::from_str(column(row, 0)?).map_err(StoreError::failed)?;
        Ok(Some(ack))
    }

    pub async fn remove(&self, id: Uuid) -> Result<(), StoreError> {
        self.database.query("DELETE FROM haltable.orders WHERE id = $1", &[&id]).await?;
        Ok(())
    }

    /// Deletes the rows that their senders have left behind.
    pub async fn remove_expired(&self) -> Result<(), StoreError> {
        let sql = "DELETE FROM haltable.orders WHERE expires < now() - interval '1 minute'";
        self.database.query(sql, &[]).await?;
        Ok(())
    }
}
