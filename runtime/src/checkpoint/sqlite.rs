//! Recognises SQLite's files without opening them, because closing a file drops all of the
//! process's locks on it.

use rustix::fs::{FileType, Stat};

use super::{node::Stamp, root::Folder};
use crate::store::SQLITE_SIDECAR_SUFFIXES;

const SMALLEST_PAGE_BYTES: u64 = 512;
const STORE_PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Database {
    /// A session store.
    Store,
    /// Another database, which is open or was not closed.
    Open,
}

/// Returns the database's name, if `name` is like that of a file beside one.
pub(super) fn without_sidecar_suffix(name: &[u8]) -> Option<&[u8]> {
    SQLITE_SIDECAR_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes()))
}

/// Judges an entry by its size, which for a database is a number of pages, and by its neighbours.
pub(super) fn recognise(folder: &Folder, name: &[u8]) -> Option<Database> {
    let find = |suffix: &str, kind: FileType| {
        let stat = folder.stat(&[name, suffix.as_bytes()].concat()).ok().flatten();
        stat.filter(|stat: &Stat| FileType::from_raw_mode(stat.st_mode) == kind)
    };
    let size = Stamp::from(&find("", FileType::RegularFile)?).size;
    let has_file = |suffix| find(suffix, FileType::RegularFile).is_some();

    let is_open =
        size.is_multiple_of(SMALLEST_PAGE_BYTES) && (has_file("-wal") || has_file("-journal"));
    let may_be_store = is_open || (size > 0 && size.is_multiple_of(STORE_PAGE_BYTES));
    if may_be_store && find("-owners", FileType::Directory).is_some() {
        Some(Database::Store)
    } else {
        is_open.then_some(Database::Open)
    }
}
