//! Notices a `..` that follows a symbolic link.
//!
//! bashkit removes `name/..` from a path before the file system sees it, whereas the real `..` leads
//! to the parent of the link's target. So the names in front of `..` are collected from the script's
//! words, and are looked up in the folders around each file that is then used.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use bashkit::normalize_path;

use crate::bash::lint::UNKNOWN;

pub(super) const PARENT_OF_LINK: &str = "bash: in this shell, `..` cannot follow a symbolic link. Use \
    the path that `realpath` prints, or enter the folder with `cd -P`.";

/// The uses of `..` in some words.
#[derive(Default)]
struct ParentUses {
    /// The paths that a `..` follows.
    folders: HashSet<PathBuf>,
    /// Whether a word starts with `..`.
    leaves_working_folder: bool,
}

impl ParentUses {
    fn add(&mut self, word: &str) {
        if !word.contains("..") {
            return;
        }
        // The path may be the value of an option, or may start with text that the lint does not know.
        let path = word.rsplit('=').next().unwrap_or(word);
        let known_end = path.rsplit(UNKNOWN).next().unwrap_or(path);
        let path = if known_end == path { path } else { known_end.trim_start_matches('/') };

        let mut folder = PathBuf::new();
        for name in Path::new(path).iter().filter(|name| *name != ".") {
            if name != ".." {
                folder.push(name);
            } else if folder.as_os_str().is_empty() {
                self.leaves_working_folder = true;
            } else {
                let folders = folder.ancestors().filter(|folder| folder.file_name().is_some());
                self.folders.extend(folders.map(PathBuf::from));
                folder.pop();
            }
        }
    }
}

#[derive(Default)]
pub(super) struct LinkWatch {
    /// The uses by the shell itself, as in a redirection.
    in_script: ParentUses,
    /// The uses by the current command.
    in_arguments: ParentUses,
    /// Whether the current command is a `cd` that keeps links in the working folder's path.
    is_entering: bool,
    has_entered_link: bool,
}

impl LinkWatch {
    pub fn note_script_word(&mut self, word: &str) {
        self.in_script.add(word);
    }

    pub fn note_command(&mut self, name: &str, args: &[String]) {
        self.in_arguments = ParentUses::default();
        let is_physical = args.iter().any(|arg| arg == "-P");
        self.is_entering = matches!(name, "cd" | "pushd") && !is_physical;
        match name {
            "cd" if is_physical && !args.iter().any(|arg| arg.contains("..")) => {
                self.has_entered_link = false;
            }
            // These commands take `..` as the real ones do, or take no paths.
            "echo" | "printf" | "realpath" => {}
            // The lookup of the new folder shows again whether its path has a link.
            _ if self.is_entering => self.has_entered_link = false,
            // A link's target is only stored.
            "ln" => args.last().into_iter().for_each(|link| self.in_arguments.add(link)),
            _ => args.iter().for_each(|arg| self.in_arguments.add(arg)),
        }
    }

    /// Notes that a link to `target` is being followed.
    pub fn note_link(&mut self, target: &Path) {
        // A link to a neighbour has the same parent as its target.
        let is_neighbour = target.file_name().is_some_and(|name| target == name);
        self.has_entered_link |= self.is_entering && !is_neighbour;
    }

    /// Whether a `..` leads out of a working folder that was entered through a link.
    pub fn leaves_link(&self) -> bool {
        self.has_entered_link
            && !self.is_entering
            && (self.in_script.leaves_working_folder || self.in_arguments.leaves_working_folder)
    }

    /// Returns the folders that bashkit may have dropped from `path`, none of which may be a link.
    pub fn dropped_folders(&self, path: &Path) -> Vec<PathBuf> {
        let folders = self.in_script.folders.iter().chain(&self.in_arguments.folders);
        let around = |folder| path.ancestors().map(move |base| normalize_path(&base.join(folder)));
        folders.flat_map(around).collect()
    }
}
