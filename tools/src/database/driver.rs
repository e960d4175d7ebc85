//! What the tool needs of a database.

use haltable::{ExecuteContext, tool::Cancelled};

use super::rows::Rows;

/// Where [`DatabaseTool`](super::DatabaseTool) gets its connections.
pub trait DatabaseDriver: Send + Sync + 'static {
    /// One session's connection.
    type Connection: DatabaseConnection;

    /// The SQL that the model should write, such as `SQLite`.
    fn dialect(&self) -> &str;

    /// Connects. No statement will be given more than `access`. A cancel drops the future.
    fn connect(
        &self,
        access: Access,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<Self::Connection, DatabaseError>> + Send;

    /// Finds out whether [`connect`](Self::connect) would work. Replace it if that creates anything.
    fn check(
        &self,
        access: Access,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<(), DatabaseError>> + Send {
        async move {
            self.connect(access, cx).await?.close().await;
            Ok(())
        }
    }
}

/// One session's connection to a database.
pub trait DatabaseConnection: Sized + Send + 'static {
    /// Runs one statement, and puts what it gives into `rows`.
    ///
    /// When the token of `cx` fires, it ends the statement in the database, and only then gives
    /// [`DatabaseError::Stopped`].
    fn run(
        &mut self,
        statement: &str,
        access: Access,
        rows: Rows,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<Answer, DatabaseError>> + Send;

    /// Whether a transaction is open.
    fn in_transaction(&self) -> bool;

    /// Closes it, and rolls back an open transaction.
    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// What a statement may do. It will not grow, since a driver must enforce each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// If it would change anything, it has no effect and gives [`DatabaseError::WouldWrite`]. It
    /// need not run on once its rows are full.
    Read,
    /// Anything. It runs to its end, however many of its rows are kept.
    Write,
}

/// What a statement gave.
#[derive(Debug)]
#[non_exhaustive]
pub enum Answer {
    /// Rows, or at least columns.
    Rows(Rows),
    /// The count of rows that it changed.
    Changed(u64),
}

/// Why a connection or a statement failed. The model is shown it, so keep passwords out of it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DatabaseError {
    /// It failed for this reason. A connection that was open is still usable.
    #[error("{0}")]
    Failed(String),
    /// It needs [`Access::Write`], for this reason.
    #[error("{0}")]
    WouldWrite(String),
    /// The token fired, and the statement has ended.
    #[error("it was interrupted")]
    Stopped(#[from] Cancelled),
    /// The connection is gone for this reason, and the statement had no effect.
    #[error("{0}")]
    Lost(String),
    /// The connection is of no more use for this reason, and the statement may or may not take effect.
    #[error("{0}")]
    Unconfirmed(String),
}
