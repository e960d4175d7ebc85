//! `search`: the lines that match a pattern, in the files that git would not ignore.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
    rc::Rc,
};

use haltable::{ExecuteContext, ToolError, tool::Output};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::{
    driver::{DiskDriver, EntryKind, at, sorted},
    text::{Scanned, scan},
};

/// A longer line is searched in parts of this size.
const MAX_LINE_BYTES: usize = 1 << 20;
/// How much of a line is shown on each side of the start of its match.
const CONTEXT_BYTES: usize = 200;
/// The most lines of one `.gitignore` that are heeded.
const MAX_IGNORE_LINES: u64 = 10_000;

/// The rules of the directories above a path, the nearest last.
type Ignores = Vec<Rc<Gitignore>>;

#[derive(Serialize)]
struct Match {
    path: String,
    line: u64,
    text: String,
}

struct Search<'a> {
    disk: &'a dyn DiskDriver,
    pattern: &'a Regex,
    cx: &'a ExecuteContext,
    matches: Vec<Match>,
    /// How many more bytes the result may take. `None` once a match did not fit.
    room: Option<usize>,
    unreadable: usize,
}

pub(super) fn search(
    disk: &dyn DiskDriver,
    path: &Path,
    pattern: &Regex,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let room = Some(cx.max_output_bytes() * 3 / 4);
    let mut search = Search { disk, pattern, cx, matches: Vec::new(), room, unreadable: 0 };
    // Ignore rules are matched against the text of a path, so it has one spelling.
    let path = PathBuf::from_iter(Path::new(".").join(path).components());
    match disk.target_kind(&path).map_err(at(shown(&path)))? {
        EntryKind::Directory => search.tree(&path)?,
        _ if search.file(&path)? == Scanned::Binary => {
            return Err(format!("`{}` is a binary file.", shown(&path).display()).into());
        }
        _ => {}
    }

    let Search { matches, room, unreadable, .. } = search;
    let mut lines = Vec::from_iter(
        matches.iter().map(|found| format!("{}:{}: {}", found.path, found.line, found.text)),
    );
    lines.extend(matches.is_empty().then(|| "[No line matches.]".into()));
    lines.extend(
        room.is_none().then(|| "[There are more matches. Narrow `path` or `pattern`.]".into()),
    );
    lines.extend(
        (unreadable > 0)
            .then(|| format!("[{unreadable} of the files and directories could not be read.]")),
    );
    Ok(Output::new(json!({"matches": matches, "complete": room.is_some()})).text(lines.join("\n")))
}

impl Search<'_> {
    /// Symbolic links are not followed, so no cycle is possible.
    fn tree(&mut self, top: &Path) -> Result<(), ToolError> {
        let mut above: Ignores =
            top.ancestors().skip(1).filter_map(|directory| self.ignores(directory)).collect();
        above.reverse();
        let mut pending = vec![(top.to_owned(), EntryKind::Directory, Rc::new(above))];
        while let Some((path, kind, ignores)) = pending.pop().filter(|_| self.room.is_some()) {
            let searched = match kind {
                EntryKind::File => self.file(&path).map(drop),
                EntryKind::Directory => {
                    self.children(&path, &ignores).map(|children| pending.extend(children))
                }
                _ => Ok(()),
            };
            self.cx.check()?;
            self.unreadable += usize::from(searched.is_err());
        }
        Ok(())
    }

    /// What is to be searched in a directory, the last name first.
    fn children(
        &self,
        directory: &Path,
        above: &Ignores,
    ) -> Result<Vec<(PathBuf, EntryKind, Rc<Ignores>)>, ToolError> {
        let ignores = Rc::new(Vec::from_iter(above.iter().cloned().chain(self.ignores(directory))));
        let entries =
            sorted(self.disk, directory)?.into_iter().rev().filter(|entry| entry.name != ".git");
        let children =
            entries.map(|entry| (directory.join(entry.name), entry.kind, ignores.clone()));
        let is_ignored = |path: &Path, kind| {
            let mut verdicts =
                ignores.iter().rev().map(|rules| rules.matched(path, kind == EntryKind::Directory));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        };
        Ok(children.filter(|(path, kind, _)| !is_ignored(path, *kind)).collect())
    }

    fn ignores(&self, directory: &Path) -> Option<Rc<Gitignore>> {
        let mut rules = GitignoreBuilder::new(directory);
        let read = lines(self.disk, &directory.join(".gitignore"), self.cx, |number, line| {
            // Git too passes over a line that it cannot use.
            let _ = rules.add_line(None, line);
            if number < MAX_IGNORE_LINES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        read.ok().and_then(|_| rules.build().ok()).map(Rc::new)
    }

    fn file(&mut self, path: &Path) -> Result<Scanned, ToolError> {
        lines(self.disk, path, self.cx, |line, text| {
            let Some(found) = self.pattern.find(text) else { return ControlFlow::Continue(()) };
            let start = text.floor_char_boundary(found.start().saturating_sub(CONTEXT_BYTES));
            let end = text.ceil_char_boundary(found.start() + CONTEXT_BYTES);
            let dots = |cut: bool| if cut { "..." } else { "" };
            let text =
                format!("{}{}{}", dots(start > 0), &text[start..end], dots(end < text.len()));
            let found = Match { path: shown(path).display().to_string(), line, text };
            self.room = self.room.and_then(|room| room.checked_sub(json!(found).to_string().len()));
            if self.room.is_none() {
                return ControlFlow::Break(());
            }
            self.matches.push(found);
            ControlFlow::Continue(())
        })
    }
}

/// Gives `visit` each line without its line end.
fn lines(
    disk: &dyn DiskDriver,
    path: &Path,
    cx: &ExecuteContext,
    mut visit: impl FnMut(u64, &str) -> ControlFlow<()>,
) -> Result<Scanned, ToolError> {
    let (mut held, mut last) = (String::new(), 0);
    let scanned = scan(disk, path, cx, |number, piece| {
        held.push_str(piece);
        last = number;
        if !piece.ends_with('\n') && held.len() < MAX_LINE_BYTES {
            return ControlFlow::Continue(());
        }
        let flow = visit(number, held.trim_end_matches(['\r', '\n']));
        held.clear();
        flow
    })?;
    if !held.is_empty() {
        let _ = visit(last, &held);
    }
    Ok(scanned)
}

fn shown(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}
