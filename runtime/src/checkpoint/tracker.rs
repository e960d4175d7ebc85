//! Follows one root for one session, and puts each change down to the calls that were open.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    copies::{Copies, create_private_folder, private_file},
    coverage::{Matchers, NamedPaths},
    crash,
    folder::RootPaths,
    log::{Log, OpenCall, Record, Step, Timeline},
    node::{Author, Change, FileTime, IndexEntry, Node, RawPath},
    presence::Presence,
    scan::{Purpose, Scan, ScanError, Scanned, Updates},
    waits::Waits,
};
use crate::protocol::SessionId;

/// How far the changes that a scan finds can be put down to the open calls.
#[derive(Clone, Copy)]
enum Certainty {
    /// All are the calls' own.
    Full,
    /// The session began to wait for a person at this time.
    UntilWait(FileTime),
    /// A crash had ended the calls' processes at this time.
    UntilCrash(FileTime),
    /// None is certain, and those after a crash at this time are somebody else's.
    None(Option<FileTime>),
}

pub(super) struct Tracker {
    pub paths: RootPaths,
    pub session: SessionId,
    pub copies: Copies,
    log: Log,
    matchers: Matchers,
    presence: Presence,
    waits: Arc<Waits>,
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
    pub fn open(paths: RootPaths, session: SessionId, waits: Arc<Waits>) -> io::Result<Self> {
        paths.create_top()?;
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
            waits,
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
        let begun = self.try_begin(call, named, cancel);
        match begun {
            Ok(_) | Err(ScanError::Cancelled) => return begun,
            Err(ScanError::TooLarge) => self.too_large_at = Some(call.runs_ended),
            Err(ScanError::Io(_)) => {}
        }
        self.note_missed(call.id);
        begun
    }

    fn try_begin(
        &mut self,
        call: OpenCall,
        named: Vec<RawPath>,
        cancel: &CancellationToken,
    ) -> Result<PathBuf, ScanError> {
        if self.too_large_at == Some(call.runs_ended) {
            return Err(ScanError::TooLarge);
        }
        self.prepare(call.runs_ended, named, cancel)?;

        let note = self.paths.note(call.id);
        private_file().truncate(true).open(&note)?;
        self.copies.sync()?;
        self.presence.start_work();
        self.has_company |= self.presence.has_company();
        // If this fails, so does the log.
        let _ = self.presence.sign();
        self.open.push(call);
        if let Err(error) = self.append(Record::default()).and_then(|()| self.log.sync()) {
            self.close(call.id);
            return Err(error.into());
        }
        Ok(note)
    }

    /// Records what has changed, now that a call's work is over.
    pub fn end(&mut self, call: Uuid, runs_ended: u64) -> Result<(), ScanError> {
        let compared = if self.open.iter().any(|open| open.id == call) {
            self.compare(runs_ended, &CancellationToken::new())
        } else {
            Err(io::Error::other("the checkpoint was removed during the call").into())
        };
        if compared.is_err() {
            self.note_missed(call);
        }
        self.close(call);
        compared
    }

    /// Records, if the log can take it, that nothing is known of what a call has changed.
    fn note_missed(&mut self, call: Uuid) {
        let steps = vec![self.step_without_calls(call, Vec::new())];
        let _ = self.append(Record { steps, ..Record::default() });
    }

    fn step_without_calls(&self, owner: Uuid, changes: Vec<Change>) -> Step {
        let run_began = self.timeline().run_began;
        Step { owner, calls: Vec::new(), run_began, was_shared: false, changes }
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
        // The undo has read the unread files that it has replaced.
        let read = changes.iter().filter_map(|change| {
            let old = self.timeline().index.get(&change.path)?;
            let node = change.before.clone().filter(|node| node.copy().is_some())?;
            let entry = IndexEntry { node, is_racy: true, ..old.clone() };
            matches!(old.node, Node::Unread { .. }).then(|| (change.path.clone(), Some(entry)))
        });
        let index = read.collect();
        let steps = vec![self.step_without_calls(undo, changes)];
        self.append(Record { index, steps, ..Record::default() })?;
        self.log.sync()
    }

