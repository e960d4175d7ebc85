//! Wraps the tokio-postgres client to run SQL, collect its rows and interrupt it.

use std::{error::Error as _, pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use haltable::{
    __private::{Canceller, ConnectError, Connected, PostgresTarget},
    ExecuteContext,
};
use tokio_postgres::{
    Client, Error, SimpleQueryMessage, SimpleQueryRow,
    error::{Severity, SqlState},
    types::Type,
};
use tokio_util::task::AbortOnDropHandle;

use super::socket::{ByteCounter, Socket};
use crate::database::{
    driver::{Answer, DatabaseError},
    rows::{Cell, MAX_FETCH_MIB, Rows},
};

/// How often a cancel request is repeated. The server ignores one that arrives before its statement
/// has started.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// Makes the server end a statement whose client is gone, even one killed by SIGKILL. The setting
/// exists from PostgreSQL 14 on.
const ENABLE_CLIENT_CHECK: &str =
    "SELECT pg_catalog.set_config(name, '500', false) FROM pg_catalog.pg_settings
    WHERE name = 'client_connection_check_interval' AND setting = '0'";

pub(super) struct PgClient {
    pub inner: Client,
    counter: ByteCounter,
    canceller: Canceller,
    /// The task that drives the socket. It outlives calls, and ends with the connection.
    connection_task: AbortOnDropHandle<()>,
}

impl PgClient {
    pub async fn open(target: &PostgresTarget) -> Result<Self, ConnectError> {
        let counter = ByteCounter::default();
        let Connected { client: inner, mut connection, canceller } =
            target.connect(|stream| Socket::new(stream, counter.clone())).await?;

        let task_counter = counter.clone();
        let connection_task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut notices = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(_)) = notices.next().await {
                task_counter.reset();
            }
        }));

        // Some operating systems do not support the check, and the server then refuses the setting.
        let _ = inner.batch_execute(ENABLE_CLIENT_CHECK).await;
        Ok(Self { inner, counter, canceller, connection_task })
    }

    /// Closes the connection, and waits until the server has ended the session.
    pub async fn close(self) {
        drop(self.inner);
        let _ = self.connection_task.await;
    }

    pub async fn execute_batch(&self, sql: &str) -> Result<(), DatabaseError> {
        self.inner.batch_execute(sql).await.map_err(|error| self.convert_error(error))
    }

    /// Returns whether the first value of a query's result is true.
    pub async fn query_bool(&self, query: &str) -> Result<bool, DatabaseError> {
        Ok(self.query_value(query).await?.as_deref() == Some("t"))
    }

    /// Returns the first value of a query's result.
    pub async fn query_value(&self, query: &str) -> Result<Option<String>, DatabaseError> {
        let messages =
            self.inner.simple_query(query).await.map_err(|error| self.convert_error(error))?;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()??.to_owned()),
            _ => None,
        }))
    }

    /// Has the server parse `sql`, and returns the types of its columns. The server refuses a text
    /// that holds several statements.
    pub async fn parse(&self, sql: &str) -> Result<Vec<Type>, DatabaseError> {
        let statement = self.inner.prepare(sql).await.map_err(|error| match error.code() {
            // tokio-postgres looks up types with statements that it never prepares again.
            Some(&SqlState::INVALID_SQL_STATEMENT_NAME) => {
                DatabaseError::Lost("DISCARD or DEALLOCATE has spoilt the connection".into())
            }
            _ => self.convert_error(error),
        })?;
        Ok(statement.columns().iter().map(|column| column.type_().clone()).collect())
    }

    /// Runs `sql` to its end. Values arrive as text, which represents every type exactly.
    pub async fn fetch(&self, sql: &str, types: &[Type], mut rows: Rows) -> Result<Answer, Error> {
        let mut messages = pin!(self.inner.simple_query_raw(sql).await?);
        let mut has_columns = false;
        let mut changed = 0;
        while let Some(message) = messages.try_next().await? {
            self.counter.reset();
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    has_columns = true;
                    rows.set_columns(columns.iter().map(|column| column.name()));
                }
                SimpleQueryMessage::Row(row) if !rows.is_truncated() => {
                    push_row(&mut rows, &row, types)
                }
                SimpleQueryMessage::CommandComplete(count) => changed = count,
                _ => {}
            }
        }

        Ok(if has_columns { Answer::Rows(rows) } else { Answer::Changed(changed) })
    }

    /// Awaits `work`, and interrupts it on the server if `cx` is cancelled.
    pub async fn interruptibly<T>(
        &self,
        cx: &ExecuteContext,
        work: impl Future<Output = Result<T, DatabaseError>>,
    ) -> Result<T, DatabaseError> {
        cx.check()?;
        let mut work = pin!(work);
        match cx.or_cancelled(&mut work).await {
            Ok(done) => done,
            Err(cancelled) => self.interrupt(work).await.map_err(|error| match error {
                DatabaseError::Failed(_) | DatabaseError::WouldWrite(_) => cancelled.into(),
                error => error,
            }),
        }
    }

    /// Sends cancel requests until `work` ends. Each request is awaited in full, or it could arrive
    /// late and hit the next statement.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            self.cancel().await;
            if let Ok(done) = tokio::time::timeout(CANCEL_RETRY_INTERVAL, &mut work).await {
                return done;
            }
        }
    }

    /// Sends one cancel request. The server gives no answer, so only the end of the statement shows
    /// that it worked.
    async fn cancel(&self) {
        self.canceller.cancel(|stream| Socket::new(stream, ByteCounter::default())).await;
    }

    /// Classifies an error by whether the connection survived it, and whether a write caused it.
    pub fn convert_error(&self, error: Error) -> DatabaseError {
        let text = describe(&error);
        match error.as_db_error() {
            None if self.counter.is_over_limit() => DatabaseError::Lost(format!(
                "a row is over {MAX_FETCH_MIB} MiB; select part of its values"
            )),
            None => DatabaseError::Lost(text),
            Some(db_error) if db_error.parsed_severity() != Some(Severity::Error) => {
                DatabaseError::Lost(text)
            }
            Some(db_error) if *db_error.code() == SqlState::READ_ONLY_SQL_TRANSACTION => {
                DatabaseError::WouldWrite(text)
            }
            Some(db_error) if db_error.message().contains("multiple commands") => {
                DatabaseError::Failed("it holds several statements; give each as an item".into())
            }
            Some(_) => DatabaseError::Failed(text),
        }
    }
}

fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db_error), _) => {
            let parts = [Some(db_error.message()), db_error.detail(), db_error.hint()];
            parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// One value of a row, as the server sent it.
struct RawValue<'a> {
    column_type: &'a Type,
    text: Option<&'a str>,
    /// The decoded bytes of a `bytea`, which its [`Cell`] borrows.
    blob: Option<Vec<u8>>,
}

impl<'a> RawValue<'a> {
    fn new(row: &'a SimpleQueryRow, types: &'a [Type], column: usize) -> Self {
        let column_type = types.get(column).unwrap_or(&Type::TEXT);
        let text = row.try_get(column).unwrap_or(Some("[not UTF-8: reset client_encoding]"));
        let blob = if *column_type == Type::BYTEA { text.and_then(decode_hex) } else { None };
        Self { column_type, text, blob }
    }

    fn as_cell(&self) -> Cell<'_> {
        if let Some(bytes) = &self.blob {
            return Cell::Blob(bytes);
        }
        self.text.map_or(Cell::Null, |text| parse_cell(self.column_type, text))
    }
}

fn push_row(rows: &mut Rows, row: &SimpleQueryRow, types: &[Type]) {
    let values: Vec<_> = (0..row.len()).map(|column| RawValue::new(row, types, column)).collect();
    rows.push(values.iter().map(RawValue::as_cell));
}

fn parse_cell<'a>(column_type: &Type, text: &'a str) -> Cell<'a> {
    let parsed = match *column_type {
        Type::BOOL => Some(Cell::Bool(text == "t")),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => text.parse().ok().map(Cell::Integer),
        Type::FLOAT4 | Type::FLOAT8 => text.parse().ok().map(Cell::Float),
        _ => None,
    };
    parsed.unwrap_or(Cell::Text(text))
}

fn decode_hex(text: &str) -> Option<Vec<u8>> {
    let hex = text.strip_prefix("\\x")?;
    (0..hex.len())
        .step_by(2)
        .map(|index| u8::from_str_radix(hex.get(index..index + 2)?, 16).ok())
        .collect()
}
