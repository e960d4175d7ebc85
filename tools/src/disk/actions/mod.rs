//! The actions of the disk tool. Each of them blocks, and reaches files only through the driver.

pub(super) mod find;
pub(super) mod manage;
pub(super) mod read;
pub(super) mod search;
mod skipped;
pub(super) mod write;

use std::path::Path;

use haltable::ToolError;

use super::{
    driver::{DiskDriver, EntryKind},
    error::path_error,
};

/// Fails unless `path` leads to a directory.
fn expect_directory(disk: &dyn DiskDriver, path: &Path) -> Result<(), ToolError> {
    match disk.target_kind(path).map_err(path_error(path))? {
        EntryKind::Directory => Ok(()),
        kind => Err(format!("`{}` is {}, not a directory.", path.display(), kind.noun()).into()),
    }
}
