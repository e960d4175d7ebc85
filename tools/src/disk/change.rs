//! The actions that change something, and what an approver is shown of them.

use std::{
    io::{ErrorKind, Read},
    path::Path,
    time::Duration,
};

use haltable::{ExecuteContext, ToolError, tool::Output};
use serde_json::json;
use similar::TextDiff;

use super::{
    args::{Args, DiskAction},
    driver::{DiskDriver, EntryKind, at},
};

/// The largest file that is held in memory, to replace in it or to show its diff.
const MAX_FILE_BYTES: usize = 32 << 20;
/// After this long, a diff that is right but not the shortest will do.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub(super) fn write(disk: &dyn DiskDriver, path: &Path, text: &str) -> Result<Output, ToolError> {
    if let Ok(kind) = disk.target_kind(path)
        && kind != EntryKind::File
    {
        return Err(wrong_kind(path, kind, "Only files can be written."));
    }
    written(disk.write(path, text.as_bytes()), path, text)
}

pub(super) fn create(disk: &dyn DiskDriver, path: &Path, text: &str) -> Result<Output, ToolError> {
    written(disk.create(path, text.as_bytes()), path, text)
}

pub(super) fn replace(disk: &dyn DiskDriver, args: &Args) -> Result<Output, ToolError> {
    let path = args.path();
    let (changed, count) = replaced(&load(disk, path)?, args)?;
    disk.write(path, &changed).map_err(at(path))?;
    let matches = if count == 1 { "match" } else { "matches" };
    Ok(Output::new(json!({"replaced": count}))
        .text(format!("Replaced {count} {matches} in `{}`.", path.display())))
}

pub(super) fn delete_file(disk: &dyn DiskDriver, path: &Path) -> Result<Output, ToolError> {
    expect(disk, path, false, "Use directory_delete.")?;
    disk.remove(path).map_err(at(path))?;
    Ok(done(format!("Deleted `{}`.", path.display())))
}

pub(super) fn move_file(
    disk: &dyn DiskDriver,
    from: &Path,
    to: &Path,
) -> Result<Output, ToolError> {
    expect(disk, from, false, "Use directory_move.")?;
    rename(disk, from, to)
}

pub(super) fn create_directory(disk: &dyn DiskDriver, path: &Path) -> Result<Output, ToolError> {
    disk.create_directory(path).map_err(at(path))?;
    Ok(done(format!("The directory `{}` is there.", path.display())))
}

pub(super) fn delete_directory(
    disk: &dyn DiskDriver,
    path: &Path,
    all: bool,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    // Without a trailing `/` or `/.`, which would make a link to a directory count as one.
    let path = path.components().as_path();
    expect(disk, path, true, "Use file_delete.")?;
    let mut pending = vec![path.to_owned()];
    // Each directory is tried before it is emptied, so one that the driver refuses loses nothing.
    while let Some(next) = pending.pop() {
        cx.check()?;
        match disk.remove(&next) {
            Err(error) if all && error.kind() == ErrorKind::DirectoryNotEmpty => {
                let entries = disk.list(&next).map_err(at(&next))?;
                pending.push(next.clone());
                pending.extend(entries.into_iter().map(|entry| next.join(entry.name)));
            }
            removed => removed.map_err(at(&next))?,
        }
    }
    Ok(done(format!("Deleted `{}`.", path.display())))
}

pub(super) fn move_directory(
    disk: &dyn DiskDriver,
    from: &Path,
    to: &Path,
) -> Result<Output, ToolError> {
    expect(disk, from, true, "Use file_move.")?;
    let [source, target] = [from, to].map(|path| Path::new(".").join(path));
    if target != source && target.starts_with(source) {
        return Err("A directory cannot be moved into itself.".into());
    }
    rename(disk, from, to)
}

/// The diff of a change to a file. `None` where the arguments say it all, or the call will fail.
pub(super) fn preview(disk: &dyn DiskDriver, args: &Args) -> Option<String> {
    let path = args.path();
    let exists = disk.kind(path).is_ok();
    let (old, new) = match args.action {
        DiskAction::FileWrite | DiskAction::FileCreate if !exists => {
            (None, Some(args.text().into()))
        }
        DiskAction::FileWrite => (Some(load(disk, path).ok()?), Some(args.text().into())),
        DiskAction::FileDelete if disk.kind(path).ok()? == EntryKind::File => {
            (Some(load(disk, path).ok()?), None)
        }
        DiskAction::FileReplace => {
            let old = load(disk, path).ok()?;
            let (new, _) = replaced(&old, args).ok()?;
            (Some(old), Some(new))
        }
        _ => return None,
    };
    let side = |bytes: Option<Vec<u8>>| match bytes {
        None => ("/dev/null".into(), String::new()),
        Some(bytes) => (path.to_string_lossy(), String::from_utf8_lossy(&bytes).into_owned()),
    };
    // What is to be written is always shown, whatever it holds.
    let old = old.map(|old| {
        if old.contains(&0) {
            format!("[{} bytes of binary data]\n", old.len()).into()
        } else {
            old
        }
    });
    let ((old_name, old), (new_name, new)) = (side(old), side(new));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
    Some(diff.unified_diff().header(&old_name, &new_name).to_string())
        .filter(|diff| !diff.is_empty())
}

fn written(result: std::io::Result<()>, path: &Path, text: &str) -> Result<Output, ToolError> {
    result.map_err(at(path))?;
    Ok(Output::new(json!({"bytes": text.len()})).text(format!(
        "Wrote {} bytes to `{}`.",
        text.len(),
        path.display()
    )))
}

fn load(disk: &dyn DiskDriver, path: &Path) -> Result<Vec<u8>, ToolError> {
    match disk.target_kind(path).map_err(at(path))? {
        EntryKind::File => {}
        other => return Err(wrong_kind(path, other, "Only files can be edited.")),
    }
    let mut bytes = Vec::new();
    disk.read(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(at(path))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!(
            "`{}` is over {} MiB, which is too large to edit.",
            path.display(),
            MAX_FILE_BYTES >> 20
        )
        .into());
    }
    Ok(bytes)
}

fn replaced(file: &[u8], args: &Args) -> Result<(Vec<u8>, usize), ToolError> {
    let [old, new] =
        [&args.old_text, &args.new_text].map(|text| text.as_deref().unwrap_or_default());
    let changed = super::replace::replace(file, old, new, args.all(), MAX_FILE_BYTES);
    Ok(changed.map_err(|fault| format!("`{}` was not changed: {fault}.", args.path().display()))?)
}

fn rename(disk: &dyn DiskDriver, from: &Path, to: &Path) -> Result<Output, ToolError> {
    disk.rename(from, to).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => at(to)(error),
        _ => format!("`{}` cannot be moved to `{}`: {error}", from.display(), to.display()).into(),
    })?;
    Ok(done(format!("Moved `{}` to `{}`.", from.display(), to.display())))
}

/// Keeps a rule on a file's action from being got round by a directory's, and the reverse.
fn expect(
    disk: &dyn DiskDriver,
    path: &Path,
    directory: bool,
    remedy: &str,
) -> Result<(), ToolError> {
    match disk.kind(path).map_err(at(path))? {
        kind if (kind == EntryKind::Directory) == directory => Ok(()),
        kind => Err(wrong_kind(path, kind, remedy)),
    }
}

fn wrong_kind(path: &Path, kind: EntryKind, remedy: &str) -> ToolError {
    format!("`{}` is {}. {remedy}", path.display(), kind.noun()).into()
}

fn done(text: String) -> Output {
    Output::default().text(text)
}
