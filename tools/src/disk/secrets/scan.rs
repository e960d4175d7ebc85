//! Scans a root for the other names that its secret files have.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
};

use haltable::__private::is_secret_file;

use crate::disk::driver::{DiskDriver, DiskEntry, EntryKind};

/// How many entries under the root are scanned for the other names of a hard-linked file.
const MAX_SCANNED_ENTRIES: usize = 100_000;
/// How many entries are scanned for symbolic links with a secret's name.
const MAX_SCANNED_FOR_LINKS: usize = 10_000;
/// The folders that this scan leaves out. Programs fill them, and they would use up its entries.
const GENERATED_FOLDERS: [&str; 6] =
    [".git", ".venv", "__pycache__", "node_modules", "target", "venv"];

/// Returns the secret files that have hard links, by file id.
pub(super) fn hard_linked_secrets(disk: &dyn DiskDriver) -> HashMap<u128, PathBuf> {
    let mut secrets = HashMap::new();
    let list = |folder: &Path| disk.list(folder).unwrap_or_default();
    scan(list, MAX_SCANNED_ENTRIES, &[], |path, _| {
        if is_secret_file(&path)
            && let Ok(Some(file)) = disk.details(&path)
            && file.hard_links > 1
        {
            secrets.insert(file.id, path);
        }
    });
    secrets
}

/// Returns the symbolic links with a secret's name, or with that of a folder such as `.ssh`.
pub(super) fn suspect_links(list: impl FnMut(&Path) -> Vec<DiskEntry>) -> Vec<PathBuf> {
    let mut links = Vec::new();
    scan(list, MAX_SCANNED_FOR_LINKS, &GENERATED_FOLDERS, |path, kind| {
        let is_hidden =
            || path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if kind == EntryKind::Link && (is_hidden() || is_secret_file(&path)) {
            links.push(path);
        }
    });
    links
}

/// Visits the entries under the root that are not folders, until about `limit` have been seen. The
/// scan is breadth first, because secrets lie near the top of a tree and most other files do not.
fn scan(
    mut list: impl FnMut(&Path) -> Vec<DiskEntry>,
    limit: usize,
    skipped_folders: &[&str],
    mut visit: impl FnMut(PathBuf, EntryKind),
) {
    let mut pending = VecDeque::from([PathBuf::from(".")]);
    let mut seen = 0;
    while seen < limit
        && let Some(directory) = pending.pop_front()
    {
        for entry in list(&directory) {
            seen += 1;
            let path = directory.join(&entry.name);
            if entry.kind != EntryKind::Directory {
                visit(path, entry.kind);
            } else if !skipped_folders.iter().any(|name| entry.name == *name) {
                pending.push_back(path);
            }
        }
    }
}
