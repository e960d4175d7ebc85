//! Follows one root for one session, and puts each change down to the calls that were open.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    copies::{Copies, create_private_folder, private_file},
    coverage::{Coverage, Matchers},
    crash,
    folder::RootPaths,
    log::{Log, OpenCall, Record, Step, Timeline},
    node::{Author, Change, FileTime, Node, RawPath},
    presence::Presence,
    scan::{Purpose, Scan, ScanError, Updates},
};
use crate::protocol::SessionId;

pub(super) struct Tracker {
    pub paths: RootPaths,
    pub session: SessionId,
    pub copies: Copies,
    log: Log,
    matchers: Matchers,
    presence: Presence,
    /// The calls that are open. The log has more if it could not take the end of one.
    open: Vec<OpenCall>,
    /// Another session has worked in the root since the last scan.
    has_company: bool,
    /// How many runs had ended when the rules were last read.
    rules_read_at: Option<u64>,
    /// How many runs had ended when the root was found too large. The next run looks again.
    too_large_at: Option<u64>,
    /// Keeps the folder from being removed as expired.
    _lock: File,
}

impl Tracker {
    /// Opens the checkpoints of a root, and completes those of the calls that a crash has cut off.
    pub fn open(paths: RootPaths, session: SessionId) -> io::Result<Self> {
        create_private_folder(&paths.notes())?;
        let lock = File::open(&paths.own)?;
        let _ = lock.lock_shared();
        create_private_folder(paths.presence.parent().unwrap_or(&paths.top))?;

        let mut tracker = Self {
            session,
            copies: Copies::open(paths.copies(), paths.shared.clone())?,
            log: Log::open(paths.log())?,
            matchers: Matchers::default(),
            presence: Presence::open(&paths.presence, session)?,
            open: Vec::new(),
            has_company: false,
            rules_read_at: None,
            too_large_at: None,
            paths,
            _lock: lock,
        };
        if !tracker.timeline().open.is_empty() {
            tracker.recover()?;
        }
        Ok(tracker)
    }

    /// Starts the log, if it is empty.
    pub fn set_root(&mut self, root: &Path) -> io::Result<()> {
        if self.timeline().root.0.is_empty() {
            self.log.append(Record { root: Some(root.into()), ..Record::default() })?;
        }
        Ok(())
    }

    pub fn timeline(&self) -> &Timeline {
        &self.log.timeline
    }

    /// Takes the checkpoint for a call, which also covers the `named` paths. Returns the path of the
    /// call's end note once all is on the disk.
    pub fn begin(
        &mut self,
        call: OpenCall,
        named: Vec<RawPath>,
        cancel: &CancellationToken,
    ) -> Result<PathBuf, ScanError> {
        if self.too_large_at == Some(call.runs_ended) {
            return Err(ScanError::TooLarge);
        }
        if let Err(error) = self.prepare(call.runs_ended, named, cancel) {
            if matches!(error, ScanError::TooLarge) {
                self.too_large_at = Some(call.runs_ended);
            }
            return Err(error);
        }

        let note = self.paths.note(call.id);
        private_file().truncate(true).open(&note)?;
        self.copies.sync()?;
        self.presence.start_work();
        self.open.push(call);
        if let Err(error) = self.append(Record::default()).and_then(|()| self.log.sync()) {
            self.close(call.id);
            return Err(error.into());
        }
        Ok(note)
    }

    /// Records what has changed, now that a call's work is over.
    pub fn end(&mut self, call: Uuid, runs_ended: u64) -> Result<(), ScanError> {
        let compared = self.compare(runs_ended, &CancellationToken::new());
        self.close(call);
        compared
    }

    /// Forgets an open call. What it has changed since the last scan is not put down to it.
    pub fn close(&mut self, call: Uuid) {
        self.open.retain(|open| open.id != call);
        if self.open.is_empty() {
            self.presence.end_work();
        }
        // If the log cannot take this, its next record does, or else a recovery needs the note.
        if self.append(Record::default()).is_ok() {
            let _ = fs::remove_file(self.paths.note(call));
        }
    }

    /// Forgets all open calls.
    pub fn close_all(&mut self) {
        while let Some(open) = self.open.last() {
            self.close(open.id);
        }
    }

    /// Records what an undo has changed.
    pub fn add_undo(&mut self, undo: Uuid, changes: Vec<Change>) -> io::Result<()> {
        // A session that is at work in the root must not take the undo for its own doing.
        Presence::open(&self.paths.presence, self.session)?.sign()?;
        let step = Step { owner: undo, calls: Vec::new(), was_shared: false, changes };
        self.append(Record { steps: vec![step], ..Record::default() })?;
        self.log.sync()
    }

