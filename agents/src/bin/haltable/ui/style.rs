//! Styled text, and fitting it to a width.

pub use nu_ansi_term::{Color, Style as Ansi};
use unicode_width::UnicodeWidthChar;

/// How code looks. A line is not wrapped inside code.
pub fn code_style() -> Ansi {
    Color::Cyan.normal()
}

/// How a whole line looks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain,
    Dim,
    Bold,
    Green,
    Red,
    Yellow,
}

pub type Line = (Style, String);
pub type Span = (Ansi, String);
/// A line whose parts have styles of their own.
pub type Row = Vec<Span>;

/// What [`wrap`] does with a word that is wider than a row.
#[derive(Clone, Copy, PartialEq)]
pub enum LongWords {
    /// The terminal wraps it, and so still knows a URL or a path as one word.
    Keep,
    Break,
}

impl From<Style> for Ansi {
    fn from(style: Style) -> Self {
        match style {
            Style::Plain => Self::new(),
            Style::Dim => Self::new().dimmed(),
            Style::Bold => Self::new().bold(),
            Style::Green => Color::Green.normal(),
            Style::Red => Color::Red.normal(),
            Style::Yellow => Color::Yellow.normal(),
        }
    }
}

pub fn row((style, text): Line) -> Row {
    vec![(style.into(), text)]
}

/// Returns how many columns a character takes. A tab is drawn as four spaces.
pub fn char_width(c: char) -> usize {
    match c {
        '\t' => 4,
        // A variation selector makes the character before it a wide one.
        '\u{fe0f}' => 1,
        _ => c.width().unwrap_or(1),
    }
}

pub fn width(text: &str) -> usize {
    text.chars().map(char_width).sum()
}

pub fn row_width(row: &[Span]) -> usize {
    row.iter().map(|(_, text)| width(text)).sum()
}

/// Returns the start of a line that fits in `columns`, ending in `…` if there was more.
pub fn truncate(line: &str, columns: usize) -> String {
    let mut used = 0;
    let fits = |c: &char| {
        used += char_width(*c);
        used <= columns
    };
    let mut start: String = line.chars().take_while(fits).collect();
    if start.len() < line.len() && start.pop().is_some() {
        start.push('…');
    }
    start
}

/// Breaks a line at spaces into rows of at most `columns`. There is always at least one row.
pub fn wrap(line: &[Span], columns: usize, long_words: LongWords) -> Vec<Row> {
    let cells = line.iter().flat_map(|(style, text)| text.chars().map(move |c| (style, c)));
    let cells: Vec<_> = cells.collect();
    let mut rows = Vec::new();
    let (mut start, mut used, mut last_space, mut has_word) = (0, 0, None, false);
    for (index, &(style, c)) in cells.iter().enumerate() {
        if c == ' ' && has_word && (*style != code_style() || long_words == LongWords::Break) {
            last_space = Some(index);
        }
        has_word |= c != ' ';
        used += char_width(c);

        while used > columns {
            let (end, next) = match last_space.take() {
                Some(space) => (space, space + 1),
                None if long_words == LongWords::Break && index > start => (index, index),
                None => break,
            };
            rows.push(join(&cells[start..end]));
            start = next;
            used = cells[start..=index].iter().map(|(_, c)| char_width(*c)).sum();
        }
    }
    if start < cells.len() || rows.is_empty() {
        rows.push(join(&cells[start..]));
    }
    rows
}

fn join(cells: &[(&Ansi, char)]) -> Row {
    let spans = cells.chunk_by(|(left, _), (right, _)| left == right);
    spans.map(|span| (*span[0].0, span.iter().map(|(_, c)| c).collect())).collect()
}
