//! The checkpoints as a session and its calls use them. The work runs on a thread, one piece at a time.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use tokio::{runtime::Handle, sync::Mutex};
use tokio_util::sync::CancellationToken;

use super::{
    folder::{CheckpointFolder, RootPaths},
    history::RunHistory,
    log::OpenCall,
    net::changes_of_call,
    node::RawPath,
    scan::ScanError,
    tracker::Tracker,
    undo::{UndoError, undo},
    waits::Waits,
};
use crate::{
    error::Error,
    process::EndNote,
    protocol::{CallChanges, CallId, SessionId, Undo, Undone},
    store::DynStore,
};

/// The checkpoints of one session. Only the session's writer may use them.
pub(crate) struct SessionCheckpoints {
    session: SessionId,
    store: Arc<dyn DynStore>,
    roots: Arc<Mutex<Roots>>,
    /// How many of the session's own runs have ended in this process.
    runs_ended: AtomicU64,
    waits: Arc<Waits>,
    has_warned_of_size: AtomicBool,
}

/// The roots whose checkpoints are in memory.
struct Roots {
    folder: Arc<CheckpointFolder>,
    session: SessionId,
    /// The session's user. It is looked up again while there are no trackers.
    user: Option<String>,
    trackers: Vec<Tracker>,
    waits: Arc<Waits>,
}

impl Roots {
    /// Returns the tracker of a root, and opens it if it is not in memory.
    fn tracker(&mut self, paths: RootPaths) -> io::Result<&mut Tracker> {
        self.forget_removed();
        let known = self.trackers.iter().position(|tracker| tracker.paths.own == paths.own);
        let position = known.unwrap_or(self.trackers.len());
        if known.is_none() {
            self.trackers.push(Tracker::open(paths, self.session, self.waits.clone())?);
        }
        Ok(&mut self.trackers[position])
    }

    /// Returns the tracker of the root with this canonical path.
    fn tracker_of(&mut self, root: &Path) -> io::Result<&mut Tracker> {
        if self.trackers.is_empty()
            && let Err(error) = self.folder.remove_expired()
        {
            tracing::warn!(%error, "expired checkpoints cannot be removed");
        }
        let tracker = self.tracker(self.folder.root(self.session, self.user.as_deref(), root))?;
        tracker.set_root(root)?;
        Ok(tracker)
    }

    /// Drops the trackers whose folder somebody has removed, so that they start anew.
    fn forget_removed(&mut self) {
        self.trackers.retain(|tracker| tracker.paths.log().exists());
    }

    fn open_all(&mut self) -> io::Result<&mut [Tracker]> {
        self.forget_removed();
        for paths in self.folder.roots(self.session, self.user.as_deref())? {
            self.tracker(paths)?;
        }
        Ok(&mut self.trackers)
    }
}

impl SessionCheckpoints {
    pub fn new(
        folder: Arc<CheckpointFolder>,
        session: SessionId,
        store: Arc<dyn DynStore>,
    ) -> Arc<Self> {
        let waits = Arc::<Waits>::default();
        let roots =
            Roots { folder, session, user: None, trackers: Vec::new(), waits: waits.clone() };
        Arc::new(Self {
            session,
            store,
            roots: Arc::new(Mutex::new(roots)),
            runs_ended: AtomicU64::new(0),
            waits,
            has_warned_of_size: AtomicBool::new(false),
        })
    }

    pub fn on_run_ended(&self) {
        self.runs_ended.fetch_add(1, Ordering::Relaxed);
        self.waits.start();
    }

    /// Notes that the session is waiting for a prompt, an approval or an answer.
    pub fn on_waiting(&self) {
        self.waits.start();
    }

    pub fn on_working(&self) {
        self.waits.end();
    }

    /// Returns what each of these calls had changed when a crash cut it off, as far as that is known.
    pub async fn recover(&self, calls: Vec<CallId>) -> Option<Arc<HashMap<CallId, CallChanges>>> {
        if calls.is_empty() {
            return None;
        }
        let recovered = self.with_roots(move |roots| {
            let trackers = &*roots.open_all()?;
            let changes_of = |call: CallId| {
                let mut timelines = trackers.iter().map(Tracker::timeline);
                Some((call, timelines.find_map(|timeline| changes_of_call(timeline, call.uuid()))?))
            };
            Ok(Arc::new(calls.into_iter().filter_map(changes_of).collect()))
        });
        let warn = |error: &io::Error| tracing::warn!(%error, "checkpoints cannot be recovered");
        recovered.await.inspect_err(warn).ok()
    }

    /// Restores the files. No call may be running, and the store must have the whole journal.
    pub async fn undo(&self, request: Undo) -> Result<Undone, Error> {
        let history = RunHistory::read(&*self.store, self.session).await?;
        let work = move |roots: &mut Roots| undo(roots.open_all()?, &history, request);
        Ok(self.with_roots::<_, UndoError>(work).await?)
    }

