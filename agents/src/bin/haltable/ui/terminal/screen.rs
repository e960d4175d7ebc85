//! Draws text that scrolls, above a few rows of status that are redrawn in place.
//!
//! The cursor is only ever moved relative to where it is, so the terminal is asked nothing.

use std::{
    env,
    io::{IsTerminal, stderr, stdout},
    mem,
};

use haltable::visible;

use super::style::{Ansi, Line, Row, Span, row_width, truncate, width};
use crate::stdio::{
    console::Console,
    tty::{in_background, supports_escapes},
};

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// The rows at the bottom of the screen.
#[derive(Default, PartialEq)]
pub struct Status {
    pub rows: Vec<Row>,
    pub cursor: Cursor,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    pub row: usize,
    pub column: usize,
}

/// The output of the terminal interface. It escapes all text that it shows, so no caller has to.
pub struct Screen {
    console: Console,
    /// Whether the answer is streamed, rather than printed once it is whole.
    pub streams: bool,
    /// Whether stderr is a terminal whose cursor can be moved.
    pub redraws: bool,
    pub has_colours: bool,
    /// The status as it is on the screen.
    status: Status,
    /// Whether the last line on stdout has not been ended.
    has_open_line: bool,
}

impl Screen {
    pub fn new(console: Console) -> Self {
        let redraws = supports_escapes();
        Self {
            console,
            streams: stdout().is_terminal(),
            redraws,
            has_colours: redraws && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            status: Status::default(),
            has_open_line: false,
        }
    }

    /// Returns the room that there is to draw in. It leaves the last column out, because terminals
    /// differ in where a character there leaves the cursor.
    pub fn size(&self) -> Size {
        match rustix::termios::tcgetwinsize(stderr()) {
            Ok(size) if size.ws_col > 1 && size.ws_row > 0 => {
                Size { columns: usize::from(size.ws_col) - 1, rows: size.ws_row.into() }
            }
            _ => Size { columns: 79, rows: 24 },
        }
    }

    /// Appends text to the answer on stdout.
    pub async fn stream(&mut self, text: &str) {
        self.clear_status().await;
        self.console.out(visible(text)).await;
        self.has_open_line = !text.ends_with('\n');
    }

    /// Appends rendered rows to the answer on stdout.
    pub async fn stream_rows(&mut self, rows: &[Row]) {
        if !rows.is_empty() {
            self.clear_status().await;
            self.console.out(rows.iter().map(|row| self.paint_row(row) + "\n").collect()).await;
        }
    }

    /// Prints the whole answer without escaping it, for a program to read.
    pub async fn print_answer(&mut self, text: &str) {
        self.clear_status().await;
        let line_end = if text.ends_with('\n') { "" } else { "\n" };
        self.console.out(format!("{text}{line_end}")).await;
    }

    /// Prints permanent lines on stderr.
    pub async fn print(&mut self, lines: &[Line]) {
        self.end_line().await;
        let mut text = self.erase_status();
        for (style, line) in lines {
            text += &self.paint((*style).into(), line);
            text.push('\n');
        }
        self.console.err(text).await;
    }

    /// Replaces the status. Rows are truncated, and the top ones left out, to fit the screen. A
    /// terminal that cannot move its cursor gets only the cursor's row.
    pub async fn draw_status(&mut self, Status { mut rows, mut cursor }: Status) {
        let size = self.size();
        if !self.redraws {
            rows.truncate(cursor.row + 1);
        }
        let room = if self.redraws { size.rows } else { 1 };
        let hidden = rows.len().saturating_sub(room).min(cursor.row);
        let rows: Vec<_> =
            rows.iter().skip(hidden).take(room).map(|row| fit(row, size.columns)).collect();
        cursor.row -= hidden;
        cursor.column = cursor.column.min(size.columns);

        let status = Status { rows, cursor };
        if status == self.status || in_background() {
            return;
        }
        self.end_line().await;
        let painted: Vec<_> = status.rows.iter().map(|row| self.paint_row(row)).collect();
        let text = self.erase_status() + &painted.join("\n") + &self.place_cursor(&status);
        self.status = status;
        self.console.err(text).await;
    }

    pub async fn clear_status(&mut self) {
        if !self.status.rows.is_empty() {
            let text = self.erase_status();
            self.console.err(text).await;
        }
    }

    /// Empties the screen.
    pub async fn clear(&mut self) {
        if self.redraws {
            self.status = Status::default();
            self.console.err("\x1b[H\x1b[2J".into()).await;
        }
    }

    pub async fn end_line(&mut self) {
        if mem::take(&mut self.has_open_line) {
            self.console.out("\n".into()).await;
        }
    }

    /// Returns what moves the cursor to its place, from the end of the last row.
    fn place_cursor(&self, Status { rows, cursor }: &Status) -> String {
        let Some(last) = rows.last() else { return String::new() };
        let up = rows.len() - 1 - cursor.row;
        if !self.redraws {
            "\x08".repeat(row_width(last).saturating_sub(cursor.column))
        } else if up == 0 && cursor.column >= row_width(last) {
            String::new()
        } else {
            format!("\r{}{}", steps(up, 'A'), steps(cursor.column, 'C'))
        }
    }

    /// Returns what erases the status, and counts that as gone.
    fn erase_status(&mut self) -> String {
        let Status { rows, cursor } = mem::take(&mut self.status);
        let Some(last) = rows.last() else { return String::new() };
        if !self.redraws {
            return format!("\r{}\r", " ".repeat(row_width(last)));
        }

        // If the window has become narrower, the terminal has wrapped the rows again.
        let columns = self.size().columns + 1;
        let heights = rows[..cursor.row].iter().map(|row| row_width(row).div_ceil(columns).max(1));
        let up = heights.sum::<usize>() + cursor.column / columns;
        // The first row is erased apart, because tmux saves a screen that is erased from its top.
        format!("\r{}\x1b[K\x1b[C\x1b[J\r", steps(up, 'A'))
    }

    fn paint_row(&self, row: &[Span]) -> String {
        row.iter().map(|(style, text)| self.paint(*style, text)).collect()
    }

    fn paint(&self, style: Ansi, text: &str) -> String {
        let text = visible(text);
        if self.has_colours && !text.is_empty() { style.paint(text).to_string() } else { text }
    }
}

/// Returns the escape sequence that moves the cursor `count` times in a direction.
fn steps(count: usize, direction: char) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}

/// Returns a row as it is drawn in the status: escaped, on one line, and in at most `columns`.
fn fit(row: &[Span], mut columns: usize) -> Row {
    let fit_span = |(style, text): &Span| {
        let text = truncate(&visible(text).replace('\t', "    ").replace('\n', " "), columns);
        columns = columns.saturating_sub(width(&text));
        (*style, text)
    };
    row.iter().map(fit_span).collect()
}
