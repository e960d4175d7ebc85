//! Refuses a brace expansion that is too large for bashkit, which would leave it unexpanded.

use bashkit::parser::{Word, WordPart};

use super::MAX_EXPANSION_BYTES;
use crate::bash::error::Unsupported;

/// bashkit's limit on the length of one range, such as `{1..100}`.
const MAX_BRACE_RANGE: u64 = 10_000;
/// bashkit's limit on the work of one expansion. See [`ExpansionSize::steps`].
const MAX_BRACE_STEPS: u64 = 100_000;

pub(super) fn check(word: &Word) -> Result<(), Unsupported> {
    if word.quoted && !word.has_unquoted_glob {
        return Ok(());
    }

    // Only unquoted literals take part in the expansion, so other parts get a placeholder.
    let mut text = String::new();
    for (index, part) in word.parts.iter().enumerate() {
        let is_quoted = *word.part_quoted.get(index).unwrap_or(&word.quoted);
        match part {
            WordPart::Literal(literal) if !is_quoted => text.push_str(literal),
            _ => text.push('_'),
        }
    }

    if is_too_large(&text) {
        return Err(Unsupported::new(format!(
            "{text} is too large a brace expansion for this shell. Use `seq` or `for ((...))`."
        )));
    }
    Ok(())
}

fn is_too_large(text: &str) -> bool {
    let Some(size) = ExpansionSize::measure(text) else { return true };
    let bytes = size.steps().saturating_mul(text.len() as u64);
    size.steps() > MAX_BRACE_STEPS || bytes > MAX_EXPANSION_BYTES
}

/// The size of a brace expansion.
#[derive(Clone, Copy)]
struct ExpansionSize {
    words: u64,
    /// The most brace groups that go into one of the words.
    groups: u64,
}

/// A `{` that is not closed yet.
struct OpenBrace {
    /// The index just after the brace.
    start: usize,
    /// The size of the text before the brace.
    prefix: ExpansionSize,
    /// The size of the alternatives up to the last comma, if there has been one.
    alternatives: Option<ExpansionSize>,
}

impl ExpansionSize {
    /// The size of text without braces.
    const PLAIN: Self = Self { words: 1, groups: 0 };

    /// Measures an expansion without performing it. Returns `None` if one of its ranges is too long.
    fn measure(text: &str) -> Option<Self> {
        let mut open_braces: Vec<OpenBrace> = Vec::new();
        let mut current = Self::PLAIN;
        let mut characters = text.char_indices();

        while let Some((index, character)) = characters.next() {
            if character == '\\' {
                characters.next();
            } else if character == '{' {
                open_braces.push(OpenBrace {
                    start: index + 1,
                    prefix: current,
                    alternatives: None,
                });
                current = Self::PLAIN;
            } else if character == ','
                && let Some(open) = open_braces.last_mut()
            {
                open.alternatives = Some(open.alternatives.map_or(current, |all| all.or(current)));
                current = Self::PLAIN;
            } else if character == '}'
                && let Some(open) = open_braces.pop()
            {
                let group = match (open.alternatives, range_length(&text[open.start..index])) {
                    (Some(all), _) => all.or(current).then(Self { words: 1, groups: 1 }),
                    (None, Some(words)) if words > MAX_BRACE_RANGE => return None,
                    (None, Some(words)) => Self { words, groups: 1 },
                    (None, None) => current,
                };
                current = open.prefix.then(group);
            }
        }

        // A brace that is never closed is plain text.
        Some(open_braces.iter().fold(current, |all, open| all.then(open.prefix)))
    }

    /// Returns the work as bashkit counts it: each word, once for every group that goes into it.
    fn steps(self) -> u64 {
        self.words.saturating_mul(self.groups)
    }

    /// Returns the size of this text followed by `next`.
    fn then(self, next: Self) -> Self {
        Self { words: self.words.saturating_mul(next.words), groups: self.groups + next.groups }
    }

    /// Returns the size of this text and `other` as alternatives.
    fn or(self, other: Self) -> Self {
        Self {
            words: self.words.saturating_add(other.words),
            groups: self.groups.max(other.groups),
        }
    }
}

/// Returns the number of words in `first..last` or `first..last..step`, or `None` for other text.
fn range_length(range: &str) -> Option<u64> {
    let mut parts = range.splitn(3, "..");
    let first = parse_bound(parts.next()?)?;
    let last = parse_bound(parts.next()?)?;
    let step = parts.next().map_or(Some(1), parse_bound)?;
    Some((first.abs_diff(last) / step.unsigned_abs().max(1)).saturating_add(1))
}

/// Parses a number, or a single character as its code.
fn parse_bound(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| text.parse::<char>().ok().map(|character| character as i64))
}
