//! The `search` action: finds the lines that match a pattern, in the files that git would not
//! ignore.

use std::{
    io::{ErrorKind, Read},
    ops::ControlFlow,
    path::{Path, PathBuf},
    rc::Rc,
};

use haltable::{
    __private::{is_secret_file, masked},
    ExecuteContext, ToolError,
    tool::Output,
};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::list_sorted;
use crate::disk::{
    driver::{DiskDriver, EntryKind},
    error::path_error,
    reach::Restrictions,
    secrets::{self, SecretFiles},
    text::lines::{ScanEnd, scan_lines},
};

/// A line longer than this is searched in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;
/// How much of a line is shown on each side of the start of its match.
const CONTEXT_BYTES: usize = 200;
/// The maximum number of lines that are read from one `.gitignore`.
const MAX_IGNORE_LINES: u64 = 10_000;

/// The `.gitignore` rules of the folders above a path, with the nearest last.
type IgnoreStack = Vec<Rc<Gitignore>>;

#[derive(Serialize)]
struct LineMatch {
    path: String,
    line: u64,
    text: String,
}

/// A file or folder that the walk has yet to visit.
struct PendingEntry {
    path: PathBuf,
    kind: EntryKind,
    ignores: Rc<IgnoreStack>,
}

/// The state of one search.
struct Searcher<'a> {
    disk: &'a dyn DiskDriver,
    pattern: &'a Regex,
    cx: &'a ExecuteContext,
    matches: Vec<LineMatch>,
    /// How many more bytes the result may take, or `None` once a match did not fit.
    remaining_bytes: Option<usize>,
    secrets: SecretFiles,
    restrictions: Restrictions,
    skipped: SkippedFiles,
}

/// Counts the files that were not searched, by reason.
#[derive(Default)]
struct SkippedFiles {
    restricted: usize,
    secret: usize,
    database: usize,
    unreadable: usize,
}

impl SkippedFiles {
    fn notes(&self) -> impl Iterator<Item = String> {
        let reasons = [
            (self.restricted, "Files that a rule covers"),
            (self.secret, "Files that usually hold secrets, which file_read asks about"),
            (self.database, "Files of a SQLite database that this program has open"),
            (self.unreadable, "Files and directories that could not be read"),
        ];
        let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
        reasons.map(|(count, reason)| format!("[{reason}: {count} passed over.]"))
    }
}

pub(crate) fn search(
    disk: &dyn DiskDriver,
    path: &Path,
    pattern: &Regex,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let mut searcher = Searcher {
        disk,
        pattern,
        cx,
        matches: Vec::new(),
        remaining_bytes: Some(cx.max_output_bytes() * 3 / 4),
        secrets: SecretFiles::default(),
        // A search shows what a read would, so the rules for reading hold too.
        restrictions: Restrictions::new(disk, path, &["file_read"], cx),
        skipped: SkippedFiles::default(),
    };

    // Normalise the path, because ignore rules are matched against its text.
    let path: PathBuf = Path::new(".").join(path).components().collect();
    let shown_path = display_path(&path);
    if disk.target_kind(&path).map_err(path_error(shown_path))? == EntryKind::Directory {
        searcher.search_tree(&path)?;
    } else if searcher.restrictions.cover(Path::new("")) {
        searcher.skipped.restricted += 1;
    } else {
        let file = disk.read(&path).map_err(path_error(shown_path))?;
        if searcher.search_file(file, &path)? == ScanEnd::Binary {
            return Err(format!("`{}` is a binary file.", shown_path.display()).into());
        }
    }

    Ok(searcher.into_output())
}