    /// Waits for the work in progress, and frees the memory. Another process may write next.
    pub async fn unload(&self) {
        for mut tracker in self.roots.lock().await.trackers.drain(..) {
            // A call that is still open was cancelled while its checkpoint was being taken.
            tracker.close_all();
        }
    }

    /// Removes the checkpoints of a session that no store keeps.
    pub async fn discard(&self) {
        let removed = self.with_roots(|roots| {
            roots.trackers.clear();
            roots.folder.remove_session(roots.session, roots.user.as_deref())
        });
        if let Err(error) = removed.await {
            tracing::warn!(%error, "a session's checkpoints cannot be removed");
        }
    }

    async fn with_roots<T, E>(
        &self,
        work: impl FnOnce(&mut Roots) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<io::Error> + Send + 'static,
    {
        let mut roots = self.roots.clone().lock_owned().await;
        if roots.trackers.is_empty() {
            let info = self.store.find(&self.session.to_string()).await;
            roots.user = info.map_err(io::Error::other)?.and_then(|info| info.user);
        }
        let thread = tokio::task::spawn_blocking(move || work(&mut roots));
        thread.await.map_err(io::Error::other)?
    }
}

/// The way from a call, and from the calls that it makes, to their session's checkpoints.
#[derive(Clone)]
pub(crate) struct CallCheckpoints {
    pub session: Arc<SessionCheckpoints>,
    pub is_background: bool,
    /// Shows the user a warning.
    pub warn: Arc<dyn Fn(String) + Send + Sync>,
}

impl CallCheckpoints {
    /// Takes a checkpoint of `root` that also covers the `named` paths, which are absolute. After a
    /// failure, which is reported, the call runs without one. A cancel ends the wait at once.
    pub async fn begin(
        &self,
        call: CallId,
        root: PathBuf,
        named: Vec<PathBuf>,
        cancel: &CancellationToken,
    ) -> Option<Checkpoint> {
        let runs_ended = self.session.runs_ended.load(Ordering::Relaxed);
        let open = OpenCall {
            id: call.uuid(),
            is_background: self.is_background,
            has_company: false,
            runs_ended,
        };
        let link = self.clone();
        let token = cancel.clone();
        let given_root = root.clone();

        let work = self.session.with_roots(move |roots| {
            let root = given_root.canonicalize()?;
            let inside = named.iter().filter_map(|path| path.strip_prefix(&root).ok());
            let named = inside.map(RawPath::from).filter(|path| !path.0.is_empty()).collect();
            let note = EndNote(roots.tracker_of(&root)?.begin(open, named, &token)?);
            Ok(Checkpoint { link, call, root, note, is_open: true })
        });
        let checkpoint = cancel.run_until_cancelled(work).await?;
        checkpoint.inspect_err(|error| self.report(&root, error)).ok()
    }

    fn report(&self, root: &Path, error: &ScanError) {
        let root = RawPath::from(root).to_text();
        let message = match error {
            ScanError::Cancelled => return,
            ScanError::TooLarge
                if self.session.has_warned_of_size.swap(true, Ordering::Relaxed) =>
            {
                return;
            }
            ScanError::TooLarge => format!(
                "Undo is off for {root}, because {error}. Add the large folders to .gitignore, or choose a smaller root."
            ),
            ScanError::Io(_) => format!(
                "What this call changes in {root} cannot be undone, because its checkpoint failed: {error}. Check the root, and the free space and the permissions of the checkpoints' folder."
            ),
        };
        (self.warn)(message);
    }
}

/// The checkpoint of a call that has yet to end.
pub(crate) struct Checkpoint {
    link: CallCheckpoints,
    call: CallId,
    root: PathBuf,
    pub note: EndNote,
    is_open: bool,
}

impl Checkpoint {
    /// Returns what has changed since the checkpoint. The call's work must be over.
    pub async fn compare(mut self: Box<Self>) -> Option<CallChanges> {
        self.is_open = false;
        let session = &self.link.session;
        let runs_ended = session.runs_ended.load(Ordering::Relaxed);
        let call = self.call.uuid();
        let root = self.root.clone();

        let changes = session.with_roots(move |roots| {
            let tracker = roots.tracker_of(&root)?;
            tracker.end(call, runs_ended)?;
            Ok(changes_of_call(tracker.timeline(), call))
        });
        changes.await.inspect_err(|error| self.link.report(&self.root, error)).ok()?
    }
}

/// Closes the checkpoint of a call that was cancelled before it could start.
impl Drop for Checkpoint {
    fn drop(&mut self) {
        let Some(runtime) = Handle::try_current().ok().filter(|_| self.is_open) else { return };
        let roots = self.link.session.roots.clone();
        let call = self.call.uuid();
        let root = self.root.clone();
        runtime.spawn_blocking(move || {
            let mut roots = roots.blocking_lock();
            let mut trackers = roots.trackers.iter_mut();
            if let Some(tracker) = trackers.find(|each| each.timeline().root.as_path() == root) {
                tracker.close(call);
            }
        });
    }
}
