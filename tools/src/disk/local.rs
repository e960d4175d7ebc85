//! This machine's files. The kernel resolves each path beneath the root, so none can leave it.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use cap_std::fs::{
    Dir, File, FileType, FileTypeExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt,
};
use haltable::BuildError;
use rustix::{
    fs::{OFlags, RenameFlags, renameat_with},
    io::Errno,
};

use super::driver::{DiskDriver, DiskEntry, DiskFile, EntryKind};

/// The most entries of one directory that are listed.
const MAX_ENTRIES: usize = 1_000_000;

/// The files under one folder of this machine.
///
/// Neither `..`, an absolute path nor a symbolic link leads out of it. An absolute path inside it
/// works; a symbolic link with an absolute target is never followed.
#[derive(Debug)]
pub struct LocalDisk {
    root: Dir,
    /// The absolute paths by which the root is known.
    names: [PathBuf; 2],
}

impl LocalDisk {
    /// Opens the root folder.
    pub fn open(root: impl AsRef<Path>) -> Result<Self, BuildError> {
        let root = root.as_ref();
        let open = || {
            let names = [root.canonicalize()?, std::path::absolute(root)?];
            io::Result::Ok(Self {
                root: Dir::open_ambient_dir(root, cap_std::ambient_authority())?,
                names,
            })
        };
        open().map_err(|error| {
            BuildError::new(format!("the root folder {} cannot be opened: {error}", root.display()))
        })
    }

    /// Runs `work` on the path as the root sees it.
    fn beneath<T>(&self, path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let relative =
            self.names.iter().find_map(|name| path.strip_prefix(name).ok()).unwrap_or(path);
        work(or_dot(relative)).map_err(|error| match (error.kind(), error.raw_os_error()) {
            // This is how cap-std reports an escape.
            (ErrorKind::PermissionDenied, None) => {
                io::Error::other("it leads outside the root, or through a link with an absolute target; use a path inside the root")
            }
            _ => error,
        })
    }

