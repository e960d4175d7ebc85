//! The driver for the local file system. The kernel resolves each path beneath the root, so no path
//! can escape it.

mod attributes;
mod root;
mod sqlite_guard;
mod temp_file;
mod token_guard;

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, FileType, FileTypeExt, MetadataExt, OpenOptions, OpenOptionsExt};
use haltable::BuildError;
use rustix::{
    fs::{Mode, OFlags, RenameFlags, renameat_with},
    io::Errno,
};

use super::driver::{DiskDriver, DiskEntry, DiskFile, EntryKind, FileDetails};
use root::{Root, or_dot};
#[cfg(feature = "bash")]
pub(crate) use sqlite_guard::heed_databases_of;
use sqlite_guard::{FinalSymlink, LockSafeFile};
use temp_file::TempFile;

/// The maximum number of entries in a directory that can be listed.
const MAX_ENTRIES: usize = 1_000_000;
/// Where Linux shows this process's open files, each as a link.
const PROC_SELF_FD: &str = "/proc/self/fd";
/// The mode of a new file, before the umask.
const NEW_FILE_MODE: Mode = Mode::from_raw_mode(0o666);
/// The mode of a temporary file until it takes on the mode of the file that it replaces.
const PRIVATE_MODE: Mode = Mode::from_raw_mode(0o600);

/// A driver for the local files under one root folder.
///
/// No `..`, absolute path or symbolic link can lead out of the root. An absolute path inside it
/// works, but a symbolic link with an absolute target is never followed. Using a file of a SQLite
/// database that this process has open fails with [`ErrorKind::ResourceBusy`]. The files in which
/// haltable keeps OAuth tokens can be neither read nor changed.
#[derive(Debug)]
pub struct LocalDisk {
    root: Root,
}

impl LocalDisk {
    /// Checks that the root folder can be opened. If another folder takes its place later, that
    /// one becomes the root.
    pub fn open(root: impl AsRef<Path>) -> Result<Self, BuildError> {
        let path = root.as_ref();
        let open_error = |error: io::Error| {
            BuildError::new(format!("the root folder {} cannot be opened: {error}", path.display()))
        };

        let root = Root::new(path).map_err(open_error)?;
        temp_file::remove_abandoned(&root.open().map_err(open_error)?);
        Ok(Self { root })
    }

    /// Creates a driver for a folder whose path is absolute and has no link in it. Unlike a root,
    /// the folder cannot be replaced by a link: every operation then fails.
    #[doc(hidden)]
    pub fn pinned(folder: &Path) -> Self {
        Self { root: Root::pinned(folder) }
    }
}

impl DiskDriver for LocalDisk {
    fn kind(&self, path: &Path) -> io::Result<EntryKind> {
        let metadata = self.root.beneath(path, |root, path| root.symlink_metadata(path))?;
        Ok(entry_kind(metadata.file_type()))
    }

