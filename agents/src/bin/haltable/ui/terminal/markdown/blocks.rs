//! Renders Markdown's blocks as lines, each of which knows where in the source it comes from.
//!
//! A *leaf* is a block that holds text and no other blocks. Line breaks are kept as they are.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::{TextLine, inline::Inline, source_lines::SourceLines, table::Table};
use crate::ui::terminal::style::{Ansi, Color, Row, Style, code_style, row, width};

/// Lists and quotes that are nested deeper than this are not indented further.
const MAX_MARGINS: usize = 16;
const RULE_COLUMNS: usize = 40;

pub struct Rendered {
    pub lines: Vec<TextLine>,
    /// More source cannot change the lines that come from before this offset.
    pub settled: usize,
    /// The source from this offset on is rendered in the same way without what is before it.
    pub restart: usize,
}

struct Renderer<'a> {
    source: &'a str,
    columns: usize,
    has_styles: bool,
    lines: SourceLines<'a>,
    rendered: Rendered,
    /// The first and the later margin of each open list item and quote.
    margins: Vec<[String; 2]>,
    /// The source before this offset has been rendered.
    covered: usize,
    /// The offset of the line that `inline` holds, while there is one.
    line: Option<usize>,
    inline: Inline<'a>,
    /// The style of the open block of code or HTML, whose lines are settled one by one.
    verbatim: Option<Ansi>,
    table: Option<Table>,
    /// Whether the latest leaf that starts in a finished line is one that a blank line ends.
    ends_at_blank_line: bool,
}

pub fn render(source: &str, columns: usize, has_styles: bool) -> Rendered {
    let mut renderer = Renderer {
        source,
        columns,
        has_styles,
        lines: SourceLines::new(source),
        rendered: Rendered { lines: Vec::new(), settled: 0, restart: 0 },
        margins: Vec::new(),
        covered: 0,
        line: None,
        inline: Inline::new(source, has_styles),
        verbatim: None,
        table: None,
        ends_at_blank_line: false,
    };
    for (event, range) in Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter() {
        renderer.add(event, range);
    }
    renderer.skip_to(source.len());

    if renderer.ends_at_blank_line && renderer.lines.blank_line_before(source.len()).is_some() {
        renderer.rendered.settled = renderer.lines.start(source.len());
    }
    renderer.rendered
}

