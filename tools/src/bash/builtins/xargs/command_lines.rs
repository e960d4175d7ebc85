//! Splits the input of `xargs` into items, and groups those into command lines, as GNU's does.

use std::mem;

use crate::bash::builtins::{native::tr, options::Options};

/// The size limit of one command line, in which each word has a NUL after it.
const MAX_LINE_BYTES: usize = 128 << 10;
const TOO_LONG: &str = "argument line too long";

#[derive(Default)]
pub struct CommandLines {
    /// The words of each command, starting with its name.
    pub commands: Vec<Vec<String>>,
    /// What is wrong with the options, or with the input after that of the `commands`.
    pub error: Option<String>,
}

impl CommandLines {
    pub fn build(options: &Options, input: &[u8]) -> Self {
        let mut lines = Self::default();
        lines.error = lines.add_all(options, input).err();
        lines
    }

    fn add_all(&mut self, options: &Options, input: &[u8]) -> Result<(), String> {
        let grouping = Grouping::choose(options)?;
        // The commands run one after another, so the number of processes only has to be valid.
        options.value("P").map(|count| parse_count("P", count, 0)).transpose()?;

        let mut items = Vec::new();
        let split = match options.last_of(&["0", "d"]) {
            Some(option) => {
                let delimiter =
                    if option.name == "0" { 0 } else { parse_delimiter(&option.value)? };
                items.extend(split_at_delimiter(input, delimiter));
                Ok(())
            }
            None => split_at_blanks(input, grouping, &mut items),
        };

        let command = match &*options.operands {
            [] => &["echo".to_owned()],
            operands => operands,
        };
        if let Grouping::Replace(placeholder) = grouping {
            for item in items {
                self.add(replace(command, placeholder, &item.text))?;
            }
            return split;
        }

        let rest = self.add_full_lines(command, items, grouping)?;
        let is_needed = if rest.len() > command.len() {
            // A group of lines that an error has cut short does not run.
            split.is_ok() || !matches!(grouping, Grouping::Lines(_))
        } else {
            split.is_ok() && self.commands.is_empty() && !options.has("r")
        };
        if is_needed {
            self.add(rest)?;
        }
        split
    }

    /// Adds each command line that the `items` fill, and returns the last one, which has room left.
    fn add_full_lines(
        &mut self,
        command: &[String],
        items: Vec<Item>,
        grouping: Grouping<'_>,
    ) -> Result<Vec<String>, String> {
        let mut words = command.to_vec();
        let (mut bytes, mut lines) = (size(command), 0);
        for Item { text, ends_line } in items {
            let overflows = bytes + text.len() + 1 > MAX_LINE_BYTES;
            if overflows && words.len() > command.len() && !matches!(grouping, Grouping::Lines(_)) {
                self.add(mem::replace(&mut words, command.into()))?;
                bytes = size(command);
            }

            bytes += text.len() + 1;
            lines += usize::from(ends_line);
            words.push(text);
            if grouping == Grouping::Lines(lines)
                || grouping == Grouping::Items(words.len() - command.len())
            {
                self.add(mem::replace(&mut words, command.into()))?;
                (bytes, lines) = (size(command), 0);
            }
        }
        Ok(words)
    }

    fn add(&mut self, words: Vec<String>) -> Result<(), String> {
        if size(&words) > MAX_LINE_BYTES {
            return Err(TOO_LONG.into());
        }
        self.commands.push(words);
        Ok(())
    }
}

fn size(words: &[String]) -> usize {
    words.iter().map(|word| word.len() + 1).sum()
}

/// Puts an item in place of each `placeholder` in a command's arguments, but not in its name.
fn replace(command: &[String], placeholder: &str, item: &str) -> Vec<String> {
    let args = command[1..].iter().map(|arg| arg.replace(placeholder, item));
    [command[0].clone()].into_iter().chain(args).collect()
}

/// How much of the input goes into one command.
#[derive(Clone, Copy, PartialEq)]
enum Grouping<'a> {
    Items(usize),
    Lines(usize),
    /// One line, in place of this text.
    Replace(&'a str),
}

