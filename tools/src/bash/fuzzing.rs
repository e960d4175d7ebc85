//! The entry point of the fuzz target for the shell's own parsers.

use std::{mem, path::Path, sync::Arc};

use super::{builtins, escapes, fs::filtered::FileFilter, lint::Functions, monitor::Monitor};

/// Lints `text` as a script, and gives its commands and words to the parsers of the builtins.
///
/// The script does not run, because a valid one may take any amount of time.
pub fn fuzz(text: &str) {
    let monitor = Arc::new(Monitor::new(text, Functions::new(), &[]));
    // A refused script would stop `bc` at once, so the words get a monitor of their own.
    let idle_monitor = Monitor::new("", Functions::new(), &[]);
    let _ = escapes::decode_non_ascii(text);
    builtins::fuzz_word(text, &idle_monitor);

    for words in split_commands(text) {
        let [name, args @ ..] = &*words else { continue };
        monitor.note_command(name, args);
        monitor.forbidden_links(Path::new("/home/user/file"));
        builtins::fuzz_command(name, args, text, &monitor);
        for arg in args {
            builtins::fuzz_word(arg, &idle_monitor);
        }
    }
}

/// Splits a script roughly into the words of its commands. Only single quotes count as quotes.
fn split_commands(text: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut is_quoted = false;
    for character in text.chars() {
        match character {
            '\'' => {
                is_quoted = !is_quoted;
                word.get_or_insert_default();
            }
            ' ' | ';' | '|' | '\n' if !is_quoted => {
                words.extend(word.take());
                if character != ' ' {
                    commands.push(mem::take(&mut words));
                }
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    commands.push(words);
    commands
}
