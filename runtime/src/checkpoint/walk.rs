//! Walks a root on several threads, and compares the metadata of its entries with the index.

use std::{
    collections::HashSet,
    env,
    io::{self, ErrorKind},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use rustix::fs::{FileType, Stat};

use super::{
    copies::MAX_FILE_BYTES,
    coverage::{IgnoreFiles, Rules, read_ignore_file},
    node::{FileTime, IndexEntry, Node, RawPath, Stamp, THE_REST},
    queue::work_through,
    root::{Folder, is_missing},
    scan::{Purpose, Scan, ScanError, Updates},
    sqlite::{self, Database},
};
use crate::{policy::secret_files::is_secret_file, protocol::SkipReason};

/// The most files, links and folders that a root can have. An ignored folder counts as one.
pub(super) const MAX_ENTRIES: usize = 250_000;
/// The most that a root's covered files can take together.
pub(super) const MAX_ROOT_BYTES: u64 = 1 << 30;
/// After this many entries, a comparison looks only at those that are in the index.
const MAX_COMPARED_ENTRIES: usize = 2 * MAX_ENTRIES;
/// How many folders can be above a covered file. Each is held open during the walk.
const MAX_DEPTH: usize = 100;
/// How much a folder that a run has both made and excluded can hold, and still be covered.
const MAX_OUTPUT_ENTRIES: usize = 200;
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// What a walk, or one of its threads, has found.
#[derive(Default)]
pub(super) struct Findings<'a> {
    pub updates: Updates,
    /// The files that are new or may have changed.
    pub unread: Vec<(RawPath, Stat)>,
    /// The inode and the mtime of each file that must not be copied under any name.
    pub private: HashSet<(u64, FileTime)>,
    pub ignore_files: IgnoreFiles,
    /// The paths of the index that still exist.
    seen: Vec<&'a RawPath>,
}

pub(super) fn walk<'a>(scan: &Scan<'a>, root: &Folder) -> Result<Findings<'a>, ScanError> {
    let timeline = scan.timeline;
    let above = match scan.purpose {
        Purpose::PrepareRun => scan.matchers.read_above(timeline.root.as_path()),
        Purpose::Prepare | Purpose::Compare => timeline.ignore_files.above.clone(),
    };
    let rules = scan.matchers.rules_above(&above);
    let first = Visit {
        parent: Arc::new(Folder(root.0.try_clone()?)),
        path: RawPath::default(),
        stat: rustix::fs::fstat(&root.0).map_err(io::Error::from)?,
        is_mount_point: false,
        before_run: Exclusions { rules: rules.clone(), has_folder: false },
        now: Exclusions { rules, has_folder: false },
    };

    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let home = home.and_then(|home| Some(home.strip_prefix(timeline.root.as_path()).ok()?.into()));
    let walk = Walk { scan, home, entries: AtomicUsize::new(0), bytes: AtomicU64::new(0) };
    let parts = work_through(first, |visit, found: &mut Findings<'a>| walk.enter(visit, found))?;

    let mut all = Findings::default();
    all.ignore_files.above = above;
    for mut part in parts {
        all.updates.append(&mut part.updates);
        all.unread.append(&mut part.unread);
        all.private.extend(part.private);
        all.ignore_files.inside.append(&mut part.ignore_files.inside);
        all.seen.append(&mut part.seen);
    }
    if all.seen.len() < timeline.index.len() {
        // The index's own keys are told apart by their addresses, which is quicker than by their text.
        all.seen.sort_unstable_by_key(|path| std::ptr::from_ref(*path));
        let is_seen = |path: &RawPath| {
            let address = std::ptr::from_ref(path);
            all.seen.binary_search_by_key(&address, |seen| std::ptr::from_ref(*seen)).is_ok()
        };
        let gone = timeline.index.keys().filter(|path| !is_seen(path));
        all.updates.extend(gone.map(|path| (path.clone(), None)));
    }
    Ok(all)
}

/// A folder that the walk has yet to enter.
struct Visit {
    parent: Arc<Folder>,
    path: RawPath,
    stat: Stat,
    is_mount_point: bool,
    before_run: Exclusions,
    now: Exclusions,
}

/// What the `.gitignore` files above a folder said at some time.
struct Exclusions {
    rules: Rules,
    /// They exclude the folder, and so all that is in it.
    has_folder: bool,
}

