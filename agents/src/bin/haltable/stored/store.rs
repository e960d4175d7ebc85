//! Opens the store that `--store` names. No message quotes a URL, as it may hold a password.

use std::path::Path;

use haltable::{Runtime, store::SqliteStore};

use crate::{exit::Failure, files, options::is_url};

/// A runtime on this store or the default one. Unless it is to `create` a file, it is `None` for none.
pub async fn open(place: Option<&Path>, create: bool) -> Result<Option<Runtime>, Failure> {
    if let Some(url) = place.and_then(postgres_url) {
        return Ok(Some(Runtime::with_store(postgres(url).await?)));
    }
    let path =
        place.map(Path::to_owned).or_else(|| Some(files::state_folder()?.join("sessions.db")));
    let path = path.ok_or_else(|| {
        Failure::usage(
            "there is no place for the store; set HOME or XDG_STATE_HOME, or pass --store FILE",
        )
    })?;
    let store = (create || path.exists()).then(|| SqliteStore::open(path)).transpose();
    Ok(store.map_err(|error| Failure::usage(error.to_string()))?.map(Runtime::with_store))
}

pub fn postgres_url(place: &Path) -> Option<&str> {
    place.to_str().filter(|place| is_url(place))
}

#[cfg(feature = "postgres")]
pub async fn postgres(url: &str) -> Result<haltable::store::PostgresStore, Failure> {
    let store = haltable::store::PostgresStore::connect(url).await;
    store.map_err(|error| Failure::usage(error.to_string()))
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str) -> Result<SqliteStore, Failure> {
    Err(Failure::usage("this build has no PostgreSQL store; build it with the feature `postgres`"))
}
