//! The store that keeps sessions in one SQLite file. See docs/store-format.md for its tables.

mod activity;
mod file;
mod notes;
mod owner;
mod queries;
mod read_only;
mod rows;
mod schema;
mod worker;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    ActivityReport, Allowance, Note, Store, activity::hour_of, claims::ClaimTable, columns,
    filter::Filter, format::VERSION, index, info::SessionInfo,
};
use crate::{
    error::StoreError,
    journal::Entry,
    protocol::{SessionId, SessionStatus},
};
use owner::Owner;
use queries::Batch;
use read_only::ReadOnlyFile;
use rows::{Condition, InfoRow};
use schema::BoxError;
use worker::Worker;

/// A store in one SQLite file, which several processes on a machine can share. Clones are handles
/// to the same store.
///
/// Each write is on disk before it is acknowledged, and the writes of many sessions share one
/// commit. The file must be on a local file system. While the store is open, nothing else in the
/// process may open its files, even to read them, because closing them would drop SQLite's locks.
///
/// ```no_run
/// let runtime = haltable::Runtime::with_store(haltable::store::SqliteStore::open("sessions.db")?);
/// # Ok::<(), haltable::store::StoreError>(())
/// ```
#[derive(Clone)]
pub struct SqliteStore {
    inner: Arc<Shared>,
}

struct Shared {
    path: PathBuf,
    /// The folder of the owners' lock files.
    owners: Arc<Path>,
    /// The format's version, which can be an earlier one if the store was opened read-only.
    version: u32,
    /// Reads have their own thread, so that they never wait for a write to reach the disk.
    reader: Worker,
    /// This is `None` in a store that was opened read-only.
    writer: Option<Writer>,
}

/// The parts that only a writable store has.
struct Writer {
    worker: Worker,
    owner: Arc<Owner>,
    claims: ClaimTable,
}

impl SqliteStore {
    /// Opens the file, or creates it and its folders so that only the current user can read them.
    /// This blocks briefly.
    ///
    /// A store from an earlier release is migrated. A file that is not a store, or that a newer
    /// release wrote, is refused and left untouched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        Self::try_open(path).map_err(|error| unusable(path, error))
    }

    /// Opens a store without migrating it, and without creating or changing any file. Returns
    /// `None` for an empty file.
    ///
    /// This is for the `haltable` command. The process must not also open the store for writing,
    /// because SQLite shares a file's locks and its log's index among all of a process's
    /// connections.
    #[doc(hidden)]
    pub fn open_read_only(path: &Path) -> Result<Option<Self>, StoreError> {
        Self::try_open_read_only(path).map_err(|error| unusable(path, error))
    }

    fn try_open(path: &Path) -> Result<Self, BoxError> {
        let (path, db) = file::open(path)?;
        let reader = Worker::reader(file::connect(&path)?)?;
        let owners = file::sidecar(&path, "-owners");
        let writer = Writer {
            worker: Worker::writer(db, file::sidecar(&path, "-wal"))?,
            owner: Arc::new(Owner::new(owners.clone())?),
            claims: ClaimTable::default(),
        };
        let (owners, writer) = (owners.into(), Some(writer));
        Ok(Self { inner: Arc::new(Shared { path, owners, version: VERSION, reader, writer }) })
    }

    fn try_open_read_only(path: &Path) -> Result<Option<Self>, BoxError> {
        let path = file::check_header(path)?;
        let mut file = ReadOnlyFile::new(path.clone());
        let version = file.read(schema::version)??;
        if version == 0 {
            return Ok(None);
        }

        let reader = Worker::read_only(file)?;
        let owners = file::sidecar(&path, "-owners").into();
        Ok(Some(Self { inner: Arc::new(Shared { path, owners, version, reader, writer: None }) }))
    }

    fn writer(&self) -> Result<&Writer, StoreError> {
        self.inner.writer.as_ref().ok_or_else(columns::read_only_error)
    }

    async fn list_where(
        &self,
        condition: Condition,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        let owners = self.inner.owners.clone();
        self.inner.reader.run(move |db| queries::list(db, &owners, &condition, limit)).await
    }
}

fn unusable(path: &Path, error: BoxError) -> StoreError {
    StoreError::Unusable(format!("{} cannot be opened: {error}", path.display()))
}

