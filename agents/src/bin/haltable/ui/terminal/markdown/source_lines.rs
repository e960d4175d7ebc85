//! Finds the line that an offset in a text is in.

use std::iter;

pub struct SourceLines<'a> {
    source: &'a str,
    /// Where each line starts. The last line is unfinished, and may be empty.
    starts: Vec<usize>,
}

impl<'a> SourceLines<'a> {
    pub fn new(source: &'a str) -> Self {
        let ends = source.match_indices('\n').map(|(newline, _)| newline + 1);
        Self { source, starts: iter::once(0).chain(ends).collect() }
    }

    pub fn start(&self, offset: usize) -> usize {
        self.starts[self.index(offset)]
    }

    pub fn is_finished(&self, offset: usize) -> bool {
        self.index(offset) + 1 < self.starts.len()
    }

    /// Returns the start of the line before, if that is blank or an empty line of a quote.
    pub fn blank_line_before(&self, offset: usize) -> Option<usize> {
        let index = self.index(offset);
        let start = self.starts[index.checked_sub(1)?];
        let line = self.source[start..self.starts[index]].trim();
        matches!(line, "" | ">").then_some(start)
    }

    fn index(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset) - 1
    }
}