    fn target_kind(&self, path: &Path) -> io::Result<EntryKind> {
        let metadata = self.root.beneath(path, |root, path| root.metadata(path))?;
        Ok(entry_kind(metadata.file_type()))
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn DiskFile + '_>> {
        let open = |root: &Dir, path: &Path| open_file(root, path, OpenOptions::new().read(true));
        Ok(Box::new(self.root.beneath(path, open)?))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<DiskEntry>> {
        let folder = self.root.beneath(path, |root, path| root.open_dir(path))?;
        let mut entries = Vec::new();
        for entry in folder.entries()? {
            if entries.len() == MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
            }
            let entry = entry?;
            let name = entry.file_name();
            if !temp_file::remove_if_abandoned(&folder, &name) {
                entries.push(DiskEntry::new(name, entry_kind(entry.file_type()?)));
            }
        }
        Ok(entries)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.root.beneath(path, |root, path| match root.symlink_metadata(path) {
            Ok(_) => replace_file(root, path, bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => create_file(root, path, bytes),
            Err(error) => Err(error),
        })
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.root.beneath(path, |root, path| match root.symlink_metadata(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => create_file(root, path, bytes),
        })
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.root.beneath(path, |root, path| {
            if !root.is_dir(path) {
                sqlite_guard::refuse_open_database(root, path, FinalSymlink::NoFollow)?;
            }
            root.create_dir_all(path)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let from = self.root.beneath(from, WriteTarget::existing)?;
        let to = self.root.beneath(to, WriteTarget::new)?;
        rename_no_replace(&from.folder, &from.name, &to.folder, &to.name)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let WriteTarget { folder, name } = self.root.beneath(path, WriteTarget::existing)?;
        if folder.symlink_metadata(&name)?.is_dir() {
            folder.remove_dir(name)
        } else {
            folder.remove_file(name)
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let inside = self.root.beneath(path, |root, path| root.canonicalize(path))?;
        Ok(self.root.real_path()?.join(inside))
    }

    fn local_root(&self) -> Option<PathBuf> {
        self.root.real_path().ok()
    }

    fn details(&self, path: &Path) -> io::Result<Option<FileDetails>> {
        let file = self.root.beneath(path, |root, path| root.metadata(path))?;
        let id = file_id(file.dev(), file.ino());
        let modified = file.modified()?.into_std();
        Ok(file.is_file().then(|| FileDetails::new(id, file.len(), file.nlink(), modified)))
    }
}

/// An open folder and a name in it that is safe to change. Changes to files go through this type,
/// which refuses the root, token files and the files of open databases.
struct WriteTarget {
    folder: Dir,
    name: OsString,
}

impl WriteTarget {
    /// Returns the target for `path`, whose parent folder must exist.
    fn existing(root: &Dir, path: &Path) -> io::Result<Self> {
        let (parent, name) = Self::split_checked(root, path)?;
        Ok(Self { folder: root.open_dir(parent)?, name: name.to_owned() })
    }

    /// Returns the target for `path`, and creates its parent folder if that is missing.
    fn new(root: &Dir, path: &Path) -> io::Result<Self> {
        let (parent, name) = Self::split_checked(root, path)?;
        let folder = match root.open_dir(parent) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                root.create_dir_all(parent)?;
                root.open_dir(parent)
            }
            opened => opened,
        };
        Ok(Self { folder: folder?, name: name.to_owned() })
    }

    /// Splits `path` into its parent and its name, and fails if it must not be changed.
    fn split_checked<'a>(root: &Dir, path: &'a Path) -> io::Result<(&'a Path, &'a OsStr)> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            root.metadata(path)?;
            return Err(io::Error::other(
                "the root cannot be changed, nor a path that ends in `..`",
            ));
        };
        token_guard::refuse_name(path)?;
        sqlite_guard::refuse_open_database(root, path, FinalSymlink::NoFollow)?;
        Ok((or_dot(parent), name))
    }
}

/// Opens a regular file. The open does not block, in case a FIFO has just taken the file's place.
fn open_file(root: &Dir, path: &Path, options: &mut OpenOptions) -> io::Result<LockSafeFile> {
    token_guard::refuse_target(root, path)?;
    sqlite_guard::refuse_open_database(root, path, FinalSymlink::Follow)?;
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = root.open_with(path, options.custom_flags(flags.bits() as i32))?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    Ok(LockSafeFile::new(file))
}

fn create_file(root: &Dir, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let WriteTarget { folder, name } = WriteTarget::new(root, path)?;
    let temp_file = TempFile::new(&folder, NEW_FILE_MODE)?;
    temp_file.file().write_all(bytes)?;
    temp_file.create(&name)
}

fn replace_file(root: &Dir, path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening the file checks that it may be written.
    let old = open_file(root, path, OpenOptions::new().write(true))?;
    // Replace the target of a symbolic link, and leave the link itself in place.
    let WriteTarget { folder, name } = WriteTarget::existing(root, &root.canonicalize(path)?)?;

    let temp_file = TempFile::new(&folder, PRIVATE_MODE)?;
    temp_file.file().write_all(bytes)?;
    attributes::copy(old.file(), temp_file.file())?;
    temp_file.replace(&name)
}

fn file_id(device: u64, inode: u64) -> u128 {
    (u128::from(device) << 64) | u128::from(inode)
}

fn rename_no_replace(
    from_parent: &Dir,
    from: &OsStr,
    to_parent: &Dir,
    to: &OsStr,
) -> io::Result<()> {
    match renameat_with(from_parent, from, to_parent, to, RenameFlags::NOREPLACE) {
        // Some file systems do not support `NOREPLACE`, so check and then rename.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to_parent.symlink_metadata(to) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => from_parent.rename(from, to_parent, to),
        },
        renamed => Ok(renamed?),
    }
}

fn entry_kind(file_type: FileType) -> EntryKind {
    if file_type.is_dir() {
        EntryKind::Directory
    } else if file_type.is_symlink() {
        EntryKind::Link
    } else if file_type.is_fifo() {
        EntryKind::Fifo
    } else if file_type.is_socket() {
        EntryKind::Socket
    } else if file_type.is_block_device() || file_type.is_char_device() {
        EntryKind::Device
    } else {
        EntryKind::File
    }
}
