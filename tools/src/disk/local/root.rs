//! Resolves paths beneath the root folder.

use std::{
    io::{self, ErrorKind},
    path::{self, Component, Path, PathBuf},
};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags, open, openat};

/// The names that a shell would expand to the home folder.
const HOME_NAMES: [&str; 3] = ["~", "$HOME", "${HOME}"];

/// The absolute path of the root folder. The folder is opened again for each operation, because it
/// may be replaced at any time.
#[derive(Debug)]
pub(super) struct Root {
    path: PathBuf,
    /// Whether no part of the path may be a symbolic link.
    is_pinned: bool,
}

impl Root {
    pub fn new(path: &Path) -> io::Result<Self> {
        // With `..`, the root would depend on a folder outside it.
        let has_parent = path.components().any(|part| part == Component::ParentDir);
        let path = if has_parent { path.canonicalize()? } else { path::absolute(path)? };
        Ok(Self { path, is_pinned: false })
    }

    pub fn pinned(path: &Path) -> Self {
        Self { path: path.into(), is_pinned: true }
    }

    /// The root's absolute path, without symbolic links.
    pub fn real_path(&self) -> io::Result<PathBuf> {
        self.path.canonicalize()
    }

    /// Opens the folder that is now at the root's path.
    pub fn open(&self) -> io::Result<Dir> {
        if self.is_pinned {
            return open_without_links(&self.path);
        }
        Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())
    }

    /// Runs `operation` with the open root and with `path` made relative to it.
    pub fn beneath<T>(
        &self,
        path: &Path,
        operation: impl FnOnce(&Dir, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (long_name, name) =
            if self.is_pinned { ("folder", "folder") } else { ("root folder", "root") };
        let root = self.open().map_err(|error| {
            io::Error::other(format!("the {long_name} cannot be opened any more: {error}"))
        })?;
        if starts_at_home(&root, path) {
            return Err(io::Error::other(format!(
                "a home folder is not expanded; use a path inside the {name}, relative to it"
            )));
        }

        operation(&root, or_dot(self.relative(path))).map_err(|error| {
            // This is how cap-std reports a path that escapes the root.
            if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
                return io::Error::other(format!(
                    "it leads outside the {name}, or through a link with an absolute target; use a path inside the {name}"
                ));
            }
            error
        })
    }

    /// Strips the root from an absolute path. A path outside the root is left for cap-std to
    /// refuse.
    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        if path.is_relative() {
            return path;
        }
        let inside = path.strip_prefix(&self.path).ok();
        inside.or_else(|| path.strip_prefix(self.real_path().ok()?).ok()).unwrap_or(path)
    }
}

/// Opens the folder at an absolute path name by name, and fails if one of them is a symbolic link.
fn open_without_links(path: &Path) -> io::Result<Dir> {
    // On Linux, passing through a folder does not need the right to list it.
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlags::RDONLY;
    let flags = access | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;

    let mut folder = open("/", flags, Mode::empty())?;
    for name in path.iter().skip(1) {
        folder = openat(&folder, name, flags, Mode::empty())?;
    }
    Ok(Dir::from_std_file(folder.into()))
}

/// Resolves the symbolic links and `..` in `path`. Its last components need not exist.
pub(super) fn real_path(root: &Dir, path: &Path) -> io::Result<PathBuf> {
    let mut existing = path;
    let mut missing = Vec::new();
    loop {
        match (root.canonicalize(or_dot(existing)), existing.parent(), existing.file_name()) {
            (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
                missing.push(name);
                existing = parent;
            }
            (real, ..) => {
                let mut real = real?;
                real.extend(missing.iter().rev());
                return Ok(real);
            }
        }
    }
}

/// Replaces an empty path with `.`.
pub(super) fn or_dot(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// Whether a shell would expand the start of `path` to a home folder. That includes `~ada/x`,
/// unless the root has a folder called `~ada`, but not a file such as `~$report.docx`.
fn starts_at_home(root: &Dir, path: &Path) -> bool {
    let mut parts = path.components();
    let Some(Component::Normal(first)) = parts.next() else { return false };
    let is_folder = parts.next().is_some();
    HOME_NAMES.iter().any(|home| first == *home)
        || (is_folder && first.as_encoded_bytes().starts_with(b"~") && !root.exists(first))
}
