//! Durable storage for sessions.
//!
//! A session appends each [`Entry`] to its journal before it acts on it. Subscribers read their
//! events from the journal, and after a crash the session's state is rebuilt from it.
//!
//! There are three stores: [`MemoryStore`], `SqliteStore` (feature `sqlite`) and `PostgresStore`
//! (feature `postgres`).
//!
//! # Adding a store
//!
//! Implement [`Store`], and pass the store to [`Runtime::with_store`](crate::Runtime::with_store).
//! The source of [`MemoryStore`] is the shortest complete example, and
//! [`StoreSuite`](crate::testing::StoreSuite) checks that a store keeps the contract.

// To add a store to this crate, put it beside `memory.rs`, and declare and re-export it below
// behind a cargo feature. An SQL store can reuse `claims` and `columns`. Run the suite on it in
// tests/suite/durable/conformance/.

mod activity;
mod allowance;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod backfill;
mod chain;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod claims;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod columns;
mod directory;
mod dyn_store;
mod entry;
mod filter;
mod format;
mod index;
mod info;
mod memory;
mod notes;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod quota;
mod snapshot;
#[cfg(feature = "sqlite")]
mod sqlite;
mod summary;
mod transfer;

use std::time::{Duration, SystemTime};

use crate::protocol::{SessionId, SessionStatus};

pub use activity::{Activity, ActivityReport};
pub use allowance::Allowance;
pub(crate) use chain::ChainBudget;
pub(crate) use directory::{Directory, display_name};
pub(crate) use dyn_store::{DynStore, StoreFuture, read_all, read_state};
pub use filter::Filter;
pub use info::SessionInfo;
pub use memory::MemoryStore;
pub use notes::{Note, Notes};
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub(crate) use quota::QuotaLimit;
pub use quota::StoredQuota;
pub use snapshot::Snapshot;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;
pub use summary::{Failure, Summary};
pub(crate) use transfer::transfer;

pub use crate::{error::StoreError, journal::Entry};

/// The suffixes of the files that SQLite, the session store and the `haltable` command keep beside a
/// database.
#[doc(hidden)]
pub const SQLITE_SIDECAR_SUFFIXES: [&str; 5] = ["-journal", "-owners", "-shm", "-undo", "-wal"];

