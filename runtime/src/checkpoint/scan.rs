//! Finds what has changed in a root since its last scan, and copies it.
//!
//! A scan first walks the root and reads only metadata, so a root that is too large costs no copies.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io::{self, ErrorKind},
    sync::OnceLock,
    time::UNIX_EPOCH,
};

use tokio_util::sync::CancellationToken;

use super::{
    contents::copy_files,
    copies::Copies,
    coverage::{IgnoreFiles, Matchers, NamedPaths},
    log::Timeline,
    node::{FileTime, IndexEntry, RawPath, SECOND, Stamp},
    root::Folder,
    walk::{MAX_ENTRIES, MAX_ROOT_BYTES, walk},
};

/// Why no checkpoint was taken.
#[derive(Debug, thiserror::Error)]
pub(super) enum ScanError {
    #[error(
        "it has over {MAX_ENTRIES} files or {} GiB that no .gitignore excludes",
        MAX_ROOT_BYTES >> 30
    )]
    TooLarge,
    #[error("the call was cancelled")]
    Cancelled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What a scan is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The scan finds what the open calls have done. No size of the root makes it fail.
    Compare,
    /// The scan prepares for a call.
    Prepare,
    /// The scan prepares for a run's first call, and so takes each `.gitignore` as it is now.
    PrepareRun,
}

/// The entries that differ from the index. `None` is one that is gone.
pub(super) type Updates = BTreeMap<RawPath, Option<IndexEntry>>;

/// The settings of one scan.
pub(super) struct Scan<'a> {
    pub purpose: Purpose,
    pub timeline: &'a Timeline,
    pub named: &'a NamedPaths,
    pub matchers: &'a Matchers,
    /// The folder with all checkpoints, as a path from the root, if it is inside the root.
    pub own_folder: Option<RawPath>,
    pub started: FileTime,
    pub cancel: &'a CancellationToken,
    /// The inodes that the last scan covered. They are collected when a new file first needs them.
    pub covered_inodes: OnceLock<HashSet<u64>>,
}

/// What a scan has found.
pub(super) struct Scanned {
    pub started: FileTime,
    pub updates: Updates,
    /// The `.gitignore` files as they are now.
    pub ignore_files: IgnoreFiles,
}

impl Scan<'_> {
    pub fn run(self, copies: &mut Copies) -> Result<Scanned, ScanError> {
        let started = self.started;
        let root = match Folder::open_root(self.timeline.root.as_path()) {
            // A call has removed the root itself.
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.purpose == Purpose::Compare =>
            {
                let updates = self.timeline.index.keys().map(|path| (path.clone(), None)).collect();
                return Ok(Scanned { started, updates, ignore_files: IgnoreFiles::default() });
            }
            root => root?,
        };
        let mut findings = walk(&self, &root)?;
        copy_files(&self, &root, &mut findings, copies)?;
        Ok(Scanned { started, updates: findings.updates, ignore_files: findings.ignore_files })
    }

    pub fn check_cancel(&self) -> Result<(), ScanError> {
        if self.cancel.is_cancelled() { Err(ScanError::Cancelled) } else { Ok(()) }
    }

    /// Whether a call has brought here something that existed before, where no checkpoint covered
    /// it. An undo could not put it back, and so must not delete it.
    pub fn has_moved_in(&self, path: &RawPath, file: &File, stamp: Stamp) -> bool {
        let index = &self.timeline.index;
        let was_here = index.get(path).is_some_and(|old| old.stamp.inode == stamp.inode);
        if self.purpose != Purpose::Compare || was_here {
            return false;
        }
        let created = file.metadata().and_then(|metadata| metadata.created()).ok();
        let born = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.map_or(0, |born| born.as_nanos() as FileTime);
        // A birth time without a fraction is missing, or too coarse to be compared.
        if born % SECOND == 0 || born >= self.timeline.time {
            return false;
        }

        let covered = self.covered_inodes.get_or_init(|| {
            let entries = index.values().filter(|old| old.node.skip_reason().is_none());
            entries.map(|old| old.stamp.inode).collect()
        });
        !covered.contains(&stamp.inode)
    }
}
