//! Shows the model a skill's instructions, its other files and its folders.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use haltable::{ExecuteContext, Image, ToolError, tool::Output};

use super::{Skill, problem::one_line};
use crate::disk::{DiskDriver, EntryKind};

/// The most files that are listed, and the most entries that are looked at to find them.
const MAX_LISTED_FILES: usize = 200;
const MAX_SEEN_ENTRIES: usize = 10_000;
/// The folders that programs fill, which would crowd a skill's own files out of the list.
const GENERATED_FOLDERS: [&str; 3] = ["__pycache__", "node_modules", "venv"];
/// The list of files may take one part in this many of a result.
const FILE_LIST_PART: usize = 4;
/// The part of a result that is reserved for the note that says where a file goes on.
const RESERVED_NOTE_BYTES: usize = 128;
/// A page has at least this many bytes, so that each one gets further.
const MIN_PAGE_BYTES: usize = 64;

/// One call's access to a skill. Its methods block.
pub(super) struct Reading<'a> {
    pub skill: &'a Skill,
    pub root: &'a Path,
    pub cx: &'a ExecuteContext,
}

impl Reading<'_> {
    /// Returns the page of a file that starts at the byte `offset` of its text, or a folder's files.
    pub fn read(&self, path: &Path, offset: usize) -> Result<Output, ToolError> {
        let failed = |error: io::Error| {
            let path = path.display();
            ToolError::from(match error.kind() {
                ErrorKind::NotFound => {
                    format!("The skill has no `{path}`. The path `.` lists its files.")
                }
                _ => format!("`{path}` was not read: {error}."),
            })
        };
        let disk = self.skill.disk();
        if disk.target_kind(path).map_err(failed)? == EntryKind::Directory {
            let folder = disk.resolve(path).map_err(failed)?;
            let files = self.list_files(&folder)?;
            return Ok(Output::new(if files.is_empty() {
                "[There are no files.]".into()
            } else {
                files
            }));
        }

        let bytes = self.skill.read(path).map_err(failed)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let is_binary = text.contains('\0');
        if (is_malformed || is_binary)
            && let Ok(image) = Image::new(&bytes)
        {
            return Ok(Output::new(format!("`{}` is an image.", path.display())).image(image));
        }
        if is_binary {
            let place = self.place(&self.skill.folder().join(path));
            return Err(format!("The file is binary, so it was not read. It is at {place}.").into());
        }

        let is_loading = path == self.skill.main_file && offset == 0;
        let mut shown = if is_loading { self.introduction()? } else { String::new() };
        let room = self.cx.max_output_bytes().saturating_sub(shown.len() + RESERVED_NOTE_BYTES);
        shown += &page(&text, offset, room.max(MIN_PAGE_BYTES))?;
        Ok(Output::new(shown))
    }

    /// Returns what comes before the instructions: where the skill is, and which files it has.
    fn introduction(&self) -> Result<String, ToolError> {
        let folder = self.skill.folder();
        let mut text = format!(
            "The skill `{}` is in the folder {}. Its paths are relative to that folder.\n",
            self.skill.name(),
            self.place(folder)
        );
        let files = self.list_files(folder)?;
        if !files.is_empty() {
            text += &format!("Its other files, which this tool reads by `path`:\n{files}");
        }
        Ok(text + "\n")
    }

    /// Names a path as the agent's other tools need it. In a container, the root has another path.
    fn place(&self, path: &Path) -> String {
        let path = path.strip_prefix(self.root).map_or(path.into(), |it| Path::new(".").join(it));
        format!("`{}`", one_line(&path.to_string_lossy()))
    }

    /// Lists the files below `top`, which is absolute, one a line and those near the top first. It
    /// leaves out hidden files, and those that a rule covers.
    fn list_files(&self, top: &Path) -> Result<String, ToolError> {
        let (disk, folder) = (self.skill.disk(), self.skill.folder());
        let from_root = |path: &Path| path.strip_prefix(self.root).unwrap_or(path).to_owned();
        let restricted = self.cx.restricted_paths(self.root, &from_root(top), &[]);
        let max_bytes = self.cx.max_output_bytes() / FILE_LIST_PART;

        let mut list = String::new();
        let (mut listed, mut seen) = (0, 0);
        let mut pending: VecDeque<PathBuf> = VecDeque::from([top.into()]);
        while let Some(directory) = pending.pop_front() {
            self.cx.check()?;
            let mut entries = disk.list(&directory).unwrap_or_default();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            for entry in entries {
                seen += 1;
                let path = directory.join(&entry.name);
                let inner = path.strip_prefix(folder).unwrap_or(&path);
                let line = format!("- {}\n", one_line(&inner.to_string_lossy()));
                let is_full = listed == MAX_LISTED_FILES || list.len() + line.len() > max_bytes;
                if is_full || seen > MAX_SEEN_ENTRIES {
                    return Ok(list + "[There are more. Give a folder as `path` to list it.]\n");
                }

                let is_passed_over = entry.name.as_encoded_bytes().starts_with(b".")
                    || GENERATED_FOLDERS.iter().any(|name| entry.name == *name)
                    || inner == self.skill.main_file
                    || restricted.contains(&from_root(&path))
                    || restricted.contains(inner);
                match entry.kind {
                    _ if is_passed_over => {}
                    EntryKind::Directory => pending.push_back(path),
                    _ => {
                        list += &line;
                        listed += 1;
                    }
                }
            }
        }
        Ok(list)
    }
}

/// Returns up to `max_bytes` of a text from `offset` on, with a note if more follows. A page ends with
/// a line, unless that would leave it half empty.
fn page(text: &str, offset: usize, max_bytes: usize) -> Result<String, ToolError> {
    if offset > text.len() {
        return Err(format!("The file ends at the offset {}.", text.len()).into());
    }
    let start = text.floor_char_boundary(offset);
    let rest = &text[start..];
    if rest.len() <= max_bytes {
        return Ok(if rest.is_empty() { "[The file ends here.]" } else { rest }.into());
    }

    let fitting = &rest[..rest.floor_char_boundary(max_bytes)];
    let line_end = fitting.rfind('\n').filter(|end| *end >= max_bytes / 2);
    let shown = line_end.map_or(fitting, |end| &fitting[..=end]);
    let (next, total) = (start + shown.len(), text.len());
    Ok(format!(
        "{shown}\n[More follows, of {total} bytes in all. Call again with `offset` {next}.]"
    ))
}
