//! The log of one root in one session: a line of JSON for each scan. Applying the lines in order
//! rebuilds the index and the steps.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    copies::{private_file, write_atomically},
    coverage::{IgnoreFiles, NamedPaths},
    node::{Change, FileTime, IndexEntry, Node, RawPath},
    scan::Updates,
};
use crate::protocol::SkipReason;

/// How much the steps that are kept can weigh. Those of the last run with changes are kept
/// whatever they weigh.
const MAX_STEPS_BYTES: u64 = 1 << 30;
/// How much is added to a log before it is pruned.
const PRUNE_INTERVAL_BYTES: u64 = 256 << 20;
/// What a record, a step or an entry weighs beside its copies, so that their number is limited too.
const ITEM_BYTES: u64 = 4096;
/// Of how many dropped steps the owners are remembered.
const MAX_DROPPED_OWNERS: usize = 100;

/// What changed between two scans while calls were open, or what an undo changed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    /// The call whose run the step belongs to, or the undo.
    pub owner: Uuid,
    /// All the calls that were open. A call that owns a step without any has had no checkpoint.
    pub calls: Vec<Uuid>,
    /// When the latest run had taken its first checkpoint.
    pub run_began: FileTime,
    /// Another session worked in the root at the same time.
    pub was_shared: bool,
    pub changes: Vec<Change>,
}

/// A call that has a checkpoint, and has not been compared with it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub id: Uuid,
    pub is_background: bool,
    /// Another session was at work in the root at the last scan.
    pub has_company: bool,
    /// How many of the session's runs had ended in this process when the call began.
    #[serde(skip)]
    pub runs_ended: u64,
}

/// One line of the log. What it leaves out stays as it is.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RawPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<FileTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_files: Option<IgnoreFiles>,
    /// A run's first checkpoint has the time here, and its `named` replaces the earlier paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_began: Option<FileTime>,
    #[serde(skip_serializing_if = "NamedPaths::is_empty")]
    pub named: NamedPaths,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Uuid>,
    #[serde(skip_serializing_if = "Updates::is_empty")]
    pub index: Updates,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    pub open: Vec<OpenCall>,
}

/// All that a log says.
#[derive(Default)]
pub(super) struct Timeline {
    /// The root's canonical path.
    pub root: RawPath,
    /// When the last scan started.
    pub time: FileTime,
    pub run_began: FileTime,
    pub ignore_files: IgnoreFiles,
    pub named: NamedPaths,
    /// The owners of the newest steps that have been dropped.
    pub dropped: Vec<Uuid>,
    pub index: HashMap<RawPath, IndexEntry>,
    pub steps: Vec<Step>,
    pub open: Vec<OpenCall>,
    /// The weight of all records but the first.
    growth: u64,
}

impl Timeline {
    /// Reads a log, and returns the length of its whole lines. A crash may have cut the last short.
    pub fn read(path: &Path) -> io::Result<(Self, u64)> {
        let mut timeline = Self::default();
        let mut input = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((timeline, 0)),
            file => BufReader::new(file?),
        };

