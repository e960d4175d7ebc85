//! Keeps the result of a scan for links until one of the scanned folders changes.
//!
//! Nothing leads from a file to the symbolic links that point at it, so only a scan finds them. Linux
//! queues an inotify event before the call that changes a folder returns. An empty queue therefore
//! proves that the last scan still holds, and checking it costs the same for a root of any size.
//!
//! A user has few inotify instances, so all tools of a process share one cache.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::scan;
use crate::disk::{DiskDriver, LocalDisk};

/// How many roots are watched. The one that was used longest ago gives way to a new one.
const MAX_ROOTS: usize = 8;
/// How many folders of a root are watched. A root with more is scanned for each read.
const MAX_FOLDERS: usize = 4096;
/// How long a scan is kept at most, because mounting a file system below the root causes no event.
const MAX_AGE: Duration = Duration::from_secs(60);
/// The file systems that only this machine's kernel changes: ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and
/// overlayfs. A change to a network's or a virtual machine's shared folder may cause no event.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];

/// A folder's device and inode, which tell it from another that takes its place.
type FolderId = (u64, u64);
type SharedWatcher = Arc<Mutex<Watcher>>;

/// The watched roots, with the one that was used last at the back.
static WATCHERS: Mutex<VecDeque<(FolderId, SharedWatcher)>> = Mutex::new(VecDeque::new());

struct Watcher {
    inotify: OwnedFd,
    watches: HashSet<i32>,
    /// The last scan, if every folder that it has listed is watched.
    last_scan: Option<Scan>,
}

struct Scan {
    root: FolderId,
    time: Instant,
    links: Vec<PathBuf>,
}

/// Returns what [`scan::suspect_links`] would now find under `root`. Fails if nothing can be watched.
pub(super) fn suspect_links(root: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = root.metadata()?;
    let id = (folder.dev(), folder.ino());
    let watcher = watcher_for(id)?;
    watcher.lock().suspect_links(root, id)
}

fn watcher_for(root: FolderId) -> io::Result<SharedWatcher> {
    let mut watchers = WATCHERS.lock();
    let own = watchers.iter().position(|(watched, _)| *watched == root);
    let reused = own.or((watchers.len() == MAX_ROOTS).then_some(0));
    let watcher = match reused.and_then(|index| watchers.remove(index)) {
        Some((_, watcher)) => watcher,
        None => {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            Arc::new(Mutex::new(Watcher { inotify, watches: HashSet::new(), last_scan: None }))
        }
    };
    watchers.push_back((root, watcher.clone()));
    Ok(watcher)
}

impl Watcher {
    fn suspect_links(&mut self, root: &Path, id: FolderId) -> io::Result<Vec<PathBuf>> {
        let queued_bytes = rustix::io::ioctl_fionread(&self.inotify)?;
        let holds =
            |scan: &Scan| queued_bytes == 0 && scan.root == id && scan.time.elapsed() < MAX_AGE;
        self.last_scan = self.last_scan.take().filter(holds);
        if let Some(scan) = &self.last_scan {
            return Ok(scan.links.clone());
        }

        if queued_bytes > 0 {
            rustix::io::read(&self.inotify, &mut vec![0_u8; queued_bytes as usize][..])?;
        }
        self.scan(root, id)
    }

    fn scan(&mut self, root: &Path, id: FolderId) -> io::Result<Vec<PathBuf>> {
        // The caller's own driver might hide entries that another tool on this root has.
        let disk = LocalDisk::open(root).map_err(io::Error::other)?;
        let time = Instant::now();
        let mut watches = HashSet::new();
        let mut is_watched = true;
        let links = scan::suspect_links(|folder| {
            // The watch comes first, so that no change can fall between it and the listing.
            is_watched &= watches.len() < MAX_FOLDERS;
            if is_watched {
                match self.watch(&root.join(folder)) {
                    Ok(watch) => _ = watches.insert(watch),
                    Err(error) => is_watched = is_reported_by_parent(&error),
                }
            }
            disk.list(folder)
                .inspect_err(|it| is_watched &= is_reported_by_parent(it))
                .unwrap_or_default()
        });

        for unused in self.watches.difference(&watches) {
            // The watch of a folder that was deleted has ended by itself.
            let _ = inotify::remove_watch(&self.inotify, *unused);
        }
        self.last_scan = (is_watched && !watches.is_empty()).then(|| Scan {
            root: id,
            time,
            links: links.clone(),
        });
        self.watches = watches;
        Ok(links)
    }

    fn watch(&self, folder: &Path) -> io::Result<i32> {
        if !LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
            return Err(ErrorKind::Unsupported.into());
        }
        let changes = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB
            | WatchFlags::DELETE_SELF;
        let flags = changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        Ok(inotify::add_watch(&self.inotify, folder, flags)?)
    }
}

/// Whether an error with a folder lasts until the watch of its parent has an event.
fn is_reported_by_parent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}
