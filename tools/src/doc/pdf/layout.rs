//! Makes words and lines of pieces of text, which a PDF only places.

use crate::doc::{
    fault::Result,
    limits::{self, Budget},
};

/// Gaps, as parts of the font size, that part words, columns and lines.
const WORD_GAP: f32 = 0.15;
const COLUMN_GAP: f32 = 1.5;
const LINE_GAP: f32 = 0.6;
/// How far smaller text is raised to be an exponent or a footnote's mark, and no further digit.
const RAISED: f32 = 0.2;

/// An affine map, as PDF writes it.
#[derive(Clone, Copy)]
pub(super) struct Matrix(pub [f32; 6]);

impl Matrix {
    pub const IDENTITY: Self = Self::shift(0.0, 0.0);

    pub const fn shift(x: f32, y: f32) -> Self {
        Self([1.0, 0.0, 0.0, 1.0, x, y])
    }

    /// This map, and after it `next`.
    pub fn then(self, next: Self) -> Self {
        let ([a, b, c, d, x, y], [p, q, r, s, dx, dy]) = (self.0, next.0);
        let map = |x: f32, y: f32| (x * p + y * r, x * q + y * s);
        let ((a, b), (c, d), (x, y)) = (map(a, b), map(c, d), map(x, y));
        Self([a, b, c, d, x + dx, y + dy])
    }
}

pub(super) struct Layout {
    text: String,
    /// Where the last piece ended, and its font size on the page.
    last: Option<(f32, f32, f32)>,
    budget: Budget,
}

impl Layout {
    pub fn new() -> Self {
        let budget = Budget::new("the text of a page has", limits::PIECE);
        Self { text: String::new(), last: None, budget }
    }

    /// Adds a piece that runs from the origin of `start` to that of `end`.
    pub fn place(&mut self, piece: &str, size: f32, start: Matrix, end: Matrix) -> Result<()> {
        let [a, b, c, d, x, y] = start.0;
        let size = size.abs() * c.hypot(d);
        if let Some((last_x, last_y, last_size)) = self.last {
            let (dx, dy, scale) = (x - last_x, y - last_y, a.hypot(b) * size.max(last_size));
            let (along, across) = ((dx * a + dy * b) / scale, (dy * a - dx * b) / scale);
            let is_spaced = self.text.ends_with(char::is_whitespace) || piece.starts_with(' ');
            if across.abs() > LINE_GAP {
                self.end_line();
            } else if along.abs() > COLUMN_GAP {
                self.text.push('\t');
            } else if across > RAISED && size < last_size {
                self.text.push('^');
            } else if along > WORD_GAP && !is_spaced {
                self.text.push(' ');
            }
        }
        self.last = Some((end.0[4], end.0[5], size));
        self.push(piece)
    }

    /// Adds text that has no place.
    pub fn line(&mut self, line: &str) -> Result<()> {
        self.end_line();
        self.push(line)
    }

    pub fn finish(mut self) -> String {
        self.end_line();
        self.text
    }

    fn push(&mut self, piece: &str) -> Result<()> {
        self.budget.spend(piece.len() + 1)?;
        for character in piece.chars() {
            match character {
                'ﬀ'..='ﬄ' => {
                    self.text += ["ff", "fi", "fl", "ffi", "ffl"][character as usize - 'ﬀ' as usize]
                }
                _ => self.text.push(character),
            }
        }
        Ok(())
    }

    fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end().len());
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }
}
