//! The `file_read` and `directory_list` actions.

use std::{
    io::{Read, Seek},
    ops::{ControlFlow, Range},
    path::Path,
};

use haltable::{
    ExecuteContext, Image, ToolError,
    tool::{Excerpt, Output},
};
use serde_json::json;

use super::{expect_directory, write::read_capped};
use crate::disk::{
    args::Args,
    driver::{DiskDriver, EntryKind},
    error::path_error,
    reach::Restrictions,
    text::lines::{ScanEnd, scan_lines},
    walk::list_sorted,
};

/// The part of the output limit that is reserved for the notes below the text.
const RESERVED_NOTE_BYTES: usize = 256;
/// How much of a file's start is looked at to tell an image from text.
const IMAGE_HEAD_BYTES: u64 = 512;

/// Reads up to `limit` lines, starting at line `offset`. Text over the output limit loses its
/// middle, but numbered lines stop at the limit, so that every number is right.
pub(crate) fn read_file(
    disk: &dyn DiskDriver,
    args: &Args,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let path = args.path();
    match disk.target_kind(path).map_err(path_error(path))? {
        EntryKind::File => {}
        EntryKind::Directory => {
            return Err(format!("`{}` is a directory. Use directory_list.", path.display()).into());
        }
        other => return Ok(not_read(path, other.noun())),
    }

    let mut file = disk.read(path).map_err(path_error(path))?;
    let is_image = is_image(&mut file);
    file.rewind().map_err(path_error(path))?;
    if is_image {
        return read_image(file, path);
    }

    let has_numbers = args.line_numbers == Some(true);
    let max_bytes = cx.max_output_bytes() - RESERVED_NOTE_BYTES;
    let first = args.offset.unwrap_or(1).max(1);
    let mut end = first.saturating_add(args.limit.unwrap_or(u64::MAX));
    if has_numbers {
        end = end_of_numbered_lines(&mut file, path, first..end, max_bytes, cx)?;
        file.rewind().map_err(path_error(path))?;
    }
    let mut excerpt = Excerpt::new(max_bytes);
    let mut last = 0;
    let scan_end = scan_lines(file, path, cx, |line, piece| {
        if line >= end {
            return ControlFlow::Break(());
        }
        if line >= first {
            excerpt.push(piece);
        }
        last = line;
        ControlFlow::Continue(())
    })?;

    if scan_end == ScanEnd::Binary {
        return Ok(not_read(path, "a binary file"));
    }
    if first > last.max(1) {
        return Err(
            format!("`{}` has {last} lines, so there is no line {first}.", path.display()).into()
        );
    }

    let text = excerpt.to_string();
    let mut shown = match has_numbers {
        true if excerpt.is_cut() => format!("{first}\t{text}"),
        true => {
            let lines = text.split_inclusive('\n').zip(first..);
            lines.map(|(line, number)| format!("{number}\t{line}")).collect()
        }
        false => text.clone(),
    };
    if last == 0 {
        append_note(&mut shown, "[The file is empty.]");
    }
    if text.contains('\u{fffd}') {
        append_note(&mut shown, "[\u{fffd} may stand for bytes that are not UTF-8.]");
    }
    if excerpt.is_cut() && last > first {
        let note =
            format!("[Lines {first} to {last}, cut. Use `offset` and `limit` to see the middle.]");
        append_note(&mut shown, &note);
    }
    if scan_end == ScanEnd::Stopped {
        append_note(&mut shown, &format!("[More follows from line {end}.]"));
    }
    Ok(Output::new(json!({"text": text})).text(shown))
}

/// Returns the first of `lines` that does not fit in `max_bytes` with the numbered lines before it.
/// The very first line always counts as fitting.
fn end_of_numbered_lines(
    file: impl Read,
    path: &Path,
    lines: Range<u64>,
    max_bytes: usize,
    cx: &ExecuteContext,
) -> Result<u64, ToolError> {
    let mut end = lines.end;
    let mut bytes = 0;
    scan_lines(file, path, cx, |line, piece| {
        if line >= lines.start {
            bytes += line.to_string().len() + 1 + piece.len();
        }
        if bytes <= max_bytes && line < end {
            return ControlFlow::Continue(());
        }
        end = line.max(lines.start + 1);
        ControlFlow::Break(())
    })?;
    Ok(end)
}

/// Whether a file starts as an image does, and not merely with a word such as `GIF89a`.
fn is_image(file: impl Read) -> bool {
    let mut head = Vec::new();
    let _ = file.take(IMAGE_HEAD_BYTES).read_to_end(&mut head);
    let is_invalid = str::from_utf8(&head).is_err_and(|error| error.error_len().is_some());
    (is_invalid || head.contains(&0)) && Image::new(&head).is_ok()
}

fn read_image(file: impl Read, path: &Path) -> Result<Output, ToolError> {
    let bytes = read_capped(file).map_err(path_error(path))?;
    let path = path.display();
    let image = Image::new(&bytes).map_err(|error| format!("`{path}` was not read: {error}."))?;
    let text = format!("`{path}` is an image ({}, {} bytes).", image.media_type(), bytes.len());
    Ok(Output::new(json!({"text": null})).text(text).image(image))
}

/// The result for something that has no text to read, such as a device or a binary file.
fn not_read(path: &Path, kind: &str) -> Output {
    let text = format!("`{}` is {kind}, so it was not read.", path.display());
    Output::new(json!({"text": null})).text(text)
}

/// Appends `note` on a line of its own.
fn append_note(text: &mut String, note: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(note);
}

pub(crate) fn list_directory(
    disk: &dyn DiskDriver,
    path: &Path,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    expect_directory(disk, path)?;

    let mut lines = Vec::new();
    let mut entries = Vec::new();
    let restrictions = Restrictions::new(disk, path, &[], cx);
    let mut restricted = 0;
    for entry in list_sorted(disk, path)? {
        if restrictions.cover(Path::new(&entry.name)) {
            restricted += 1;
            continue;
        }
        let name = entry.name.to_string_lossy();
        lines.push(match entry.kind {
            EntryKind::File => name.to_string(),
            EntryKind::Directory => format!("{name}/"),
            other => format!("{name} ({})", other.noun()),
        });
        entries.push(json!({"name": name, "kind": entry.kind}));
    }

    if restricted > 0 {
        lines.push(format!("[Entries that a rule covers: {restricted} passed over.]"));
    }
    let text = if lines.is_empty() { "[The directory is empty.]".into() } else { lines.join("\n") };
    Ok(Output::new(json!({"entries": entries})).text(text))
}
