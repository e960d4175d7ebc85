//! The SQLite driver.

mod authorizer;
mod statement;

use std::{
    error::Error,
    fs,
    io::ErrorKind,
    path::{self, Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use haltable::ExecuteContext;
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, limits::Limit};
use tokio::sync::Mutex;

use super::{
    driver::{Access, Answer, DatabaseConnection, DatabaseDriver, DatabaseError},
    rows::{MAX_FETCH_MIB, Rows},
};

const IN_MEMORY: &str = ":memory:";

type Fault = Box<dyn Error + Send + Sync>;

pub(super) struct Sqlite {
    path: PathBuf,
}

/// The lock lends the connection to a thread, and is never contended.
pub(super) struct SqliteConnection(Arc<Mutex<Connection>>);

impl Sqlite {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    async fn with_path<T: Send + 'static>(
        &self,
        cx: &ExecuteContext,
        work: impl FnOnce(&Path) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, DatabaseError> {
        let path = self.path.clone();
        cx.blocking(move |_| work(&path)).await?.map_err(|fault| {
            let path = self.path.display();
            DatabaseError::Failed(format!("the database `{path}` cannot be opened: {fault}"))
        })
    }
}

impl DatabaseDriver for Sqlite {
    type Connection = SqliteConnection;

    fn dialect(&self) -> &str {
        "SQLite"
    }

    async fn connect(
        &self,
        access: Access,
        cx: &ExecuteContext,
    ) -> Result<SqliteConnection, DatabaseError> {
        let db = self.with_path(cx, move |path| open(path, access)).await?;
        Ok(SqliteConnection(Arc::new(Mutex::new(db))))
    }

    async fn check(&self, access: Access, cx: &ExecuteContext) -> Result<(), DatabaseError> {
        self.with_path(cx, move |path| peek(path, access)).await
    }
}

impl DatabaseConnection for SqliteConnection {
    async fn run(
        &mut self,
        sql: &str,
        access: Access,
        rows: Rows,
        cx: &ExecuteContext,
    ) -> Result<Answer, DatabaseError> {
        let (mut db, sql) = (self.0.clone().lock_owned().await, sql.to_owned());
        let handle = db.get_interrupt_handle();
        let mut work = pin!(cx.blocking(move |cx| statement::run(&mut db, &sql, access, rows, cx)));
        if let Ok(ran) = cx.or_cancelled(&mut work).await {
            return ran?;
        }
        // This reaches into a single long step, such as counting a table.
        handle.interrupt();
        work.await?
    }

    fn in_transaction(&self) -> bool {
        self.0.try_lock().is_ok_and(|db| !db.is_autocommit())
    }

    async fn close(self) {
        // Closing may roll back, or fold a log into the file.
        let _ = ExecuteContext::default().blocking(move |_| drop(self)).await;
    }
}

fn open(path: &Path, access: Access) -> Result<Connection, Fault> {
    let flags = match access {
        Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
    };
    let file = locate(path, access)?.unwrap_or(IN_MEMORY.into());
    let db = Connection::open_with_flags(file, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // No statement can then corrupt the file, as one could with `writable_schema`.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, (MAX_FETCH_MIB << 20) as i32)?;
    Ok(db)
}

/// Reads the header in a way that takes no lock, and makes no file beside it.
fn peek(path: &Path, access: Access) -> Result<(), Fault> {
    let Some(file) = locate(path, access)?.filter(|file| file.exists()) else { return Ok(()) };
    let bytes = file.as_os_str().as_encoded_bytes();
    let escaped = String::from_iter(bytes.iter().map(|byte| format!("%{byte:02X}")));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
    match db.query_row("PRAGMA schema_version", [], |_| Ok(())) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        // Without a lock, any other error may come of someone's write.
        _ => Ok(()),
    }
}

/// The file, if there is or can be one. Its path is absolute, so that SQLite sees no URI in it.
fn locate(path: &Path, access: Access) -> Result<Option<PathBuf>, Fault> {
    if path == Path::new(IN_MEMORY) {
        return Ok(None);
    }
    let file = path::absolute(path)?;
    match fs::metadata(&file) {
        Ok(metadata) if metadata.is_file() => Ok(Some(file)),
        Ok(_) => Err("it is no regular file; name one".into()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        Err(_) if access == Access::Read => {
            Err("it does not exist, and read-only mode creates none".into())
        }
        Err(_) if file.parent().is_some_and(Path::is_dir) => Ok(Some(file)),
        Err(_) => Err("its folder does not exist; create that first".into()),
    }
}
