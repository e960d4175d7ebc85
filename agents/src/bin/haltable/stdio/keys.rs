//! Groups the events that a terminal sends into keys, and tells pasted text from typed.

use std::{collections::VecDeque, mem, time::Duration};

use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};
use tokio::time::Instant;

/// The longest text that a session takes as one message.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const ESCAPE: &[u8] = b"\x1b";
const PASTE_END: &[u8] = b"\x1b[201~";
/// Input that follows within this time came with what is before it, since nobody types that fast.
const BURST_GAP: Duration = Duration::from_millis(30);
/// After this much silence, the end of a paste or of an escape sequence is taken to be lost.
const SEQUENCE_GAP: Duration = Duration::from_secs(2);

pub enum Key {
    /// Characters that were typed.
    Text(String),
    /// A paste, or a piece of one. Its line ends are text, and send nothing.
    Paste(String),
    Enter,
    /// Ctrl-Z.
    Suspend,
    /// Any other key.
    Control(KeyEvent),
}

pub struct KeyParser {
    /// The start of an event whose end has not come.
    bytes: Vec<u8>,
    keys: VecDeque<Key>,
    line_end: LineEnd,
    follows_return: bool,
    last_input: Instant,
}

/// What is known of the latest line end. A terminal without bracketed paste sends the lines of a
/// paste as it does typed ones, only faster.
#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    None,
    /// It is Enter, unless more input follows at once.
    Undecided,
    Pasted,
}

impl KeyParser {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            keys: VecDeque::new(),
            line_end: LineEnd::None,
            follows_return: false,
            last_input: Instant::now(),
        }
    }

    /// Returns the next key whose meaning is certain.
    pub fn pop(&mut self) -> Option<Key> {
        // Lines that are pasted without brackets are kept together until they stop coming.
        let may_grow = self.line_end == LineEnd::Pasted
            && self.keys.len() == 1
            && matches!(&self.keys[0], Key::Paste(text) if text.len() <= MAX_MESSAGE_BYTES);
        if may_grow { None } else { self.keys.pop_front() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.last_input = Instant::now();
        for byte in bytes {
            self.bytes.push(*byte);
            if self.bytes != ESCAPE {
                self.parse();
            }
        }
        // Of a paste that is too long, enough is kept to show that, and to find its end.
        if self.bytes.len() > 2 * MAX_MESSAGE_BYTES {
            self.bytes.drain(MAX_MESSAGE_BYTES + 1024..self.bytes.len() - PASTE_END.len());
        }
    }

    /// Returns when [`settle`](Self::settle) is due, if no more input comes.
    pub fn deadline(&self) -> Option<Instant> {
        if !self.bytes.is_empty() && self.bytes != ESCAPE {
            return Some(self.last_input + SEQUENCE_GAP);
        }
        let is_undecided = !self.bytes.is_empty() || self.line_end != LineEnd::None;
        is_undecided.then(|| self.last_input + BURST_GAP)
    }

    /// Takes the input so far as complete.
    pub fn settle(&mut self) {
        if self.bytes.starts_with(b"\x1b[200~") {
            self.bytes.extend(PASTE_END);
        }
        self.parse();
        self.bytes.clear();
        self.end_burst();
    }

    fn end_burst(&mut self) {
        self.follows_return = false;
        if mem::replace(&mut self.line_end, LineEnd::None) == LineEnd::Undecided {
            self.keys.push_back(Key::Enter);
        }
    }

    fn parse(&mut self) {
        match Event::parse_from(&self.bytes) {
            Ok(None) => return,
            Ok(Some(Event::Key(key))) => self.add_key(key),
            Ok(Some(Event::Paste(text))) => {
                self.end_burst();
                self.keys.push_back(Key::Paste(text.replace("\r\n", "\n").replace('\r', "\n")));
            }
            Ok(Some(_)) | Err(_) => {}
        }
        self.bytes.clear();
    }

    fn add_key(&mut self, key: KeyEvent) {
        let character = match (key.code, key.modifiers) {
            (KeyCode::Enter, KeyModifiers::NONE) => Some('\r'),
            (KeyCode::Char('j'), KeyModifiers::CTRL) => Some('\n'),
            (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
            (KeyCode::Char(c), KeyModifiers::NONE | KeyModifiers::SHIFT) => Some(c),
            _ => None,
        };
        if mem::replace(&mut self.follows_return, character == Some('\r'))
            && character == Some('\n')
        {
            return;
        }
        if self.line_end == LineEnd::Undecided {
            self.line_end = if character.is_some() { LineEnd::Pasted } else { LineEnd::None };
            self.keys.push_back(character.map_or(Key::Enter, |_| Key::Paste("\n".into())));
        }

        match character {
            Some(c) if self.line_end == LineEnd::Pasted => {
                let c = if c == '\r' { '\n' } else { c };
                match self.keys.back_mut() {
                    Some(Key::Paste(text)) => text.push(c),
                    _ => self.keys.push_back(Key::Paste(c.into())),
                }
            }
            Some('\r') => self.line_end = LineEnd::Undecided,
            Some(c) if !c.is_control() => match self.keys.back_mut() {
                Some(Key::Text(text)) => text.push(c),
                _ => self.keys.push_back(Key::Text(c.into())),
            },
            _ if (key.code, key.modifiers) == (KeyCode::Char('z'), KeyModifiers::CTRL) => {
                self.keys.push_back(Key::Suspend);
            }
            _ => self.keys.push_back(Key::Control(key)),
        }
    }
}