impl Renderer<'_> {
    fn add(&mut self, event: Event<'_>, range: Range<usize>) {
        match event {
            Event::Start(Tag::List(_) | Tag::TableCell) | Event::End(TagEnd::List(_)) => {}
            Event::Start(Tag::TableHead) => self.start_row(Style::Bold),
            Event::Start(Tag::TableRow) => self.start_row(Style::Plain),
            Event::Start(tag @ (Tag::Item | Tag::BlockQuote(_))) => self.open(&tag, range),
            Event::End(TagEnd::Item | TagEnd::BlockQuote(_)) => self.close(range),
            Event::Start(
                tag @ (Tag::Paragraph
                | Tag::Heading { .. }
                | Tag::CodeBlock(_)
                | Tag::HtmlBlock
                | Tag::Table(_)),
            ) => self.start_leaf(tag, range.start),
            Event::End(
                TagEnd::Paragraph
                | TagEnd::Heading(_)
                | TagEnd::CodeBlock
                | TagEnd::HtmlBlock
                | TagEnd::Table,
            ) => self.end_leaf(range),
            Event::End(end @ (TagEnd::TableCell | TagEnd::TableHead | TagEnd::TableRow)) => {
                self.end_cell_or_row(end, range);
            }
            Event::Rule => {
                self.begin_leaf(range.start);
                self.inline.base = Style::Dim.into();
                self.inline.push(&"─".repeat(RULE_COLUMNS.min(self.columns)));
                self.end_leaf(range);
            }
            Event::Text(text) | Event::Html(text) if self.verbatim.is_some() => {
                self.add_verbatim(&text, range.start);
            }
            Event::SoftBreak | Event::HardBreak => self.break_line(range),
            event => {
                // The items of a tight list have text without a paragraph.
                if self.line.is_none() && self.table.is_none() {
                    self.begin_leaf(range.start);
                }
                self.covered = self.covered.max(range.end);
                self.inline.add(event, range);
            }
        }
    }

    /// Opens a list item or a quote.
    fn open(&mut self, tag: &Tag<'_>, range: Range<usize>) {
        self.begin_block(range.start);
        if *tag != Tag::Item {
            return self.margins.push(["│ ".into(), "│ ".into()]);
        }
        // The parser takes a tab's columns for bytes, so the range may start at a quote's mark.
        let is_margin = |c: char| c.is_whitespace() || c == '>';
        let item = self.source[range.clone()].trim_start_matches(is_margin);
        let marker = item.split(char::is_whitespace).next().unwrap_or_default();
        self.covered = range.end - item.len() + marker.len();
        // A plus keeps its meaning, as in the lines of a diff.
        let marker = if matches!(marker, "-" | "*") { "•" } else { marker };
        self.margins.push([format!("{marker} "), " ".repeat(width(marker) + 1)]);
    }

    fn close(&mut self, range: Range<usize>) {
        self.skip_to(range.end);
        if self.margins.last().is_some_and(|[first, later]| first != later) {
            self.emit(self.lines.start(range.start), Row::new(), false);
        }
        self.margins.pop();
    }

    fn start_leaf(&mut self, tag: Tag<'_>, start: usize) {
        self.begin_leaf(start);
        match tag {
            Tag::Heading { level, .. } => {
                self.inline.base = Color::Magenta.bold();
                if !self.has_styles {
                    self.inline.push(&("#".repeat(level as usize) + " "));
                }
            }
            Tag::CodeBlock(kind) => {
                self.margins.push(["  ".into(), "  ".into()]);
                self.line = None;
                if let CodeBlockKind::Fenced(language) = kind
                    && !language.is_empty()
                {
                    let label = row((Style::Dim, language.into_string()));
                    self.emit(self.lines.start(start), label, true);
                }
                self.verbatim = Some(code_style());
            }
            Tag::HtmlBlock => {
                self.margins.push(Default::default());
                self.line = None;
                self.verbatim = Some(Ansi::new());
            }
            Tag::Table(alignments) => self.table = Some(Table { alignments, rows: Vec::new() }),
            _ => {}
        }
    }

    fn end_leaf(&mut self, range: Range<usize>) {
        if let Some(table) = self.table.take() {
            self.line = None;
            let indent: usize = self.margins.iter().map(|[_, later]| width(later)).sum();
            for line in table.lines(self.columns.saturating_sub(indent)) {
                self.emit(self.lines.start(range.start), line, true);
            }
        }
        self.end_line();
        if self.verbatim.take().is_some() {
            self.margins.pop();
        }
        self.inline.base = Ansi::new();
        self.covered = self.covered.max(range.end);
    }

    fn start_row(&mut self, style: Style) {
        if let Some(table) = &mut self.table {
            table.rows.push(Vec::new());
        }
        self.inline.base = style.into();
    }

    fn end_cell_or_row(&mut self, end: TagEnd, range: Range<usize>) {
        let Some(cells) = self.table.as_mut().and_then(|table| table.rows.last_mut()) else {
            return;
        };
        if end == TagEnd::TableCell {
            cells.push(self.inline.take());
        } else if let Some(last) = cells.last_mut() {
            // The parser drops the cells beyond the head's, as when code has a `|` in it.
            let rest = self.source.get(self.covered..range.end).unwrap_or_default();
            let rest = rest.trim_end_matches(['|', ' ', '\t', '\n']);
            if !rest.is_empty() {
                last.push((Ansi::new(), format!(" {rest}")));
            }
        }
        self.covered = self.covered.max(range.end);
    }

    fn add_verbatim(&mut self, text: &str, mut offset: usize) {
        for piece in text.split_inclusive('\n') {
            self.line = self.line.or(Some(self.lines.start(offset)));
            self.inline.base = self.verbatim.unwrap_or_default();
            self.inline.push(piece.strip_suffix('\n').unwrap_or(piece));
            if piece.ends_with('\n') {
                if let Some(line) = self.line.filter(|line| self.lines.is_finished(*line)) {
                    self.rendered.settled = line + 1;
                    self.ends_at_blank_line = false;
                }
                self.end_line();
            }
            offset += piece.len();
        }
    }

    fn break_line(&mut self, range: Range<usize>) {
        if self.source[range.clone()].starts_with('\\') {
            self.inline.push("\\");
        }
        self.end_line();
        let start = self.lines.start(range.end);
        self.line = Some(start);
        if self.margins.is_empty() {
            let line = &self.source[start..];
            self.inline.push(&line[..line.len() - line.trim_start_matches([' ', '\t']).len()]);
        }
    }

    fn begin_leaf(&mut self, start: usize) {
        self.begin_block(start);
        self.line = Some(self.lines.start(start));
        if self.lines.is_finished(start) {
            self.rendered.settled = self.lines.start(start);
            self.ends_at_blank_line = true;
        }
    }

    fn begin_block(&mut self, start: usize) {
        self.skip_to(start);
        if self.margins.is_empty() && self.lines.is_finished(start) {
            self.rendered.restart =
                self.lines.blank_line_before(start).unwrap_or(self.lines.start(start));
        }
        self.separate(start);
    }

    /// Adds a blank line, if the source has one before the block that starts here.
    fn separate(&mut self, start: usize) {
        let offset = self.lines.start(start);
        let is_first_in_line = self.rendered.lines.last().is_none_or(|last| last.offset < offset);
        if is_first_in_line && self.lines.blank_line_before(start).is_some() {
            let margin = self.margin(1).trim_end().to_owned();
            let margins = [margin, String::new()];
            self.rendered.lines.push(TextLine {
                offset,
                margins,
                spans: vec![],
                is_verbatim: true,
            });
        }
    }

    /// Moves on in the source, and shows the text that the parser has passed over in silence. Those
    /// are lines such as `[INFO]: started`, which it takes for the definitions of links.
    fn skip_to(&mut self, end: usize) {
        self.end_line();
        let mut offset = self.covered;
        for line in self.source.get(offset..end).unwrap_or_default().split_inclusive('\n') {
            if line.contains(|c: char| c.is_alphanumeric() || c == ']') {
                self.separate(offset);
                let text = line.trim_start_matches(['>', ' ']).trim_end();
                self.emit(self.lines.start(offset), row((Style::Plain, text.into())), false);
            }
            offset += line.len();
        }
        self.covered = self.covered.max(end);
    }

    fn end_line(&mut self) {
        if let Some(offset) = self.line.take() {
            let spans = self.inline.take();
            self.emit(offset, spans, self.verbatim.is_some());
        }
    }

    fn emit(&mut self, offset: usize, spans: Row, is_verbatim: bool) {
        let margins = [self.margin(0), self.margin(1)];
        for [first, later] in self.margins.iter_mut().rev().take(MAX_MARGINS) {
            first.clone_from(later);
        }
        self.rendered.lines.push(TextLine { offset, margins, spans, is_verbatim });
    }

    fn margin(&self, which: usize) -> String {
        let innermost = &self.margins[self.margins.len().saturating_sub(MAX_MARGINS)..];
        innermost.iter().map(|margins| &*margins[which]).collect()
    }
}
