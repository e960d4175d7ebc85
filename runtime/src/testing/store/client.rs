//! Opens the store under test, and calls it from a rule's thread.

use std::{
    panic::resume_unwind,
    sync::{Arc, Barrier, OnceLock, mpsc::Sender},
    thread,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::answer::{Answer, Checked, Stop};
use crate::{
    protocol::{SessionId, SessionStatus},
    store::{ActivityReport, Allowance, DynStore, Entry, Filter, Note, SessionInfo, StoreFuture},
    text::truncate::truncate_for_message,
};

/// How many threads make a call at the same time.
pub(super) const RACERS: usize = 6;

type Open = dyn Fn(&Handle, &str) -> Arc<dyn DynStore> + Send + Sync;

/// The user's way to open a store.
#[derive(Clone)]
pub(super) struct Opener {
    pub open: Arc<Open>,
    pub is_persistent: bool,
}

/// What a rule's thread tells the suite.
pub(super) enum Progress {
    Calling(String),
    /// The error is the message of a panic.
    Done(Result<Checked, String>),
}

/// The data that one rule works on, which is empty at first.
pub(super) struct Storage {
    pub timeout: Duration,
    opener: Opener,
    name: String,
    /// The store, if it cannot be opened a second time.
    only_store: OnceLock<Arc<dyn DynStore>>,
    tokio: Handle,
    progress: Sender<Progress>,
}

/// A store with blocking methods, which describe each call for the report.
pub(super) struct Client<'a> {
    store: Arc<dyn DynStore>,
    storage: &'a Storage,
}

/// A session that a rule has claimed.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    pub id: SessionId,
    pub epoch: u64,
    /// Where the next entry goes.
    pub position: u64,
}

impl Storage {
    pub fn new(
        opener: Opener,
        tokio: Handle,
        timeout: Duration,
        progress: Sender<Progress>,
    ) -> Self {
        let name = format!("haltable_{}", Uuid::now_v7().simple());
        Self { timeout, opener, name, only_store: OnceLock::new(), tokio, progress }
    }

    /// Opens the store once more if it is persistent, and otherwise shares the only one.
    pub fn open(&self) -> Client<'_> {
        self.announce("opening the store");
        let open = || (self.opener.open)(&self.tokio, &self.name);
        let store = if self.opener.is_persistent {
            open()
        } else {
            self.only_store.get_or_init(open).clone()
        };
        Client { store, storage: self }
    }

    pub fn open_twice(&self) -> [Client<'_>; 2] {
        [self.open(), self.open()]
    }

    pub fn require_persistence(&self) -> Checked {
        let reason = "it needs a store that can be opened again; use `StoreSuite::persistent`";
        if self.opener.is_persistent { Ok(()) } else { Err(Stop::Skipped(reason)) }
    }

    fn announce(&self, call: &str) {
        let _ = self.progress.send(Progress::Calling(call.into()));
    }
}

