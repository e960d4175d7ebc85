//! The object-safe form of [`Store`], which is how the runtime holds a store.

use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;

use super::{ActivityReport, Allowance, Note, Store, filter::Filter, info::SessionInfo};
use crate::{
    error::StoreError,
    journal::Entry,
    machine::State,
    protocol::{SessionId, SessionStatus},
    sys::panic::catch_panic,
};

/// How many entries are read at a time when a whole journal is read.
pub(super) const PAGE_ENTRIES: usize = 4096;

/// Passes each entry of a session's journal to `visit`, and returns the number of entries.
pub(crate) async fn read_all(
    store: &dyn DynStore,
    session: SessionId,
    mut visit: impl FnMut(Entry),
) -> Result<u64, StoreError> {
    let mut position = 0;
    loop {
        let page = store.read(session, position, PAGE_ENTRIES).await?;
        let length = page.len();
        for entry in page {
            visit(entry);
        }
        position += length as u64;
        if length < PAGE_ENTRIES {
            return Ok(position);
        }
    }
}

/// Rebuilds a session's state from its journal, and returns it with the number of entries.
pub(crate) async fn read_state(
    store: &dyn DynStore,
    session: SessionId,
) -> Result<(State, u64), StoreError> {
    let mut state = State::default();
    let length = read_all(store, session, |entry| state.apply(&entry)).await?;
    state.check().map_err(|error| StoreError::Damaged(error.to_string()))?;
    Ok((state, length))
}

pub(crate) type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Declares `DynStore` with the given methods, and forwards each of them to [`Store`].
macro_rules! dyn_store {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        /// A [`Store`] with boxed futures. A panic in the store becomes [`StoreError::Failed`].
        pub(crate) trait DynStore: Send + Sync {
            $(fn $name<'a>(&'a self, $($argument: $type),*) -> StoreFuture<'a, $output>;)*
        }

        impl<S: Store> DynStore for S {
            $(fn $name<'a>(&'a self, $($argument: $type),*) -> StoreFuture<'a, $output> {
                let work = async move { Store::$name(self, $($argument),*).await };
                Box::pin(async { catch_panic(work).await.map_err(StoreError::failed)? })
            })*
        }
    };
}

dyn_store! {
    fn claim(session: SessionId) -> u64;
    fn release(session: SessionId, epoch: u64) -> ();
    fn append(session: SessionId, epoch: u64, position: u64, entries: &'a [Entry], status: SessionStatus) -> ();
    fn read(session: SessionId, position: u64, limit: usize) -> Vec<Entry>;
    fn save(info: &'a SessionInfo) -> ();
    fn find(key: &'a str) -> Option<SessionInfo>;
    fn list(filter: &'a Filter, limit: usize) -> Vec<SessionInfo>;
    fn count(filter: &'a Filter) -> usize;
    fn delete(session: SessionId, epoch: u64) -> ();
    fn list_failed(filter: &'a Filter, limit: usize) -> Vec<SessionInfo>;
    fn list_in_background(filter: &'a Filter, limit: usize) -> Vec<SessionInfo>;
    fn activity(user: Option<&'a str>, since: SystemTime) -> ActivityReport;
    fn add_to_allowance(name: &'a str, amount: i64, period: Duration, now: SystemTime) -> Allowance;
    fn list_wakeups(after: Option<(SystemTime, SessionId)>, limit: usize) -> Vec<SessionInfo>;
    fn write_note(user: &'a str, note: &'a Note) -> ();
    fn read_note(user: &'a str, name: &'a str) -> Option<Note>;
    fn delete_note(user: &'a str, name: &'a str) -> bool;
    fn search_notes(user: &'a str, words: &'a [String], limit: usize) -> Vec<Note>;
    fn count_notes(user: &'a str) -> usize;
}
