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

    /// Lists the folder's entries, each as its name joined to `path`.
    pub fn paths<'a>(
        &self,
        path: &'a RawPath,
    ) -> io::Result<impl Iterator<Item = io::Result<RawPath>> + use<'a>> {
        let entries = rustix::fs::Dir::read_from(&self.0)?;
        Ok(entries.filter_map(move |entry| match entry {
            Ok(entry) => {
                let name = entry.file_name().to_bytes();
                (name != b"." && name != b"..").then(|| Ok(path.join(name)))
            }
            Err(error) => Some(Err(error.into())),
        }))
    }

    /// Whether the folder shows the kernel's state, as `/proc` does, and holds no real files.
    #[cfg(target_os = "linux")]
    pub fn is_kernel_view(&self) -> bool {
        let kinds = [
            libc::PROC_SUPER_MAGIC,
            libc::SYSFS_MAGIC,
            libc::CGROUP_SUPER_MAGIC,
            libc::CGROUP2_SUPER_MAGIC,
            libc::DEVPTS_SUPER_MAGIC,
        ];
        let is_listed = |kind: i128| kinds.into_iter().any(|known| i128::from(known) == kind);
        rustix::fs::fstatfs(&self.0).is_ok_and(|system| is_listed(system.f_type.into()))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_kernel_view(&self) -> bool {
        false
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
