//! Opens files that hostile code may have made, or may be replacing at this moment.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::fs::{FileType, Mode, OFlags};

/// The size of the largest file of settings that is read.
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Returns a handle to what is at an absolute path. It fails if any part of the path is a link.
pub(super) fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))? != path {
        return Err(io::Error::other(format!("{} has just been moved", path.display())));
    }
    Ok(handle)
}

/// Opens a regular file. A named pipe in its place does not make this wait.
pub(super) fn open_regular(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    let kind = FileType::from_raw_mode(rustix::fs::fstat(&file).ok()?.st_mode);
    (kind == FileType::RegularFile).then(|| file.into())
}

/// Reads a whole file of settings, unless it is too large or is not a regular file.
pub(super) fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let length = open_regular(path)?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    ((length as u64) < MAX_TEXT_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Lists a folder. The list is empty if the folder cannot be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