impl Store for SqliteStore {
    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        let writer = self.writer()?;
        let reservation = writer.claims.reserve(session)?;

        let id = session.to_string();
        let owner = writer.owner.clone();
        let epoch = writer.worker.run(move |db| queries::claim(db, &id, &owner)).await??;
        reservation.confirm(epoch);
        Ok(epoch)
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        let writer = self.writer()?;
        let id = session.to_string();
        let result = writer.worker.run(move |db| queries::release(db, &id, epoch)).await;
        // Even if the write failed, this store must be able to claim the session again.
        writer.claims.release(session, epoch);
        result
    }

    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        let id = session.to_string();
        let batch = Batch::new(entries, status)?;
        self.writer()?
            .worker
            .run(move |db| queries::append(db, &id, epoch, position, &batch))
            .await?
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let id = session.to_string();
        self.inner.reader.run(move |db| queries::read(db, &id, position, limit)).await?
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        let info = info.clone();
        self.writer()?.worker.run(move |db| queries::save(db, &info)).await?
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        let (owners, key) = (self.inner.owners.clone(), key.to_owned());
        match self.inner.reader.run(move |db| queries::find(db, &owners, &key)).await? {
            None => Ok(None),
            Some(InfoRow::Intact(info)) => Ok(Some(info)),
            Some(InfoRow::DamagedMetadata(_) | InfoRow::DamagedId) => {
                Err(StoreError::Damaged("its id or metadata cannot be read".into()))
            }
        }
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.list_where(Condition::new(filter), limit).await
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        let condition = Condition::new(filter);
        self.inner.reader.run(move |db| queries::count(db, &condition)).await
    }

    async fn list_failed(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        if self.inner.version < 2 {
            return index::scan_for_failed(self, filter, limit).await;
        }
        self.list_where(Condition::new(filter).with_column("failure"), limit).await
    }

    async fn list_in_background(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        if self.inner.version < 2 {
            return index::scan_for_background(self, filter, limit).await;
        }
        self.list_where(Condition::new(filter).with_column("background"), limit).await
    }

    async fn activity(
        &self,
        user: Option<&str>,
        since: SystemTime,
    ) -> Result<ActivityReport, StoreError> {
        let (user, first_hour) = (user.map(String::from), hour_of(since));
        self.inner.reader.run(move |db| activity::report(db, user.as_deref(), first_hour)).await
    }

    async fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, StoreError> {
        self.list_where(Condition::wakeups(after), limit).await
    }

    async fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Result<Allowance, StoreError> {
        let name = name.to_owned();
        let worker = &self.writer()?.worker;
        worker.run(move |db| queries::add_to_allowance(db, &name, amount, period, now)).await
    }

    async fn delete(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        let writer = self.writer()?;
        let id = session.to_string();
        let result = writer.worker.run(move |db| queries::delete(db, &id, epoch)).await?;
        writer.claims.release(session, epoch);
        result
    }

    async fn write_note(&self, user: &str, note: &Note) -> Result<(), StoreError> {
        let (user, note) = (user.to_owned(), note.clone());
        self.writer()?.worker.run(move |db| notes::write(db, &user, &note)).await
    }

    async fn read_note(&self, user: &str, name: &str) -> Result<Option<Note>, StoreError> {
        let (user, name) = (user.to_owned(), name.to_owned());
        self.inner.reader.run(move |db| notes::read(db, &user, &name)).await
    }

    async fn delete_note(&self, user: &str, name: &str) -> Result<bool, StoreError> {
        let (user, name) = (user.to_owned(), name.to_owned());
        self.writer()?.worker.run(move |db| notes::delete(db, &user, &name)).await
    }

    async fn search_notes(
        &self,
        user: &str,
        words: &[String],
        limit: usize,
    ) -> Result<Vec<Note>, StoreError> {
        let (user, words) = (user.to_owned(), words.to_vec());
        self.inner.reader.run(move |db| notes::search(db, &user, &words, limit)).await
    }

    async fn count_notes(&self, user: &str) -> Result<usize, StoreError> {
        let user = user.to_owned();
        self.inner.reader.run(move |db| notes::count(db, &user)).await
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.inner.path).finish()
    }
}
