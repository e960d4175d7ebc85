//! Walks the files below a folder that Git would not ignore.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
    rc::Rc,
};

use haltable::{ExecuteContext, ToolError};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    driver::{DiskDriver, DiskEntry, EntryKind},
    error::path_error,
    text::lines::for_each_line,
};

/// The maximum number of lines that are read from one `.gitignore`.
const MAX_IGNORE_LINES: u64 = 10_000;

/// The `.gitignore` rules of the folders above a path, with the nearest last.
type IgnoreStack = Vec<Rc<Gitignore>>;

/// Yields the entries below a folder, depth first and by name, and an error for each folder that
/// cannot be listed. Symbolic links are not followed, so there can be no cycle.
pub(super) struct Walk<'a> {
    disk: &'a dyn DiskDriver,
    cx: &'a ExecuteContext,
    /// The entries that have yet to be visited, each with the rules of its folder.
    pending: Vec<(Found, Rc<IgnoreStack>)>,
    /// The folder that was yielded last, if it has yet to be listed.
    unlisted: Option<(PathBuf, Rc<IgnoreStack>)>,
}

/// An entry that a walk has come to. Its path starts with the walk's folder.
pub(super) struct Found {
    pub path: PathBuf,
    pub kind: EntryKind,
}

impl<'a> Walk<'a> {
    /// Starts at `top`, which must be [normalised](walk_path).
    pub fn new(disk: &'a dyn DiskDriver, top: &Path, cx: &'a ExecuteContext) -> Self {
        let mut walk = Self { disk, cx, pending: Vec::new(), unlisted: None };
        let above = top.ancestors().skip(1);
        let mut ignores: IgnoreStack =
            above.filter_map(|directory| walk.read_gitignore(directory)).collect();
        ignores.reverse();
        walk.unlisted = Some((top.to_owned(), Rc::new(ignores)));
        walk
    }

    /// Adds the entries of a folder that are not ignored, in reverse order so that they are popped
    /// by name.
    fn enter(&mut self, directory: &Path, inherited: &IgnoreStack) -> Result<(), ToolError> {
        let mut ignores = inherited.clone();
        ignores.extend(self.read_gitignore(directory));
        let ignores = Rc::new(ignores);

        for entry in list_sorted(self.disk, directory)?.into_iter().rev() {
            let path = directory.join(&entry.name);
            if entry.name != ".git" && !is_ignored(&ignores, &path, entry.kind) {
                self.pending.push((Found { path, kind: entry.kind }, ignores.clone()));
            }
        }
        Ok(())
    }

    fn read_gitignore(&self, directory: &Path) -> Option<Rc<Gitignore>> {
        let path = directory.join(".gitignore");
        let file = self.disk.read(&path).ok()?;

        let mut rules = GitignoreBuilder::new(directory);
        let add_rule = |number, line: &str| {
            // Git also skips a line that it cannot parse.
            let _ = rules.add_line(None, line);
            if number < MAX_IGNORE_LINES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        for_each_line(file, &path, self.cx, add_rule).ok()?;
        rules.build().ok().map(Rc::new)
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Found, ToolError>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some((directory, ignores)) = self.unlisted.take()
            && let Err(error) = self.enter(&directory, &ignores)
        {
            return Some(Err(error));
        }

        let (found, ignores) = self.pending.pop()?;
        if found.kind == EntryKind::Directory {
            self.unlisted = Some((found.path.clone(), ignores));
        }
        Some(Ok(found))
    }
}

/// Lists a directory by name, since a driver may return its entries in any order.
pub(super) fn list_sorted(disk: &dyn DiskDriver, path: &Path) -> Result<Vec<DiskEntry>, ToolError> {
    let mut entries = disk.list(path).map_err(path_error(path))?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Whether git would ignore `path`. The nearest `.gitignore` with a matching rule decides.
fn is_ignored(ignores: &IgnoreStack, path: &Path, kind: EntryKind) -> bool {
    ignores
        .iter()
        .rev()
        .map(|rules| rules.matched(path, kind == EntryKind::Directory))
        .find(|verdict| !verdict.is_none())
        .is_some_and(|verdict| verdict.is_ignore())
}

/// Normalises a path, because ignore rules are matched against its text.
pub(super) fn walk_path(path: &Path) -> PathBuf {
    Path::new(".").join(path).components().collect()
}

/// Strips the leading `./` that [`walk_path`] adds.
pub(super) fn display_path(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}