/// Runs `work` on several threads at once. Each gets one of the stores, and its own number.
pub(super) fn race<T: Send>(
    stores: &[Client<'_>],
    work: impl Fn(&Client<'_>, usize) -> T + Sync,
) -> Vec<T> {
    let start = Barrier::new(RACERS);
    let run = &|number: usize| {
        start.wait();
        work(&stores[number % stores.len()], number)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..RACERS).map(|number| scope.spawn(move || run(number))).collect();
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// The methods of [`Store`](crate::store::Store).
impl Client<'_> {
    fn call<T>(&self, call: String, work: StoreFuture<'_, T>) -> Answer<T> {
        self.storage.announce(&call);
        Answer { call, result: self.storage.tokio.block_on(work) }
    }

    pub fn claim(&self, id: SessionId) -> Answer<u64> {
        self.call("claim(session)".into(), self.store.claim(id))
    }

    pub fn release(&self, Writer { id, epoch, .. }: Writer) -> Answer<()> {
        self.call(format!("release(session, {epoch})"), self.store.release(id, epoch))
    }

    pub fn append(&self, writer: Writer, entries: &[Entry], status: SessionStatus) -> Answer<()> {
        let (Writer { id, epoch, position }, count) = (writer, entries.len());
        let call = format!("append(session, {epoch}, {position}, {count} entries, {status:?})");
        self.call(call, self.store.append(id, epoch, position, entries, status))
    }

    pub fn read(&self, id: SessionId, position: u64, limit: usize) -> Answer<Vec<Entry>> {
        self.call(
            format!("read(session, {position}, {limit})"),
            self.store.read(id, position, limit),
        )
    }

    pub fn save(&self, info: &SessionInfo) -> Answer<()> {
        let name = info.name.as_deref().map(truncate_for_message);
        self.call(format!("save(a session with the name {name:?})"), self.store.save(info))
    }

    pub fn find(&self, key: &str) -> Answer<Option<SessionInfo>> {
        self.call(format!("find({:?})", truncate_for_message(key)), self.store.find(key))
    }

    pub fn list(&self, filter: &Filter, limit: usize) -> Answer<Vec<SessionInfo>> {
        self.call(format!("list({filter:?}, {limit})"), self.store.list(filter, limit))
    }

    pub fn count(&self, filter: &Filter) -> Answer<usize> {
        self.call(format!("count({filter:?})"), self.store.count(filter))
    }

    pub fn delete(&self, Writer { id, epoch, .. }: Writer) -> Answer<()> {
        self.call(format!("delete(session, {epoch})"), self.store.delete(id, epoch))
    }

    pub fn list_failed(&self, filter: &Filter, limit: usize) -> Answer<Vec<SessionInfo>> {
        self.call(
            format!("list_failed({filter:?}, {limit})"),
            self.store.list_failed(filter, limit),
        )
    }

    pub fn list_in_background(&self, filter: &Filter, limit: usize) -> Answer<Vec<SessionInfo>> {
        let call = format!("list_in_background({filter:?}, {limit})");
        self.call(call, self.store.list_in_background(filter, limit))
    }

    pub fn activity(&self, user: Option<&str>, since: SystemTime) -> Answer<ActivityReport> {
        self.call(format!("activity({user:?}, {since:?})"), self.store.activity(user, since))
    }

    pub fn list_wakeups(
        &self,
        after: Option<(SystemTime, SessionId)>,
        limit: usize,
    ) -> Answer<Vec<SessionInfo>> {
        self.call(
            format!("list_wakeups({after:?}, {limit})"),
            self.store.list_wakeups(after, limit),
        )
    }

    pub fn add_to_allowance(
        &self,
        name: &str,
        amount: i64,
        period: Duration,
        now: SystemTime,
    ) -> Answer<Allowance> {
        let call = format!("add_to_allowance({name:?}, {amount}, {period:?}, {now:?})");
        self.call(call, self.store.add_to_allowance(name, amount, period, now))
    }

    pub fn write_note(&self, user: &str, note: &Note) -> Answer<()> {
        let call = format!("write_note({user:?}, a note with the name {:?})", note.name);
        self.call(call, self.store.write_note(user, note))
    }

    pub fn read_note(&self, user: &str, name: &str) -> Answer<Option<Note>> {
        self.call(format!("read_note({user:?}, {name:?})"), self.store.read_note(user, name))
    }

    pub fn delete_note(&self, user: &str, name: &str) -> Answer<bool> {
        self.call(format!("delete_note({user:?}, {name:?})"), self.store.delete_note(user, name))
    }

    pub fn search_notes(&self, user: &str, words: &[&str], limit: usize) -> Answer<Vec<Note>> {
        let words: Vec<_> = words.iter().copied().map(String::from).collect();
        let call = format!("search_notes({user:?}, {words:?}, {limit})");
        self.call(call, self.store.search_notes(user, &words, limit))
    }

    pub fn count_notes(&self, user: &str) -> Answer<usize> {
        self.call(format!("count_notes({user:?})"), self.store.count_notes(user))
    }
}

/// Steps that many rules take.
impl Client<'_> {
    /// Claims a session whose journal is empty.
    pub fn writer(&self, id: SessionId) -> Checked<Writer> {
        Ok(Writer { id, epoch: self.claim(id).ok()?, position: 0 })
    }

    /// Saves a session, and claims it.
    pub fn create(&self, info: &SessionInfo) -> Checked<Writer> {
        self.save(info).ok()?;
        self.writer(info.id)
    }

    /// Appends entries with the status `Idle`, and moves the writer past them.
    pub fn extend(&self, writer: &mut Writer, entries: &[Entry]) -> Checked {
        self.append(*writer, entries, SessionStatus::Idle).ok()?;
        writer.position += entries.len() as u64;
        Ok(())
    }

    /// Starts an append, and drops it if it is not over at once.
    pub fn abandon_append(&self, Writer { id, epoch, position }: Writer, entries: &[Entry]) {
        let append = self.store.append(id, epoch, position, entries, SessionStatus::Running);
        let start = async { Ok(append.now_or_never()) };
        let _ = self.call("an append that is dropped".into(), Box::pin(start));
    }

    pub fn journal(&self, id: SessionId) -> Answer<Vec<Entry>> {
        self.read(id, 0, usize::MAX)
    }

    /// Finds a session that must exist.
    pub fn info(&self, id: SessionId) -> Checked<Answer<SessionInfo>> {
        self.find(&id.to_string()).found()
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.storage.announce("dropping the store");
        }
    }
}
