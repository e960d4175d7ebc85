//! Turns the old and new texts of a run's files into unified diffs of a limited size.
//!
//! The doc comments on these types and their fields appear in the OpenAPI document.

use std::time::{Duration, Instant};

use haltable::{ChangeKind, FileDiff};
use serde::Serialize;
use similar::{
    Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops, udiff::UnifiedHunkHeader,
};

const MAX_FILES: usize = 200;
const MAX_LINES: usize = 2000;
const MAX_FILE_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 1000;
const CONTEXT_LINES: usize = 3;
/// How long a patch may take before it settles for diffs that are correct but not the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);

/// What a run has changed, in up to 2,000 lines.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "service", derive(schemars::JsonSchema))]
pub struct Patch {
    /// Up to 200, in the order of their paths.
    pub files: Vec<FilePatch>,
    /// How many more paths have changed.
    pub unlisted_files: usize,
}

/// What a run has changed at one path.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "service", derive(schemars::JsonSchema))]
pub struct FilePatch {
    /// The path from the root.
    pub path: String,
    /// What has happened to it.
    pub change: ChangeKind,
    /// Up to 500 lines of a unified diff, without its header. A line is cut after 1,000 bytes. It
    /// is `null` for what is no text file, is too large or was not copied.
    pub diff: Option<String>,
    /// How many more lines the diff has.
    pub omitted_lines: usize,
}

impl Patch {
    /// Compares the files on a thread, because that can take a while.
    pub async fn new(diffs: Vec<FileDiff>) -> Self {
        let unlisted_files = diffs.len();
        let patch = tokio::task::spawn_blocking(move || Self::compare(diffs)).await;
        patch.unwrap_or(Self { files: Vec::new(), unlisted_files })
    }

    fn compare(diffs: Vec<FileDiff>) -> Self {
        let deadline = Instant::now() + TIMEOUT;
        let unlisted_files = diffs.len().saturating_sub(MAX_FILES);
        let mut room = MAX_LINES;
        let mut files = Vec::new();
        for file in diffs.into_iter().take(MAX_FILES) {
            let mut diff = None;
            let mut omitted_lines = 0;
            if let Some((old, new)) = texts(&file) {
                let mut lines = Lines::new(room.min(MAX_FILE_LINES));
                lines.push_hunks(old, new, deadline);
                room -= lines.count.min(lines.limit);
                omitted_lines = lines.count.saturating_sub(lines.limit);
                diff = Some(lines.text);
            }
            files.push(FilePatch { path: file.path, change: file.change, diff, omitted_lines });
        }
        Self { files, unlisted_files }
    }
}

/// Returns a file's old and new text, if both are known. A side that does not exist is empty.
fn texts(file: &FileDiff) -> Option<(&str, &str)> {
    let old = if file.change == ChangeKind::Added { "" } else { file.old.as_deref()? };
    let new = if file.change == ChangeKind::Deleted { "" } else { file.new.as_deref()? };
    (!old.contains('\0') && !new.contains('\0')).then_some((old, new))
}

/// The lines of one file's diff. Those beyond the limit are only counted.
struct Lines {
    text: String,
    count: usize,
    limit: usize,
}

impl Lines {
    fn new(limit: usize) -> Self {
        Self { text: String::new(), count: 0, limit }
    }

    fn push_hunks(&mut self, old: &str, new: &str, deadline: Instant) {
        // Only a line feed ends a line, so that no text in a file can pass for a line of the diff.
        let old: Vec<_> = old.split_inclusive('\n').collect();
        let new: Vec<_> = new.split_inclusive('\n').collect();
        let edits = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));

        for hunk in group_diff_ops(edits, CONTEXT_LINES) {
            self.push("", &UnifiedHunkHeader::new(&hunk).to_string());
            for edit in hunk {
                if edit.tag() == DiffTag::Equal {
                    self.push_marked(" ", &old[edit.old_range()]);
                } else {
                    self.push_marked("-", old.get(edit.old_range()).unwrap_or_default());
                    self.push_marked("+", new.get(edit.new_range()).unwrap_or_default());
                }
            }
        }
    }

    fn push_marked(&mut self, mark: &str, lines: &[&str]) {
        for line in lines {
            self.push(mark, line.strip_suffix('\n').unwrap_or(line));
            if !line.ends_with('\n') {
                self.push("\\", " No newline at end of file");
            }
        }
    }

    fn push(&mut self, mark: &str, line: &str) {
        self.count += 1;
        if self.count <= self.limit {
            let start = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
            let more = if start.len() < line.len() { "…" } else { "" };
            self.text.extend([mark, start, more, "\n"]);
        }
    }
}
