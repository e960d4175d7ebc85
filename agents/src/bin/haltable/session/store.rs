//! Opens the store that `--store` names.
//!
//! No message here quotes a connection string, as it may hold a password.

use std::path::{Path, PathBuf};

#[cfg(feature = "postgres")]
use haltable::store::PostgresStore;
use haltable::{
    Runtime,
    store::{MemoryStore, SqliteStore, Store, StoreError},
};
use haltable_agents::__private::{files::state_folder, is_connection_string};

use crate::exit::CliError;

/// Opens a runtime on the store at `location`, or on the default one. A missing file is created.
pub async fn open_or_create(location: Option<&Path>) -> Result<Runtime, CliError> {
    if let Some(url) = location.and_then(postgres_url) {
        return Ok(Runtime::with_store(postgres(url).await?));
    }
    let store = SqliteStore::open(sqlite_path(location)?).map_err(store_error)?;
    Ok(Runtime::with_store(store))
}

/// Opens a store as [`open_or_create`] does, but returns `None` for a missing file.
pub async fn open_existing(location: Option<&Path>) -> Result<Option<Runtime>, CliError> {
    if location.and_then(postgres_url).is_none() && !sqlite_path(location)?.exists() {
        return Ok(None);
    }
    Ok(Some(open_or_create(location).await?))
}

/// Opens a store as [`open_existing`] does, but creates, migrates and changes nothing in it.
pub async fn open_read_only(location: Option<&Path>) -> Result<Option<Runtime>, CliError> {
    if let Some(url) = location.and_then(postgres_url) {
        return Ok(Some(runtime_or_empty(postgres_read_only(url).await?)));
    }
    let path = sqlite_path(location)?;
    if !path.exists() {
        return Ok(None);
    }
    let store = SqliteStore::open_read_only(&path).map_err(store_error)?;
    Ok(Some(runtime_or_empty(store)))
}

/// Creates the error for a store that is needed, and does not exist.
pub fn no_such_store(location: Option<&Path>) -> CliError {
    CliError::usage(match location {
        Some(path) => format!("there is no store at {}", path.display()),
        None => "no session has been stored yet".into(),
    })
}

/// Turns a runtime's checkpoints on, if its store has a [place](checkpoint_folder) for them.
pub fn with_checkpoints(runtime: Runtime, location: Option<&Path>) -> Runtime {
    checkpoint_folder(location).into_iter().fold(runtime, Runtime::checkpoints)
}

/// Returns where a store's checkpoints are kept: beside a SQLite file, and in the state folder for
/// PostgreSQL. Neither the store nor the folder need exist yet.
pub fn checkpoint_folder(location: Option<&Path>) -> Option<PathBuf> {
    folder_beside(location, "-undo")
}

/// Returns where the OAuth tokens of a service's users are kept. They belong to its store, because
/// another service may have other users of the same names.
#[cfg(feature = "service")]
pub fn token_folder(location: Option<&Path>) -> Option<PathBuf> {
    let folder = folder_beside(location, "-tokens")?;
    #[cfg(feature = "postgres")]
    if let Some(url) = location.and_then(postgres_url) {
        use sha2::{Digest, Sha256};

        let database = haltable::__private::PostgresTarget::parse(url).ok()?.database_name();
        let digest = Sha256::digest(database);
        let name: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        return Some(folder.join(name));
    }
    Some(folder)
}

fn folder_beside(location: Option<&Path>, suffix: &str) -> Option<PathBuf> {
    let store = if location.and_then(postgres_url).is_some() {
        state_folder()?.join("postgres")
    } else {
        let path = sqlite_path(location).ok().filter(|path| path.as_os_str() != ":memory:")?;
        // A store that is reached through a link has the same folders.
        path.canonicalize().unwrap_or(path)
    };
    let mut folder = store.into_os_string();
    folder.push(suffix);
    Some(folder.into())
}

/// Returns a runtime on the store. A database without the store's tables counts as an empty store.
fn runtime_or_empty(store: Option<impl Store>) -> Runtime {
    match store {
        Some(store) => Runtime::with_store(store),
        None => Runtime::with_store(MemoryStore::default()),
    }
}

fn sqlite_path(location: Option<&Path>) -> Result<PathBuf, CliError> {
    if let Some(path) = location {
        return Ok(path.into());
    }
    let folder = state_folder().ok_or_else(|| {
        CliError::usage(
            "there is no place for the store; set HOME or XDG_STATE_HOME, or pass --store FILE",
        )
    })?;
    Ok(folder.join("sessions.db"))
}

fn store_error(error: StoreError) -> CliError {
    CliError::usage(error.to_string())
}

/// Returns the location as a connection string, unless it is a file's path.
pub fn postgres_url(location: &Path) -> Option<&str> {
    location.to_str().filter(|location| is_connection_string(location))
}

#[cfg(feature = "postgres")]
pub async fn postgres(url: &str) -> Result<PostgresStore, CliError> {
    PostgresStore::connect(url).await.map_err(store_error)
}

#[cfg(feature = "postgres")]
async fn postgres_read_only(url: &str) -> Result<Option<PostgresStore>, CliError> {
    PostgresStore::connect_read_only(url).await.map_err(store_error)
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str) -> Result<SqliteStore, CliError> {
    Err(CliError::usage("this build has no PostgreSQL store; build it with the feature `postgres`"))
}

#[cfg(not(feature = "postgres"))]
async fn postgres_read_only(url: &str) -> Result<Option<SqliteStore>, CliError> {
    postgres(url).await.map(Some)
}
