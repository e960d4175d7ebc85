//! Makes a store's file, or checks that a file is one before anything is written to it.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::ErrorKind,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, config::DbConfig};

use super::super::{columns, format::VERSION};

/// "halt" in ASCII.
const APPLICATION_ID: u32 = 0x6861_6c74;
/// How long another process's commit may hold up ours.
const BUSY: Duration = Duration::from_secs(10);
const NO_STORE: &str = "it is not a haltable store; name another file";

const SCHEMA: &str = "
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT UNIQUE,
        metadata TEXT NOT NULL DEFAULT 'null',
        updated INTEGER NOT NULL,
        length INTEGER NOT NULL DEFAULT 0,
        epoch INTEGER NOT NULL DEFAULT 0,
        owner TEXT,
        user TEXT,
        status TEXT NOT NULL DEFAULT 'idle'
    );
    CREATE INDEX by_user ON sessions (user, updated) WHERE user IS NOT NULL;
    CREATE INDEX unfinished ON sessions (user, status) WHERE status <> 'idle';
    CREATE TABLE entries (
        session INTEGER NOT NULL,
        position INTEGER NOT NULL,
        entry TEXT NOT NULL,
        PRIMARY KEY (session, position)
    );";

pub(super) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// The file's one true path, and a connection that writes to it.
pub(super) fn open(path: &Path) -> Result<(PathBuf, Connection), Fault> {
    path.parent()
        .map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    // Only SQLite opens one that exists: closing any descriptor drops all of the process's locks.
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        created => drop(created),
    }
    let path = path.canonicalize()?;
    match fs::metadata(&path)? {
        metadata if !metadata.is_file() => return Err(NO_STORE.into()),
        metadata if metadata.len() == 0 => {
            fs::set_permissions(&path, Permissions::from_mode(0o600))?
        }
        _ => peek(&path)?,
    }

    let mut db = connect(&path)?;
    // Until it is known to be ours, closing must not fold its log into it.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if identity(&db)? == (0, 0) {
        // Before the switch to a log, so that the header of the file itself says what it is.
        let creation = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if identity(&creation)? == (0, 0) {
            creation.execute_batch(&format!("{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"))?;
        }
        creation.commit()?;
    }
    check(identity(&db)?)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // SQLite does not wait by itself when two processes switch at once.
    let deadline = Instant::now() + BUSY;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216;")?;
    // The first read makes the log.
    identity(&db)?;
    Ok((path, db))
}

/// The path of a file that belongs to the database.
pub(super) fn beside(database: &Path, ending: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    db.busy_timeout(BUSY).map(|()| db)
}

/// Looks at the header in a way that takes no lock, and makes no file beside it.
fn peek(path: &Path) -> Result<(), Fault> {
    let escaped =
        String::from_iter(path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02X}")));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    match identity(&Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?) {
        Ok(identity) => check(identity),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(NO_STORE.into())
        }
        // Another process may be writing. The real connection looks again.
        Err(_) => Ok(()),
    }
}

fn identity(db: &Connection) -> rusqlite::Result<(i64, i64)> {
    let read = |name| db.pragma_query_value(None, name, |row| row.get(0));
    // In this order, a store that is made between the two reads is not taken for another file.
    match read("application_id")? {
        0 => Ok((0, 0)),
        id => Ok((id, read("user_version")?)),
    }
}

fn check((application, version): (i64, i64)) -> Result<(), Fault> {
    if application != i64::from(APPLICATION_ID) {
        return Err(NO_STORE.into());
    }
    Ok(columns::check_version(version)?)
}
