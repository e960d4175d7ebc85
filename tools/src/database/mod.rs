//! `database_tool`: runs SQL on SQLite or PostgreSQL.

mod args;
mod driver;
#[cfg(feature = "postgres")]
mod postgres;
mod report;
mod rows;
mod session;
mod sql;
mod sqlite;

use std::{fmt, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use haltable::{
    BuildError, DynTool, ExecuteContext,
    tool::{Exposure, Hint, IntoTool, Nature},
};

use args::Args;
pub use driver::{Access, Answer, DatabaseConnection, DatabaseDriver, DatabaseError};
#[cfg(fuzzing)]
pub use postgres::fuzz;
pub use rows::{Cell, Rows};
use session::{DatabaseSession, DatabaseSettings};

const MAX_ROW_LIMIT: usize = 1_000_000;

/// Runs SQL. Each session has its own connection, so that transactions work across calls.
///
/// Reading needs no approval, and the engine enforces that an unapproved statement only reads.
/// Cancelling a call interrupts the statement in the database itself.
///
/// ```
/// use haltable::{CallStatus, tool::IntoTool};
/// use haltable_tools::database::DatabaseTool;
/// use serde_json::json;
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
/// let database = DatabaseTool::sqlite(":memory:").max_rows(50).into_tool()?;
///
/// let read = database.call(json!({"statements": ["SELECT 6 * 7 AS n"]})).await;
/// assert_eq!(read.data[0]["result"], json!({"columns": ["n"], "rows": [[42]]}));
///
/// let write = database.call(json!({"statements": ["CREATE TABLE a (n)"]})).await;
/// assert_eq!(write.status, CallStatus::Denied);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct DatabaseTool {
    driver: Result<Arc<dyn ErasedDriver>, BuildError>,
    settings: DatabaseSettings,
}

impl DatabaseTool {
    /// Works on a SQLite file, which the first call creates if it is missing. With `:memory:`,
    /// each session has an empty database of its own.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self::with_driver(sqlite::Sqlite::new(path.into()))
    }

    /// Works on the server at a `postgres://` URL. If the URL is invalid, building the tool fails.
    ///
    /// libpq's variables and files, such as `PGPASSWORD` and `~/.pgpass`, fill in what it leaves out.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: impl AsRef<str>) -> Self {
        let driver = postgres::Postgres::new(url.as_ref()).map(|driver| Arc::new(driver) as _);
        Self { driver, settings: DatabaseSettings::default() }
    }

    /// Works on whatever `driver` connects to.
    pub fn with_driver(driver: impl DatabaseDriver) -> Self {
        Self { driver: Ok(Arc::new(driver)), settings: DatabaseSettings::default() }
    }

    /// Makes every statement that would write fail, whoever approves.
    pub fn read_only(mut self) -> Self {
        self.settings.access = Access::Read;
        self
    }

    /// Sets the maximum number of rows that one statement returns, up to a million. The default is
    /// 1,000.
    pub fn max_rows(mut self, rows: usize) -> Self {
        self.settings.max_rows = rows;
        self
    }

    /// Checks that a call could connect, without creating or changing anything.
    pub async fn check(&self) -> Result<(), DatabaseError> {
        match &self.driver {
            Ok(driver) => driver.probe(self.settings.access).await,
            Err(error) => Err(DatabaseError::Failed(error.to_string())),
        }
    }
}

impl IntoTool for DatabaseTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        if !(1..=MAX_ROW_LIMIT).contains(&self.settings.max_rows) {
            return Err(BuildError::new("database_tool needs a `max_rows` from 1 to 1,000,000"));
        }
        self.driver?.build(self.settings)
    }
}

impl fmt::Debug for DatabaseTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseTool").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// A [`DatabaseDriver`] with its type erased, so that a host can choose its database at run time.
trait ErasedDriver: Send + Sync {
    fn probe(&self, access: Access) -> BoxFuture<'_, Result<(), DatabaseError>>;
    fn build(self: Arc<Self>, settings: DatabaseSettings) -> Result<DynTool, BuildError>;
}

impl<D: DatabaseDriver> ErasedDriver for D {
    fn probe(&self, access: Access) -> BoxFuture<'_, Result<(), DatabaseError>> {
        Box::pin(async move { self.check(access, &ExecuteContext::default()).await })
    }

    fn build(self: Arc<Self>, settings: DatabaseSettings) -> Result<DynTool, BuildError> {
        let mode = match settings.access {
            Access::Read => "read-only ",
            Access::Write => "",
        };
        let gives = match settings.access {
            Access::Read => "rows",
            Access::Write => "rows, or a count of changed rows",
        };
        let description = format!(
            "Runs {mode}{} statements in order, until one fails. Each gives {gives}. Transactions last across calls.",
            self.dialect()
        );

        DynTool::builder(move || DatabaseSession::new(self.clone(), settings))
            .name("database_tool")
            .description(description)
            .version(env!("CARGO_PKG_VERSION"))
            .output::<Vec<report::StatementReport>>()
            .exposes([Exposure::PrivateData])
            .hints((settings.access == Access::Read).then_some(Hint::ReadOnly))
            .validate(Args::validate)
            .nature(move |args| match settings.access {
                Access::Read => Nature::reads().repeatable(),
                Access::Write if args.obviously_writes() => Nature::changes(),
                // The call may still turn out to write, so it must never be repeated.
                Access::Write => Nature::default(),
            })
            .build()
    }
}
