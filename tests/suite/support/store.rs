//! Stores that are old or whose writes stall or fail, and stores as a crash would leave them.

use haltable::{
    Runtime, Session, SessionId, SessionStatus,
    store::{Entry, Filter, MemoryStore, SessionInfo, Store, StoreError},
};
use serde_json::{Value, json};
use tokio::sync::watch;

/// Implements methods of `Store` by passing each call on to the field `store`.
macro_rules! passed_on {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        async fn $name(&self, $($argument: $type),*) -> Result<$output, StoreError> {
            self.store.$name($($argument),*).await
        }
    )*};
}
pub(crate) use passed_on;

/// A store that does what the first release's documentation asked for, and no more.
#[derive(Clone, Default)]
pub struct FirstReleaseStore {
    store: MemoryStore,
}

fn without_later_fields(mut info: SessionInfo) -> SessionInfo {
    (info.agent, info.wakes, info.summary) = (None, None, None);
    info
}

impl Store for FirstReleaseStore {
    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        Ok(self.store.find(key).await?.map(without_later_fields))
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        Ok(self.store.list(filter, limit).await?.into_iter().map(without_later_fields).collect())
    }

    passed_on! {
        fn claim(id: SessionId) -> u64;
        fn release(id: SessionId, epoch: u64) -> ();
        fn append(id: SessionId, epoch: u64, at: u64, new: &[Entry], status: SessionStatus) -> ();
        fn read(id: SessionId, at: u64, limit: usize) -> Vec<Entry>;
        fn save(info: &SessionInfo) -> ();
        fn count(filter: &Filter) -> usize;
        fn delete(id: SessionId, epoch: u64) -> ();
    }
}

/// A store that awaits `gate` before each append, and fails if that does. Entries pass through
/// serde, as they would in a store on disk.
pub struct GatedStore<F> {
    pub memory: MemoryStore,
    pub gate: F,
}

impl<F, Fut> Store for GatedStore<F>
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), StoreError>> + Send,
{
    async fn append(
        &self,
        session: SessionId,
        epoch: u64,
        position: u64,
        entries: &[Entry],
        status: SessionStatus,
    ) -> Result<(), StoreError> {
        (self.gate)().await?;
        let entries: Vec<Entry> = serde_json::from_value(json!(entries)).unwrap();
        self.memory.append(session, epoch, position, &entries, status).await
    }

    async fn claim(&self, session: SessionId) -> Result<u64, StoreError> {
        self.memory.claim(session).await
    }

    async fn release(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        self.memory.release(session, epoch).await
    }

    async fn read(
        &self,
        session: SessionId,
        position: u64,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.memory.read(session, position, limit).await
    }

    async fn save(&self, info: &SessionInfo) -> Result<(), StoreError> {
        self.memory.save(info).await
    }

    async fn find(&self, key: &str) -> Result<Option<SessionInfo>, StoreError> {
        self.memory.find(key).await
    }

    async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<SessionInfo>, StoreError> {
        self.memory.list(filter, limit).await
    }

    async fn count(&self, filter: &Filter) -> Result<usize, StoreError> {
        self.memory.count(filter).await
    }

    async fn delete(&self, session: SessionId, epoch: u64) -> Result<(), StoreError> {
        self.memory.delete(session, epoch).await
    }
}

/// How the store of [`runtime_with_health`] treats writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Healthy,
    /// Writes wait until the health changes.
    Stuck,
    /// Writes fail, as on a full disk.
    Full,
}

/// A runtime on `store`, and a sender that makes its writes stall, fail or succeed.
pub fn runtime_with_health(store: &MemoryStore) -> (Runtime, watch::Sender<Health>) {
    let (health, watched) = watch::channel(Health::Healthy);
    let gate = move || {
        let mut watched = watched.clone();
        async move {
            match *watched.wait_for(|health| *health != Health::Stuck).await.unwrap() {
                Health::Full => Err(StoreError::failed("the disk is full")),
                _ => Ok(()),
            }
        }
    };
    (Runtime::with_store(GatedStore { memory: store.clone(), gate }), health)
}

/// A store with one session, whose process died after it wrote these entries.
pub async fn store_with_entries(id: SessionId, entries: &[Entry]) -> MemoryStore {
    let store = MemoryStore::default();
    let epoch = store.claim(id).await.unwrap();
    store.append(id, epoch, 0, entries, SessionStatus::Running).await.unwrap();
    store.release(id, epoch).await.unwrap();
    store
}

/// A copy of the session in a new store, as a crash at this moment would leave it.
pub async fn crash_snapshot(store: &MemoryStore, id: SessionId) -> MemoryStore {
    store_with_entries(id, &store.read(id, 0, usize::MAX).await.unwrap()).await
}

/// The session's events so far, as JSON. Its store must answer at once, because this does not wait.
pub async fn past_events(session: &Session) -> Vec<Value> {
    let mut events = session.subscribe_from(0);
    std::iter::from_fn(|| futures::FutureExt::now_or_never(events.next())?)
        .map(|event| json!(event))
        .collect()
}
