//! Renders Markdown as it streams.
//!
//! A line is *settled* once more text cannot change how it looks. Settled lines are printed for
//! good, and the others are previewed in the status.

mod blocks;
mod inline;
mod source_lines;
mod table;

use haltable::visible;

use super::{
    screen::Size,
    style::{LongWords, Row, Style, width, wrap},
};

/// A source of up to this size is parsed again whenever it grows.
const SHORT_SOURCE_BYTES: usize = 8 << 10;
/// A longer one must grow by this fraction first, so that the cost stays linear in the answer.
const GROWTH_DIVISOR: usize = 64;
/// Text is not wrapped to fewer columns than this, however deep it is indented.
const MIN_COLUMNS: usize = 10;

#[derive(Default)]
pub struct Markdown {
    /// The text from the start of the last top-level block or list item.
    source: String,
    /// The lines that come from before this offset have been printed.
    printed: usize,
    unparsed_bytes: usize,
    preview: Vec<Row>,
}

/// A line of rendered text, before it is wrapped.
struct TextLine {
    /// The start of the line in the source that it comes from.
    offset: usize,
    /// The marks of the lists and quotes that it is in, for its first row and for the others.
    margins: [String; 2],
    spans: Row,
    /// Whether the line is code or part of a table, which is not wrapped.
    is_verbatim: bool,
}

impl Markdown {
    /// Adds text, and returns the rows that this has settled.
    pub fn push(&mut self, text: &str, size: Size, has_styles: bool) -> Vec<Row> {
        self.source += &visible(text);
        self.unparsed_bytes += text.len();
        let length = self.source.len();
        if length > SHORT_SOURCE_BYTES && self.unparsed_bytes < length / GROWTH_DIVISOR {
            return Vec::new();
        }
        self.unparsed_bytes = 0;

        let rendered = blocks::render(&self.source, size.columns, has_styles);
        let new = rendered.lines.iter().filter(|line| line.offset >= self.printed);
        let (settled, open): (Vec<_>, Vec<_>) =
            new.partition(|line| line.offset < rendered.settled);

        let last = &open[open.len().saturating_sub(size.rows)..];
        self.preview = rows(last.iter().copied(), size.columns, LongWords::Break);
        self.preview.drain(..self.preview.len().saturating_sub(size.rows));

        self.printed = self.printed.max(rendered.settled);
        if rendered.restart <= self.printed {
            self.source.drain(..rendered.restart);
            self.printed -= rendered.restart;
        }
        rows(settled, size.columns, LongWords::Keep)
    }

    /// Returns the last of the rows that are not settled.
    pub fn preview(&self) -> &[Row] {
        &self.preview
    }

    /// Adds the last text, and returns all rows that have not been settled.
    pub fn finish(self, text: &str, size: Size, has_styles: bool) -> Vec<Row> {
        let rendered = blocks::render(&(self.source + &visible(text)), size.columns, has_styles);
        let new = rendered.lines.iter().filter(|line| line.offset >= self.printed);
        rows(new, size.columns, LongWords::Keep)
    }
}

fn rows<'a>(
    lines: impl IntoIterator<Item = &'a TextLine>,
    columns: usize,
    long_words: LongWords,
) -> Vec<Row> {
    let mut rows = Vec::new();
    for TextLine { margins, spans, is_verbatim, .. } in lines {
        let wrapped = if *is_verbatim && long_words == LongWords::Keep {
            vec![spans.clone()]
        } else {
            wrap(spans, columns.saturating_sub(width(&margins[0])).max(MIN_COLUMNS), long_words)
        };
        for (index, mut row) in wrapped.into_iter().enumerate() {
            row.insert(0, (Style::Plain.into(), margins[index.min(1)].clone()));
            rows.push(row);
        }
    }
    rows
}
