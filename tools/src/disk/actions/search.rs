//! The `search` action: finds the lines that match a pattern, in the files that git would not
//! ignore.

use std::{
    collections::VecDeque,
    io::{ErrorKind, Read},
    ops::ControlFlow,
    path::Path,
};

use haltable::{
    __private::{is_secret_file, json_len, masked},
    ExecuteContext, ToolError,
    tool::Output,
};
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::skipped::SkippedFiles;
use crate::disk::{
    args::Args,
    driver::{DiskDriver, EntryKind},
    error::path_error,
    reach::Restrictions,
    secrets::{self, SecretFiles},
    text::lines::{ScanEnd, for_each_line},
    walk::{Found, Walk, display_path, walk_path},
};

/// How much of a line is shown on each side of the start of its match.
const CONTEXT_BYTES: usize = 200;

/// A line that matches, or that is near one.
#[derive(Serialize)]
struct Line {
    path: String,
    line: u64,
    text: String,
    #[serde(skip)]
    is_match: bool,
}

/// The state of one search.
struct Searcher<'a> {
    disk: &'a dyn DiskDriver,
    pattern: Regex,
    /// How many lines are shown before and after a match.
    context: usize,
    cx: &'a ExecuteContext,
    lines: Vec<Line>,
    remaining_matches: u64,
    remaining_bytes: usize,
    /// This turns false once a line has had to be left out.
    is_complete: bool,
    secrets: SecretFiles,
    restrictions: Restrictions,
    skipped: SkippedFiles,
}

pub(crate) fn search(
    disk: &dyn DiskDriver,
    args: &Args,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let mut searcher = Searcher {
        disk,
        pattern: args.pattern()?,
        context: args.context.unwrap_or(0),
        cx,
        lines: Vec::new(),
        remaining_matches: args.limit.unwrap_or(u64::MAX),
        remaining_bytes: cx.max_output_bytes() * 3 / 4,
        is_complete: true,
        secrets: SecretFiles::default(),
        // A search shows what a read would, so the rules for reading hold too.
        restrictions: Restrictions::new(disk, args.path(), &["file_read"], cx),
        skipped: SkippedFiles::default(),
    };

    let path = walk_path(args.path());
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
    fn search_tree(&mut self, top: &Path) -> Result<(), ToolError> {
        let resolved_top = self.disk.resolve(top).map_err(path_error(display_path(top)))?;
        for found in Walk::new(self.disk, top, self.cx) {
            let result = found.and_then(|Found { path, kind }| {
                let inner = path.strip_prefix(top).unwrap_or(&path);
                match kind {
                    EntryKind::File if self.restrictions.cover(inner) => {
                        self.skipped.restricted += 1;
                        Ok(())
                    }
                    EntryKind::File => self.search_found_file(&path, &resolved_top.join(inner)),
                    _ => Ok(()),
                }
            });

            self.cx.check()?;
            self.skipped.unreadable += usize::from(result.is_err());
            if !self.is_complete {
                break;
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
            || self.secrets.find_symbolic_link(self.disk, resolved).is_some()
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

    /// Records the matching lines of one file with their context, until the result is full.
    fn search_file(&mut self, file: impl Read, path: &Path) -> Result<ScanEnd, ToolError> {
        let shown_path = display_path(path).display().to_string();
        let mut before = VecDeque::new();
        let mut wanted_after = 0;
        for_each_line(file, path, self.cx, |number, text| {
            // Mask secrets before matching. Otherwise a series of patterns could spell one out, and
            // truncating the line could split one so that it is no longer recognised.
            let text = &*masked(text);
            let found = self.pattern.find(text).map(|found| found.start());
            if found.is_none() && self.context == 0 {
                return ControlFlow::Continue(());
            }

            let line = Line {
                path: shown_path.clone(),
                line: number,
                text: excerpt_around(text, found.unwrap_or(CONTEXT_BYTES)),
                is_match: found.is_some(),
            };
            if line.is_match {
                wanted_after = self.context;
                self.add_match(line, &mut before)
            } else if wanted_after > 0 {
                wanted_after -= 1;
                self.add(line)
            } else {
                before.push_back(line);
                before.drain(..before.len().saturating_sub(self.context));
                ControlFlow::Continue(())
            }
        })
    }

    /// Adds a match, after as many of the lines `before` it as leave room for it.
    fn add_match(&mut self, line: Line, before: &mut VecDeque<Line>) -> ControlFlow<()> {
        if self.remaining_matches == 0 {
            self.is_complete = false;
            return ControlFlow::Break(());
        }
        self.remaining_matches -= 1;

        let mut bytes: usize = before.iter().chain([&line]).map(json_len).sum();
        while bytes > self.remaining_bytes
            && let Some(dropped) = before.pop_front()
        {
            bytes -= json_len(&dropped);
        }
        before.drain(..).chain([line]).try_for_each(|line| self.add(line))
    }

    fn add(&mut self, line: Line) -> ControlFlow<()> {
        let Some(remaining) = self.remaining_bytes.checked_sub(json_len(&line)) else {
            self.is_complete = false;
            return ControlFlow::Break(());
        };
        self.remaining_bytes = remaining;
        self.lines.push(line);
        ControlFlow::Continue(())
    }

    /// Lays the lines out as grep does.
    fn into_output(self) -> Output {
        let mut shown = Vec::new();
        let mut previous: Option<&Line> = None;
        for line in &self.lines {
            let is_apart = |other: &Line| other.path != line.path || other.line + 1 < line.line;
            if self.context > 0 && previous.replace(line).is_some_and(is_apart) {
                shown.push("--".into());
            }
            let mark = if line.is_match { ':' } else { '-' };
            shown.push(format!("{}{mark}{}{mark} {}", line.path, line.line, line.text));
        }
        if !self.is_complete {
            shown.push("[There are more matches. Narrow `path` or `pattern`.]".into());
        } else if self.lines.is_empty() {
            shown.push("[No line matches.]".into());
        }
        shown.extend(self.skipped.notes());

        let (matches, context): (Vec<&Line>, Vec<&Line>) =
            self.lines.iter().partition(|line| line.is_match);
        let mut data = json!({"matches": matches, "complete": self.is_complete});
        if self.context > 0 {
            data["context"] = json!(context);
        }
        Output::new(data).text(shown.join("\n"))
    }
}

/// Returns the part of `line` around `position`, with dots where it was truncated.
fn excerpt_around(line: &str, position: usize) -> String {
    let start = line.floor_char_boundary(position.saturating_sub(CONTEXT_BYTES));
    let end = line.ceil_char_boundary(position + CONTEXT_BYTES);
    let prefix = if start > 0 { "..." } else { "" };
    let suffix = if end < line.len() { "..." } else { "" };
    format!("{prefix}{}{suffix}", &line[start..end])
}
