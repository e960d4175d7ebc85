//! The system's folders, and the files in them that only root can read.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::files::entries;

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
    "/nix/store",
    "/run/current-system",
];

/// Where the machine's own files are, each with the number of levels that are searched. The rest of
/// `/usr` comes from public packages, and searching it takes seconds.
const SEARCHED: [(&str, usize); 7] = [
    ("/etc", usize::MAX),
    ("/usr/etc", usize::MAX),
    ("/usr/local/etc", usize::MAX),
    ("/usr/local", 2),
    ("/usr/src", 2),
    ("/usr", 1),
    ("/proc", 1),
];

const OTHERS_READ: u32 = 0o004;
const OTHERS_READ_AND_SEARCH: u32 = 0o005;

/// Returns the files and folders that the code could read only because the host is root. Without
/// any capability, root is still their owner.
pub(super) fn root_only_paths() -> Vec<PathBuf> {
    let mut found = Vec::new();
    if rustix::process::geteuid().is_root() {
        for (folder, levels) in SEARCHED {
            if let Ok(folder) = Path::new(folder).canonicalize() {
                search(&folder, levels, &mut found);
            }
        }
    }
    found
}

fn search(folder: &Path, levels: usize, found: &mut Vec<PathBuf>) {
    let is_proc = folder == Path::new("/proc");
    for entry in entries(folder) {
        let is_process =
            is_proc && entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if is_process || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        let Ok(metadata) = entry.metadata() else { continue };
        let needed = if metadata.is_dir() { OTHERS_READ_AND_SEARCH } else { OTHERS_READ };
        if metadata.mode() & needed != needed {
            found.push(entry.path());
        } else if metadata.is_dir() && levels > 1 {
            search(&entry.path(), levels - 1, found);
        }
    }
}
