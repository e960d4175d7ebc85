//! The `file_write`, `file_create` and `file_replace` actions.
//!
//! An edit preserves the file's encoding, BOM and line endings.

use std::{
    io::{self, ErrorKind, Read},
    path::Path,
};

use haltable::{__private::is_action_restricted, ExecuteContext, ToolError, tool::Output};
use serde_json::json;

use crate::disk::{
    args::Args,
    driver::{DiskDriver, EntryKind},
    error::{path_error, wrong_kind},
    reach::Restrictions,
    secrets::SecretFiles,
    text::{
        EditError, RECREATE_HINT,
        encoding::FileText,
        line_endings, nearest,
        replace::{self, Occurrences, Replaced},
    },
};

/// The size of the largest file that is loaded into memory for an edit or a diff.
pub(crate) const MAX_FILE_BYTES: usize = 32 << 20;

pub(crate) fn write(disk: &dyn DiskDriver, path: &Path, text: &str) -> Result<Output, ToolError> {
    let old = match disk.target_kind(path) {
        Ok(EntryKind::File) => read_sample(disk, path)?,
        Ok(other) => return Err(wrong_kind(path, other, "Only files can be written.")),
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(path_error(path)(error)),
    };
    let new = apply_write(&old, text).map_err(not_changed(path))?;
    let hard_link_note = overwrite(disk, path, &new)?;

    let mut summary = write_summary(new.len(), path);
    if new != text.as_bytes() {
        summary += &format!(" It keeps its encoding and line ends. {RECREATE_HINT}.");
    }
    if let Some(note) = hard_link_note {
        summary += &note;
    }
    Ok(Output::new(json!({"bytes": new.len()})).text(summary))
}

pub(crate) fn create(disk: &dyn DiskDriver, path: &Path, text: &str) -> Result<Output, ToolError> {
    disk.create(path, text.as_bytes()).map_err(path_error(path))?;
    Ok(Output::new(json!({"bytes": text.len()})).text(write_summary(text.len(), path)))
}

pub(crate) fn replace(
    disk: &dyn DiskDriver,
    args: &Args,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let path = args.path();
    let old = read_whole(disk, path)?;
    let may_quote = || {
        SecretFiles::default().find(disk, path).is_none()
            && !is_action_restricted(cx, "file_read")
            && !Restrictions::new(disk, path, &["file_read"], cx).cover(Path::new(""))
    };
    let Replaced { file, count } = apply_edits(&old, args, may_quote, cx)?;
    let hard_link_note = overwrite(disk, path, &file)?;

    let matches = if count == 1 { "match" } else { "matches" };
    let mut summary = format!("Replaced {count} {matches} in `{}`.", path.display());
    if let Some(note) = hard_link_note {
        summary += &note;
    }
    Ok(Output::new(json!({"replaced": count})).text(summary))
}

/// Returns the bytes that `file_write` would store in a file that now holds `old`.
pub(crate) fn apply_write(old: &[u8], text: &str) -> Result<Vec<u8>, EditError> {
    let old = FileText::new(old);
    if old.text.contains(&0) {
        return Err(EditError::EncodingNotPreservable);
    }

    let text = old.without_bom(text);
    old.check_encodable(text)?;
    let text = line_endings::preserve(&String::from_utf8_lossy(&old.text), text);
    Ok(old.encode(text.into_owned().into_bytes()))
}

/// Returns the bytes that `file_replace` would store in a file that now holds `old`. If an edit
/// matches nothing and the model may read the file, the error quotes the nearest match.
pub(crate) fn apply_edits(
    old: &[u8],
    args: &Args,
    may_quote: impl Fn() -> bool,
    cx: &ExecuteContext,
) -> Result<Replaced, ToolError> {
    let edits = args.edits();
    let mut edited = Replaced { file: old.to_vec(), count: 0 };
    for (number, edit) in (1..).zip(&edits) {
        cx.check()?;
        let source = FileText::new(&edited.file);
        let occurrences = if edit.all { Occurrences::All } else { Occurrences::ExactlyOne };
        let error = match replace::replace(&source, edit.old, edit.new, occurrences, MAX_FILE_BYTES)
        {
            Ok(next) if next.file == edited.file && edit.old != edit.new => {
                EditError::OnlyLineEndingsDiffer
            }
            Ok(next) => {
                edited = Replaced { count: edited.count + next.count, ..next };
                continue;
            }
            Err(error) => error,
        };

        let wants_quote = matches!(error, EditError::NoMatch) && may_quote();
        let nearest = wants_quote.then(|| nearest::describe(&source.text, edit.old)).flatten();
        let mut message = not_changed(args.path())(error).to_string();
        if edits.len() > 1 {
            let count = edits.len();
            message += &format!(
                " That is edit {number} of {count}, which sees the text as the earlier ones leave it. No edit was made."
            );
        }
        if let Some(nearest) = nearest {
            message += &format!("\n{nearest}");
        }
        return Err(message.into());
    }
    Ok(edited)
}

/// Reads a whole regular file, and fails if it is over [`MAX_FILE_BYTES`].
pub(crate) fn read_whole(disk: &dyn DiskDriver, path: &Path) -> Result<Vec<u8>, ToolError> {
    match disk.target_kind(path).map_err(path_error(path))? {
        EntryKind::File => {}
        other => return Err(wrong_kind(path, other, "Only files can be edited.")),
    }
    let bytes = disk.read(path).and_then(read_capped).map_err(path_error(path))?;
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        let path = path.display();
        return Err(format!("`{path}` is over {limit} MiB, which is too large to edit.").into());
    }
    Ok(bytes)
}

/// Reads a whole file, or enough of a large one to detect its encoding and line endings.
fn read_sample(disk: &dyn DiskDriver, path: &Path) -> Result<Vec<u8>, ToolError> {
    let mut bytes = disk.read(path).and_then(read_capped).map_err(path_error(path))?;
    if bytes.len() > MAX_FILE_BYTES {
        // Truncating inside a character, which has up to four bytes, would make the encoding look
        // unknown.
        let mut lengths = MAX_FILE_BYTES - 3..=MAX_FILE_BYTES;
        let whole = lengths.find(|length| FileText::new(&bytes[..*length]).is_encoding_known);
        bytes.truncate(whole.unwrap_or(MAX_FILE_BYTES));
    }
    Ok(bytes)
}

/// Reads at most one byte more than [`MAX_FILE_BYTES`], which is enough to show that a file is too
/// large.
pub(super) fn read_capped(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes a file. Returns a note for the model if that separated the file from its other hard
/// links.
fn overwrite(
    disk: &dyn DiskDriver,
    path: &Path,
    bytes: &[u8],
) -> Result<Option<String>, ToolError> {
    let details = disk.details(path).ok().flatten();
    disk.write(path, bytes).map_err(path_error(path))?;
    Ok(match details.map_or(1, |file| file.hard_links) {
        0 | 1 => None,
        2 => Some(" It was separated from its other hard link, which keeps the old text.".into()),
        links => Some(format!(
            " It was separated from its {} other hard links, which keep the old text.",
            links - 1
        )),
    })
}

fn write_summary(bytes: usize, path: &Path) -> String {
    format!("Wrote {bytes} bytes to `{}`.", path.display())
}

fn not_changed(path: &Path) -> impl Fn(EditError) -> ToolError {
    move |error| format!("`{}` was not changed: {error}.", path.display()).into()
}
