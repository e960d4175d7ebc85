//! Reads a project's AGENTS.md files, from the top of its repository down to the root.

use std::{
    env,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use haltable::__private::{holds_private_key, is_secret_file};
use haltable_agents::__private::files::{MAX_BYTES, decode};
use haltable_tools::disk::{DiskDriver, LocalDisk};
use rustix::process::geteuid;

const FILE_NAME: &str = "AGENTS.md";

/// What the project's files tell an agent.
#[derive(Default)]
pub struct ProjectInstructions {
    /// The text of each file, the topmost first.
    pub texts: Vec<String>,
    /// The files that were read, with their links followed.
    pub files: Vec<PathBuf>,
    /// Why each of the other files was skipped.
    pub warnings: Vec<String>,
}

impl ProjectInstructions {
    /// Reads the files for a root, whose path is canonical. Outside a repository, only the root's counts.
    pub fn read(root: &Path) -> Self {
        let top = repository_top(root).unwrap_or(root);
        // A repository of dotfiles holds the whole home folder, which a project must not reach into.
        let is_home =
            env::home_dir().and_then(|home| home.canonicalize().ok()).as_deref() == Some(top);
        let folders: Vec<&Path> = root.ancestors().take_while(|it| it.starts_with(top)).collect();

        let mut project = Self::default();
        for (levels_up, folder) in folders.into_iter().enumerate().rev() {
            let path = folder.join(FILE_NAME);
            if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                continue;
            }
            match read_within(if is_home { folder } else { top }, &path) {
                Ok((file, text)) => project.add(file, text.trim(), levels_up),
                Err(error) => {
                    project.warnings.push(format!("{} is skipped: {error}", path.display()))
                }
            }
        }
        project
    }

    fn add(&mut self, file: PathBuf, text: &str, levels_up: usize) {
        if self.files.contains(&file) {
            return;
        }
        self.files.push(file);

        // The paths in a file start at its own folder, so the model must know where that is.
        if !text.is_empty() && (levels_up > 0 || !self.texts.is_empty()) {
            self.texts.push(format!("From {}{FILE_NAME}:\n{text}", "../".repeat(levels_up)));
        } else if !text.is_empty() {
            self.texts.push(text.into());
        }
    }
}

/// Returns the nearest folder that has a `.git`. As in Git, a stranger's does not count, since anybody
/// can make one in a shared folder such as `/tmp`.
fn repository_top(root: &Path) -> Option<&Path> {
    let owners = [root.metadata().ok()?.uid(), geteuid().as_raw()];
    let mut marked = root
        .ancestors()
        .filter_map(|folder| Some((folder, folder.join(".git").symlink_metadata().ok()?)));
    let (top, marker) = marked.next()?;
    owners.contains(&marker.uid()).then_some(top)
}

/// Returns the file that `path` leads to, and its text. That text goes to the model's provider, so the
/// file must be within `boundary` and hold no secret.
fn read_within(boundary: &Path, path: &Path) -> io::Result<(PathBuf, String)> {
    let file = path.canonicalize()?;
    let Ok(inside) = file.strip_prefix(boundary) else {
        return Err(io::Error::other(
            "it is a link that leads out of the project; copy the file in, or pass it as --instructions",
        ));
    };
    let secret = || io::Error::other("it leads to a file that may hold secrets");
    let is_link = file != path;
    let is_of_git = inside.iter().any(|part| part.eq_ignore_ascii_case(".git"));
    if is_link && (is_of_git || is_secret_file(&file)) {
        return Err(secret());
    }

    // The disk refuses what is no regular file, and a link that has been changed since the checks.
    let disk = LocalDisk::pinned(boundary);
    let text = decode(disk.read(inside)?, MAX_BYTES)?;
    if holds_private_key(text.as_bytes()) { Err(secret()) } else { Ok((file, text)) }
}
