//! The copies of files' contents, each named after its hash.
//!
//! A session has its own name for every copy that it needs. Sessions of one user share the data by
//! hard links, through a folder of that user's. So no session depends on another, and a shared copy
//! with only one link is not needed by any.

use std::{
    collections::HashSet,
    fmt::Write as _,
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{
    node::{Access, Node},
    root::read_up_to,
};

/// The size of the largest file that is copied.
pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;
/// Beyond this many new copies, flushing their whole file system is quicker than flushing each.
#[cfg(target_os = "linux")]
const MAX_SINGLE_SYNCS: usize = 64;

/// The copies of one session's root.
pub(super) struct Copies {
    own: PathBuf,
    shared: PathBuf,
    /// The copies that may not have reached the disk.
    unsynced: Vec<PathBuf>,
}

impl Copies {
    pub fn open(own: PathBuf, shared: PathBuf) -> io::Result<Self> {
        create_private_folder(&own)?;
        create_private_folder(&shared)?;
        Ok(Self { own, shared, unsynced: Vec::new() })
    }

    /// Stores a file's contents, unless they are stored already, and returns the file's node.
    pub fn add(&mut self, bytes: &[u8], access: Access) -> io::Result<Node> {
        let hash = hash(bytes);
        let size = bytes.len() as u64;
        let own = self.own.join(&hash);
        let shared = self.shared.join(&hash);
        // A loss of power can leave a copy that is cut short.
        let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|copy| copy.len() == size);

        if !is_whole(&own) {
            if !is_whole(&shared) || fs::hard_link(&shared, &own).is_err() {
                write_atomically(&own, |file| file.write_all(bytes))?;
                // Sharing only saves space, so it may fail.
                let _ = fs::hard_link(&own, &shared);
            }
            self.unsynced.push(own);
        }
        Ok(Node::File { hash, size, access })
    }

    pub fn read(&self, hash: &str) -> io::Result<Vec<u8>> {
        read_copy(&self.own, hash)
    }

    /// Waits until all copies are on the disk.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.unsynced.is_empty() {
            return Ok(());
        }
        let folder = File::open(&self.own)?;
        #[cfg(target_os = "linux")]
        if self.unsynced.len() > MAX_SINGLE_SYNCS {
            rustix::fs::syncfs(&folder)?;
            self.unsynced.clear();
        }
        for copy in self.unsynced.drain(..) {
            File::open(copy)?.sync_data()?;
        }
        folder.sync_all()
    }

    /// Removes all copies but those with these hashes.
    pub fn retain(&mut self, hashes: &HashSet<&str>) -> io::Result<()> {
        self.sync()?;
        for entry in fs::read_dir(&self.own)? {
            let name = entry?.file_name();
            if !name.to_str().is_some_and(|name| hashes.contains(name)) {
                fs::remove_file(self.own.join(&name))?;
                remove_if_unused(&self.shared.join(&name));
            }
        }
        Ok(())
    }
}

/// Reads a copy from a folder of copies, and fails if it is damaged.
pub(super) fn read_copy(folder: &Path, expected_hash: &str) -> io::Result<Vec<u8>> {
    let bytes = read_up_to(&File::open(folder.join(expected_hash))?, MAX_FILE_BYTES)?;
    if hash(&bytes) == expected_hash {
        Ok(bytes)
    } else {
        Err(io::Error::other("a copy is damaged"))
    }
}

/// Removes a shared copy to which no session links. A session that links to it at this very moment
/// keeps the data under its own name.
pub(super) fn remove_if_unused(shared_copy: &Path) {
    if fs::metadata(shared_copy).is_ok_and(|copy| copy.nlink() == 1) {
        let _ = fs::remove_file(shared_copy);
    }
}

/// Returns the SHA-256 of `bytes`, in hexadecimal.
pub(super) fn hash(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(64);
    for byte in Sha256::digest(bytes).iter() {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns the options that open a file for reading and writing, and create it for its owner alone.
pub(super) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

/// Replaces a file in a session's folder, which has only one writer.
pub(super) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = path.with_file_name("tmp");
    let written = write(&mut private_file().truncate(true).open(&temporary)?);
    written.and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| {
        let _ = fs::remove_file(&temporary);
    })
}
