//! Reads the `envFile` of a JSON entry.
//!
//! As in the editors that define that key, values are literal. Libraries that follow the shell
//! would silently drop the `$` from a password, and would copy the host's variables to the server.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAX_BYTES: usize = 1 << 20;

/// Why a file cannot be read. No message quotes the file, which holds secrets.
#[derive(Debug, thiserror::Error)]
pub(super) enum EnvFileError {
    #[error("{0}; create it, or correct the path")]
    Io(#[from] io::Error),
    #[error("it is over 1 MiB; shorten it")]
    TooLarge,
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("line {0} is not of the form NAME=value; correct it, or start it with #")]
    NoAssignment(usize),
    #[error("the quote on line {0} is not closed at the end of its value; close it there")]
    UnclosedQuote(usize),
}

/// Returns the file's variables, in order.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, EnvFileError> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(EnvFileError::TooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(EnvFileError::NotText);
    }
    parse(&text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn parse(text: &str) -> Result<Vec<(String, String)>, EnvFileError> {
    let line_of = |rest: &str| 1 + text[..text.len() - rest.len()].matches('\n').count();
    let mut variables = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (line, mut next) = split_line(rest);
        if !line.starts_with('#') {
            let (name, start) =
                split_name(line).ok_or_else(|| EnvFileError::NoAssignment(line_of(rest)))?;
            let (value, after) = split_value(&rest[start..])
                .ok_or_else(|| EnvFileError::UnclosedQuote(line_of(rest)))?;
            variables.push((name.into(), value));
            next = after;
        }
        rest = next.trim_start();
    }
    Ok(variables)
}

/// Returns the name that a line assigns to, and the offset of what follows its `=` or `:`.
fn split_name(line: &str) -> Option<(&str, usize)> {
    let separator = line.find(['=', ':'])?;
    let name = &line[..separator];
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    (is_name && !name.is_empty()).then_some((name, separator + 1))
}

/// Returns the value at the start of `text`, and the lines after it. A value in quotes may take
/// several lines.
fn split_value(text: &str) -> Option<(String, &str)> {
    let trimmed = text.trim_start_matches([' ', '\t']);
    let Some(quote) = trimmed.chars().next().filter(|c| "\"'`".contains(*c)) else {
        let (line, after) = split_line(text);
        // A `#` within a word is part of the value, as in a password.
        let end = [" #", "\t#"].iter().filter_map(|comment| line.find(comment)).min();
        return Some((line[..end.unwrap_or(line.len())].trim().into(), after));
    };

    let mut value = String::new();
    let mut chars = trimmed[1..].chars();
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                '"' => value.push('"'),
                other => value.extend(['\\', other]),
            },
            c => value.push(c),
        }
    }
    let (tail, after) = split_line(chars.as_str());
    matches!(tail.trim_start().chars().next(), None | Some('#')).then_some((value, after))
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
