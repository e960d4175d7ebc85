//! Finds what has changed in a root since its last scan, and copies it.
//!
//! A scan first walks the root and reads only metadata, so a root that is too large costs no copies.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io::{self, ErrorKind},
    time::UNIX_EPOCH,
};

use rustix::fs::{FileType, Stat};
use tokio_util::sync::CancellationToken;

use super::{
    copies::{Copies, MAX_FILE_BYTES},
    coverage::{Coverage, Matchers},
    log::Timeline,
    node::{Access, FileTime, IndexEntry, Node, RawPath, SECOND, Stamp},
    root::{Folder, is_missing, read_up_to},
};
use crate::{
    policy::secret_files::{holds_private_key, is_secret_file},
    protocol::SkipReason,
    store::SQLITE_SIDECAR_SUFFIXES,
};

/// The most files, links and folders that a root can have. An ignored folder counts as one.
const MAX_ENTRIES: usize = 250_000;
/// The most that a root's covered files can take together.
const MAX_ROOT_BYTES: u64 = 1 << 30;
/// How many folders can be above a covered file. Each is held open during the walk.
const MAX_DEPTH: usize = 100;
const MAX_GITIGNORE_BYTES: u64 = 1 << 20;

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
    /// The scan finds what the open calls have done.
    Compare,
    /// The scan prepares for a call.
    Prepare,
    /// The scan prepares for a run's first call, and so reads each `.gitignore` again.
    PrepareRun,
}

/// The entries that differ from the index. `None` is one that is gone.
pub(super) type Updates = BTreeMap<RawPath, Option<IndexEntry>>;

/// The settings of one scan.
pub(super) struct Scan<'a> {
    pub purpose: Purpose,
    pub timeline: &'a Timeline,
    pub coverage: &'a mut Coverage,
    pub matchers: &'a mut Matchers,
    /// The folder with all checkpoints, as a path from the root, if it is inside the root.
    pub own_folder: Option<RawPath>,
    pub started: FileTime,
    pub cancel: &'a CancellationToken,
}

impl Scan<'_> {
    pub fn run(self, copies: &mut Copies) -> Result<Updates, ScanError> {
        let root = match Folder::open_root(self.timeline.root.as_path()) {
            // A call has removed the root itself.
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.purpose == Purpose::Compare =>
            {
                return Ok(self.timeline.index.keys().map(|path| (path.clone(), None)).collect());
            }
            root => root?,
        };
        // What was moved in during a run is covered from the next run on.
        let entries = self.timeline.index.values().filter(|_| self.purpose != Purpose::PrepareRun);
        let moved_in = entries.filter(|old| old.node.skip_reason() == Some(SkipReason::MovedIn));
        let moved_in = moved_in.map(|old| old.stamp.inode).collect();
        let mut walk = Walk {
            moved_in,
            scan: self,
            entries: 0,
            bytes: 0,
            seen: Vec::new(),
            updates: Updates::new(),
            unread: Vec::new(),
            private: HashSet::new(),
            covered_inodes: None,
        };
        let names = root.names(MAX_ENTRIES).map_err(too_large_or_io)?;
        walk.visit_folder(&root, names, &RawPath::default(), Inherited::Covered)?;
        walk.note_deletions();
        walk.copy_files(&root, copies)?;
        Ok(walk.updates)
    }
}

/// What the rules say about the folder that an entry is in.
#[derive(Clone, Copy, PartialEq)]
enum Inherited {
    Covered,
    /// The folder is visited only because a call has named it, or something in it.
    Ignored,
}

/// What a name's neighbours say about it.
#[derive(Clone, Copy, PartialEq)]
enum Sqlite {
    /// It is a part of a session store.
    Store,
    /// It is a part of another database that is open.
    Open,
}

/// An entry of a folder.
struct Listed<'a> {
    name: &'a [u8],
    path: RawPath,
    stat: Stat,
    kind: FileType,
    is_ignored: bool,
}

/// A folder that the walk has yet to enter.
struct Subfolder {
    path: RawPath,
    stat: Stat,
    inherited: Inherited,
}

struct Walk<'a> {
    scan: Scan<'a>,
    entries: usize,
    bytes: u64,
    /// The paths of the index that still exist.
    seen: Vec<&'a RawPath>,
    updates: Updates,
    /// The files that are new or may have changed.
    unread: Vec<(RawPath, Stat)>,
    /// The inode and the mtime of each file that must not be opened under any name.
    private: HashSet<(u64, FileTime)>,
    /// The inodes of what was moved in earlier in this run.
    moved_in: HashSet<u64>,
    /// The inodes that the last scan covered. They are collected when a new path first needs them.
    covered_inodes: Option<HashSet<u64>>,
}

