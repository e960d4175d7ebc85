//! Keeps text from a model, a tool or a server from acting on the terminal.

use haltable::visible;

/// As [`visible`], with one space in place of each run of white space.
pub fn one_line(text: &str) -> String {
    Vec::from_iter(visible(text).split_whitespace()).join(" ")
}
