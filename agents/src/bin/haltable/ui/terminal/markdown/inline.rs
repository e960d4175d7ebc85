//! Renders the text inside a paragraph, a heading or a table's cell.
//!
//! Models write paths, globs and patterns without backticks too, so marks that are more likely part
//! of those than Markdown are kept.

use std::{mem, ops::Range};

use pulldown_cmark::{Event, Tag};

use crate::ui::terminal::style::{Ansi, Row, Style, code_style};

/// A backslash before one of these is an escape. Before other punctuation, it is kept.
const MARKS: [char; 7] = ['*', '_', '`', '|', '#', '<', '>'];

pub struct Inline<'a> {
    source: &'a str,
    has_styles: bool,
    /// The style of the block.
    pub base: Ansi,
    /// The emphases and links that are open, each with the text that ends it.
    open: Vec<(Ansi, String)>,
    spans: Row,
    /// Where the last text ended in the source.
    text_end: usize,
}

impl<'a> Inline<'a> {
    pub fn new(source: &'a str, has_styles: bool) -> Self {
        let (open, spans) = (Vec::new(), Vec::new());
        Self { source, has_styles, base: Ansi::new(), open, spans, text_end: 0 }
    }

    /// Returns the text so far, and starts on the next line.
    pub fn take(&mut self) -> Row {
        mem::take(&mut self.spans)
    }

    pub fn push(&mut self, text: &str) {
        self.spans.push((self.style(), text.replace('\n', " ")));
    }

    pub fn add(&mut self, event: Event<'_>, range: Range<usize>) {
        match event {
            Event::Text(text) => {
                let skipped = self.source.get(self.text_end..range.start).unwrap_or_default();
                if skipped.ends_with('\\') && !text.starts_with(MARKS) {
                    self.push("\\");
                }
                self.push(&text);
                self.text_end = range.end;
            }
            Event::Code(code) if self.has_styles => {
                self.spans.push((code_style(), code.into_string()))
            }
            Event::Code(code) => self.spans.push((code_style(), format!("`{code}`"))),
            Event::InlineHtml(html) => self.push(&html),
            Event::Start(tag) => self.start(tag, range),
            Event::End(_) => {
                let Some((style, end)) = self.open.pop() else { return };
                let style = if style.is_underline { Style::Dim.into() } else { style };
                self.spans.push((style, end));
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>, range: Range<usize>) {
        let style = self.style();
        let source = &self.source[range.clone()];
        let (style, end) = match tag {
            Tag::Emphasis | Tag::Strong => {
                let mark = &source[..if tag == Tag::Strong { 2 } else { 1 }];
                if is_literal(&self.source[..range.start], source, mark) {
                    self.push(mark);
                    (style, mark.into())
                } else {
                    (if tag == Tag::Strong { style.bold() } else { style.italic() }, String::new())
                }
            }
            // Such as `handlers[name](event)`.
            Tag::Link { .. } if self.follows_name(range.start) && source.ends_with(')') => {
                self.push("[");
                (style, source[source.rfind("](").unwrap_or(source.len())..].replace('\n', " "))
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                let is_shown = source.starts_with('<') || source[1..].starts_with(&*dest_url);
                (style.underline(), if is_shown { String::new() } else { format!(" ({dest_url})") })
            }
            _ => (style, String::new()),
        };
        self.open.push((style, end));
    }

    fn follows_name(&self, offset: usize) -> bool {
        self.source[..offset].ends_with(|c: char| c.is_ascii_alphanumeric())
    }

    fn style(&self) -> Ansi {
        self.open.last().map_or(self.base, |(style, _)| *style)
    }
}

/// Whether the marks of an emphasis belong to something like `2*3*4`, `src/*.rs,lib/*.rs` or
/// `__init__`.
fn is_literal(before: &str, emphasis: &str, mark: &str) -> bool {
    let inner = &emphasis[mark.len()..];
    before.ends_with(|c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '.' | '=' | ')'))
        || inner.starts_with(['/', ','])
        || inner.starts_with('.') && mark == "*"
        || mark == "__" && !inner.contains(' ')
}
