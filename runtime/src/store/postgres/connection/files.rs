//! Reads the files that complete a connection string: passwords, services and certificates.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;

/// The size limit of a file. It leaves room for a large list of revoked certificates.
const MAX_FILE_MIB: u64 = 64;

/// A file that cannot be used. The error quotes nothing of its contents.
#[derive(Debug, thiserror::Error)]
#[error("`{}` {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

impl FileError {
    pub(super) fn new(path: &Path, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into() }
    }

    pub(super) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(path, format!("cannot be read: {cause}"))
    }
}

/// The path of a file in the user's home folder, if the user has one.
pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(name))
}

/// Reads a file. One that starts with a byte order mark is converted to UTF-8, and any other keeps
/// its bytes, since a password need not be text.
pub(super) fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let reading =
        |file: File| -> io::Result<usize> { file.take(limit + 1).read_to_end(&mut bytes) };
    File::open(path).and_then(reading).map_err(|error| FileError::unreadable(path, error))?;
    if bytes.len() as u64 > limit {
        return Err(FileError::new(path, format!("is over {MAX_FILE_MIB} MiB")));
    }

    Ok(match Encoding::for_bom(&bytes) {
        Some((encoding, _)) => encoding.decode_with_bom_removal(&bytes).0.into_owned().into(),
        None => bytes,
    })
}

/// Splits a file into lines, whichever system's line endings it has.
pub(super) fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let separator = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    bytes.split(move |byte| *byte == separator).map(|mut line| {
        while let Some(rest) = line.strip_suffix(b"\r") {
            line = rest;
        }
        line
    })
}
