//! Reads the escapes and the classes of an ECMA-262 pattern.

use std::fmt::{self, Display, Write};

/// The UTF-16 code units that only have a meaning in pairs.
pub(super) const LEAD_SURROGATES: Range = Range(0xd800, 0xdbff);
pub(super) const TRAIL_SURROGATES: Range = Range(0xdc00, 0xdfff);

/// The part of a pattern that has yet to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a str);

/// The code points from one to another, both included.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Range(pub u32, pub u32);

/// A part of a class.
pub(super) enum Item {
    Range(Range),
    /// An escape such as `\d` or `\p{L}`, as it is written.
    Set(String),
}

/// What matches one character: a class, or a single item outside brackets.
pub(super) struct Class {
    pub is_negated: bool,
    pub items: Vec<Item>,
}

impl<'a> Cursor<'a> {
    pub fn pop(&mut self) -> Option<char> {
        let mut chars = self.0.chars();
        let first = chars.next()?;
        self.0 = chars.as_str();
        Some(first)
    }

    /// Skips `text` if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        self.0.strip_prefix(text).map(|rest| self.0 = rest).is_some()
    }

    pub fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !is_part(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Runs `read`, and goes back if that finds nothing.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = read(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    /// Reads a text that is not empty between `open` and `close`.
    pub fn between(
        &mut self,
        open: &str,
        is_part: fn(char) -> bool,
        close: &str,
    ) -> Option<&'a str> {
        self.attempt(|ahead| {
            let text = ahead.eat(open).then(|| ahead.take_while(is_part))?;
            (!text.is_empty() && ahead.eat(close)).then_some(text)
        })
    }

    /// Reads a class, a character, or an escape that stands for either. Returns `None` if the pattern
    /// ends first.
    pub fn class(&mut self) -> Option<Class> {
        if !self.eat("[") {
            return Some(Class { is_negated: false, items: vec![self.item()?] });
        }

        let mut class = Class { is_negated: self.eat("^"), items: Vec::new() };
        while !self.eat("]") {
            let first = self.item()?;
            if self.0.starts_with("-]") || !self.eat("-") {
                class.items.push(first);
                continue;
            }
            match (first, self.item()?) {
                (Item::Range(from), Item::Range(to)) => {
                    class.items.push(Item::Range(Range(from.0, to.1)))
                }
                // Next to a set, as in `[\w-.]`, a hyphen stands for itself.
                (first, last) => class.items.extend([first, Item::single('-'), last]),
            }
        }
        Some(class)
    }

    fn item(&mut self) -> Option<Item> {
        match self.pop()? {
            '\\' => self.escape(),
            plain => Some(Item::single(plain)),
        }
    }

    /// Reads what follows a backslash. An escape with no other meaning stands for its character.
    fn escape(&mut self) -> Option<Item> {
        if self.0.starts_with(|c: char| c.is_digit(8)) {
            return Some(Item::single(self.octal()));
        }
        let before = *self;
        let letter = self.pop()?;
        let code = match letter {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => return Some(Item::Set(format!("\\{letter}"))),
            'p' | 'P' => return Some(self.property(letter).unwrap_or(Item::single(letter))),
            'b' => Some(8),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            'c' => match self.pop().filter(char::is_ascii_alphabetic) {
                Some(control) => Some(u32::from(control) % 32),
                None => {
                    *self = before;
                    Some('\\'.into())
                }
            },
            'x' => self.hex(2).or_else(|| self.braced_hex()),
            'u' => self.braced_hex().or_else(|| self.code_units()),
            'U' => self.hex(8),
            _ => None,
        };
        Some(Item::single(code.unwrap_or(letter.into())))
    }

    /// Reads up to three octal digits, as long as their value fits in a byte.
    fn octal(&mut self) -> u32 {
        let mut code = 0;
        for _ in 0..3 {
            let longer = |ahead: &mut Self| Some(code * 8 + ahead.pop()?.to_digit(8)?);
            match self.attempt(|ahead| longer(ahead).filter(|longer| *longer < 256)) {
                Some(longer) => code = longer,
                None => break,
            }
        }
        code
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let add = |code: u32, ahead: &mut Self| Some(code * 16 + ahead.pop()?.to_digit(16)?);
        self.attempt(|ahead| (0..digits).try_fold(0, |code, _| add(code, ahead)))
    }

    fn braced_hex(&mut self) -> Option<u32> {
        let digits = self.between("{", |c| c.is_ascii_hexdigit(), "}")?;
        Some(u32::from_str_radix(digits, 16).unwrap_or(u32::MAX))
    }

    /// Reads the digits of `\uXXXX`, and a second such escape if the two are a surrogate pair.
    fn code_units(&mut self) -> Option<u32> {
        let first = self.hex(4)?;
        let pair = self.attempt(|ahead| {
            let second = ahead.eat("\\u").then(|| ahead.hex(4))??;
            Range(first, first).paired_with(Range(second, second))
        });
        Some(pair.map_or(first, |pair| pair.0))
    }

    /// Reads the name of a Unicode property: in braces, or the single letter of a category.
    fn property(&mut self, letter: char) -> Option<Item> {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "_=: -".contains(c);
        let name = self.between("{", is_part, "}").map(String::from).or_else(|| {
            self.attempt(|ahead| ahead.pop().filter(|c| "CLMNPSZ".contains(*c)).map(String::from))
        })?;
        Some(match (letter, &*name) {
            ('p', "Cs" | "Surrogate") => Item::Range(Range(LEAD_SURROGATES.0, TRAIL_SURROGATES.1)),
            _ => Item::Set(format!("\\{letter}{{{name}}}")),
        })
    }
}

