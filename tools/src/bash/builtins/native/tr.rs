//! `tr`, which works on bytes, as GNU's does.

use std::ops::RangeInclusive;

use super::{CommandResult, Invocation};
use crate::bash::builtins::options::Options;

pub async fn tr(call: &Invocation<'_>) -> CommandResult {
    let options = &call.options;
    let deletes = options.has("d");
    let squeezes = options.has("s");
    let (first_set, second_set) = match call.required_operands()? {
        [first] if deletes != squeezes => (first, None),
        [first, second] if squeezes || !deletes => (first, Some(second)),
        _ => return Err("wrong number of sets".into()),
    };

    let mut from = expand_set(first_set, 0)?;
    if options.has("c") {
        from = (0..=u8::MAX).filter(|byte| !from.contains(byte)).collect();
    }
    let to = second_set.map(|set| expand_set(set, from.len())).transpose()?;
    let table = translation_table(&from, to.as_deref(), options)?;
    let squeezed = if squeezes { to.unwrap_or(from) } else { Vec::new() };

    let mut previous = None;
    while let Some(chunk) = call.read_chunk().await? {
        let mut output = Vec::with_capacity(chunk.len());
        for byte in chunk {
            let Some(byte) = table[usize::from(byte)] else { continue };
            if previous != Some(byte) || !squeezed.contains(&byte) {
                output.push(byte);
            }
            previous = Some(byte);
        }
        call.print(output).await?;
    }
    Ok(())
}

/// Returns what each of the 256 bytes becomes, which is `None` for a byte that is deleted.
fn translation_table(
    from: &[u8],
    to: Option<&[u8]>,
    options: &Options,
) -> CommandResult<Vec<Option<u8>>> {
    let mut table: Vec<_> = (0..=u8::MAX).map(Some).collect();
    for (index, &byte) in from.iter().enumerate() {
        if options.has("d") {
            table[usize::from(byte)] = None;
        } else if let Some(to) = to
            && (index < to.len() || !options.has("t"))
        {
            // A second set that is too short is padded with its last byte.
            let replacement = to.get(index).or(to.last()).ok_or("the second set is empty")?;
            table[usize::from(byte)] = Some(*replacement);
        }
    }
    Ok(table)
}

/// Expands a set such as `a-z[:digit:]` into its bytes. An `[x*]` pads the set to `padded_length`.
pub fn expand_set(set: &str, padded_length: usize) -> CommandResult<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = set.as_bytes();
    let mut padding = None;

    while !rest.is_empty() {
        if let Some((name, after)) = split_delimited(rest, b"[:", b":]") {
            let is_member = character_class(name)
                .ok_or_else(|| format!("invalid character class in '{set}'"))?;
            bytes.extend((0..=u8::MAX).filter(is_member));
            rest = after;
        } else if let Some((&[byte], after)) = split_delimited(rest, b"[=", b"=]") {
            bytes.push(byte);
            rest = after;
        } else if let Some((Repetition { byte, count }, after)) = split_repetition(rest) {
            if count == 0 {
                padding = Some((bytes.len(), byte));
            } else {
                bytes.resize(bytes.len() + usize::from(count), byte);
            }
            rest = after;
        } else {
            let range = take_range(&mut rest);
            if range.is_empty() {
                return Err(format!("a range in '{set}' is in reverse order").into());
            }
            bytes.extend(range);
        }
    }

    if let Some((index, byte)) = padding {
        let count = padded_length.saturating_sub(bytes.len());
        bytes.splice(index..index, vec![byte; count]);
    }
    Ok(bytes)
}

/// If `text` starts with `open`, returns what comes before the next `close` and what comes after it.
fn split_delimited<'a>(text: &'a [u8], open: &[u8], close: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let text = text.strip_prefix(open)?;
    let end = memchr::memmem::find(text, close)?;
    Some((&text[..end], &text[end + close.len()..]))
}

/// `[x*N]` in a set. A count of 0, or none, stands for as many as are needed.
struct Repetition {
    byte: u8,
    count: u16,
}

/// If `text` starts with a repetition, returns that and the text after it.
fn split_repetition(text: &[u8]) -> Option<(Repetition, &[u8])> {
    let mut rest = text.strip_prefix(b"[").filter(|rest| !rest.is_empty())?;
    let byte = take_byte(&mut rest);
    let (count, after) = split_delimited(rest, b"*", b"]")?;
    let count = if count.is_empty() { 0 } else { str::from_utf8(count).ok()?.parse().ok()? };
    Some((Repetition { byte, count }, after))
}

/// Takes a range such as `a-z`, or a single byte, off `rest`, which must not be empty.
fn take_range(rest: &mut &[u8]) -> RangeInclusive<u8> {
    let first = take_byte(rest);
    if let [b'-', _, ..] = rest {
        *rest = &rest[1..];
        return first..=take_byte(rest);
    }
    first..=first
}

/// Takes one byte or escape off `rest`, which must not be empty.
fn take_byte(rest: &mut &[u8]) -> u8 {
    let (byte, length) = match **rest {
        [b'\\', b'0'..=b'7', ..] => {
            let digits = rest[1..].iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7'));
            let byte = digits.clone().fold(0u8, |byte, digit| (byte << 3) | (digit - b'0'));
            (byte, 1 + digits.count())
        }
        [b'\\', letter, ..] => (unescape(letter), 2),
        _ => (rest[0], 1),
    };
    *rest = &rest[length..];
    byte
}

/// Returns the byte that a backslash and this letter stand for.
pub fn unescape(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        other => other,
    }
}

fn character_class(name: &[u8]) -> Option<fn(&u8) -> bool> {
    Some(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| matches!(byte, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}