impl Walk<'_> {
    fn visit_folder(
        &mut self,
        folder: &Folder,
        names: Vec<Vec<u8>>,
        path: &RawPath,
        inherited: Inherited,
    ) -> Result<(), ScanError> {
        self.entries += names.len();
        if self.entries > MAX_ENTRIES {
            return Err(ScanError::TooLarge);
        }
        if self.scan.purpose == Purpose::PrepareRun && has_name(&names, b".gitignore") {
            self.read_rules(folder, path);
        }

        let mut subfolders = Vec::new();
        let entries = self.list(folder, &names, path, inherited)?;
        let roles: Vec<_> = entries.iter().map(|entry| sqlite_role(entry.name, &entries)).collect();
        for (entry, sqlite) in entries.into_iter().zip(roles) {
            let Listed { name, path, stat, kind, is_ignored } = entry;
            let stamp = Stamp::from(&stat);
            if sqlite.is_some() {
                self.private.insert((stamp.inode, stamp.mtime));
            }
            if sqlite == Some(Sqlite::Store) || self.scan.own_folder.as_ref() == Some(&path) {
                continue;
            }

            let coverage = &*self.scan.coverage;
            let is_named = || {
                coverage.is_named(&path.0)
                    || (kind == FileType::Directory && coverage.leads_to_named(&path.0))
            };
            if (is_ignored && !is_named()) || name.eq_ignore_ascii_case(b".git") {
                self.skip(path, &stat, SkipReason::Ignored);
            } else if self.stays_moved_in(&path, stamp) {
                self.skip(path, &stat, SkipReason::MovedIn);
            } else if kind == FileType::Directory {
                let inherited = if is_ignored { Inherited::Ignored } else { Inherited::Covered };
                subfolders.push(Subfolder { path, stat, inherited });
            } else if kind == FileType::Symlink {
                match folder.read_link(name) {
                    Ok(target) => self.note(path, Node::Link(target), stamp),
                    Err(_) => self.skip(path, &stat, SkipReason::Unreadable),
                }
            } else if kind != FileType::RegularFile {
                self.skip(path, &stat, SkipReason::Special);
            } else if sqlite.is_some() {
                self.skip(path, &stat, SkipReason::Database);
            } else {
                self.visit_file(path, stat)?;
            }
        }

        subfolders.into_iter().try_for_each(|subfolder| self.enter(folder, subfolder))
    }

    /// Looks up the metadata of a folder's entries, and applies the rules to them.
    fn list<'n>(
        &self,
        folder: &Folder,
        names: &'n [Vec<u8>],
        path: &RawPath,
        inherited: Inherited,
    ) -> Result<Vec<Listed<'n>>, ScanError> {
        let rules = self.scan.matchers.of(&path.0, self.scan.coverage);
        let separator: &[u8] = if path.0.is_empty() { b"" } else { b"/" };
        let mut entries = Vec::with_capacity(names.len());
        for name in names {
            if self.scan.cancel.is_cancelled() {
                return Err(ScanError::Cancelled);
            }
            let Some(stat) = folder.stat(name)? else { continue };
            let path = RawPath([&path.0[..], separator, &name[..]].concat());
            let kind = FileType::from_raw_mode(stat.st_mode);
            let is_folder = kind == FileType::Directory;
            let is_ignored = inherited == Inherited::Ignored || rules.exclude(&path.0, is_folder);
            entries.push(Listed { name, path, stat, kind, is_ignored });
        }
        Ok(entries)
    }

    fn read_rules(&mut self, folder: &Folder, path: &RawPath) {
        let file = folder.open_file(b".gitignore");
        if let Ok(bytes) = file.and_then(|file| read_up_to(&file, MAX_GITIGNORE_BYTES)) {
            let text = String::from_utf8_lossy(&bytes).into_owned();
            self.scan.matchers.compile(&text);
            self.scan.coverage.rules.insert(path.clone(), text);
        }
    }

    fn enter(&mut self, parent: &Folder, subfolder: Subfolder) -> Result<(), ScanError> {
        let Subfolder { path, stat, inherited } = subfolder;
        if path.ancestors().count() >= MAX_DEPTH {
            self.skip(path, &stat, SkipReason::Unreadable);
            return Ok(());
        }

        let name = path.0.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let opened = parent.open_folder(name).and_then(|folder| {
            // A folder that can be listed but not searched fails here.
            folder.stat(b".")?;
            Ok((folder.names(MAX_ENTRIES)?, folder))
        });
        let stamp = Stamp::from(&stat);
        match opened {
            Ok((_, folder)) if self.has_moved_in(&path, &folder.0, stamp) => {
                self.skip(path, &stat, SkipReason::MovedIn);
            }
            Ok((names, folder)) => {
                self.visit_folder(&folder, names, &path, inherited)?;
                self.note(path, Node::Folder(Access::from(&stat)), stamp);
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.pass_over(path, &stat);
            }
            Err(error) if is_missing(&error) => {}
            Err(error) => return Err(too_large_or_io(error)),
        }
        Ok(())
    }

    /// Notes a folder that cannot be read. What was in it must not be taken for deleted.
    fn pass_over(&mut self, path: RawPath, stat: &Stat) {
        let index = &self.scan.timeline.index;
        if !index.get(&path).is_some_and(|old| old.node.is_folder()) {
            return self.skip(path, stat, SkipReason::Unreadable);
        }
        let is_inside = |inner: &&RawPath| inner.ancestors().any(|folder| folder == path.0);
        self.seen.extend(index.keys().filter(is_inside));
        self.note(path, Node::Folder(Access::from(stat)), Stamp::from(stat));
    }

    fn visit_file(&mut self, path: RawPath, stat: Stat) -> Result<(), ScanError> {
        let stamp = Stamp::from(&stat);
        if stamp.size > MAX_FILE_BYTES {
            self.skip(path, &stat, SkipReason::TooLarge);
            return Ok(());
        }
        self.bytes += stamp.size;
        if self.bytes > MAX_ROOT_BYTES {
            return Err(ScanError::TooLarge);
        }

        let old = self.scan.timeline.index.get_key_value(&path);
        self.seen.extend(old.map(|(path, _)| path));
        let is_unchanged = old.is_some_and(|(_, old)| {
            let was_judged = matches!(old.node.skip_reason(), None | Some(SkipReason::Secret));
            was_judged && old.stamp == stamp && !old.is_racy
        });
        if !is_unchanged {
            self.unread.push((path, stat));
        }
        Ok(())
    }

    /// Notes an entry that is not copied.
    fn skip(&mut self, path: RawPath, stat: &Stat, reason: SkipReason) {
        self.note(path, uncopied(stat, reason), Stamp::from(stat));
    }

    /// Notes an entry whose state is known without reading it.
    fn note(&mut self, path: RawPath, node: Node, stamp: Stamp) {
        let old = self.scan.timeline.index.get_key_value(&path);
        self.seen.extend(old.map(|(path, _)| path));
        let entry = IndexEntry { node, stamp, is_racy: false };
        if old.is_none_or(|(_, old)| *old != entry) {
            self.updates.insert(path, Some(entry));
        }
    }

    fn note_deletions(&mut self) {
        let index = &self.scan.timeline.index;
        if self.seen.len() < index.len() {
            let seen: HashSet<&RawPath> = self.seen.iter().copied().collect();
            let gone = index.keys().filter(|path| !seen.contains(path));
            self.updates.extend(gone.map(|path| (path.clone(), None)));
        }
    }

    /// Whether this very entry was moved in earlier in this run.
    fn stays_moved_in(&self, path: &RawPath, stamp: Stamp) -> bool {
        self.moved_in.contains(&stamp.inode)
            && self.scan.timeline.index.get(path).is_some_and(|old| old.stamp.inode == stamp.inode)
    }

    /// Whether a new path holds something that existed before, where no checkpoint covered it. An
    /// undo could not put it back, and so must not delete it.
    fn has_moved_in(&mut self, path: &RawPath, file: &File, stamp: Stamp) -> bool {
        let timeline = self.scan.timeline;
        if self.scan.purpose != Purpose::Compare || timeline.index.contains_key(path) {
            return false;
        }
        let created = file.metadata().and_then(|metadata| metadata.created()).ok();
        let born = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.map_or(0, |born| born.as_nanos() as FileTime);
        // A birth time without a fraction is missing, or too coarse to be compared.
        if born % SECOND == 0 || born >= timeline.time {
            return false;
        }

        let covered = self.covered_inodes.get_or_insert_with(|| {
            let entries = timeline.index.values().filter(|old| old.node.skip_reason().is_none());
            entries.map(|old| old.stamp.inode).collect()
        });
        !covered.contains(&stamp.inode)
    }

    /// Reads the files that may have changed, and copies those that hold no secrets.
    fn copy_files(&mut self, root: &Folder, copies: &mut Copies) -> Result<(), ScanError> {
        let unread = std::mem::take(&mut self.unread);
        if unread.is_empty() {
            return Ok(());
        }
        self.find_secrets(&unread);

        for (path, stat) in unread {
            if self.scan.cancel.is_cancelled() {
                return Err(ScanError::Cancelled);
            }
            let stamp = Stamp::from(&stat);
            let node = match self.read_file(root, &path, stamp) {
                Ok(Ok(bytes)) => Some(copies.add(&bytes, Access::from(&stat))?),
                Ok(Err(reason)) => Some(uncopied(&stat, reason)),
                Err(error) if is_missing(&error) => None,
                Err(_) => Some(uncopied(&stat, SkipReason::Unreadable)),
            };
            let is_racy = is_racy(stamp, self.scan.started);
            let entry = node.map(|node| IndexEntry { node, stamp, is_racy });
            if self.scan.timeline.index.get(&path) != entry.as_ref() {
                self.updates.insert(path, entry);
            }
        }
        Ok(())
    }

    /// Collects the secret files, so that a new name or a hard link does not get one copied.
    fn find_secrets(&mut self, unread: &[(RawPath, Stat)]) {
        let is_secret = |path: &RawPath, entry: &IndexEntry| match entry.node.skip_reason() {
            Some(SkipReason::Secret) => true,
            Some(_) => is_secret_file(path.as_path()),
            None => false,
        };
        let updated = self.updates.iter().filter_map(|(path, new)| Some((path, new.as_ref()?)));
        let known = self.scan.timeline.index.iter().chain(updated);
        let known = known.filter(|(path, entry)| is_secret(path, entry));
        let new = unread.iter().filter(|(path, _)| is_secret_file(path.as_path()));

        let stamps = known.map(|(_, entry)| entry.stamp).chain(new.map(|(_, stat)| stat.into()));
        self.private.extend(stamps.map(|stamp| (stamp.inode, stamp.mtime)));
    }

    /// Returns a file's contents, or the reason why they must not be copied.
    fn read_file(
        &mut self,
        root: &Folder,
        path: &RawPath,
        stamp: Stamp,
    ) -> io::Result<Result<Vec<u8>, SkipReason>> {
        if self.private.contains(&(stamp.inode, stamp.mtime)) {
            return Ok(Err(SkipReason::Secret));
        }
        let (folder, name) = root.open_parent(path)?;
        let file = folder.open_file(name)?;
        if self.has_moved_in(path, &file, stamp) {
            return Ok(Err(SkipReason::MovedIn));
        }
        let bytes = read_up_to(&file, MAX_FILE_BYTES)?;
        Ok(if holds_private_key(&bytes) { Err(SkipReason::Secret) } else { Ok(bytes) })
    }
}