        let mut length = 0;
        let mut line = Vec::new();
        while input.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
            && let Ok(record) = serde_json::from_slice(&line)
        {
            timeline.apply(record);
            length += line.len() as u64;
            line.clear();
        }
        Ok((timeline, length))
    }

    fn apply(&mut self, record: Record) {
        if let Some(root) = record.root {
            self.root = root;
        } else {
            let nodes = record.index.values().map(|entry| entry.as_ref().map(|entry| &entry.node));
            let sizes = nodes.map(|node| node.and_then(Node::copy).map_or(0, |(_, size)| size));
            self.growth += ITEM_BYTES + sizes.map(|size| size + ITEM_BYTES).sum::<u64>();
        }
        self.time = record.time.unwrap_or(self.time);
        if let Some(ignore_files) = record.ignore_files {
            self.ignore_files = ignore_files;
        }
        if let Some(run_began) = record.run_began {
            self.run_began = run_began;
            self.named.0.clear();
        }
        self.named.0.extend(record.named.0);
        self.dropped.extend(record.dropped);
        self.complete_steps(&record.index);
        for (path, entry) in record.index {
            match entry {
                Some(entry) => self.index.insert(path, entry),
                None => self.index.remove(&path),
            };
        }
        self.steps.extend(record.steps);
        self.open = record.open;
    }

    /// Gives the steps the states of the files that were unread, and have now been read.
    fn complete_steps(&mut self, updates: &Updates) {
        let read = updates.iter().filter_map(|(path, new)| {
            let (old, new) = self.index.get(path).zip(new.as_ref())?;
            let is_read = matches!(
                new.node,
                Node::File { .. } | Node::Uncopied { reason: SkipReason::Secret, .. }
            );
            let was_unread = matches!(old.node, Node::Unread { .. });
            (was_unread && is_read && old.stamp == new.stamp)
                .then_some((path, (&old.node, &new.node)))
        });
        let read: HashMap<_, _> = read.collect();
        if read.is_empty() {
            return;
        }
        for change in self.steps.iter_mut().flat_map(|step| &mut step.changes) {
            if let Some((unread, node)) = read.get(&change.path)
                && change.after.as_ref() == Some(*unread)
            {
                change.after = Some((*node).clone());
            }
        }
    }

    /// Returns the hashes of all copies that the index or a step needs.
    pub fn hashes(&self) -> HashSet<&str> {
        let in_steps = self.steps.iter().flat_map(|step| &step.changes).flat_map(Change::nodes);
        let nodes = self.index.values().map(|entry| &entry.node).chain(in_steps);
        nodes.filter_map(Node::copy).map(|(hash, _)| hash).collect()
    }

    /// Splits the steps into the oldest, and the newest that fit the limit.
    fn split_steps(&self) -> (&[Step], &[Step]) {
        let last_with_changes = self.steps.iter().rfind(|step| !step.changes.is_empty());
        let protected = last_with_changes.map_or(FileTime::MAX, |step| step.run_began);
        let mut counted = HashSet::new();
        let mut weight = 0;
        let last_dropped = self.steps.iter().rposition(|step| {
            let copies = step.changes.iter().flat_map(Change::nodes).filter_map(Node::copy);
            let sizes = copies.filter(|(hash, _)| counted.insert(*hash)).map(|(_, size)| size);
            weight += sizes.sum::<u64>() + ITEM_BYTES * (1 + step.changes.len() as u64);
            weight > MAX_STEPS_BYTES && step.run_began < protected
        });
        self.steps.split_at(last_dropped.map_or(0, |position| position + 1))
    }
}

/// A log that is open for writing.
pub(super) struct Log {
    path: PathBuf,
    file: File,
    length: u64,
    pub timeline: Timeline,
}

impl Log {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (timeline, length) = Timeline::read(&path)?;
        let file = private_file().open(&path)?;
        file.set_len(length)?;
        Ok(Self { path, file, length, timeline })
    }

    /// Appends a record and applies it. After a failure, the log is as it was.
    pub fn append(&mut self, record: Record) -> io::Result<()> {
        let line = to_line(&record)?;
        self.file.write_all_at(&line, self.length).inspect_err(|_| {
            let _ = self.file.set_len(self.length);
        })?;
        self.length += line.len() as u64;
        self.timeline.apply(record);
        Ok(())
    }

    /// Waits until the log is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn needs_pruning(&self) -> bool {
        self.timeline.growth > PRUNE_INTERVAL_BYTES
    }

    /// Replaces the log with one record, without the oldest steps if they weigh too much.
    pub fn prune(&mut self) -> io::Result<()> {
        let Timeline { root, time, run_began, ignore_files, named, index, open, .. } =
            &self.timeline;
        let (oldest, newest) = self.timeline.split_steps();
        let mut dropped = self.timeline.dropped.clone();
        dropped
            .extend(oldest.iter().filter(|step| !step.changes.is_empty()).map(|step| step.owner));
        dropped.drain(..dropped.len().saturating_sub(MAX_DROPPED_OWNERS));
        let record = Record {
            root: Some(root.clone()),
            time: Some(*time),
            ignore_files: Some(ignore_files.clone()),
            run_began: Some(*run_began),
            named: named.clone(),
            dropped,
            index: index.iter().map(|(path, entry)| (path.clone(), Some(entry.clone()))).collect(),
            steps: newest.to_vec(),
            open: open.clone(),
        };
        let line = to_line(&record)?;
        let mut replacement = None;
        write_atomically(&self.path, |file| {
            replacement = Some(file.try_clone()?);
            file.write_all(&line)?;
            file.sync_data()
        })?;

        if let Some(file) = replacement {
            self.file = file;
        }
        self.length = line.len() as u64;
        self.timeline = Timeline::default();
        self.timeline.apply(record);
        Ok(())
    }
}

fn to_line(record: &Record) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}
