//! The latest part of an output, with a cursor that can go back and change it.
//!
//! Unlike a terminal's grid it has no width, so a long line is never wrapped or padded.

use std::iter::repeat_n;

use memchr::{memchr, memrchr};

/// How far back the cursor can go at least. This also bounds the cost of one move.
const WINDOW_BYTES: usize = 32 << 10;
/// How far the cursor can be beyond a line's end, and how many carriage returns can end a line.
const MAX_PADDING: usize = 256;

/// All positions are bytes of `text`, and a column counts characters.
#[derive(Default)]
pub(super) struct Window {
    text: String,
    cursor: usize,
    /// How many columns the cursor is beyond the end of its line.
    padding: usize,
    saved_cursor: Option<usize>,
    /// Where the screen starts, once a program has cleared it or has used its rows. What came
    /// before stays, as it would in a terminal's history.
    top: Option<usize>,
}

/// Writing.
impl Window {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Writes over what is at the cursor.
    pub fn write(&mut self, mut text: &str) {
        while !text.is_empty() {
            if self.cursor == self.text.len() && self.padding == 0 {
                self.text.push_str(text);
                self.cursor = self.text.len();
                return;
            }
            match text.split_once('\n') {
                Some((line, rest)) => {
                    self.overwrite(line);
                    self.end_line(0);
                    text = rest;
                }
                None => return self.overwrite(text),
            }
        }
    }

    /// Goes to the start of the next line. If there is none yet, the last line ends in a newline
    /// after this many carriage returns.
    pub fn end_line(&mut self, returns: usize) {
        let end = self.line_end();
        self.padding = 0;
        if end == self.text.len() {
            self.text.extend(repeat_n('\r', returns.min(MAX_PADDING)).chain(['\n']));
            self.cursor = self.text.len();
        } else {
            self.cursor = end + 1;
        }
    }

    /// Removes and returns the text that is too old to be changed.
    pub fn settle(&mut self) -> String {
        // The text may grow to twice the window, so that each byte is moved about once.
        if self.text.len() <= 2 * WINDOW_BYTES {
            return String::new();
        }
        let length = self.text.floor_char_boundary(self.text.len() - WINDOW_BYTES);
        self.cursor = self.cursor.saturating_sub(length);
        self.saved_cursor = self.saved_cursor.and_then(|saved| saved.checked_sub(length));
        self.top = self.top.and_then(|top| top.checked_sub(length));
        let kept = self.text.split_off(length);
        std::mem::replace(&mut self.text, kept)
    }

    /// Writes text that has no newline.
    fn overwrite(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        let (end, _) = self.advanced(self.cursor, text.chars().count());
        let padded = " ".repeat(self.padding) + text;
        self.text.replace_range(self.cursor..end, &padded);
        self.cursor += padded.len();
        self.padding = 0;
    }
}

/// Moving the cursor.
impl Window {
    pub fn go_to_column(&mut self, column: usize) {
        self.place(self.line_start(), column);
    }

    pub fn left(&mut self, count: usize) {
        let steps = count.saturating_sub(self.padding);
        self.padding = self.padding.saturating_sub(count);
        let passed = self.text[..self.cursor].chars().rev().take_while(|c| *c != '\n').take(steps);
        self.cursor -= passed.map(char::len_utf8).sum::<usize>();
    }

    pub fn right(&mut self, count: usize) {
        self.place(self.cursor, self.padding + count);
    }

    pub fn up(&mut self, count: usize) {
        let column = self.column();
        let newlines = self.text[..self.cursor].rmatch_indices('\n');
        let start = newlines.map(|(index, _)| index + 1).nth(count).unwrap_or(0);
        self.place(start, column);
    }

    pub fn down(&mut self, count: usize) {
        let column = self.column();
        let newlines = self.text[self.cursor..].match_indices('\n').take(count);
        if let Some((index, _)) = newlines.last() {
            self.place(self.cursor + index + 1, column);
        }
    }

    pub fn go_to(&mut self, row: usize, column: usize) {
        self.go_to_top();
        for _ in 0..row.min(MAX_PADDING) {
            self.end_line(0);
        }
        self.go_to_column(column);
    }

    pub fn save_cursor(&mut self) {
        self.saved_cursor = Some(self.cursor);
    }

    pub fn restore_cursor(&mut self) {
        if let Some(saved) = self.saved_cursor {
            self.place(self.text.floor_char_boundary(saved), 0);
        }
    }

    fn go_to_top(&mut self) {
        if self.top.is_none() && !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        let top = *self.top.get_or_insert(self.text.len());
        self.place(self.text.floor_char_boundary(top), 0);
    }

    /// Puts the cursor this many columns after a position.
    fn place(&mut self, position: usize, columns: usize) {
        let (cursor, padding) = self.advanced(position, columns);
        self.cursor = cursor;
        self.padding = padding.min(MAX_PADDING);
    }

    /// Goes this many columns on from a position, but not beyond its line. Returns the new position,
    /// and the columns that are left.
    fn advanced(&self, position: usize, columns: usize) -> (usize, usize) {
        let passed = self.text[position..].chars().take_while(|c| *c != '\n').take(columns);
        passed.fold((position, columns), |(end, left), c| (end + c.len_utf8(), left - 1))
    }

    fn column(&self) -> usize {
        self.text[self.line_start()..self.cursor].chars().count() + self.padding
    }

    fn line_start(&self) -> usize {
        memrchr(b'\n', &self.text.as_bytes()[..self.cursor]).map_or(0, |newline| newline + 1)
    }

    fn line_end(&self) -> usize {
        let rest = &self.text.as_bytes()[self.cursor..];
        self.cursor + memchr(b'\n', rest).unwrap_or(rest.len())
    }
}

/// Erasing.
impl Window {
    pub fn erase_right(&mut self) {
        self.text.drain(self.cursor..self.line_end());
    }

    pub fn erase_left(&mut self) {
        if self.cursor == self.line_end() {
            return self.erase_line();
        }
        let blanks = " ".repeat(self.column() + 1);
        self.go_to_column(0);
        self.overwrite(&blanks);
        self.left(1);
    }

    pub fn erase_line(&mut self) {
        let column = self.column();
        self.go_to_column(0);
        self.erase_right();
        self.right(column);
    }

    pub fn erase_below(&mut self) {
        self.text.truncate(self.cursor);
    }

    pub fn clear(&mut self) {
        self.go_to_top();
        self.erase_below();
    }
}
