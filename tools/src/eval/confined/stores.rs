//! Finds the paths at which a session store keeps anything, so that all of them can be hidden.
//!
//! Those that do not exist matter too. SQLite would play a forged journal into the database, and undo
//! would write what a forged log names. A mount needs something to cover, so they are created empty.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use haltable::__private::SQLITE_SIDECAR_SUFFIXES;
use rustix::{
    fs::{FileType, Mode, mkdirat, mknodat},
    io::Errno,
};

use super::files::open_without_links;

/// The suffix of the folder that is beside every store.
const OWNERS: &str = "-owners";
const FOLDER_SUFFIXES: [&str; 2] = [OWNERS, "-undo"];

/// Returns the path of the store that a folder belongs to, if its name shows one.
pub(super) fn beside(folder: &Path) -> Option<PathBuf> {
    let store = folder.as_os_str().as_bytes().strip_suffix(OWNERS.as_bytes())?;
    let store = Path::new(OsStr::from_bytes(store));
    store.symlink_metadata().ok()?.is_file().then(|| store.into())
}

/// Returns all paths of a store. Those that code in `root` could create exist afterwards.
pub(super) fn reserve(store: &Path, root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = vec![store.to_owned()];
    for suffix in SQLITE_SIDECAR_SUFFIXES {
        let mut path = store.as_os_str().to_owned();
        path.push(suffix);
        let path = PathBuf::from(path);
        if path.starts_with(root) && path.symlink_metadata().is_err() {
            create_empty(&path, suffix)?;
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Creates a file without opening it, because closing it would release SQLite's locks on it.
fn create_empty(path: &Path, suffix: &str) -> io::Result<()> {
    let folder = open_without_links(path.parent().unwrap_or(path))?;
    let name = path.file_name().unwrap_or_default();
    let created = if FOLDER_SUFFIXES.contains(&suffix) {
        mkdirat(&folder, name, Mode::RWXU)
    } else {
        mknodat(&folder, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)
    };
    match created {
        // What the host may not create is left to the check after the call.
        Ok(()) | Err(Errno::EXIST | Errno::ACCESS | Errno::ROFS | Errno::NAMETOOLONG) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
