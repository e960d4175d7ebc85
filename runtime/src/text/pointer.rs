//! The line that tells a model how to read what was cut from an output.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// The name of the tool that reads saved outputs.
pub(crate) const READ_OUTPUT_TOOL: &str = "read_output";
/// The space that is reserved for a pointer. No pointer is as long as this.
pub(super) const POINTER_BYTES: usize = 80;

static POINTER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"\[To see them, call read_output with id "[0-9a-z]{8}" and offset [0-9]{1,10}\.\]\n"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Returns a random id for a saved output. It starts with a letter, so that it is never a number.
pub(crate) fn new_id() -> String {
    format!("o{:07x}", fastrand::u32(..1 << 28))
}

/// Returns the pointer to a byte of a saved output.
pub(super) fn to(id: &str, offset: usize) -> String {
    format!("[To see them, call {READ_OUTPUT_TOOL} with id \"{id}\" and offset {offset}.]\n")
}

/// Returns where the pointers in a text are.
pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    // Most texts have none, and so never need the pattern to be compiled.
    let found = text.contains(READ_OUTPUT_TOOL).then(|| POINTER.find_iter(text));
    found.into_iter().flatten().map(|pointer| pointer.range())
}

pub(crate) fn occurs_in(text: &str) -> bool {
    find(text).next().is_some()
}

/// Whether two texts are the same, apart from the random ids in their pointers.
pub(crate) fn are_alike(a: &str, b: &str) -> bool {
    a == b || (a.len() == b.len() && occurs_in(a) && POINTER.split(a).eq(POINTER.split(b)))
}