impl<'a> Grouping<'a> {
    fn choose(options: &'a Options) -> Result<Self, String> {
        // The last of these options decides, except that `-n 1` does not override `-I`.
        let is_redundant =
            options.value("n") == Some("1") && options.last_name_of(&["I", "L"]) == Some("I");
        let names: &[&str] = if is_redundant { &["I"] } else { &["I", "L", "n"] };
        let Some(option) = options.last_of(names) else { return Ok(Self::Items(usize::MAX)) };
        match option.name {
            "I" if option.value.is_empty() => Err("the text for -I must not be empty".into()),
            "I" => Ok(Self::Replace(&option.value)),
            "L" => parse_count("L", &option.value, 1).map(Self::Lines),
            _ => parse_count("n", &option.value, 1).map(Self::Items),
        }
    }
}

fn parse_count(option: &str, text: &str, min: usize) -> Result<usize, String> {
    let count = text.trim_start().parse().ok().filter(|count| *count >= min);
    count.ok_or_else(|| format!("-{option} needs a number of at least {min}, not '{text}'"))
}

/// Parses the value of `-d`, which is one byte or an escape.
fn parse_delimiter(text: &str) -> Result<u8, String> {
    let byte = match *text.as_bytes() {
        [byte] => Some(byte),
        [b'\\', b'x', ..] => u8::from_str_radix(&text[2..], 16).ok(),
        [b'\\', b'0'..=b'7', ..] => u8::from_str_radix(&text[1..], 8).ok(),
        [b'\\', letter, ..] if br"abfnrtv\".contains(&letter) => Some(tr::unescape(letter)),
        _ => None,
    };
    byte.ok_or_else(|| format!("the delimiter must be one byte or an escape, not '{text}'"))
}

/// One argument from the input.
struct Item {
    text: String,
    /// Whether this is the last item of a line, as `-L` counts lines.
    ends_line: bool,
}

impl Item {
    /// Makes an item of the bytes up to the first NUL, which no argument can hold.
    fn new(bytes: &[u8], ends_line: bool) -> Self {
        let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
        // The monitor refuses the command if this replaces a byte.
        Self { text: String::from_utf8_lossy(&bytes[..end]).into(), ends_line }
    }
}

fn split_at_delimiter(input: &[u8], delimiter: u8) -> impl Iterator<Item = Item> {
    let parts = input.split_inclusive(move |byte| *byte == delimiter);
    parts.map(move |part| Item::new(part.strip_suffix(&[delimiter]).unwrap_or(part), true))
}

/// Where [`split_at_blanks`] is in the input.
#[derive(Clone, Copy)]
enum Position {
    BetweenItems,
    InItem,
    AfterBackslash,
    InQuotes(u8),
}

/// Splits input in which quotes and backslashes protect blanks. It stops at an unmatched quote.
fn split_at_blanks(
    input: &[u8],
    grouping: Grouping<'_>,
    items: &mut Vec<Item>,
) -> Result<(), String> {
    use Position::*;

    let is_blank = |byte: u8| matches!(byte, b' ' | b'\t');
    let takes_whole_lines = matches!(grouping, Grouping::Replace(_));
    let mut position = BetweenItems;
    let mut item = Vec::new();
    let mut previous = 0;
    for &byte in input {
        position = match (position, byte) {
            (BetweenItems, b' ' | b'\t'..=b'\r') => BetweenItems,
            (InQuotes(quote), b'\n') => return Err(unmatched(quote)),
            (InQuotes(quote), _) if byte == quote => InItem,
            (BetweenItems | InItem, b'\\') => AfterBackslash,
            (BetweenItems | InItem, b'\'' | b'"') => InQuotes(byte),
            (InItem, _) if byte == b'\n' || (is_blank(byte) && !takes_whole_lines) => {
                // A line that ends in a blank continues on the next.
                let ends_line = byte == b'\n' && !is_blank(previous);
                items.push(Item::new(&mem::take(&mut item), ends_line));
                BetweenItems
            }
            _ => {
                item.push(byte);
                if matches!(position, InQuotes(_)) { position } else { InItem }
            }
        };
        previous = byte;
    }

    match position {
        _ if item.is_empty() => {}
        InQuotes(quote) => return Err(unmatched(quote)),
        _ => items.push(Item::new(&item, true)),
    }
    Ok(())
}

fn unmatched(quote: u8) -> String {
    let kind = if quote == b'"' { "double" } else { "single" };
    format!("unmatched {kind} quote; use -d '\\n' or -0 to take quotes as they are")
}
