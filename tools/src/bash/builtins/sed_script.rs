//! Finds the patterns of the `s` commands in a `sed` script, and checks them.

use crate::bash::{
    error::Unsupported,
    longest_match::{self, Syntax, TOKEN},
};

/// Refuses a script in which an `s` command may replace less text than the real one would.
pub(super) fn check(mut script: &str, syntax: Syntax) -> Result<(), Unsupported> {
    let mut addresses = Vec::new();
    while let Some(command) = take_char(&mut script) {
        match command {
            '/' => addresses.push(take_pattern(&mut script, '/')),
            '\\' | 's' | 'y' => {
                let Some(delimiter) = take_char(&mut script) else { break };
                if command == '\\' {
                    addresses.push(take_pattern(&mut script, delimiter));
                } else if command == 's' {
                    check_substitution(&mut script, delimiter, &addresses, syntax)?;
                } else {
                    take_text(&mut script, &[delimiter]);
                    take_text(&mut script, &[delimiter]);
                }
            }
            'a' | 'c' | 'i' | 'r' | 'R' | 'w' | 'W' | '#' => _ = take_text(&mut script, &['\n']),
            ':' | 'b' | 't' | 'T' => _ = take_text(&mut script, &['\n', ';']),
            _ => {}
        }
    }
    Ok(())
}

/// Takes the rest of an `s` command from the script, and checks its pattern.
fn check_substitution(
    script: &mut &str,
    delimiter: char,
    addresses: &[String],
    syntax: Syntax,
) -> Result<(), Unsupported> {
    let pattern = take_pattern(script, delimiter);
    take_text(script, &[delimiter]);
    let mut flags = take_text(script, &['\n', ';']).to_lowercase();
    flags.truncate(flags.find('w').unwrap_or(flags.len()));
    flags.retain(|flag| matches!(flag, 'i' | 'm'));

    // An empty pattern stands for the one that was used last.
    let patterns = if pattern.is_empty() { addresses } else { &[pattern] };
    patterns.iter().try_for_each(|pattern| longest_match::check(pattern, syntax, &flags))
}

fn take_char(script: &mut &str) -> Option<char> {
    let first = script.chars().next()?;
    *script = &script[first.len_utf8()..];
    Some(first)
}

/// Takes a pattern and its closing delimiter, which does not count inside brackets.
fn take_pattern(script: &mut &str, delimiter: char) -> String {
    let mut pattern = String::new();
    while let Some(token) = TOKEN.find(script).map(|token| token.as_str()) {
        *script = &script[token.len()..];
        if token.starts_with(delimiter) {
            break;
        }
        pattern += token;
    }
    pattern
}

/// Takes the text up to the first of the `ends` that is not escaped, and that end.
fn take_text(script: &mut &str, ends: &[char]) -> String {
    let mut text = String::new();
    while let Some(next) = take_char(script).filter(|next| !ends.contains(next)) {
        text.extend(if next == '\\' { take_char(script) } else { Some(next) });
    }
    text
}