    /// The directory that holds `path`, and its name there.
    fn parent<'a>(&self, path: &'a Path, create: bool) -> io::Result<(Dir, &'a OsStr)> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            self.root.metadata(path)?;
            return Err(io::Error::other(
                "the root cannot be changed, nor a path that ends in `..`",
            ));
        };
        let parent = match self.root.open_dir(or_dot(parent)) {
            Err(error) if create && error.kind() == ErrorKind::NotFound => {
                self.root.create_dir_all(parent)?;
                self.root.open_dir(parent)
            }
            opened => opened,
        };
        Ok((parent?, name))
    }

    /// Opens a regular file, without waiting for a FIFO that has just taken its place.
    fn open_file(&self, path: &Path, options: &mut OpenOptions) -> io::Result<(File, Metadata)> {
        if self.is_database_in_use(path) {
            return Err(io::Error::other(
                "it is part of a SQLite database that is in use, and is not opened",
            ));
        }
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = self.root.open_with(path, options.custom_flags(flags.bits() as i32))?;
        match file.metadata()? {
            metadata if metadata.is_file() => Ok((file, metadata)),
            _ => Err(io::Error::other("it is no regular file")),
        }
    }

    /// Closing any descriptor of a file drops all of this process's locks on it. The host's own
    /// store may be under the root, and without its locks it would be corrupted.
    fn is_database_in_use(&self, path: &Path) -> bool {
        let real = self.root.canonicalize(path).unwrap_or_else(|_| path.into()).into_os_string();
        let real = real.as_bytes();
        let database = real.strip_suffix(b"-shm").or(real.strip_suffix(b"-wal")).unwrap_or(real);
        [b"-shm", b"-wal"]
            .iter()
            .all(|ending| self.root.exists(OsStr::from_bytes(&[database, *ending].concat())))
    }

    fn write_file(&self, path: &Path, bytes: &[u8], overwrite: bool) -> io::Result<()> {
        let (path, old) = match self.root.symlink_metadata(path) {
            Ok(_) if !overwrite => return Err(ErrorKind::AlreadyExists.into()),
            // A link stays a link. Opening the file checks that it may be written.
            Ok(_) => (
                self.root.canonicalize(path)?,
                Some(self.open_file(path, OpenOptions::new().write(true))?.1),
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => (path.to_owned(), None),
            Err(error) => return Err(error),
        };
        let (parent, name) = self.parent(&path, true)?;
        let draft = format!(".haltable-{}.tmp", uuid::Uuid::new_v4().simple());
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let file =
            parent.open_with(&draft, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        let written = fill(file, bytes, old).and_then(|()| match overwrite {
            true => parent.rename(&draft, &parent, name),
            false => rename_new(&parent, draft.as_ref(), &parent, name),
        });
        written.inspect_err(|_| drop(parent.remove_file(&draft)))
    }
}

impl DiskDriver for LocalDisk {
    fn kind(&self, path: &Path) -> io::Result<EntryKind> {
        Ok(kind(self.beneath(path, |path| self.root.symlink_metadata(path))?.file_type()))
    }

    fn target_kind(&self, path: &Path) -> io::Result<EntryKind> {
        Ok(kind(self.beneath(path, |path| self.root.metadata(path))?.file_type()))
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn DiskFile + '_>> {
        let (file, _) =
            self.beneath(path, |path| self.open_file(path, OpenOptions::new().read(true)))?;
        Ok(Box::new(file))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<DiskEntry>> {
        let entries = self.beneath(path, |path| self.root.read_dir(path))?.enumerate();
        let entries = entries.map(|(count, entry)| match entry? {
            _ if count == MAX_ENTRIES => {
                Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")))
            }
            entry => Ok(DiskEntry::new(entry.file_name(), kind(entry.file_type()?))),
        });
        entries.collect()
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.beneath(path, |path| self.write_file(path, bytes, true))
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.beneath(path, |path| self.write_file(path, bytes, false))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.beneath(path, |path| self.root.create_dir_all(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from_parent, from) = self.beneath(from, |from| self.parent(from, false).map(owned))?;
        let (to_parent, to) = self.beneath(to, |to| self.parent(to, true).map(owned))?;
        rename_new(&from_parent, &from, &to_parent, &to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.beneath(path, |path| {
            let (parent, name) = self.parent(path, false)?;
            if parent.symlink_metadata(name)?.is_dir() {
                parent.remove_dir(name)
            } else {
                parent.remove_file(name)
            }
        })
    }
}

fn or_dot(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

fn owned((parent, name): (Dir, &OsStr)) -> (Dir, std::ffi::OsString) {
    (parent, name.to_owned())
}

fn fill(mut file: File, bytes: &[u8], old: Option<Metadata>) -> io::Result<()> {
    file.write_all(bytes)?;
    if let Some(old) = old {
        // Only root may give a file away, and for anyone else it is theirs already, as a rule.
        let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()
}

fn rename_new(from_parent: &Dir, from: &OsStr, to_parent: &Dir, to: &OsStr) -> io::Result<()> {
    match renameat_with(from_parent, from, to_parent, to, RenameFlags::NOREPLACE) {
        // Some file systems lack the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to_parent.symlink_metadata(to) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => from_parent.rename(from, to_parent, to),
        },
        renamed => Ok(renamed?),
    }
}

fn kind(kind: FileType) -> EntryKind {
    let kinds = [
        (kind.is_dir(), EntryKind::Directory),
        (kind.is_symlink(), EntryKind::Link),
        (kind.is_fifo(), EntryKind::Fifo),
        (kind.is_socket(), EntryKind::Socket),
        (kind.is_block_device() || kind.is_char_device(), EntryKind::Device),
    ];
    kinds.into_iter().find_map(|(is, kind)| is.then_some(kind)).unwrap_or(EntryKind::File)
}