impl Exclusions {
    fn have(&self, path: &RawPath, kind: FileType) -> bool {
        self.has_folder || self.rules.exclude(&path.0, kind == FileType::Directory)
    }
}

struct Walk<'s, 'a> {
    scan: &'s Scan<'a>,
    /// The user's home folder, as a path from the root, if it is the root or inside it.
    home: Option<RawPath>,
    entries: AtomicUsize,
    bytes: AtomicU64,
}

impl<'a> Walk<'_, 'a> {
    /// Visits a folder, and returns its subfolders.
    fn enter(&self, visit: Visit, found: &mut Findings<'a>) -> Result<Vec<Visit>, ScanError> {
        self.scan.check_cancel()?;
        let Visit { path, stat, .. } = &visit;
        if path.0.is_empty() {
            return self.visit_folder(visit.parent.clone(), visit, found);
        }

        let opened = visit.parent.open_folder(path.name()).and_then(|folder| {
            // A folder that can be listed but not searched fails here.
            folder.stat(b".")?;
            Ok(folder)
        });
        match opened {
            Ok(folder) => match self.reason_to_stay_out(&visit, &folder) {
                Some(reason) => self.skip(visit.path, &visit.stat, reason, found),
                None => {
                    self.note(path.clone(), Node::Folder(stat.into()), stat.into(), found);
                    return self.visit_folder(Arc::new(folder), visit, found);
                }
            },
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.pass_over(path, stat, found);
            }
            Err(error) if is_missing(&error) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Vec::new())
    }

    fn reason_to_stay_out(&self, visit: &Visit, folder: &Folder) -> Option<SkipReason> {
        let Visit { path, stat, .. } = visit;
        let old = self.scan.timeline.index.get(path);
        if path.ancestors().count() >= MAX_DEPTH {
            return Some(SkipReason::Unreadable);
        }
        if visit.is_mount_point && folder.is_kernel_view() {
            return Some(SkipReason::Special);
        }
        // The files of a folder that has taken another's place are judged one by one.
        if !old.is_some_and(|old| old.node.is_folder())
            && self.scan.has_moved_in(path, &folder.0, stat.into())
        {
            return Some(SkipReason::MovedIn);
        }

        // A run's own rules can exclude only what the run has made, such as a build's output.
        let named = self.scan.named;
        let is_output = visit.now.has_folder
            && self.is_made_by_run(old)
            && !named.cover(&path.0)
            && !named.are_below(&path.0);
        let was_left_out =
            old.is_some_and(|old| old.node.skip_reason() == Some(SkipReason::Ignored));
        let mut room = (MAX_OUTPUT_ENTRIES, MAX_OUTPUT_BYTES);
        (is_output && (was_left_out || fit(folder, &mut room).is_none()))
            .then_some(SkipReason::Ignored)
    }

    fn is_made_by_run(&self, old: Option<&IndexEntry>) -> bool {
        match (self.scan.purpose, old) {
            (Purpose::PrepareRun, _) => false,
            (purpose, None) => purpose == Purpose::Compare,
            (_, Some(old)) => old.is_made_by_run,
        }
    }

    fn visit_folder(
        &self,
        folder: Arc<Folder>,
        mut visit: Visit,
        found: &mut Findings<'a>,
    ) -> Result<Vec<Visit>, ScanError> {
        let paths = self.list(&folder, &visit.path, found)?;
        if paths.iter().any(|path| path.name() == b".gitignore")
            && let Some(text) = read_ignore_file(&folder)
        {
            found.ignore_files.inside.insert(visit.path.clone(), text);
        }
        let text_now = found.ignore_files.inside.get(&visit.path);
        let text_before = match self.scan.purpose {
            Purpose::PrepareRun => text_now,
            _ => self.scan.timeline.ignore_files.inside.get(&visit.path),
        };
        let matchers = self.scan.matchers;
        visit.now.rules = matchers.rules_in(&visit.path, text_now, visit.now.rules);
        visit.before_run.rules =
            matchers.rules_in(&visit.path, text_before, visit.before_run.rules);

        let sidecars = paths.iter().filter_map(|path| sqlite::without_sidecar_suffix(path.name()));
        let databases: Vec<_> = sidecars
            .filter_map(|name| Some((name.to_vec(), sqlite::recognise(&folder, name)?)))
            .collect();
        let is_home = self.home.as_ref() == Some(&visit.path);

        let mut subfolders = Vec::new();
        let mut bytes = 0;
        for path in paths {
            let name = path.name();
            let stat = match folder.stat(name) {
                Ok(Some(stat)) => stat,
                Ok(None) => continue,
                // This may be a mount whose server is gone.
                Err(_) => {
                    self.note(
                        path,
                        Node::unseen(SkipReason::Unreadable, 0),
                        Stamp::default(),
                        found,
                    );
                    continue;
                }
            };
            let stamp = Stamp::from(&stat);
            let kind = FileType::from_raw_mode(stat.st_mode);
            let is_part = |database: &[u8]| {
                database == name || sqlite::without_sidecar_suffix(name) == Some(database)
            };
            let database = databases.iter().find(|(name, _)| is_part(name)).map(|(_, kind)| *kind);
            if database.is_some() {
                found.private.insert((stamp.inode, stamp.mtime));
            }
            if database == Some(Database::Store) || self.scan.own_folder.as_ref() == Some(&path) {
                continue;
            }

            // Other programs keep their state and their credentials in a home's hidden entries.
            let is_ignored =
                (is_home && name.starts_with(b".")) || visit.before_run.have(&path, kind);
            let named = self.scan.named;
            let is_named = || {
                named.cover(&path.0) || (kind == FileType::Directory && named.are_below(&path.0))
            };
            if (is_ignored && !is_named()) || name.eq_ignore_ascii_case(b".git") {
                self.skip(path, &stat, SkipReason::Ignored, found);
                continue;
            }

            let old = self.scan.timeline.index.get_key_value(&path);
            if old.is_some_and(|(_, old)| self.stays_moved_in(old, stamp)) {
                self.skip(path, &stat, SkipReason::MovedIn, found);
            } else if kind == FileType::Directory {
                let inner = |outer: &Exclusions, has_folder| Exclusions {
                    rules: outer.rules.clone(),
                    has_folder,
                };
                subfolders.push(Visit {
                    parent: folder.clone(),
                    is_mount_point: stat.st_dev != visit.stat.st_dev,
                    before_run: inner(&visit.before_run, is_ignored),
                    now: inner(&visit.now, visit.now.have(&path, kind)),
                    path,
                    stat,
                });
            } else if kind == FileType::Symlink {
                self.visit_link(&folder, path, &stat, found);
            } else if kind != FileType::RegularFile {
                self.skip(path, &stat, SkipReason::Special, found);
            } else if database.is_some() {
                self.skip(path, &stat, SkipReason::Database, found);
            } else if stamp.size > MAX_FILE_BYTES {
                self.skip(path, &stat, SkipReason::TooLarge, found);
            } else {
                bytes += stamp.size;
                found.seen.extend(old.map(|(path, _)| path));
                if !old.is_some_and(|(_, old)| self.is_up_to_date(old, stamp)) {
                    found.unread.push((path, stat));
                }
            }
        }

        let total = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if total > MAX_ROOT_BYTES && self.scan.purpose != Purpose::Compare {
            return Err(ScanError::TooLarge);
        }
        Ok(subfolders)
    }

    /// Returns the paths in a folder, and counts them against the limit.
    fn list(
        &self,
        folder: &Folder,
        path: &RawPath,
        found: &mut Findings<'a>,
    ) -> Result<Vec<RawPath>, ScanError> {
        let is_comparing = self.scan.purpose == Purpose::Compare;
        let limit = if is_comparing { MAX_COMPARED_ENTRIES } else { MAX_ENTRIES };
        let room = limit.saturating_sub(self.entries.load(Ordering::Relaxed));

        let mut paths = Vec::new();
        let mut is_cut = false;
        for inner in folder.paths(path)? {
            let inner = inner?;
            if paths.len() < room || (is_comparing && self.scan.timeline.index.contains_key(&inner))
            {
                paths.push(inner);
            } else if is_comparing {
                is_cut = true;
            } else {
                return Err(ScanError::TooLarge);
            }
        }
        self.entries.fetch_add(paths.len(), Ordering::Relaxed);
        if is_cut && matches!(folder.stat(THE_REST), Ok(None)) {
            self.note(
                path.join(THE_REST),
                Node::unseen(SkipReason::TooLarge, 0),
                Stamp::default(),
                found,
            );
        }
        Ok(paths)
    }

    fn visit_link(&self, folder: &Folder, path: RawPath, stat: &Stat, found: &mut Findings<'a>) {
        let absolute = self.scan.timeline.root.as_path().join(path.as_path());
        if is_secret_file(&absolute)
            && let Ok(target) = rustix::fs::stat(&absolute)
        {
            let target = Stamp::from(&target);
            found.private.insert((target.inode, target.mtime));
        }
        match folder.read_link(path.name()) {
            Ok(target) => self.note(path, Node::Link(target), stat.into(), found),
            Err(_) => self.skip(path, stat, SkipReason::Unreadable, found),
        }
    }

    /// Notes a folder that cannot be read. What was in it must not be taken for deleted, nor for
    /// unchanged if a call has only just closed the folder.
    fn pass_over(&self, path: &RawPath, stat: &Stat, found: &mut Findings<'a>) {
        let index = &self.scan.timeline.index;
        let Some(old) = index.get(path).filter(|old| old.node.is_folder()) else {
            return self.skip(path.clone(), stat, SkipReason::Unreadable, found);
        };
        let node = Node::Folder(stat.into());
        let is_closed_by_call = self.scan.purpose == Purpose::Compare && old.node != node;
        self.note(path.clone(), node, stat.into(), found);

        let is_inside = |inner: &RawPath| inner.ancestors().any(|folder| folder == path.0);
        for (inner, old) in index.iter().filter(|(inner, _)| is_inside(inner)) {
            if is_closed_by_call && !old.node.is_folder() && old.node.skip_reason().is_none() {
                let node = Node::unseen(SkipReason::Unreadable, self.scan.started);
                self.note(inner.clone(), node, Stamp::default(), found);
            } else {
                found.seen.push(inner);
            }
        }
        if is_closed_by_call && !index.contains_key(&path.join(THE_REST)) {
            self.note(
                path.join(THE_REST),
                Node::unseen(SkipReason::Unreadable, 0),
                Stamp::default(),
                found,
            );
        }
    }

    /// Whether a file need not be read.
    fn is_up_to_date(&self, old: &IndexEntry, stamp: Stamp) -> bool {
        let was_judged = match old.node {
            Node::Unread { .. } => self.scan.purpose == Purpose::Compare,
            Node::Uncopied { reason, .. } => reason == SkipReason::Secret,
            _ => true,
        };
        was_judged && old.stamp == stamp && !old.is_racy
    }

    /// Whether this very entry was moved in earlier in this run. The next run covers it.
    fn stays_moved_in(&self, old: &IndexEntry, stamp: Stamp) -> bool {
        self.scan.purpose != Purpose::PrepareRun
            && old.node.skip_reason() == Some(SkipReason::MovedIn)
            && old.stamp.inode == stamp.inode
    }

    /// Notes an entry that is not copied.
    fn skip(&self, path: RawPath, stat: &Stat, reason: SkipReason, found: &mut Findings<'a>) {
        self.note(path, Node::uncopied(stat, reason), stat.into(), found);
    }

    /// Notes an entry whose state is known without reading it.
    fn note(&self, path: RawPath, node: Node, stamp: Stamp, found: &mut Findings<'a>) {
        let (key, old) = self.scan.timeline.index.get_key_value(&path).unzip();
        found.seen.extend(key);
        let is_made_by_run = self.is_made_by_run(old);
        let entry = IndexEntry { node, stamp, is_racy: false, is_made_by_run };
        if old != Some(&entry) {
            found.updates.insert(path, Some(entry));
        }
    }
}

/// Takes what is in a folder off the entries and the bytes that there is `room` for. Returns `None`
/// as soon as it does not fit.
fn fit(folder: &Folder, room: &mut (usize, u64)) -> Option<()> {
    for name in folder.paths(&RawPath::default()).into_iter().flatten().flatten() {
        room.0 = room.0.checked_sub(1)?;
        if let Ok(inner) = folder.open_folder(&name.0) {
            fit(&inner, room)?;
        } else if let Ok(Some(stat)) = folder.stat(&name.0) {
            room.1 = room.1.checked_sub(Stamp::from(&stat).size)?;
        }
    }
    Some(())
}