    /// Brings the index up to date, with the coverage that the next call needs.
    fn prepare(
        &mut self,
        runs_ended: u64,
        named: Vec<RawPath>,
        cancel: &CancellationToken,
    ) -> Result<(), ScanError> {
        let is_new_run = self.rules_read_at != Some(runs_ended);
        if self.open.is_empty() {
            // The file may have been removed with another session.
            self.presence = Presence::open(&self.paths.presence, self.session)?;
        } else {
            self.compare(runs_ended, cancel)?;
        }
        if is_new_run {
            self.prune()?;
        }

        let timeline = self.timeline();
        let mut all_named = timeline.named.clone();
        if is_new_run {
            // A named file stays covered, so that an undo can reach back across later runs.
            let has_copy = |entry: &IndexEntry| entry.node.copy().is_some();
            all_named.0.retain(|path| timeline.index.get(path).is_some_and(has_copy));
        }
        let added = named.into_iter().filter(|path| all_named.0.insert(path.clone()));
        let added = NamedPaths(added.collect());
        let is_unread = |entry: &IndexEntry| matches!(entry.node, Node::Unread { .. });
        let is_up_to_date = !self.open.is_empty()
            && !is_new_run
            && added.is_empty()
            && !timeline.index.values().any(is_unread);
        if is_up_to_date {
            return Ok(());
        }

        let purpose = if is_new_run { Purpose::PrepareRun } else { Purpose::Prepare };
        let Scanned { started, updates, ignore_files } = self.scan(purpose, &all_named, cancel)?;
        let mut record =
            Record { time: Some(started), index: updates, named: added, ..Record::default() };
        if is_new_run {
            self.matchers.retain(&ignore_files);
            record.run_began = Some(started);
            record.named = all_named;
            record.ignore_files =
                (ignore_files != self.timeline().ignore_files).then_some(ignore_files);
        }
        self.has_company = false;
        self.append(record)?;
        self.rules_read_at = Some(runs_ended);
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
        let of_this_run = || self.open.iter().filter(|open| open.runs_ended == runs_ended);
        let Some(&owner) = of_this_run().next_back().or(self.open.last()) else { return Ok(()) };

        // People edit files while the session waits for them, and a background call goes on meanwhile.
        let certainty = if of_this_run().any(|open| !open.is_background) {
            Certainty::Full
        } else if self.open.iter().any(|open| Some(open.runs_ended) == self.rules_read_at) {
            self.waits
                .first_after(self.timeline().time)
                .map_or(Certainty::Full, Certainty::UntilWait)
        } else {
            Certainty::None(None)
        };
        self.record_step(owner.id, certainty, cancel)
    }

    /// Records the last step of the calls that were open when the session's last process died.
    fn recover(&mut self) -> io::Result<()> {
        self.open = self.timeline().open.clone();
        let end = crash::end_of_work(self.open.iter().map(|open| self.paths.note(open.id)));
        let foreground = self.open.iter().rfind(|open| !open.is_background).copied();
        let certainty = foreground.and(end).map_or(Certainty::None(end), Certainty::UntilCrash);

        // A root that is gone may have been moved since. After an error, the calls stay open in the
        // log, so that a later attempt can succeed.
        if let Some(owner) = foreground.or(self.open.last().copied())
            && self.timeline().root.as_path().is_dir()
            && let Err(ScanError::Io(error)) =
                self.record_step(owner.id, certainty, &CancellationToken::new())
        {
            return Err(error);
        }
        self.close_all();
        Ok(())
    }

