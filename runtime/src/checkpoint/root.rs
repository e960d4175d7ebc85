//! Reaches the files below a root name by name, so that no symbolic link is ever followed.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, Stat, openat, readlinkat, statat},
    io::Errno,
};

use super::node::{RawPath, as_path};

const READ_FLAGS: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open folder.
pub(super) struct Folder(pub File);

impl Folder {
    /// Opens a root by its canonical path. This fails if a link has become part of that path.
    pub fn open_root(path: &Path) -> io::Result<Self> {
        if path.canonicalize()? != path {
            return Err(io::Error::other("a link has taken the root's place"));
        }
        Ok(Self(openat(CWD, path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?.into()))
    }

    pub fn open_folder(&self, name: &[u8]) -> io::Result<Self> {
        let flags = READ_FLAGS | OFlags::DIRECTORY;
        Ok(Self(openat(&self.0, as_path(name), flags, Mode::empty())?.into()))
    }

    /// Opens the folder that holds `path`, and returns it with the last name of the path.
    pub fn open_parent<'a>(&self, path: &'a RawPath) -> io::Result<(Self, &'a [u8])> {
        let mut folder = Self(self.0.try_clone()?);
        let mut names = path.0.split(|byte| *byte == b'/').peekable();
        while let Some(name) = names.next().filter(|name| !matches!(*name, b"" | b"." | b"..")) {
            if names.peek().is_none() {
                return Ok((folder, name));
            }
            folder = folder.open_folder(name)?;
        }
        Err(ErrorKind::InvalidFilename.into())
    }

    /// Returns the metadata of an entry, or `None` if there is no such entry.
    pub fn stat(&self, name: &[u8]) -> io::Result<Option<Stat>> {
        match statat(&self.0, as_path(name), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    /// Opens a regular file. It does not wait if a pipe has taken the file's place.
    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = READ_FLAGS | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(openat(&self.0, as_path(name), flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<RawPath> {
        Ok(RawPath(readlinkat(&self.0, as_path(name), Vec::new())?.into_bytes()))
    }

    /// Lists the folder's names in order. This fails if there are more than `limit`.
    pub fn names(&self, limit: usize) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(name.to_vec());
            }
            if names.len() > limit {
                return Err(ErrorKind::FileTooLarge.into());
            }
        }
        names.sort_unstable();
        Ok(names)
    }
}

/// Reads a whole file. This fails if it has more than `limit` bytes.
pub(super) fn read_up_to(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Whether an error says that a path, or a folder on the way to it, is not there.
pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}
