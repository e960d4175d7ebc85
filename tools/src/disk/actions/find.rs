//! The `file_find` action: lists the files whose paths match a glob.

use haltable::{
    __private::{is_secret_file, json_len},
    ExecuteContext, ToolError,
    tool::Output,
};
use serde_json::json;

use super::{expect_directory, skipped::SkippedFiles};
use crate::disk::{
    args::Args,
    driver::{DiskDriver, EntryKind},
    error::path_error,
    reach::{REVEALING_ACTIONS, Restrictions},
    walk::{Found, Walk, display_path, walk_path},
};

pub(crate) fn find(
    disk: &dyn DiskDriver,
    args: &Args,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    expect_directory(disk, args.path())?;
    let glob = args.glob()?;
    let restrictions = Restrictions::new(disk, args.path(), REVEALING_ACTIONS, cx);
    let top = walk_path(args.path());
    let resolved_top = disk.resolve(&top).map_err(path_error(args.path()))?;

    let mut paths = Vec::new();
    let mut used_bytes = 0;
    let mut is_complete = true;
    let mut skipped = SkippedFiles::default();
    for found in Walk::new(disk, &top, cx) {
        cx.check()?;
        let Ok(Found { path, kind }) = found else {
            skipped.unreadable += 1;
            continue;
        };
        if kind == EntryKind::Directory {
            continue;
        }

        let inner = path.strip_prefix(&top).unwrap_or(&path);
        let shown = display_path(&path);
        // These are counted whatever the glob, or a series of globs could spell out their names.
        if restrictions.cover(inner) {
            skipped.restricted += 1;
            continue;
        }
        // Models write a glob from the root as often as from the folder that they name.
        if !glob.is_match(inner) && !glob.is_match(shown) {
            continue;
        }
        if is_secret_file(&path) || is_secret_file(&resolved_top.join(inner)) {
            skipped.secret += 1;
            continue;
        }

        let shown = shown.display().to_string();
        used_bytes += json_len(&shown) + 1;
        if args.limit == Some(paths.len() as u64) || used_bytes > cx.max_output_bytes() * 3 / 4 {
            is_complete = false;
            break;
        }
        paths.push(shown);
    }

    let mut lines = paths.clone();
    if !is_complete {
        lines.push("[There are more files. Narrow `path` or `pattern`.]".into());
    } else if paths.is_empty() {
        lines.push("[No file matches. Files that Git ignores are left out.]".into());
    }
    lines.extend(skipped.notes());
    Ok(Output::new(json!({"paths": paths, "complete": is_complete})).text(lines.join("\n")))
}
