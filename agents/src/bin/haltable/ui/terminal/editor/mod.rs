//! The line editor, which takes all that the user types.
//!
//! The buffer, its commands, the Emacs keys and the history's file are reedline's. Its own loop is
//! not used, because that takes the terminal over: it reads Ctrl-C as a key, and asks where the
//! cursor is, on stdout and with a wait of seconds for a terminal that does not say.

mod completion;
mod history;
mod layout;

use std::{mem, ops::Range, path::PathBuf};

use reedline::{EditCommand, EditMode, Emacs, Reedline, ReedlineEvent};
use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};
use terminput_crossterm::to_crossterm;

use crate::{
    stdio::keys::{Key, MAX_MESSAGE_BYTES},
    ui::slash::SlashCommands,
};
use completion::Completion;
use history::{History, Recall};

pub struct Editor {
    buffer: Reedline,
    bindings: Emacs,
    /// The folder in which the names of files are completed.
    root: PathBuf,
    pub history: History,
    recall: Option<Recall>,
    completion: Option<Completion>,
    has_paste: bool,
    /// Whether the last key was a backslash, after which Enter starts a new line.
    has_typed_backslash: bool,
}

/// What a key asks for, beyond an edit.
pub enum Request {
    Submit(Entry),
    Escape,
    /// Ctrl-D, with no text.
    End,
    ClearScreen,
    /// The text was left out, because it would not fit in a message.
    TooLong,
}

/// The text on which the user has pressed Enter.
pub struct Entry {
    pub text: String,
    /// Whether some of it was pasted. It is then never taken for a call's number or an approval.
    pub has_paste: bool,
}

impl Editor {
    pub fn new(root: PathBuf) -> Self {
        Self {
            buffer: Reedline::create(),
            bindings: Emacs::default(),
            root,
            history: History::new(),
            recall: None,
            completion: None,
            has_paste: false,
            has_typed_backslash: false,
        }
    }

    pub fn text(&self) -> &str {
        self.buffer.current_buffer_contents()
    }

    /// Whether the user is in the middle of nothing.
    pub fn is_empty(&self) -> bool {
        self.text().is_empty() && !self.is_searching()
    }

    /// Empties the editor, and returns what it held.
    pub fn take(&mut self) -> Entry {
        let buffer = mem::replace(&mut self.buffer, Reedline::create());
        (self.recall, self.completion, self.has_typed_backslash) = (None, None, false);
        let text = buffer.current_buffer_contents().into();
        Entry { text, has_paste: mem::take(&mut self.has_paste) }
    }

    pub fn press(&mut self, key: Key, commands: &SlashCommands) -> Option<Request> {
        let completion = self.completion.take();
        let follows_backslash = mem::take(&mut self.has_typed_backslash);
        match key {
            Key::Text(text) | Key::Paste(text)
                if self.text().len() + text.len() > MAX_MESSAGE_BYTES =>
            {
                return Some(Request::TooLong);
            }
            Key::Text(text) if self.is_searching() => self.search(|query| query.push_str(&text)),
            Key::Text(text) => {
                self.has_typed_backslash = text.ends_with('\\');
                self.insert(text);
            }
            Key::Paste(text) => {
                self.has_paste = true;
                self.insert(text);
            }
            Key::Enter if follows_backslash => {
                self.edit(&[EditCommand::Backspace, EditCommand::InsertNewline]);
            }
            Key::Enter => return Some(Request::Submit(self.take())),
            Key::Control(key) => match (key.code, key.modifiers) {
                (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CTRL) => {
                    self.edit(&[EditCommand::InsertNewline]);
                }
                (KeyCode::Tab, _) => self.complete(completion, commands),
                (KeyCode::Esc, _) if completion.is_some() => {}
                (KeyCode::Esc, _) if self.is_searching() => self.walk(Recall::give_up),
                (KeyCode::Esc, _) => return Some(Request::Escape),
                (KeyCode::Backspace, _) if self.is_searching() => self.search(|it| _ = it.pop()),
                _ => return self.press_bound_key(key),
            },
            Key::Suspend => {}
        }
        None
    }

