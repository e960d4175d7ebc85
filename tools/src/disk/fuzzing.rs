//! The entry point of the fuzz target for reads and edits.

use std::{ops::ControlFlow, path::Path};

use haltable::ExecuteContext;

use super::{
    actions::write,
    text::{
        encoding::FileText,
        lines::scan_lines,
        nearest,
        replace::{Occurrences, replace},
    },
};

/// Reads a file, overwrites it with `new`, and replaces `old` in it.
pub fn fuzz(file: &[u8], old: &str, new: &str) {
    let path = Path::new("file");
    let _ = scan_lines(file, path, &ExecuteContext::default(), |_, _| ControlFlow::Continue(()));
    let _ = write::apply_write(file, new);
    if !old.is_empty() {
        let _ = replace(&FileText::new(file), old, new, Occurrences::All, 1 << 20);
        let _ = nearest::describe(file, old);
    }
}
