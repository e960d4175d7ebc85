//! The interface between the disk tool and a file system.

use std::{
    ffi::OsString,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    time::SystemTime,
};

/// The file system that a [`DiskTool`](super::DiskTool) works on.
///
/// Paths arrive as the model wrote them, so the driver must keep them inside its root. The methods
/// may block: apart from [`resolve`](Self::resolve), they never run on the async runtime's threads.
pub trait DiskDriver: Send + Sync + 'static {
    /// Returns the kind of entry at `path`, without following a final symbolic link.
    fn kind(&self, path: &Path) -> io::Result<EntryKind>;

    /// Returns the kind of entry at `path`, following symbolic links.
    fn target_kind(&self, path: &Path) -> io::Result<EntryKind>;

    /// Opens a file for reading.
    fn read(&self, path: &Path) -> io::Result<Box<dyn DiskFile + '_>>;

    /// Lists a directory's entries in any order, without following the symbolic links among them.
    fn list(&self, path: &Path) -> io::Result<Vec<DiskEntry>>;

    /// Writes a file atomically, and creates its parent directories. An existing file keeps its
    /// owner, permissions and other attributes.
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;

    /// Like [`write`](Self::write), but fails with [`io::ErrorKind::AlreadyExists`] if the file
    /// exists.
    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;

    /// Creates a directory and its parents, unless they exist.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// Moves an entry of any kind, and creates the parents of `to`. It must never overwrite.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, a symbolic link or an empty directory.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Returns `path` with all symbolic links resolved. A driver that has symbolic links must
    /// implement this, or a link could hide a secret file.
    ///
    /// This method also runs on the async runtime's threads, so it must be quick.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    /// Returns the details of the file that `path` leads to, if the driver knows them. A driver
    /// that has hard links must implement this.
    fn details(&self, _path: &Path) -> io::Result<Option<FileDetails>> {
        Ok(None)
    }

    /// Returns the folder on this machine that holds the files, if there is one. Only then can the
    /// tool's changes be [undone](haltable::Runtime::checkpoints). This must be quick.
    fn local_root(&self) -> Option<PathBuf> {
        None
    }
}

/// A file that is open for reading: anything that can read and seek, such as an [`io::Cursor`].
pub trait DiskFile: Read + Seek {}

impl<T: Read + Seek> DiskFile for T {}

/// The metadata of a file, which can be read without opening it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileDetails {
    /// A number that the hard links of one file share, and that no other file has.
    pub id: u128,
    /// The file's size in bytes.
    pub size: u64,
    /// The number of hard links to the file.
    pub hard_links: u64,
    /// When the file's contents last changed.
    pub modified: SystemTime,
}

impl FileDetails {
    /// Creates the details of a file.
    pub fn new(id: u128, size: u64, hard_links: u64, modified: SystemTime) -> Self {
        Self { id, size, hard_links, modified }
    }
}

/// An entry in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskEntry {
    /// The entry's name, without its directory.
    pub name: OsString,
    /// Whether the entry is a file, a directory or something else.
    pub kind: EntryKind,
}

impl DiskEntry {
    /// Creates an entry with this name and kind.
    pub fn new(name: impl Into<OsString>, kind: EntryKind) -> Self {
        Self { name: name.into(), kind }
    }
}

/// The kinds of thing that a path can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Link,
    /// A named pipe.
    Fifo,
    /// A socket.
    Socket,
    /// A block or character device.
    Device,
}

impl EntryKind {
    /// The name of this kind with its article, for use in a message.
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::File => "a file",
            Self::Directory => "a directory",
            Self::Link => "a symbolic link",
            Self::Fifo => "a FIFO",
            Self::Socket => "a socket",
            Self::Device => "a device",
        }
    }
}
