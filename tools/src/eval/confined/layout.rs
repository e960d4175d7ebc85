//! The file system that the code sees, and the options that make bubblewrap build it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::File,
    io::{self, Seek, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use haltable::__private::SandboxSetup;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{error::ConfineError, files::open_without_links};
use crate::resolution::Resolution;

/// The most mounts in one sandbox. bubblewrap takes 9,000 arguments, and slows down long before.
const MAX_MOUNTS: usize = 1500;

enum Mount {
    /// The folder that the code can change.
    Root,
    /// A file or a folder of the host.
    ReadOnly,
    /// A read-only file or folder inside the root.
    Protected,
    /// A folder in memory.
    Temporary,
    HiddenFile,
    HiddenFolder,
    Link(PathBuf),
    /// A file in memory, with this text.
    Text(String),
    Processes,
    Devices,
}

/// The mounts of a sandbox. Each is at the path that it has on the host, which has no link in it.
pub(super) struct Layout {
    root: PathBuf,
    /// A folder sorts before its contents, which is the order in which they must be mounted.
    mounts: BTreeMap<PathBuf, Mount>,
    /// The folders in the root that cannot be moved, because something below them must stay there.
    pinned: BTreeSet<PathBuf>,
}

impl Layout {
    pub fn new(root: &Path) -> Self {
        let mounts = BTreeMap::from([
            (root.into(), Mount::Root),
            ("/proc".into(), Mount::Processes),
            ("/dev".into(), Mount::Devices),
        ]);
        Self { root: root.into(), mounts, pinned: BTreeSet::new() }
    }

    /// Whether the code sees what the host has at this path.
    pub fn shows(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|folder| self.mounts.get(folder));
        matches!(nearest, Some(Mount::Root | Mount::ReadOnly | Mount::Protected | Mount::Processes))
    }

    /// Makes paths readable, together with the links that lead to them.
    pub fn add_readable(&mut self, paths: &[Resolution]) {
        let ends: BTreeSet<&PathBuf> = paths.iter().map(|path| &path.end).collect();
        for end in ends {
            self.add_unless_shown(end, Mount::ReadOnly);
        }
        for (link, target) in paths.iter().flat_map(|path| &path.links) {
            self.add_unless_shown(link, Mount::Link(target.clone()));
        }
    }

    /// Adds an empty folder that the code can write to. Fails if the path is taken.
    pub fn add_temporary(&mut self, path: &Path) -> bool {
        self.add_unless_shown(path, Mount::Temporary)
    }

    pub fn add_text(&mut self, path: &Path, text: String) {
        self.add_unless_shown(path, Mount::Text(text));
    }

    /// Hides a file, or a folder with all that is in it. The root itself stays visible.
    pub fn hide(&mut self, path: &Path) {
        if path == self.root {
            return;
        }
        let mount = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => Mount::HiddenFolder,
            Ok(_) => Mount::HiddenFile,
            // A path that cannot be examined is a folder that could not be searched.
            Err(error) if error.kind() != io::ErrorKind::NotFound && self.shows(path) => {
                Mount::HiddenFolder
            }
            Err(_) => return,
        };
        self.mounts.retain(|other, mount| {
            !matches!(mount, Mount::ReadOnly | Mount::HiddenFile | Mount::HiddenFolder)
                || !other.starts_with(path)
        });
        if self.shows(path) {
            self.pin_above(path);
            self.mounts.insert(path.into(), mount);
        }
    }

    pub fn hidden_files(&self) -> impl Iterator<Item = &Path> {
        let hidden = self.mounts.iter().filter(|(_, mount)| matches!(mount, Mount::HiddenFile));
        hidden.map(|(path, _)| path.as_path())
    }

    /// Makes a path inside the root read-only.
    pub fn protect(&mut self, path: &Path) {
        if self.shows(path) {
            self.pin_above(path);
            self.mounts.insert(path.into(), Mount::Protected);
        }
    }

    /// Keeps the folders between the root and `path` from being moved or replaced.
    pub fn pin_above(&mut self, path: &Path) {
        let is_inside = |folder: &&Path| folder.starts_with(&self.root) && *folder != self.root;
        let folders = path.ancestors().skip(1).take_while(is_inside);
        let folders =
            folders.filter(|folder| folder.symlink_metadata().is_ok_and(|it| it.is_dir()));
        self.pinned.extend(folders.map(PathBuf::from));
    }

    fn add_unless_shown(&mut self, path: &Path, mount: Mount) -> bool {
        let is_free = !self.shows(path) && !self.mounts.contains_key(path);
        if is_free {
            self.mounts.insert(path.into(), mount);
        }
        is_free
    }

    pub fn write_to(&self, options: &mut Options) -> Result<(), ConfineError> {
        check_mount_count(self.mounts.len() + self.pinned.len())?;

        for (path, mount) in &self.mounts {
            match mount {
                Mount::Root => self.write_root(options),
                Mount::ReadOnly => options.add("--ro-bind", &[path, path]),
                // By now another call may have put a link there, which leads out of the root.
                Mount::Protected => {
                    options.add_with_file("--ro-bind-fd", open_without_links(path)?, &[path])?;
                }
                Mount::Temporary | Mount::HiddenFolder => options.add("--tmpfs", &[path]),
                // A device on such a mount cannot be opened. Git would commit an empty file.
                Mount::HiddenFile => options.add("--ro-bind", &[Path::new("/dev/null"), path]),
                Mount::Link(target) => options.add("--symlink", &[target, path]),
                Mount::Text(text) => {
                    options.add_with_file("--file", memory_file(text.as_bytes())?, &[path])?;
                }
                Mount::Processes => options.add("--proc", &[path]),
                Mount::Devices => options.add("--dev", &[path]),
            }
        }

        // These become read-only last, because bubblewrap creates mount points in them.
        for (path, mount) in &self.mounts {
            if matches!(mount, Mount::HiddenFolder | Mount::Processes) {
                options.add("--remount-ro", &[path]);
            }
        }
        options.add("--remount-ro", &[Path::new("/")]);
        options.add("--chdir", &[&self.root]);
        Ok(())
    }

    /// Mounts the root. Linux refuses to move a folder that something is mounted on, even if that
    /// mount is covered. Covering them leaves the root a single mount, within which files can be
    /// renamed and linked as usual.
    fn write_root(&self, options: &mut Options) {
        let root = &self.root;
        if !self.pinned.is_empty() {
            options.add("--bind", &[root, root]);
        }
        for folder in self.pinned.iter().rev() {
            options.add("--tmpfs", &[folder]);
        }
        options.add("--bind", &[root, root]);
    }
}

