//! Rewrites the patterns of a schema into the strict part of ECMA-262 that the validator translates.
//!
//! JSON Schema's patterns are JavaScript's, and servers write them with and without the `u` flag. The
//! validator's translation lacks what only JavaScript has, such as `[^]`, a bare `{` and `\uD83D\uDE00`,
//! and gives `\b` Rust's meaning. An engine for JavaScript's own syntax would have no limit on its work.
//!
//! Servers in Python and Rust also write `\A`, `\Z`, `\z`, `\pL`, `\x{41}`, `\U00000041`, `(?P<name>`
//! and `(?i)`. None of these is valid with the `u` flag, so they keep the meaning that they have there.

mod escape;

use std::{collections::HashMap, mem};

use serde_json::{Map, Value};

use super::{error::SchemaError, limits::MemoryEstimate, pointer, subschema::visit_schemas};
use escape::{Class, Cursor, Item, LEAD_SURROGATES};

/// The most bytes that one byte of a pattern becomes.
const MAX_GROWTH: usize = 32;
/// `\b` and `\B`, for which only ASCII characters are part of a word.
const WORD_BOUNDARY: &str = r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))";
const NO_WORD_BOUNDARY: &str = r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))";

/// Each pattern as its author wrote it, by its strict form, if the two differ.
pub(super) type Originals = HashMap<String, String>;

/// Rewrites each `pattern` of a schema, and each key of its `patternProperties`.
pub(super) fn make_strict(schema: &mut Value) -> Result<Originals, SchemaError> {
    let mut originals = Originals::new();
    let mut memory = MemoryEstimate::default();
    let mut result = Ok(());
    let mut rewrite = |pattern: &str| match strict_form(pattern, &mut memory) {
        Ok(strict) => strict,
        Err(error) => {
            result = Err(error);
            String::new()
        }
    };

    visit_schemas(schema, &mut |schema| {
        if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
            let strict = rewrite(pattern);
            if strict != *pattern {
                originals.insert(strict.clone(), mem::replace(pattern, strict));
            }
        }
        if let Some(Value::Object(named)) = schema.get_mut("patternProperties") {
            rename_keys(named, &mut rewrite);
        }
        if let Some(Value::String(reference)) = schema.get_mut("$ref") {
            follow_renamed_keys(reference, &mut rewrite);
        }
    });
    result.map(|()| originals)
}

fn rename_keys(named: &mut Map<String, Value>, rewrite: &mut impl FnMut(&str) -> String) {
    for (index, (pattern, subschema)) in mem::take(named).into_iter().enumerate() {
        let mut strict = rewrite(&pattern);
        // Two spellings can have one strict form. A branch that cannot match tells them apart.
        if named.contains_key(&strict) {
            strict += &format!(r"|[^\s\S]{index}");
        }
        named.insert(strict, subschema);
    }
}

/// Rewrites the keys of `patternProperties` that a reference leads through.
fn follow_renamed_keys(reference: &mut String, rewrite: &mut impl FnMut(&str) -> String) {
    if !reference.contains("/patternProperties/") {
        return;
    }
    let mut segments: Vec<String> = reference.split('/').map(String::from).collect();
    for index in 2..segments.len() {
        if segments[index - 1] == "patternProperties" && segments[index - 2] != "properties" {
            let key = rewrite(&pointer::key_in_reference(&segments[index]));
            segments[index] = pointer::segment_in_reference(&key);
        }
    }
    *reference = segments.join("/");
}

/// Returns a pattern's strict form, and charges its size. What is not valid stays so.
pub(super) fn strict_form(
    pattern: &str,
    memory: &mut MemoryEstimate,
) -> Result<String, SchemaError> {
    memory.charge(pattern.len().saturating_mul(MAX_GROWTH))?;

    // What `\2` and `\k` mean depends on the groups of the whole pattern, which a first pass counts.
    let mut first = Rewriter::new(pattern, Groups::default());
    if first.rewrite().is_none() {
        return Ok(pattern.into());
    }
    let mut second = Rewriter::new(pattern, first.seen);
    Ok(second.rewrite().map_or_else(|| pattern.into(), |()| second.strict))
}

/// The capturing groups of a pattern.
#[derive(Clone, Copy, Default)]
struct Groups {
    count: usize,
    have_names: bool,
}

struct Rewriter<'a> {
    rest: Cursor<'a>,
    strict: String,
    all: Groups,
    seen: Groups,
    /// Whether the flag `s` is set here, so that `.` matches the end of a line too.
    dot_matches_all: bool,
    /// The same for the surroundings of each open group.
    outer_flags: Vec<bool>,
}

