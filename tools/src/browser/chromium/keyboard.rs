//! Describes keys as the DevTools protocol wants them, for a keyboard with the US layout.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::browser::error::{BrowserError, ErrorCode};

const SHIFT: u8 = 8;
const MODIFIERS: [(&str, u8); 5] =
    [("Alt", 1), ("Control", 2), ("Ctrl", 2), ("Meta", 4), ("Shift", SHIFT)];
/// The keys that have names, with their virtual key codes.
const NAMED_KEYS: [(&str, u32); 13] = [
    ("Enter", 13),
    ("Escape", 27),
    ("Tab", 9),
    ("Backspace", 8),
    ("Delete", 46),
    ("ArrowUp", 38),
    ("ArrowDown", 40),
    ("ArrowLeft", 37),
    ("ArrowRight", 39),
    ("Home", 36),
    ("End", 35),
    ("PageUp", 33),
    ("PageDown", 34),
];
/// What Shift makes of the digits from 0 to 9.
const SHIFTED_DIGITS: &str = ")!@#$%^&*(";
/// The other keys that give text: their character without and with Shift, their code and key code.
const SYMBOL_KEYS: [(char, char, &str, u32); 12] = [
    (' ', ' ', "Space", 32),
    (';', ':', "Semicolon", 186),
    ('=', '+', "Equal", 187),
    (',', '<', "Comma", 188),
    ('-', '_', "Minus", 189),
    ('.', '>', "Period", 190),
    ('/', '?', "Slash", 191),
    ('`', '~', "Backquote", 192),
    ('[', '{', "BracketLeft", 219),
    ('\\', '|', "Backslash", 220),
    (']', '}', "BracketRight", 221),
    ('\'', '"', "Quote", 222),
];

pub(super) struct Key {
    name: String,
    code: String,
    key_code: u32,
    text: String,
    modifiers: u8,
}

impl Key {
    /// Returns the key that types `character`. One that the layout lacks has no codes.
    pub fn typing(character: char) -> Self {
        let symbol = SYMBOL_KEYS.iter().find(|key| key.0 == character || key.1 == character);
        let (code, key_code, is_shifted) = if character.is_ascii_alphabetic() {
            let capital = character.to_ascii_uppercase();
            (format!("Key{capital}"), u32::from(capital), character == capital)
        } else if character.is_ascii_digit() {
            (format!("Digit{character}"), u32::from(character), false)
        } else if let Some(digit) = SHIFTED_DIGITS.find(character) {
            (format!("Digit{digit}"), u32::from('0') + digit as u32, true)
        } else if let Some(&(plain, _, code, key_code)) = symbol {
            (code.into(), key_code, character != plain)
        } else {
            (String::new(), 0, false)
        };
        let modifiers = if is_shifted { SHIFT } else { 0 };
        Self { name: character.into(), code, key_code, text: character.into(), modifiers }
    }

    /// Returns the parameters of the events that press and release the key.
    pub fn events(&self) -> [Value; 2] {
        let down = if self.text.is_empty() { "rawKeyDown" } else { "keyDown" };
        [(down, self.text.as_str()), ("keyUp", "")].map(|(kind, text)| {
            json!({
                "type": kind,
                "key": self.name,
                "code": self.code,
                "windowsVirtualKeyCode": self.key_code,
                "text": text,
                "modifiers": self.modifiers,
            })
        })
    }

    fn named(chord: &str) -> Option<Self> {
        let mut names = chord.rsplit('+').map(str::trim);
        let (name, key_code) = find_by_name(&NAMED_KEYS, names.next()?)?;
        let mut modifiers = 0;
        for modifier in names {
            modifiers |= find_by_name(&MODIFIERS, modifier)?.1;
        }
        let text = if name == "Enter" && modifiers & !SHIFT == 0 { "\r" } else { "" };
        Some(Self { name: name.into(), code: name.into(), key_code, text: text.into(), modifiers })
    }
}

/// A character takes no modifier, because Control+V would paste what the user or another session
/// has copied.
impl FromStr for Key {
    type Err = BrowserError;

    fn from_str(name: &str) -> Result<Self, BrowserError> {
        if name.eq_ignore_ascii_case("Space") {
            return Ok(Self::typing(' '));
        }
        if let Some(character) = name.parse::<char>().ok().filter(|c| !c.is_control()) {
            return Ok(Self::typing(character));
        }
        Self::named(name).ok_or_else(|| {
            let names = NAMED_KEYS.map(|(name, _)| name).join(", ");
            let message = format!(
                "There is no key `{name:.40}`. Give one character, Space, or one of these, which may \
                 follow Shift+, Control+, Alt+ or Meta+: {names}."
            );
            BrowserError::new(ErrorCode::InvalidRequest, message)
        })
    }
}

fn find_by_name<T: Copy>(table: &[(&'static str, T)], name: &str) -> Option<(&'static str, T)> {
    table.iter().copied().find(|(known, _)| known.eq_ignore_ascii_case(name))
}
