//! Where journals are kept.
//!
//! A session appends each fact to its journal before it acts on it, and its subscribers read
//! their lasting events from there.

mod memory;

use futures::future::BoxFuture;

pub use crate::{entry::Entry, error::StoreError};
use crate::{id::SessionId, unwind::contain};
pub use memory::MemoryStore;

/// Keeps the journals of sessions, each a list of entries that only grows.
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the session's one writer, and gives its epoch, which is higher than any
    /// before it. A session that does not exist is created.
    fn claim(&self, session: SessionId) -> impl Future<Output = Result<u64, StoreError>> + Send;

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

    /// At most `limit` entries, starting at `position`.
    fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Entry>, StoreError>> + Send;
}

pub(crate) type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A [`Store`] behind a pointer. A panic in it counts as a failure.
pub(crate) trait DynStore: Send + Sync {
    fn claim(&self, session: SessionId) -> Pending<'_, u64>;
    fn append<'a>(
        &'a self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &'a [Entry],
    ) -> Pending<'a, ()>;
    fn read(&self, session: SessionId, position: u64, limit: usize) -> Pending<'_, Vec<Entry>>;
}

impl<S: Store> DynStore for S {
    fn claim(&self, session: SessionId) -> Pending<'_, u64> {
        guarded(async move { Store::claim(self, session).await })
    }

    fn append<'a>(
        &'a self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &'a [Entry],
    ) -> Pending<'a, ()> {
        guarded(async move { Store::append(self, session, epoch, position, entries).await })
    }

    fn read(&self, session: SessionId, position: u64, limit: usize) -> Pending<'_, Vec<Entry>> {
        guarded(async move { Store::read(self, session, position, limit).await })
    }
}

fn guarded<'a, T>(work: impl Future<Output = Result<T, StoreError>> + Send + 'a) -> Pending<'a, T> {
    Box::pin(async { contain(work).await.map_err(StoreError::failed)? })
}
