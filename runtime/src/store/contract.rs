//! What a store must do.

use std::time::SystemTime;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{bound::json_len, entry::Entry, error::StoreError, id::SessionId, unwind::contain};

/// How many entries are read at a time when a whole journal is.
const PAGE: usize = 4096;
const MAX_NAME_BYTES: usize = 200;
const MAX_METADATA_BYTES: usize = 4 << 20;

/// Keeps sessions: for each a journal, which only grows, and its [`SessionInfo`].
///
/// What a method has written must survive a crash once it has returned.
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the session's one writer, and gives its epoch, which is higher than any
    /// before it. A session that does not exist is created.
    ///
    /// It fails with [`StoreError::Busy`] while an earlier writer lives and has not released it.
    fn claim(&self, session: SessionId) -> impl Future<Output = Result<u64, StoreError>> + Send;

    /// Lets another writer claim the session. With an epoch that is not the latest, it does nothing.
    fn release(
        &self,
        session: SessionId,
        epoch: u64,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Adds all of the entries or none.
    ///
    /// It fails with [`StoreError::Fenced`] unless `epoch` is the latest, and `position` is the
    /// number of entries so far.
    fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// The entries from `position` on: `limit` of them, or all that are left.
    fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Entry>, StoreError>> + Send;

    /// Sets a session's name and metadata, creating it if need be.
    ///
    /// It fails with [`StoreError::NameTaken`] if another session has that name.
    fn put(&self, info: &SessionInfo) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// The session whose name, or whose id as text, is `key`.
    fn find(
        &self,
        key: &str,
    ) -> impl Future<Output = Result<Option<SessionInfo>, StoreError>> + Send;

    /// At most `limit` sessions after the first `skip`, the one that was written last first.
    fn list(
        &self,
        skip: usize,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<SessionInfo>, StoreError>> + Send;

    /// Removes a session that the caller has claimed, and all of its entries.
    fn delete(&self, session: SessionId) -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// What is known of a session without reading its journal.
///
/// ```
/// let info = haltable::store::SessionInfo::new().name("support-4711").metadata(serde_json::json!({"tenant": 7}));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// Its name, which no other session of its store has.
    pub name: Option<String>,
    /// The host's own data, such as a tenant or a user. Keep secrets out of it.
    pub metadata: Value,
    /// When it was last written.
    #[serde(skip, default = "SystemTime::now")]
    pub updated: SystemTime,
}

impl Default for SessionInfo {
    fn default() -> Self {
        Self::new()
    }
}

impl SessionInfo {
    /// A session with a new id.
    pub fn new() -> Self {
        Self::of(SessionId::new())
    }

    /// The session of this id, with no name or metadata.
    pub fn of(id: SessionId) -> Self {
        Self { id, name: None, metadata: Value::Null, updated: SystemTime::now() }
    }

    /// Sets the name: up to 200 bytes, and not of the form of an id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the metadata: up to 4 MiB of JSON.
    pub fn metadata(self, metadata: Value) -> Self {
        Self { metadata, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match self.name.as_deref() {
            Some(name)
                if name.trim().is_empty()
                    || name.len() > MAX_NAME_BYTES
                    || name.contains(char::is_control) =>
            {
                Err(format!("a session's name must be one line of 1 to {MAX_NAME_BYTES} bytes"))
            }
            Some(name) if name.parse::<SessionId>().is_ok() => {
                Err(format!("there is no session {name}, and an id cannot be a name"))
            }
            _ if json_len(&self.metadata) > MAX_METADATA_BYTES => Err(format!(
                "a session's metadata may take at most {} MiB",
                MAX_METADATA_BYTES >> 20
            )),
            _ => Ok(()),
        }
    }
}

/// Gives `visit` each entry of a journal, and says how many there were.
pub(crate) async fn read_all(
    store: &dyn DynStore,
    session: SessionId,
    mut visit: impl FnMut(Entry),
) -> Result<u64, StoreError> {
    let mut position = 0;
    loop {
        let page = store.read(session, position, PAGE).await?;
        let length = page.len();
        page.into_iter().for_each(&mut visit);
        position += length as u64;
        if length < PAGE {
            return Ok(position);
        }
    }
}

pub(crate) type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

macro_rules! behind_a_pointer {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        /// A [`Store`] behind a pointer. A panic in it counts as a failure.
        pub(crate) trait DynStore: Send + Sync {
            $(fn $name<'a>(&'a self, $($argument: $type),*) -> Pending<'a, $output>;)*
        }

        impl<S: Store> DynStore for S {
            $(fn $name<'a>(&'a self, $($argument: $type),*) -> Pending<'a, $output> {
                let work = async move { Store::$name(self, $($argument),*).await };
                Box::pin(async { contain(work).await.map_err(StoreError::failed)? })
            })*
        }
    };
}

behind_a_pointer! {
    fn claim(session: SessionId) -> u64;
    fn release(session: SessionId, epoch: u64) -> ();
    fn append(session: SessionId, epoch: u64, position: u64, entries: &'a [Entry]) -> ();
    fn read(session: SessionId, position: u64, limit: usize) -> Vec<Entry>;
    fn put(info: &'a SessionInfo) -> ();
    fn find(key: &'a str) -> Option<SessionInfo>;
    fn list(skip: usize, limit: usize) -> Vec<SessionInfo>;
    fn delete(session: SessionId) -> ();
}
