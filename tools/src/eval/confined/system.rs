//! The system's folders, and the files in them that only root can read.
//!
//! Without any capability, the code of a host that is root still owns root's files. So it gets a view
//! of each folder in which no file is its own. Where such a view cannot be made, the files are
//! searched for and hidden one by one.

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use haltable::__private::map_ids;
use parking_lot::Mutex;
use rustix::{
    fs::CWD,
    mount::{OpenTreeFlags, open_tree},
};

use super::files::entries;
use crate::eval::user_namespace;

/// The folders that all code can read, where they exist. Several are links on most systems.
pub(super) const FOLDERS: [&str; 10] = [
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    NIX_STORE,
    "/run/current-system",
];
/// Nix lets everyone read all of this folder.
const NIX_STORE: &str = "/nix/store";
/// A map must have one entry. All owners but `nobody` are left without an ID.
const ONLY_NOBODY: &str = "65534 65534 1";

const OTHERS_READ: u32 = 0o004;
const OTHERS_READ_AND_SEARCH: u32 = 0o005;

/// What keeps code from the files that it could read only because the host is root.
#[derive(Default)]
pub(super) struct RootOnly {
    /// The detached mounts that take the place of these folders.
    pub views: Vec<(&'static Path, OwnedFd)>,
    pub hidden: Vec<PathBuf>,
}

impl RootOnly {
    /// Covers all of the system's files that are outside `root`.
    pub fn find(root: &Path) -> Self {
        let mut found = Self::default();
        if !rustix::process::geteuid().is_root() {
            return found;
        }

        let folders = FOLDERS.into_iter().filter(|folder| *folder != NIX_STORE).map(Path::new);
        for folder in folders.filter(|folder| folder.is_dir() && !folder.is_symlink()) {
            // Nothing can be written through a view.
            let view = if root.starts_with(folder) { None } else { view_without_owners(folder) };
            match view {
                Some(view) => found.views.push((folder, view)),
                None if folder == Path::new("/etc") => search(folder, &mut found.hidden),
                None => found.hidden.extend(search_once(folder)),
            }
        }
        found.hidden.extend(in_proc());
        found.hidden.retain(|path| !path.starts_with(root));
        found
    }

    /// Returns what to hide in order to hide `path`. That is a folder above it if that folder is closed
    /// in a view, because bubblewrap cannot enter it either.
    pub fn cover_for<'a>(&self, path: &'a Path) -> &'a Path {
        if !self.views.iter().any(|(folder, _)| path.starts_with(folder)) {
            return path;
        }
        let is_closed = |step: &&Path| step.metadata().is_ok_and(|it| is_root_only(&it));
        path.ancestors().filter(is_closed).last().unwrap_or(path)
    }
}

/// Makes an ID-mapped copy of a folder's mounts. That needs `CAP_SYS_ADMIN`, and a file system that
/// supports it, which overlayfs does not.
fn view_without_owners(folder: &Path) -> Option<OwnedFd> {
    static NAMESPACE: OnceLock<Option<File>> = OnceLock::new();

    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let view = open_tree(CWD, folder, flags).ok()?;
    let namespace = NAMESPACE.get_or_init(|| user_namespace::with_map(ONLY_NOBODY).ok());
    map_ids(&view, namespace.as_ref()?).ok()?;
    Some(view)
}

/// Searches a folder only the first time, because a search of `/usr` can take seconds.
fn search_once(folder: &'static Path) -> Vec<PathBuf> {
    static SEARCHES: Mutex<BTreeMap<&Path, Vec<PathBuf>>> = Mutex::new(BTreeMap::new());

    let mut searches = SEARCHES.lock();
    let found = searches.entry(folder).or_insert_with(|| {
        let mut found = Vec::new();
        search(folder, &mut found);
        found
    });
    found.clone()
}

fn search(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in entries(folder) {
        let Ok(metadata) = entry.metadata() else { continue };
        if is_root_only(&metadata) {
            found.push(entry.path());
        } else if metadata.is_dir() {
            search(&entry.path(), found);
        }
    }
}

/// Returns the kernel's own files at the top of `/proc` that only root can read.
fn in_proc() -> impl Iterator<Item = PathBuf> {
    entries(Path::new("/proc"))
        .filter(|entry| !entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .filter(|entry| entry.metadata().is_ok_and(|metadata| is_root_only(&metadata)))
        .map(|entry| entry.path())
}

fn is_root_only(metadata: &Metadata) -> bool {
    let needed = if metadata.is_dir() { OTHERS_READ_AND_SEARCH } else { OTHERS_READ };
    metadata.mode() & needed != needed
}