impl Searcher<'_> {
    /// Walks a folder depth first. Symbolic links are not followed, so there can be no cycle.
    fn search_tree(&mut self, top: &Path) -> Result<(), ToolError> {
        let mut ignores: IgnoreStack = top
            .ancestors()
            .skip(1)
            .filter_map(|directory| self.read_gitignore(directory))
            .collect();
        ignores.reverse();
        let resolved_top = self.disk.resolve(top).map_err(path_error(display_path(top)))?;

        let mut pending = vec![PendingEntry {
            path: top.to_owned(),
            kind: EntryKind::Directory,
            ignores: Rc::new(ignores),
        }];
        while self.remaining_bytes.is_some()
            && let Some(PendingEntry { path, kind, ignores }) = pending.pop()
        {
            let inner = path.strip_prefix(top).unwrap_or(&path);
            let result = match kind {
                EntryKind::File if self.restrictions.cover(inner) => {
                    self.skipped.restricted += 1;
                    Ok(())
                }
                EntryKind::File => self.search_found_file(&path, &resolved_top.join(inner)),
                EntryKind::Directory => {
                    self.children(&path, &ignores).map(|children| pending.extend(children))
                }
                _ => Ok(()),
            };

            self.cx.check()?;
            if result.is_err() {
                self.skipped.unreadable += 1;
            }
        }
        Ok(())
    }

    /// Searches a file that the walk found, unless it holds secrets or belongs to an open database.
    fn search_found_file(&mut self, path: &Path, resolved: &Path) -> Result<(), ToolError> {
        let details = self.disk.details(path).map_err(path_error(path))?;
        // Empty files are common, and opening one takes a slow check that it is not a new database.
        if details.is_some_and(|file| file.size == 0) {
            return Ok(());
        }
        if is_secret_file(path)
            || is_secret_file(resolved)
            || details.is_some_and(|file| self.secrets.find_hard_link(self.disk, &file).is_some())
        {
            self.skipped.secret += 1;
            return Ok(());
        }

        let mut file = match self.disk.read(path) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                self.skipped.database += 1;
                return Ok(());
            }
            result => result.map_err(path_error(path))?,
        };
        let head = secrets::read_head_unless_private_key(&mut file).map_err(path_error(path))?;
        let Some(head) = head else {
            self.skipped.secret += 1;
            return Ok(());
        };

        self.search_file(head.chain(file), path)?;
        Ok(())
    }

    /// Lists the entries of a folder that are not ignored. They are in reverse order, so that the
    /// walk pops them by name.
    fn children(
        &self,
        directory: &Path,
        inherited: &IgnoreStack,
    ) -> Result<Vec<PendingEntry>, ToolError> {
        let mut ignores = inherited.clone();
        if let Some(rules) = self.read_gitignore(directory) {
            ignores.push(rules);
        }
        let ignores = Rc::new(ignores);

        let mut children = Vec::new();
        for entry in list_sorted(self.disk, directory)?.into_iter().rev() {
            let path = directory.join(&entry.name);
            if entry.name != ".git" && !is_ignored(&ignores, &path, entry.kind) {
                children.push(PendingEntry { path, kind: entry.kind, ignores: ignores.clone() });
            }
        }
        Ok(children)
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

    /// Records the matching lines of one file, until the result is full.
    fn search_file(&mut self, file: impl Read, path: &Path) -> Result<ScanEnd, ToolError> {
        for_each_line(file, path, self.cx, |line, text| {
            // Mask secrets before matching. Otherwise a series of patterns could spell one out, and
            // truncating the line could split one so that it is no longer recognised.
            let text = &*masked(text);
            let Some(found) = self.pattern.find(text) else { return ControlFlow::Continue(()) };

            let line_match = LineMatch {
                path: display_path(path).display().to_string(),
                line,
                text: excerpt_around(text, found.start()),
            };
            let bytes = json!(line_match).to_string().len();
            self.remaining_bytes =
                self.remaining_bytes.and_then(|remaining| remaining.checked_sub(bytes));
            if self.remaining_bytes.is_none() {
                return ControlFlow::Break(());
            }

            self.matches.push(line_match);
            ControlFlow::Continue(())
        })
    }

    fn into_output(self) -> Output {
        let is_complete = self.remaining_bytes.is_some();
        let mut lines: Vec<_> = self
            .matches
            .iter()
            .map(|found| format!("{}:{}: {}", found.path, found.line, found.text))
            .collect();
        if self.matches.is_empty() {
            lines.push("[No line matches.]".into());
        }
        if !is_complete {
            lines.push("[There are more matches. Narrow `path` or `pattern`.]".into());
        }
        lines.extend(self.skipped.notes());

        Output::new(json!({"matches": self.matches, "complete": is_complete}))
            .text(lines.join("\n"))
    }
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

/// Returns the part of `line` around `position`, with dots where it was truncated.
fn excerpt_around(line: &str, position: usize) -> String {
    let start = line.floor_char_boundary(position.saturating_sub(CONTEXT_BYTES));
    let end = line.ceil_char_boundary(position + CONTEXT_BYTES);
    let prefix = if start > 0 { "..." } else { "" };
    let suffix = if end < line.len() { "..." } else { "" };
    format!("{prefix}{}{suffix}", &line[start..end])
}

/// Calls `visit` with each line's number and its whole text, without the line ending.
fn for_each_line(
    file: impl Read,
    path: &Path,
    cx: &ExecuteContext,
    mut visit: impl FnMut(u64, &str) -> ControlFlow<()>,
) -> Result<ScanEnd, ToolError> {
    let mut line = String::new();
    let mut last_number = 0;
    let scan_end = scan_lines(file, path, cx, |number, piece| {
        line.push_str(piece);
        last_number = number;
        if !piece.ends_with('\n') && line.len() < MAX_LINE_BYTES {
            return ControlFlow::Continue(());
        }

        let flow = visit(number, line.trim_end_matches(['\r', '\n']));
        line.clear();
        flow
    })?;

    if !line.is_empty() {
        let _ = visit(last_number, &line);
    }
    Ok(scan_end)
}

/// Strips the leading `./` that a search adds to each path.
fn display_path(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}
