//! Splits delimited text into fields.
//!
//! Common CSV parsers let a stray quote swallow the rows after it, and split `a, "b, c"` in three.
//! Here a field is quoted only if its closing quote ends it. Any other quote is text.

use std::borrow::Cow;

use memchr::memchr;

use crate::doc::limits;

pub(super) struct Record<'a> {
    pub fields: Vec<Cow<'a, str>>,
    /// In bytes, with the line end.
    pub len: usize,
    pub has_stray_quote: bool,
}

impl<'a> Record<'a> {
    /// The first record of `text`, or `None` if more of the file is needed to tell where it ends.
    /// The separator is ASCII.
    pub fn parse(text: &'a str, separator: Option<u8>, is_whole: bool) -> Option<Self> {
        let bytes = text.as_bytes();
        let ends_field = |byte: u8| matches!(byte, b'\n' | b'\r') || Some(byte) == separator;
        // The first position from `from` whose byte is as wanted, or the end of the file.
        let seek = |from: usize, wanted: &dyn Fn(u8) -> bool| {
            let found = bytes[from..].iter().position(|byte| wanted(*byte));
            found.map(|at| from + at).or(is_whole.then_some(bytes.len()))
        };
        let is_filled = |byte| byte != b' ' || ends_field(byte);

        let mut record = Self { fields: Vec::new(), len: 0, has_stray_quote: false };
        loop {
            let start = seek(record.len, &is_filled)?;
            let mut quoted = None;
            if bytes.get(start) == Some(&b'"') {
                match closing_quote(bytes, start) {
                    Some(close) => {
                        let end = seek(close + 1, &is_filled)?;
                        if bytes.get(end).is_none_or(|byte| ends_field(*byte)) {
                            quoted =
                                Some((text[start + 1..close].replace("\"\"", "\"").into(), end));
                        }
                    }
                    None if is_whole => {}
                    None => return None,
                }
                record.has_stray_quote |= quoted.is_none();
            }
            let (field, end) = match quoted {
                Some(quoted) => quoted,
                None => {
                    let end = seek(start, &ends_field)?;
                    (text[start..end].trim_end_matches(' ').into(), end)
                }
            };
            // One field past the limit is enough for the row to be refused.
            if record.fields.len() <= limits::COLUMNS {
                record.fields.push(field);
            } else if !field.trim().is_empty() {
                record.fields[limits::COLUMNS] = field;
            }
            record.len = end + 1;
            match bytes[end..] {
                [b'\r'] if !is_whole => return None,
                [b'\r', b'\n', ..] => return Some(Self { len: end + 2, ..record }),
                [b'\r' | b'\n', ..] => return Some(record),
                [] => return Some(Self { len: end, ..record }),
                _ => {}
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        matches!(&self.fields[..], [only] if only.trim().is_empty())
    }
}

/// The first quote after `open` that is not doubled.
fn closing_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let mut from = open + 1;
    loop {
        let quote = from + memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
