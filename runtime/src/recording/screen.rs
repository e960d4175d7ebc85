//! Applies a program's carriage returns, backspaces and escape sequences, as a terminal would.
//!
//! Only these reach the parser. All other text, including CRLF, tabs and NUL, stays as it is.

use std::{borrow::Cow, fmt, mem};

use memchr::memchr3;
use vte::{Params, Parser, Perform};

use super::window::Window;

const ESCAPE: char = '\x1b';
const BELL: char = '\x07';
const BACKSPACE: char = '\x08';
/// The longest escape sequence. What is longer counts as text, as does one that a line break cuts
/// short, so that a stray escape character cannot swallow the output after it.
const MAX_SEQUENCE_BYTES: usize = 4096;

/// Turns a stream of output into the text that a terminal would be left with.
#[derive(Default)]
pub(super) struct Screen {
    window: Window,
    /// How many carriage returns came last. They are part of the line's end if a newline follows.
    returns: usize,
    /// A colour was set after the latest carriage return, and nothing else has happened since.
    follows_colour: bool,
    /// The line is to be erased unless a newline follows. `grep --color` erases after each colour,
    /// even between the CR and the LF of a line's end.
    may_erase: bool,
    /// The escape sequence so far, if one has begun.
    sequence: String,
    /// This is created for the first sequence, because most output has none.
    parser: Option<Box<Parser>>,
}

impl Screen {
    /// Adds a chunk, and returns the text that can no longer change.
    pub fn push(&mut self, mut text: &str) -> String {
        while let Some(next) = text.chars().next() {
            let mut length = next.len_utf8();
            match next {
                _ if !self.sequence.is_empty() => {
                    if !self.continue_sequence(next) {
                        self.abandon_sequence();
                        continue;
                    }
                }
                ESCAPE => _ = self.continue_sequence(next),
                '\r' => {
                    self.returns += 1;
                    self.follows_colour = false;
                }
                '\n' if self.returns > 0 => {
                    self.window.end_line(mem::take(&mut self.returns));
                    self.may_erase = false;
                }
                BACKSPACE => self.window().left(1),
                _ => {
                    let end = memchr3(ESCAPE as u8, b'\r', BACKSPACE as u8, text.as_bytes());
                    length = end.unwrap_or(text.len());
                    self.window().write(&text[..length]);
                }
            }
            text = &text[length..];
        }
        self.window.settle()
    }

    /// Returns the text that later output may still change.
    pub fn unsettled(&self) -> Cow<'_, str> {
        match self.sequence.strip_prefix(ESCAPE) {
            Some(unfinished) => [self.window.text(), unfinished].concat().into(),
            None => self.window.text().into(),
        }
    }

    /// Returns the window, once the carriage returns have taken effect.
    fn window(&mut self) -> &mut Window {
        if mem::take(&mut self.returns) > 0 {
            self.window.go_to_column(0);
        }
        if mem::take(&mut self.may_erase) {
            self.window.erase_right();
        }
        &mut self.window
    }

    /// Parses one character of an escape sequence. Returns `false` if it cannot be part of one.
    fn continue_sequence(&mut self, next: char) -> bool {
        let is_stray_control = next.is_control() && !matches!(next, ESCAPE | BELL);
        let holds_text = self.sequence.get(1..2).is_some_and(|kind| "]PX^_".contains(kind));
        if is_stray_control
            || !(next.is_ascii() || holds_text)
            || self.sequence.len() > MAX_SEQUENCE_BYTES
        {
            return false;
        }

        let mut step = Step::Unfinished;
        let parser = self.parser.get_or_insert_default();
        parser.advance(&mut step, next.encode_utf8(&mut [0; 4]).as_bytes());
        match step {
            Step::Unfinished => self.sequence.push(next),
            Step::Invalid => return false,
            Step::Finished { action, parameters } => {
                self.sequence.clear();
                self.perform(action, parameters);
            }
        }
        true
    }

    fn abandon_sequence(&mut self) {
        let text = self.sequence.replace(ESCAPE, "");
        self.sequence.clear();
        self.parser = None;
        self.window().write(&text);
    }

    /// Carries out the control sequence that ends in `action`, if it moves the cursor or erases.
    fn perform(&mut self, action: char, [first, second]: [usize; 2]) {
        let count = first.max(1);
        let follows_colour = mem::replace(&mut self.follows_colour, action == 'm');
        match (action, first) {
            ('A', _) => self.window().up(count),
            ('B', _) => self.window().down(count),
            ('C', _) => self.window().right(count),
            ('D', _) => self.window().left(count),
            ('E', _) => {
                self.window().go_to_column(0);
                self.window.down(count);
            }
            ('F', _) => {
                self.window().go_to_column(0);
                self.window.up(count);
            }
            ('G', _) => self.window().go_to_column(count - 1),
            ('H' | 'f', _) => self.window().go_to(count - 1, second.saturating_sub(1)),
            ('J', 0) => self.window().erase_below(),
            ('J', 2) => self.window().clear(),
            ('K', 0) if self.returns > 0 && follows_colour => self.may_erase = true,
            ('K', 0) => self.window().erase_right(),
            ('K', 1) => self.window().erase_left(),
            ('K', 2) => self.window().erase_line(),
            ('s', _) => self.window().save_cursor(),
            ('u', _) => self.window().restore_cursor(),
            _ => {}
        }
    }
}

impl fmt::Debug for Screen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Screen").finish_non_exhaustive()
    }
}

/// What the parser has made of one character.
enum Step {
    Unfinished,
    Invalid,
    /// The sequence is over. Its meaning is that of the control sequence with this last character.
    Finished {
        action: char,
        parameters: [usize; 2],
    },
}

impl Step {
    const IGNORED: Self = Self::Finished { action: '\0', parameters: [0; 2] };
}

impl Perform for Step {
    fn print(&mut self, _: char) {
        *self = Self::Invalid;
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let mut values = params.iter().map(|value| value.first().copied().unwrap_or(0).into());
        let parameters = [values.next().unwrap_or(0), values.next().unwrap_or(0)];
        let is_private = !intermediates.is_empty();
        *self = if is_private { Self::IGNORED } else { Self::Finished { action, parameters } };
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        let (action, first) = match (intermediates, byte) {
            ([], b'7') => ('s', 0),
            ([], b'8') => ('u', 0),
            ([], b'M') => ('A', 1),
            ([], b'c') => ('J', 2),
            _ => ('\0', 0),
        };
        *self = Self::Finished { action, parameters: [first, 0] };
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], bell_terminated: bool) {
        // The other ending is an escape sequence of its own.
        if bell_terminated {
            *self = Self::IGNORED;
        }
    }
}
