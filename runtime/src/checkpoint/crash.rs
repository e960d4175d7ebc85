//! Tells what the calls that a crash cut off have changed from what has changed since.

use std::path::PathBuf;

use super::{
    log::Timeline,
    node::{Change, FileTime},
    scan::Updates,
};
use crate::process::EndNote;

/// Returns when the last process of these calls ended, if that is known for all of them.
pub(super) fn end_of_work(notes: impl Iterator<Item = PathBuf>) -> Option<FileTime> {
    let mut end = None;
    for note in notes {
        end = end.max(Some(EndNote(note).wait_for_end()?.as_nanos() as FileTime));
    }
    end
}

/// Whether a path has changed after `end`.
///
/// A deleted path has no time, and counts as the call's, since to restore it overwrites nothing.
pub(super) fn is_later(
    change: &Change,
    end: FileTime,
    timeline: &Timeline,
    updates: &Updates,
) -> bool {
    let ctime = |path: &[u8]| Some(updates.get(path)?.as_ref()?.stamp.ctime);
    match ctime(&change.path.0) {
        // The file itself is older than the checkpoint, so it has come with a folder that was moved.
        Some(own) if own < timeline.time => {
            let inode = |path: &[u8]| Some(updates.get(path)?.as_ref()?.stamp.inode);
            let is_new = |path: &&[u8]| {
                timeline.index.get(*path).is_none_or(|old| Some(old.stamp.inode) != inode(path))
            };
            change.path.ancestors().filter(is_new).filter_map(ctime).any(|moved| moved > end)
        }
        Some(own) => own > end,
        None => false,
    }
}
