//! A connection pool that retries statements while the server restarts or fails over.

use std::{
    convert::{Infallible, identity},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use deadpool::managed::{BuildError, Object, Pool, PoolError};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tokio_postgres::{
    AsyncMessage, Error, Row,
    types::{FromSql, ToSql},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connect::Connected,
    failure::{ConnectError, error_message, is_transient},
    io_thread::IoThread,
    manager::Manager,
    target::PostgresTarget,
};
use crate::error::StoreError;

const POOL_SIZE: usize = 8;
/// How long a statement is retried while the server cannot be reached.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// How long the server may be silent before its connection counts as lost.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// Gives the server the same timeout. It would otherwise keep a lost machine's lock for hours.
const SET_SERVER_TCP_TIMEOUT: &str = "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1;
    SET tcp_keepalives_count = 5; SET tcp_user_timeout = 10000";

pub(crate) type PooledClient = Object<Manager>;

/// A pool of connections to one database. Clones share their connections.
#[derive(Clone, Debug)]
pub struct PostgresPool {
    pool: Pool<Manager>,
}

/// Why a statement has no result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("{}", error_message(.0))]
    Statement(#[from] Error),
    #[error("the pool of connections is closed")]
    Closed,
}

/// What happens on a connection that [listens](PostgresPool::listen).
#[derive(Debug)]
pub enum ListenEvent<'a> {
    /// The connection is ready. Notifications that were sent before now are lost.
    Connected,
    /// The connection has broken, and is being reopened.
    Disconnected,
    /// A notification has arrived with this payload.
    Notification(&'a str),
}

/// The result of [`PostgresPool::query_with_retry_flag`].
pub(crate) struct QueryOutput {
    pub rows: Vec<Row>,
    /// Whether there was an earlier attempt, which may have been committed.
    pub was_retried: bool,
}

impl PostgresPool {
    /// Creates a pool for a connection string. No connection is opened yet.
    pub(crate) async fn new(url: &str) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut target = PostgresTarget::parse(url)?;
        target.tcp.notice_silence_within(TCP_TIMEOUT);
        let thread = Arc::new(IoThread::start().await?);
        Ok(Self::build(Manager { target: Arc::new(target), thread }, POOL_SIZE)?)
    }

    /// Creates a separate pool for the same database.
    pub fn with_own_pool(&self, size: usize) -> Result<Self, BuildError> {
        Self::build(self.pool.manager().clone(), size)
    }

    fn build(manager: Manager, size: usize) -> Result<Self, BuildError> {
        Ok(Self { pool: Pool::builder(manager).max_size(size).build()? })
    }

    pub(crate) fn target(&self) -> &PostgresTarget {
        &self.pool.manager().target
    }

    /// Runs `work` on the thread that drives the pool's connections, so that it does not depend on
    /// the caller's tokio runtime.
    pub(crate) fn spawn(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        self.pool.manager().thread.spawn(work)
    }

    /// Takes a connection from the pool, without retrying.
    pub(crate) async fn client(&self) -> Result<PooledClient, QueryError> {
        self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error.into(),
            // The pool has neither timeouts nor hooks.
            _ => QueryError::Closed,
        })
    }

    /// Runs one statement. It is retried after a transient error, so it must be safe to run twice.
    ///
    /// Transactions of several statements are not offered, because a frozen process could keep rows
    /// locked in one.
    pub async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        Ok(self.query_with_retry_flag(sql, values).await?.rows)
    }

    /// Like [`query`](Self::query), but also says whether the statement was retried.
    pub(crate) async fn query_with_retry_flag(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<QueryOutput, StoreError> {
        let deadline = Instant::now() + RETRY_TIMEOUT;
        let mut was_retried = false;
        loop {
            match self.try_query(sql, values).await {
                Ok(rows) => return Ok(QueryOutput { rows, was_retried }),
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    was_retried = true;
                    sleep(RETRY_INTERVAL).await;
                }
                Err(QueryError::Statement(error)) if is_name_taken(&error) => {
                    return Err(StoreError::NameTaken);
                }
                Err(error) => return Err(self.failure(error)),
            }
        }
    }

    fn failure(&self, error: QueryError) -> StoreError {
        let message = format!("PostgreSQL at {}: {error}", self.target());
        match error {
            // A source would carry the server's details into the host's logs.
            QueryError::Statement(error) if !may_quote_data(&error) => {
                StoreError::explained(message, error)
            }
            QueryError::Connect(error) => StoreError::explained(message, error),
            _ => StoreError::failed(message),
        }
    }

    async fn try_query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, QueryError> {
        let client = self.client().await?;
        let result = match client.prepare_cached(sql).await {
            Ok(statement) => client.query(&statement, values).await,
            Err(error) => Err(error),
        };
        if result.as_ref().is_err_and(is_transient) {
            // The connection is discarded, because after a failover it may lead to a standby.
            drop(Object::take(client));
        }
        Ok(result?)
    }

    /// Keeps a connection open outside the pool for as long as this future is polled. The SQL in
    /// `setup` runs on each new connection.
    pub async fn listen(
        &self,
        setup: &str,
        mut on_event: impl FnMut(ListenEvent<'_>),
    ) -> Infallible {
        loop {
            let mut was_connected = false;
            let mut notify = |event: ListenEvent<'_>| {
                was_connected = true;
                on_event(event);
            };
            let error = self.listen_once(setup, &mut notify).await.err();
            if was_connected {
                let error = error.map(|error| error.to_string());
                tracing::warn!(error, "the connection to PostgreSQL is lost; trying again");
                on_event(ListenEvent::Disconnected);
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn listen_once(
        &self,
        setup: &str,
        on_event: &mut impl FnMut(ListenEvent<'_>),
    ) -> Result<(), QueryError> {
        let Connected { client, mut connection, .. } = self.target().connect(identity).await?;
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));

        let setup = format!("{SET_SERVER_TCP_TIMEOUT}; {setup}");
        let mut setup = pin!(stream::once(client.batch_execute(&setup)));
        loop {
            tokio::select! {
                Some(result) = setup.next() => {
                    result?;
                    on_event(ListenEvent::Connected);
                }
                message = messages.next() => match message.transpose()? {
                    Some(AsyncMessage::Notification(notification)) => {
                        on_event(ListenEvent::Notification(notification.payload()));
                    }
                    Some(_) => {}
                    None => return Ok(()),
                },
            }
        }
    }
}

/// Reads one column of a row.
pub fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(StoreError::failed)
}

impl QueryError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Connect(error) => error.is_transient(),
            Self::Statement(error) => is_transient(error),
            Self::Closed => false,
        }
    }
}

fn is_name_taken(error: &Error) -> bool {
    error.as_db_error().and_then(|error| error.constraint()) == Some("sessions_name_key")
}

/// Whether the server sent details with an error, which may quote a row or a parameter.
fn may_quote_data(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| error.detail().or(error.where_()).is_some())
}