fn uncopied(stat: &Stat, reason: SkipReason) -> Node {
    let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
    Node::Uncopied { reason, version: if is_file { Stamp::from(stat).ctime } else { 0 } }
}

/// Whether a file could change again without a new ctime. Most file systems take their times from a
/// clock that ticks every few milliseconds, and some keep only every other second.
fn is_racy(stamp: Stamp, scan_started: FileTime) -> bool {
    let tick = if stamp.ctime % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
    stamp.ctime.saturating_add(tick) >= scan_started
}

/// Recognises SQLite's files by the names beside them. They must not be opened, because closing a
/// file drops all of the process's locks on it.
fn sqlite_role(name: &[u8], entries: &[Listed<'_>]) -> Option<Sqlite> {
    let mut suffixes = SQLITE_SIDECAR_SUFFIXES.iter();
    let database = suffixes.find_map(|suffix| name.strip_suffix(suffix.as_bytes())).unwrap_or(name);
    let start = entries.binary_search_by(|other| other.name.cmp(database)).ok()?;
    if entries[start].kind != FileType::RegularFile {
        return None;
    }

    // The names are in order, so those that start with the database's follow it.
    let mut role = None;
    for other in &entries[start + 1..] {
        match (other.name.strip_prefix(database), other.kind) {
            (Some(b"-owners"), FileType::Directory) => return Some(Sqlite::Store),
            (Some(b"-journal" | b"-wal"), FileType::RegularFile) => role = Some(Sqlite::Open),
            (Some(_), _) => {}
            (None, _) => break,
        }
    }
    role
}

fn has_name(names: &[Vec<u8>], name: &[u8]) -> bool {
    names.binary_search_by(|other| other[..].cmp(name)).is_ok()
}

fn too_large_or_io(error: io::Error) -> ScanError {
    if error.kind() == ErrorKind::FileTooLarge { ScanError::TooLarge } else { error.into() }
}
