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
    coverage::Coverage,
    node::{Change, FileTime, IndexEntry, Node, RawPath},
    scan::Updates,
};

/// How much the steps that are kept can weigh. The newest is kept whatever it weighs.
const MAX_STEPS_BYTES: u64 = 1 << 30;
/// How much is added to a log before it is pruned.
const PRUNE_INTERVAL_BYTES: u64 = 256 << 20;
/// What a record, a step or an entry weighs beside its copies, so that their number is limited too.
const ITEM_BYTES: u64 = 4096;

/// What changed between two scans while calls were open, or what an undo changed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    /// The call whose run the step belongs to, or the undo.
    pub owner: Uuid,
    /// All the calls that were open.
    pub calls: Vec<Uuid>,
    /// Another session worked in the root at the same time.
    pub was_shared: bool,
    pub changes: Vec<Change>,
}

/// A call that has a checkpoint, and has not been compared with it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub id: Uuid,
    pub is_background: bool,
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
    pub coverage: Option<Coverage>,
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
    pub coverage: Coverage,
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
        if let Some(coverage) = record.coverage {
            self.coverage = coverage;
        }
        for (path, entry) in record.index {
            match entry {
                Some(entry) => self.index.insert(path, entry),
                None => self.index.remove(&path),
            };
        }
        self.steps.extend(record.steps);
        self.open = record.open;
    }

    /// Returns the hashes of all copies that the index or a step needs.
    pub fn hashes(&self) -> HashSet<&str> {
        let in_steps = self.steps.iter().flat_map(|step| &step.changes).flat_map(Change::nodes);
        let nodes = self.index.values().map(|entry| &entry.node).chain(in_steps);
        nodes.filter_map(Node::copy).map(|(hash, _)| hash).collect()
    }

    /// Returns the newest steps that fit the limit.
    fn newest_steps(&self) -> &[Step] {
        let mut counted = HashSet::new();
        let mut weight = 0;
        let first_dropped = self.steps.iter().rposition(|step| {
            let is_newest = weight == 0;
            let copies = step.changes.iter().flat_map(Change::nodes).filter_map(Node::copy);
            let sizes = copies.filter(|(hash, _)| counted.insert(*hash)).map(|(_, size)| size);
            weight += sizes.sum::<u64>() + ITEM_BYTES * (1 + step.changes.len() as u64);
            weight > MAX_STEPS_BYTES && !is_newest
        });
        &self.steps[first_dropped.map_or(0, |position| position + 1)..]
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
        let Timeline { root, time, coverage, index, open, .. } = &self.timeline;
        let record = Record {
            root: Some(root.clone()),
            time: Some(*time),
            coverage: Some(coverage.clone()),
            index: index.iter().map(|(path, entry)| (path.clone(), Some(entry.clone()))).collect(),
            steps: self.timeline.newest_steps().to_vec(),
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
