//! Refusals that depend on both a script's text and its data.
//!
//! bashkit does not show the values that it expands, so the lint can often tell only that a command
//! is wrong for some data. It then raises a doubt, which becomes a refusal if the call turns out to
//! handle such data anywhere.

use std::collections::{HashMap, HashSet};

use memchr::{memchr, memchr_iter};

use super::locale::{LOCALE_VARIABLES, names_c_locale};

/// The length of a value at which bashkit gives up trying a pattern on its starts or its ends.
pub(super) const LONG_TEXT: usize = 10_000;

/// Something that has been seen in a call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Fact {
    /// Some data holds a `|`.
    Bar,
    /// Some data holds the start of an extended pattern, such as `+(`.
    PatternOpening,
    NonAscii,
    /// Some data has [`LONG_TEXT`] bytes or more.
    LongText,
    /// Some data has a single line of that length.
    LongLine,
    /// The shell itself, rather than one command, may be in the C locale.
    CLocale,
    /// `TZ` may be something other than `UTC`.
    OtherTimeZone,
    /// The option `extglob` may be set.
    ExtendedPatterns,
    /// A script mentions `BASH_REMATCH`.
    MatchIsUsed,
    /// A command has read stdin, although no script's text says so. It holds the command's name, and
    /// is also noted without one.
    HiddenReader(Option<String>),
}

#[derive(Default)]
pub(super) struct Doubts {
    facts: HashSet<Fact>,
    /// The message of each doubt, by the facts that together confirm it.
    messages: HashMap<Vec<Fact>, String>,
}

impl Doubts {
    pub fn raise(&mut self, facts: impl Into<Vec<Fact>>, message: impl Into<String>) {
        self.messages.entry(facts.into()).or_insert_with(|| message.into());
    }

    pub fn note(&mut self, fact: Fact) {
        self.facts.insert(fact);
    }

    /// Notes a value that a variable of the shell may have.
    pub fn note_variable(&mut self, name: &str, value: &str) {
        match name {
            "TZ" if !matches!(value, "" | "UTC") => self.note(Fact::OtherTimeZone),
            "SHOPT_extglob" if value == "1" => self.note(Fact::ExtendedPatterns),
            _ if LOCALE_VARIABLES.contains(&name) && names_c_locale(value) => {
                self.note(Fact::CLocale)
            }
            _ => {}
        }
    }

    /// Notes the facts about a file, a variable, an argument or a command's output.
    pub fn note_data(&mut self, bytes: &[u8]) {
        if memchr(b'|', bytes).is_some() {
            self.note(Fact::Bar);
        }
        if memchr_iter(b'(', bytes).any(|index| index > 0 && b"+*?@!".contains(&bytes[index - 1])) {
            self.note(Fact::PatternOpening);
        }
        if !bytes.is_ascii() {
            self.note(Fact::NonAscii);
        }
        if bytes.len() >= LONG_TEXT {
            self.note(Fact::LongText);
            let mut start = 0;
            for end in memchr_iter(b'\n', bytes).chain([bytes.len()]) {
                if end - start >= LONG_TEXT {
                    self.note(Fact::LongLine);
                }
                start = end;
            }
        }
    }

    /// Returns the message of a doubt whose facts have all been seen.
    pub fn confirmed(&self) -> Option<&String> {
        let is_confirmed = |facts: &[Fact]| facts.iter().all(|fact| self.facts.contains(fact));
        self.messages.iter().find(|(facts, _)| is_confirmed(facts)).map(|(_, message)| message)
    }
}