    /// Brings the index up to date, with the coverage that the next call needs.
    fn prepare(
        &mut self,
        runs_ended: u64,
        named: Vec<RawPath>,
        cancel: &CancellationToken,
    ) -> Result<(), ScanError> {
        if self.open.is_empty() {
            // The file may have been removed with another session.
            self.presence = Presence::open(&self.paths.presence, self.session)?;
            self.prune()?;
        } else {
            self.compare(runs_ended, cancel)?;
        }

        let (purpose, mut coverage) = if self.rules_read_at == Some(runs_ended) {
            (Purpose::Prepare, self.timeline().coverage.clone())
        } else {
            (Purpose::PrepareRun, Coverage::default())
        };
        coverage.named.extend(named);
        let is_up_to_date = !self.open.is_empty()
            && purpose == Purpose::Prepare
            && coverage == self.timeline().coverage;
        if is_up_to_date {
            return Ok(());
        }

        let (time, index) = self.scan(purpose, &mut coverage, cancel)?;
        self.matchers.retain(&coverage);
        let coverage = (coverage != self.timeline().coverage).then_some(coverage);
        self.append(Record { time: Some(time), coverage, index, ..Record::default() })?;
        self.rules_read_at = Some(runs_ended);
        self.has_company = false;
        Ok(())
    }

    fn prune(&mut self) -> io::Result<()> {
        if self.log.needs_pruning() {
            self.log.prune()?;
            self.copies.retain(&self.log.timeline.hashes())?;
        }
        Ok(())
    }

    /// Records a step for the open calls.
    fn compare(&mut self, runs_ended: u64, cancel: &CancellationToken) -> Result<(), ScanError> {
        // Between runs, people edit files. A call that has outlasted its run cannot vouch for that
        // time, unless a later call was open too.
        let recent = self.open.iter().rfind(|open| open.runs_ended == runs_ended).copied();
        let Some(owner) = recent.or(self.open.last().copied()) else { return Ok(()) };
        let author = if recent.is_some() { Author::Call } else { Author::Unknown };
        self.record_step(owner.id, author, None, cancel)
    }

    /// Records the last step of the calls that were open when the session's last process died.
    fn recover(&mut self) -> io::Result<()> {
        self.open = self.timeline().open.clone();
        let end = crash::end_of_work(self.open.iter().map(|open| self.paths.note(open.id)));
        let foreground = self.open.iter().rfind(|open| !open.is_background).copied();
        let author =
            if foreground.is_some() && end.is_some() { Author::Call } else { Author::Unknown };

        // A root that is gone may have been moved since. After an error, the calls stay open in the
        // log, so that a later attempt can succeed.
        if let Some(owner) = foreground.or(self.open.last().copied())
            && self.timeline().root.as_path().is_dir()
            && let Err(ScanError::Io(error)) =
                self.record_step(owner.id, author, end, &CancellationToken::new())
        {
            return Err(error);
        }
        self.close_all();
        Ok(())
    }

    /// Scans the root, and puts what has changed before `end` down to `author`.
    fn record_step(
        &mut self,
        owner: Uuid,
        author: Author,
        end: Option<FileTime>,
        cancel: &CancellationToken,
    ) -> Result<(), ScanError> {
        self.has_company |= self.presence.has_company();
        let mut coverage = self.timeline().coverage.clone();
        let (time, index) = self.scan(Purpose::Compare, &mut coverage, cancel)?;
        self.has_company |= self.presence.has_company();

        let was_shared = self.has_company;
        let author = if was_shared { Author::Unknown } else { author };
        let mut changes = changes_in(&index, self.timeline(), author);
        for change in &mut changes {
            if end.is_some_and(|end| crash::is_later(change, end, self.timeline(), &index)) {
                change.author = Author::Other;
            }
        }

        let calls = self.open.iter().map(|open| open.id).collect();
        let steps = vec![Step { owner, calls, was_shared, changes }];
        self.append(Record { time: Some(time), index, steps, ..Record::default() })?;
        self.has_company = false;
        Ok(())
    }

    /// Returns when the scan started, and what it has found.
    fn scan(
        &mut self,
        purpose: Purpose,
        coverage: &mut Coverage,
        cancel: &CancellationToken,
    ) -> Result<(FileTime, Updates), ScanError> {
        for text in coverage.rules.values() {
            self.matchers.compile(text);
        }
        let timeline = &self.log.timeline;
        let top = self.paths.top.canonicalize()?;
        let own_folder = top.strip_prefix(timeline.root.as_path()).ok().map(RawPath::from);
        let started = self.presence.sign()?;

        let matchers = &mut self.matchers;
        let scan = Scan { purpose, timeline, coverage, matchers, own_folder, started, cancel };
        Ok((started, scan.run(&mut self.copies)?))
    }

    fn append(&mut self, record: Record) -> io::Result<()> {
        self.log.append(Record { open: self.open.clone(), ..record })
    }
}

/// Returns the updates that are changes, and not only a new stamp or a new view of the same files.
fn changes_in(updates: &Updates, timeline: &Timeline, author: Author) -> Vec<Change> {
    let is_uncopied = |node: &Node| node.skip_reason().is_some();
    let was_hidden =
        |folder: &[u8]| timeline.index.get(folder).is_some_and(|old| is_uncopied(&old.node));

    let mut changes = Vec::new();
    for (path, new) in updates {
        let old = timeline.index.get(path);
        let before = old.map(|old| old.node.clone());
        let after = new.as_ref().map(|new| new.node.clone());
        let change = Change { path: path.clone(), before, after, author };

        let has_same_stamp = old.map(|old| old.stamp) == new.as_ref().map(|new| new.stamp);
        let is_same =
            change.before == change.after || (has_same_stamp && change.nodes().any(is_uncopied));
        if !is_same && !path.ancestors().any(was_hidden) {
            changes.push(change);
        }
    }
    changes
}