impl<'a> Rewriter<'a> {
    fn new(pattern: &'a str, all: Groups) -> Self {
        Self {
            rest: Cursor(pattern),
            strict: String::new(),
            all,
            seen: Groups::default(),
            dot_matches_all: false,
            outer_flags: Vec::new(),
        }
    }

    /// Returns `None` if the pattern ends within a class or an escape.
    fn rewrite(&mut self) -> Option<()> {
        while !self.rest.0.is_empty() {
            let part = match self.operator().or_else(|| self.reference()) {
                Some(part) => part,
                None => self.class()?.to_string(),
            };
            self.strict += &part;
        }
        Some(())
    }

    /// Reads a quantifier, an assertion, `.`, `|`, or the start or the end of a group.
    fn operator(&mut self) -> Option<String> {
        let before = self.rest;
        let first =
            self.rest.attempt(|ahead| ahead.pop().filter(|c| r"^$*+?|.(){\".contains(*c)))?;
        let operator = match first {
            '.' if self.dot_matches_all => Some(r"[\s\S]".into()),
            '(' => Some(self.group()),
            ')' => {
                self.dot_matches_all = self.outer_flags.pop().unwrap_or_default();
                Some(")".into())
            }
            '{' => {
                let min = self.rest.take_while(|c| c.is_ascii_digit());
                let comma = if self.rest.eat(",") { "," } else { "" };
                let max = self.rest.take_while(|c| c.is_ascii_digit());
                (!min.is_empty() && self.rest.eat("}")).then(|| format!("{{{min}{comma}{max}}}"))
            }
            '\\' => match self.rest.pop() {
                Some('b') => Some(WORD_BOUNDARY.into()),
                Some('B') => Some(NO_WORD_BOUNDARY.into()),
                Some('A') => Some("^".into()),
                Some('z' | 'Z') => Some("$".into()),
                _ => None,
            },
            _ => Some(first.into()),
        };
        if operator.is_none() {
            self.rest = before;
        }
        operator
    }

    /// Reads what follows a `(`, up to the group's contents.
    fn group(&mut self) -> String {
        if let Some(name) = self.rest.between("?P=", is_in_name, ")") {
            return format!(r"\k<{name}>");
        }
        let outer = self.dot_matches_all;
        let opening = if let Some(name) = self.group_name() {
            self.seen = Groups { count: self.seen.count + 1, have_names: true };
            format!("(?<{name}>")
        } else if self.rest.eat("?") {
            let flags = self.rest.take_while(|c| c.is_ascii_alphabetic() || c == '-');
            if let Some(position) = flags.find('s') {
                self.dot_matches_all = !flags[..position].contains('-');
            }
            // Flags without a group hold up to the end of the group around them.
            if self.rest.eat(")") {
                return format!("(?{flags})");
            }
            format!("(?{flags}")
        } else {
            self.seen.count += 1;
            "(".into()
        };
        self.outer_flags.push(outer);
        opening
    }

    fn group_name(&mut self) -> Option<&'a str> {
        let rest = &mut self.rest;
        rest.between("?<", is_in_name, ">").or_else(|| rest.between("?P<", is_in_name, ">"))
    }

    /// Reads a back-reference. Without such a group, the same text is an escaped character.
    fn reference(&mut self) -> Option<String> {
        let Groups { count, have_names } = self.all;
        if have_names && let Some(name) = self.rest.between(r"\k<", is_in_name, ">") {
            return Some(format!(r"\k<{name}>"));
        }
        let digits = self.rest.attempt(|ahead| {
            let digits = ahead.between(r"\", |c| c.is_ascii_digit(), "")?;
            (!digits.starts_with('0') && digits.parse::<usize>().ok()? <= count).then_some(digits)
        })?;
        // The group keeps a digit after it from becoming part of the number.
        Some(format!(r"(?:\{digits})"))
    }

    /// Reads what matches one character. Without the `u` flag, that takes two classes for a character
    /// beyond U+FFFF, as in `\uD83D[\uDE00-\uDE4F]`.
    fn class(&mut self) -> Option<Class> {
        let class = self.rest.class()?;
        let leads = class.only_range().filter(|range| range.is_within(LEAD_SURROGATES));
        let pairs = leads.and_then(|leads| {
            self.rest.attempt(|ahead| leads.paired_with(ahead.class()?.only_range()?))
        });
        Some(
            pairs.map_or(class, |pairs| Class {
                is_negated: false,
                items: vec![Item::Range(pairs)],
            }),
        )
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}
