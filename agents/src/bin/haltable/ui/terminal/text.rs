//! Buffers the model's text and reasoning on their way to the screen.

use std::mem;

use haltable::{Outcome, visible};

use super::{
    markdown::Markdown,
    screen::Screen,
    style::{LongWords, Row, Style, row, wrap},
};

/// How much of the end of an unfinished line of reasoning is previewed.
const REASONING_PREVIEW_BYTES: usize = 2000;

/// The text that the model has sent since its last calls.
#[derive(Default)]
pub struct TextBuffer {
    text: String,
    /// How much of the text has gone to the screen, or to `markdown`.
    shown_bytes: usize,
    markdown: Markdown,
    /// The line of reasoning that has not been ended.
    reasoning: String,
}

/// How much of the text a screen that does not render it is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Portion {
    All,
    /// The rest has to wait, because a status cannot be drawn below half a line.
    WholeLines,
}

impl TextBuffer {
    pub async fn push(&mut self, screen: &mut Screen, text: &str) {
        self.flush_reasoning(screen).await;
        self.text.extend(text.split('\r'));
    }

    pub async fn push_reasoning(&mut self, screen: &mut Screen, text: &str) {
        let text = text.replace('\r', "");
        let Some((ended, rest)) = text.rsplit_once('\n') else {
            return self.reasoning.push_str(&text);
        };
        let lines = mem::replace(&mut self.reasoning, rest.into()) + ended;
        screen.print(&[(Style::Dim, lines)]).await;
    }

    /// Streams the text that has not been shown, as far as more text cannot change how it looks.
    pub async fn stream(&mut self, screen: &mut Screen, portion: Portion) {
        let mut new = &self.text[self.shown_bytes..];
        if !renders(screen) && portion == Portion::WholeLines {
            new = new.rfind('\n').map_or("", |newline| &new[..=newline]);
        }
        if new.is_empty() || !screen.streams {
            return;
        }

        self.shown_bytes += new.len();
        if renders(screen) {
            let rows = self.markdown.push(new, screen.size(), screen.has_colours);
            screen.stream_rows(&rows).await;
        } else {
            screen.stream(new).await;
        }
    }

    /// Returns the rows that have yet to be streamed, as they look for now.
    pub fn preview(&self, columns: usize) -> Vec<Row> {
        let mut rows = self.markdown.preview().to_vec();
        if !self.reasoning.is_empty() {
            let start = self.reasoning.len().saturating_sub(REASONING_PREVIEW_BYTES);
            let end = visible(&self.reasoning[self.reasoning.ceil_char_boundary(start)..]);
            rows.extend(wrap(&row((Style::Dim, end)), columns, LongWords::Break));
        }
        rows
    }

    /// Shows the rest of the text as a remark, which is not part of the answer, and empties the buffer.
    pub async fn flush_as_remark(&mut self, screen: &mut Screen) {
        self.flush_reasoning(screen).await;
        let Self { text, shown_bytes, markdown, .. } = mem::take(self);
        let rest = &text[shown_bytes..];
        if renders(screen) {
            let rows = markdown.finish(rest, screen.size(), screen.has_colours);
            screen.stream_rows(&rows).await;
        } else if rest.trim().is_empty() {
            screen.end_line().await;
        } else if screen.streams {
            screen.stream(rest).await;
        } else {
            screen.print(&[(Style::Dim, rest.strip_suffix('\n').unwrap_or(rest).into())]).await;
        }
    }

    /// Empties the buffer. Text that was being streamed stays on the screen.
    pub async fn discard(&mut self, screen: &mut Screen) {
        if !screen.streams {
            self.text.clear();
        }
        self.flush_as_remark(screen).await;
    }

    /// Makes sure that the whole answer has gone to stdout, and empties the buffer.
    pub async fn finish_with_answer(&mut self, screen: &mut Screen, outcome: &Outcome) {
        let answer = outcome.text.replace('\r', "");
        let is_buffered = self.text.ends_with(&answer);
        if is_buffered && !screen.streams {
            self.text.truncate(self.text.len() - answer.len());
        }
        self.flush_as_remark(screen).await;
        screen.end_line().await;

        if !screen.streams {
            screen.print_answer(&outcome.text).await;
        } else if !is_buffered && outcome.data.is_null() {
            self.text = answer;
            self.flush_as_remark(screen).await;
        } else if !is_buffered {
            screen.stream(&answer).await;
        }
    }

    async fn flush_reasoning(&mut self, screen: &mut Screen) {
        if !self.reasoning.is_empty() {
            screen.print(&[(Style::Dim, mem::take(&mut self.reasoning))]).await;
        }
    }
}

/// Whether the text is rendered as Markdown, which needs a status in which to preview it.
fn renders(screen: &Screen) -> bool {
    screen.streams && screen.redraws
}