/// Stores sessions. Each session has an append-only journal and a [`SessionInfo`].
///
/// A session has one writer at a time. The writer [claims](Self::claim) the session and gets an
/// *epoch*, which it passes to each write, so that the store can refuse a writer that has been
/// replaced.
///
/// Once a method has returned, what it wrote must survive a crash, and every process must see it.
/// Methods are called concurrently, and each write is atomic, even if its future is dropped. Names
/// and users are compared byte for byte, and a limit or a position can be as high as its type allows.
///
/// [`StoreSuite`](crate::testing::StoreSuite) checks all of this.
pub trait Store: Send + Sync + 'static {
    /// Makes the caller the session's only writer, and returns an epoch that is higher than any
    /// before it. A session that does not exist is created, idle and with no entries.
    ///
    /// Fails with [`StoreError::Busy`] while an earlier writer is alive and has not released the
    /// session, even if that writer uses this very store. A claim ends with its process.
    fn claim(&self, session: SessionId) -> impl Future<Output = Result<u64, StoreError>> + Send;

    /// Lets another writer claim the session. Does nothing unless the session exists and `epoch` is
    /// the latest.
    fn release(
        &self,
        session: SessionId,
        epoch: u64,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Appends the entries, of which there may be none, and sets the session's status and the time
    /// at which it was [updated](SessionInfo::updated), as one atomic write.
    ///
    /// Fails with [`StoreError::Fenced`] unless the session exists, `epoch` is the latest, and
    /// `position` is the number of entries so far.
    fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Reads `limit` entries from `position` on. Returns fewer only at the end of the journal. A
    /// session that does not exist has none.
    ///
    /// Each entry must be [equal](Entry::to_json) to the one that was appended.
    fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Entry>, StoreError>> + Send;

    /// Sets a session's name, user, agent and metadata, and creates the session if necessary. This
    /// needs no claim. The time at which the session was [updated](SessionInfo::updated) becomes the
    /// present, and the other fields of `info` are ignored.
    ///
    /// Fails with [`StoreError::NameTaken`], and changes nothing, if another session has that name.
    fn save(&self, info: &SessionInfo) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Finds a session by `key`, which is its name or its id as text. A key can be any text.
    fn find(
        &self,
        key: &str,
    ) -> impl Future<Output = Result<Option<SessionInfo>, StoreError>> + Send;

    /// Lists at most `limit` sessions that match the filter, in descending order of
    /// `(updated, id)`.
    fn list(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<SessionInfo>, StoreError>> + Send;

    /// Counts the sessions that match the filter.
    fn count(&self, filter: &Filter) -> impl Future<Output = Result<usize, StoreError>> + Send;

    /// Deletes a session with its entries and its claim, so that its name and its id can be used
    /// again. Succeeds if there is no such session.
    ///
    /// Fails with [`StoreError::Fenced`] unless `epoch` is the latest.
    fn delete(
        &self,
        session: SessionId,
        epoch: u64,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Like [`list`](Self::list), but lists only the sessions whose last run failed or reached a
    /// limit.
    ///
    /// By default this goes through the sessions that match the filter, and reads the journal of
    /// each that has no [summary](SessionInfo::summary).
    fn list_failed(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<SessionInfo>, StoreError>> + Send {
        index::scan_for_failed(self, filter, limit)
    }

    /// Like [`list_failed`](Self::list_failed), but for the sessions that may have a background
    /// call running.
    fn list_in_background(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<SessionInfo>, StoreError>> + Send {
        index::scan_for_background(self, filter, limit)
    }

    /// Reports what was appended to the sessions that had an [agent](SessionInfo::agent) at the
    /// time, from the hour of `since` on. With a `user`, only that user's sessions count.
    /// [`Activity::of`] says what one append adds. A delete takes nothing away.
    ///
    /// By default this fails with [`StoreError::Unusable`].
    fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> impl Future<Output = Result<ActivityReport, StoreError>> + Send {
        let _ = (user, since);
        let reason = "it counts no activity; implement `Store::activity`";
        std::future::ready(Err(StoreError::Unusable(reason.into())))
    }

    /// Lists at most `limit` sessions that have a [wake-up](SessionInfo::wakes), in ascending order
    /// of `(wakes, id)`. If `after` is given, the list starts after that pair. Each session
    /// in the list has its `wakes` set.
    ///
    /// By default this reads the journals of all sessions. A store with many sessions should keep
    /// an index, which [`append`](Self::append) updates from [`Entry::wakes`].
    fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<SessionInfo>, StoreError>> + Send {
        index::scan_for_wakeups(self, after, limit)
    }

    /// Adds to the count of a [`StoredQuota`] as [`Allowance::plus`] does, and returns the result.
    /// An unknown name has the default count. `now` is the time by the runtime's
    /// [`Clock`](crate::Clock), which the store must use in place of its own.
    ///
    /// By default the count is the metadata of a session with this name, which is read and then
    /// written. If quotas that are not clones share a name, implement this as one atomic write.
    fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> impl Future<Output = Result<Allowance, StoreError>> + Send {
        allowance::add_in_session(self, name, amount, period, now)
    }

    /// Stores one of a user's [notes](Notes), in place of any that has its name. `user` is empty for
    /// sessions that have no user.
    ///
    /// By default this fails, as the other methods for notes do.
    fn write_note(
        &self,
        user: &str,
        note: &Note,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        let _ = (user, note);
        notes::unsupported()
    }

    /// Returns a user's note with this name.
    fn read_note(
        &self,
        user: &str,
        name: &str,
    ) -> impl Future<Output = Result<Option<Note>, StoreError>> + Send {
        let _ = (user, name);
        notes::unsupported()
    }

    /// Deletes a user's note with this name, and returns whether there was one.
    fn delete_note(
        &self,
        user: &str,
        name: &str,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send {
        let _ = (user, name);
        notes::unsupported()
    }

    /// Returns at most `limit` of a user's notes whose name or text has any of the `words`, the
    /// best match first. Without words it returns the notes that were written last.
    ///
    /// Each word is in lower case, and has only letters and digits. It matches in any case.
    fn search_notes(
        &self,
        user: &str,
        words: &[String],
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Note>, StoreError>> + Send {
        let _ = (user, words, limit);
        notes::unsupported()
    }

    /// Counts a user's notes.
    fn count_notes(&self, user: &str) -> impl Future<Output = Result<usize, StoreError>> + Send {
        let _ = user;
        notes::unsupported()
    }
}
