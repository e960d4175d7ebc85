//! The commands' part of the fuzz target for the shell's own parsers.

use super::{
    byte_text,
    native::{bc, tr},
    options::Options,
    printf,
    registry::COMMANDS,
    sed_script,
};
use crate::bash::longest_match::Syntax;

/// Parses `text` as a `bc` or `sed` program, as a set of `tr`, as a pattern, and as arguments.
pub fn fuzz(text: &str) {
    let _ = bc::parser::parse_program(text);
    let _ = tr::expand_set(text, 256);
    let _ = byte_text::encode_escapes(text);
    let _ = sed_script::check(text, Syntax::Extended);

    let mut args: Vec<String> = text.split(' ').map(String::from).collect();
    for spec in COMMANDS.iter().filter_map(|command| command.options) {
        let _ = Options::parse(spec, &args);
    }
    printf::rewrite(&mut args);
}