pub(super) fn check_mount_count(count: usize) -> Result<(), ConfineError> {
    if count > MAX_MOUNTS {
        return Err(ConfineError::TooMany { limit: MAX_MOUNTS, what: "secret or protected paths" });
    }
    Ok(())
}

/// The options for bubblewrap, with the open files that they name.
pub(super) struct Options {
    /// The words, each followed by a NUL.
    pub words: Vec<u8>,
    pub setup: SandboxSetup,
}

impl Options {
    pub fn add(&mut self, option: &str, paths: &[&Path]) {
        let paths = paths.iter().map(|path| path.as_os_str());
        for word in [OsStr::new(option)].into_iter().chain(paths) {
            self.words.extend_from_slice(word.as_encoded_bytes());
            self.words.push(0);
        }
    }

    /// Adds an option whose first value is the descriptor of an open file.
    pub fn add_with_file(
        &mut self,
        option: &str,
        file: OwnedFd,
        paths: &[&Path],
    ) -> io::Result<()> {
        let descriptor = self.setup.pass(file)?;
        self.add(option, &[]);
        self.add(&descriptor.to_string(), paths);
        Ok(())
    }
}

/// Creates a file that has no name, so that a killed host leaves nothing behind.
pub(super) fn memory_file(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("haltable", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}