    fn press_bound_key(&mut self, mut key: KeyEvent) -> Option<Request> {
        // Shift would select text, which is not drawn.
        key.modifiers -= KeyModifiers::SHIFT;
        let event = to_crossterm(Event::Key(key)).ok()?.try_into().ok()?;
        let event = match self.bindings.parse_event(event) {
            // The other choices are for menus and hints, of which there are none.
            ReedlineEvent::UntilFound(mut choices) => choices.pop()?,
            event => event,
        };

        let select = false;
        match event {
            ReedlineEvent::Edit(commands) => self.edit(&commands),
            ReedlineEvent::Left => self.edit(&[EditCommand::MoveLeft { select }]),
            ReedlineEvent::Right => self.edit(&[EditCommand::MoveRight { select }]),
            ReedlineEvent::ToStart => self.edit(&[EditCommand::MoveToStart { select }]),
            ReedlineEvent::ToEnd => self.edit(&[EditCommand::MoveToEnd { select }]),
            ReedlineEvent::Up if self.recall.is_none() && self.before_cursor().contains('\n') => {
                self.edit(&[EditCommand::MoveLineUp { select }]);
            }
            ReedlineEvent::Up => self.walk(Recall::older),
            ReedlineEvent::Down if self.recall.is_some() => self.walk(Recall::newer),
            ReedlineEvent::Down => self.edit(&[EditCommand::MoveLineDown { select }]),
            ReedlineEvent::SearchHistory if self.is_searching() => self.walk(Recall::older),
            ReedlineEvent::SearchHistory => self.walk(|recall| recall.query = Some(String::new())),
            ReedlineEvent::CtrlD if self.is_empty() => return Some(Request::End),
            ReedlineEvent::CtrlD => self.edit(&[EditCommand::Delete]),
            ReedlineEvent::ClearScreen => return Some(Request::ClearScreen),
            _ => {}
        }
        None
    }

    pub fn insert(&mut self, text: String) {
        self.edit(&[EditCommand::InsertString(text)]);
    }

    fn edit(&mut self, commands: &[EditCommand]) {
        self.buffer.run_edit_commands(commands);
        self.recall = None;
        self.has_paste &= !self.text().is_empty();
    }

    fn replace(&mut self, range: Range<usize>, text: &str) {
        self.edit(&[
            EditCommand::MoveToPosition { position: range.start, select: false },
            EditCommand::MoveToPosition { position: range.end, select: true },
            EditCommand::InsertString(text.into()),
        ]);
    }

    /// Takes a step in the history, and shows the entry that it leads to.
    fn walk(&mut self, step: impl FnOnce(&mut Recall)) {
        let mut recall = self.recall.take().unwrap_or_else(|| self.history.recall(self.text()));
        step(&mut recall);
        self.replace(0..self.text().len(), recall.text());
        self.recall = Some(recall).filter(Recall::is_under_way);
    }

    fn search(&mut self, change: impl FnOnce(&mut String)) {
        self.walk(|recall| recall.search(change));
    }

    /// Completes as far as the candidates agree, and with each further Tab puts the next one in.
    fn complete(&mut self, last: Option<Completion>, commands: &SlashCommands) {
        let is_repeated = last.is_some();
        let find = || Completion::find(self.before_cursor(), &self.root, commands);
        let Some(mut completion) = last.or_else(find) else { return };
        let typed = completion.start..self.position();
        if let [only] = &completion.candidates[..] {
            let space = if only.ends_with('/') { "" } else { " " };
            return self.replace(typed, &format!("{only}{space}"));
        }

        if is_repeated {
            let next = completion.chosen.map_or(0, |last| (last + 1) % completion.candidates.len());
            completion.chosen = Some(next);
            self.replace(typed, &completion.candidates[next]);
        } else if completion.common_start().starts_with(&self.text()[typed.clone()]) {
            self.replace(typed, completion.common_start());
        }
        self.completion = Some(completion);
    }

    fn is_searching(&self) -> bool {
        self.recall.as_ref().is_some_and(|recall| recall.query.is_some())
    }

    fn position(&self) -> usize {
        self.buffer.current_insertion_point()
    }

    fn before_cursor(&self) -> &str {
        &self.text()[..self.position()]
    }
}