impl Range {
    pub fn is_within(self, outer: Self) -> bool {
        outer.0 <= self.0 && self.0 <= self.1 && self.1 <= outer.1
    }

    /// Returns the characters that these lead surrogates make with those trail surrogates, if they are
    /// a range too.
    pub fn paired_with(self, trails: Self) -> Option<Self> {
        let is_range = self.is_within(LEAD_SURROGATES)
            && trails.is_within(TRAIL_SURROGATES)
            && (self.0 == self.1 || trails == TRAIL_SURROGATES);
        let join = |lead: u32, trail: u32| 0x10000 + ((lead & 0x3ff) << 10) + (trail & 0x3ff);
        is_range.then(|| Self(join(self.0, trails.0), join(self.1, trails.1)))
    }

    /// Returns the range with no surrogate at either end, since no valid text has one. Returns `None`
    /// if nothing is left.
    fn without_surrogates(self) -> Option<Self> {
        let is_surrogate = |code| (LEAD_SURROGATES.0..=TRAIL_SURROGATES.1).contains(&code);
        match (is_surrogate(self.0), is_surrogate(self.1)) {
            (true, true) => None,
            (true, false) => Some(Self(TRAIL_SURROGATES.1 + 1, self.1)),
            (false, true) => Some(Self(self.0, LEAD_SURROGATES.0 - 1)),
            (false, false) => Some(self),
        }
    }
}

impl Item {
    fn single(code: impl Into<u32>) -> Self {
        let code = code.into();
        Self::Range(Range(code, code))
    }
}

impl Class {
    /// Returns the class's range, if that is all that it has.
    pub fn only_range(&self) -> Option<Range> {
        match self.items[..] {
            [Item::Range(range)] if !self.is_negated => Some(range),
            _ => None,
        }
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut inside = String::new();
        let mut is_single = self.items.len() == 1 && !self.is_negated;
        for item in &self.items {
            match item {
                Item::Set(escape) => inside += escape,
                Item::Range(range) => {
                    let Some(Range(first, last)) = range.without_surrogates() else { continue };
                    write_literal(&mut inside, first)?;
                    if last != first {
                        is_single = false;
                        inside.push('-');
                        write_literal(&mut inside, last)?;
                    }
                }
            }
        }

        match (&*inside, self.is_negated) {
            ("", false) => f.write_str(r"[^\s\S]"),
            ("", true) => f.write_str(r"[\s\S]"),
            _ if is_single => f.write_str(&inside),
            (_, false) => write!(f, "[{inside}]"),
            (_, true) => write!(f, "[^{inside}]"),
        }
    }
}

/// Writes a character so that it stands for itself, both within a class and outside one.
fn write_literal(text: &mut String, code: u32) -> fmt::Result {
    match char::from_u32(code) {
        Some(special) if r"\^$.*+?()[]{}|-&~".contains(special) => write!(text, "\\{special}"),
        Some(plain) => text.write_char(plain),
        // The engine refuses this, as it should.
        None => write!(text, "\\u{{{code:x}}}"),
    }
}
