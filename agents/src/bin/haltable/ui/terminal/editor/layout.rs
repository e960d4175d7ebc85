//! Lays out the text that is being edited, and the suggestions for it.

use std::mem;

use haltable::visible;

use super::{Editor, completion::Completion};
use crate::ui::{
    slash::SlashCommands,
    terminal::{
        screen::{Cursor, Size, Status},
        style::{Row, Style, char_width, row, width},
    },
};

/// How much text on each side of the cursor is laid out, which is more than a screen shows.
const WINDOW_BYTES: usize = 16 << 10;
const MAX_SUGGESTIONS: usize = 8;
const INDENT: &str = "  ";
/// Stands in the margin of a row, beyond which there is more text.
const MORE: &str = "⋮ ";

impl Editor {
    /// Returns the rows around the cursor, which take up to half of the screen.
    pub fn layout(&self, prompt: &str, size: Size) -> Status {
        let query = self.recall.as_ref().and_then(|recall| recall.query.as_deref());
        let prompt = query.map_or(prompt.into(), |query| format!("search `{}`: ", visible(query)));
        let (text, position) = (self.text(), self.position());
        let start = text.floor_char_boundary(position.saturating_sub(WINDOW_BYTES));
        let end = text.ceil_char_boundary(position + WINDOW_BYTES);
        let before = visible(&text[start..position]);
        let shown = before.clone() + &visible(&text[position..end]);

        let mut lines = Vec::new();
        let mut line = String::new();
        let mut column = width(&prompt);
        let mut cursor = Cursor::default();
        for (index, c) in shown.char_indices().chain([(shown.len(), '\n')]) {
            let mut needed = char_width(c);
            if line.ends_with(' ') && !c.is_whitespace() {
                // The word moves to the next row with the space after it, if it fits there.
                let word = shown[index..].split(char::is_whitespace).next().unwrap_or_default();
                let whole = width(word) + 1;
                needed = if INDENT.len() + whole <= size.columns { whole } else { needed };
            }
            if c != '\n' && column + needed > size.columns {
                lines.push(mem::take(&mut line));
                column = INDENT.len();
            }
            if index == before.len() {
                cursor = Cursor { row: lines.len(), column };
            }
            if c == '\n' {
                lines.push(mem::take(&mut line));
                column = INDENT.len();
            } else {
                line.push(c);
                column += char_width(c);
            }
        }

        let room = (size.rows / 2).max(1);
        let first = cursor.row.saturating_sub(room / 2).min(lines.len().saturating_sub(room));
        let count = lines.len();
        let with_margin = |(index, line): (usize, String)| {
            let is_cut = index == first || index + 1 == first + room && index + 1 < count;
            let margin = match index {
                0 => (Style::Bold.into(), prompt.clone()),
                _ => (Style::Dim.into(), if is_cut { MORE } else { INDENT }.into()),
            };
            vec![margin, (Style::Plain.into(), line)]
        };
        let rows = lines.into_iter().enumerate().skip(first).take(room).map(with_margin).collect();
        Status { rows, cursor: Cursor { row: cursor.row - first, ..cursor } }
    }

    /// Returns the candidates of the last Tab, or else the commands that start with the text.
    pub fn suggestions(&self, commands: &SlashCommands) -> Vec<Row> {
        let (lines, chosen): (Vec<_>, _) = match &self.completion {
            Some(Completion { candidates, chosen, .. }) => (candidates.clone(), *chosen),
            None => (commands.starting_with(self.text()).map(|it| it.help_line()).collect(), None),
        };
        let first = chosen.unwrap_or_default() / MAX_SUGGESTIONS * MAX_SUGGESTIONS;
        let mut rows = Vec::new();
        for (index, line) in lines.iter().enumerate().skip(first).take(MAX_SUGGESTIONS) {
            let (style, mark) =
                if chosen == Some(index) { (Style::Bold, '›') } else { (Style::Dim, ' ') };
            rows.push(row((style, format!("{mark} {line}"))));
        }
        if let rest @ 1.. = lines.len() - first - rows.len() {
            rows.push(row((Style::Dim, format!("  and {rest} more"))));
        }
        rows
    }
}