    /// Scans the root, and records what has changed as a step of `owner`.
    fn record_step(
        &mut self,
        owner: Uuid,
        certainty: Certainty,
        cancel: &CancellationToken,
    ) -> Result<(), ScanError> {
        // What other sessions have done since a crash is told apart by its time.
        let company_until_crash = match certainty {
            Certainty::UntilCrash(end) => Some(
                self.open.iter().any(|open| open.has_company)
                    || self.presence.had_arrival(self.timeline().time, end),
            ),
            _ => None,
        };
        self.has_company |= self.presence.has_company();
        let named = self.timeline().named.clone();
        let Scanned { started, updates, .. } = self.scan(Purpose::Compare, &named, cancel)?;
        let has_company_now = self.presence.has_company();
        self.has_company |= has_company_now;
        let was_shared = company_until_crash.unwrap_or(self.has_company);

        let timeline = self.timeline();
        let mut changes = changes_in(&updates, timeline);
        for change in &mut changes {
            change.author = match certainty {
                Certainty::UntilCrash(end) | Certainty::None(Some(end))
                    if crash::is_later(change, end, timeline, &updates) =>
                {
                    Author::Other
                }
                // Nothing says when a path was deleted.
                Certainty::UntilWait(start)
                    if change.after.is_none()
                        || crash::is_later(change, start, timeline, &updates) =>
                {
                    Author::Unknown
                }
                Certainty::None(_) => Author::Unknown,
                _ if was_shared => Author::Unknown,
                _ => Author::Call,
            };
        }

        let calls = self.open.iter().map(|open| open.id).collect();
        let steps = vec![Step { owner, calls, run_began: timeline.run_began, was_shared, changes }];
        self.append(Record { time: Some(started), index: updates, steps, ..Record::default() })?;
        self.has_company = has_company_now;
        Ok(())
    }

    fn scan(
        &mut self,
        purpose: Purpose,
        named: &NamedPaths,
        cancel: &CancellationToken,
    ) -> Result<Scanned, ScanError> {
        let timeline = &self.log.timeline;
        let top = self.paths.top.canonicalize()?;
        let scan = Scan {
            purpose,
            timeline,
            named,
            matchers: &self.matchers,
            own_folder: top.strip_prefix(timeline.root.as_path()).ok().map(RawPath::from),
            started: self.presence.sign()?,
            cancel,
            covered_inodes: OnceLock::new(),
        };
        scan.run(&mut self.copies)
    }

    fn append(&mut self, record: Record) -> io::Result<()> {
        let has_company = self.has_company;
        let open = self.open.iter().map(|open| OpenCall { has_company, ..*open }).collect();
        self.log.append(Record { open, ..record })
    }
}

/// Returns the updates that are changes, and not only a new stamp or a new view of the same files.
fn changes_in(updates: &Updates, timeline: &Timeline) -> Vec<Change> {
    let is_uncopied = |node: &Node| node.skip_reason().is_some();
    let was_hidden =
        |folder: &[u8]| timeline.index.get(folder).is_some_and(|old| is_uncopied(&old.node));
    // What was in a folder that is no longer entered is still there.
    let is_hidden = |folder: &[u8]| {
        let new = updates.get(folder).and_then(Option::as_ref);
        new.is_some_and(|new| matches!(new.node, Node::Uncopied { is_folder: true, .. }))
    };

    let mut changes = Vec::new();
    for (path, new) in updates {
        let old = timeline.index.get(path);
        let before = old.map(|old| old.node.clone());
        let after = new.as_ref().map(|new| new.node.clone());
        let change = Change { path: path.clone(), before, after, author: Author::Call };

        let has_same_stamp = old.map(|old| old.stamp) == new.as_ref().map(|new| new.stamp);
        let is_same =
            change.before == change.after || (has_same_stamp && change.nodes().any(is_uncopied));
        if !is_same && !path.ancestors().any(|folder| was_hidden(folder) || is_hidden(folder)) {
            changes.push(change);
        }
    }
    changes
}
