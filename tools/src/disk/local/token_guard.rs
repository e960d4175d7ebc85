//! Keeps the driver away from the files that hold haltable's own OAuth tokens.
//!
//! An approval opens any other secret file. No task needs these, and the model must not see them
//! even if all of its calls are approved in advance.

use std::{io, path::Path};

use cap_std::fs::Dir;
use haltable::__private::TOKEN_FILE_EXTENSION;

/// Fails if `path` has the name of a token file.
pub(super) fn refuse_name(path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A file system that ignores case takes the Kelvin sign for a `k` too.
    if name.to_lowercase().ends_with(TOKEN_FILE_EXTENSION) {
        return Err(io::Error::other("it holds haltable's OAuth tokens, so it is left alone"));
    }
    Ok(())
}

/// Fails if `path` is a token file, or a symbolic link to one.
pub(super) fn refuse_target(root: &Dir, path: &Path) -> io::Result<()> {
    if root.symlink_metadata(path).is_ok_and(|file| file.is_symlink()) {
        refuse_name(&root.canonicalize(path)?)
    } else {
        refuse_name(path)
    }
}
