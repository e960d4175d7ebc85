//! Lays a table out in columns.

use pulldown_cmark::Alignment;

use crate::ui::terminal::style::{LongWords, Row, Style, row, row_width, width, wrap};

const SEPARATOR: &str = " │ ";
/// A column is not narrowed to less than this.
const MIN_COLUMN_WIDTH: usize = 8;

pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The cells of each row, starting with the head.
    pub rows: Vec<Vec<Row>>,
}

impl Table {
    /// Returns the table's lines. The widest columns are wrapped, if it does not fit otherwise.
    pub fn lines(&self, columns: usize) -> Vec<Row> {
        let widths = self.widths(columns);
        let mut lines = Vec::new();
        for (index, cells) in self.rows.iter().enumerate() {
            lines.extend(self.row_lines(cells, &widths));
            if index == 0 {
                let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
                lines.push(row((Style::Dim, rules.join("─┼─"))));
            }
        }
        lines
    }

    fn widths(&self, columns: usize) -> Vec<usize> {
        let mut widths = vec![0; self.alignments.len()];
        for cells in &self.rows {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = row_width(cell).max(*width);
            }
        }

        let room = columns.saturating_sub(width(SEPARATOR) * widths.len().saturating_sub(1));
        let fits =
            |limit: &usize| widths.iter().map(|width| width.min(limit)).sum::<usize>() <= room;
        let limit = (MIN_COLUMN_WIDTH..=room).rfind(fits).unwrap_or(MIN_COLUMN_WIDTH);
        widths.iter().map(|width| limit.min(*width)).collect()
    }

    fn row_lines(&self, cells: &[Row], widths: &[usize]) -> Vec<Row> {
        let wrap_cell = |(cell, width): (&Row, &usize)| wrap(cell, *width, LongWords::Break);
        let cells: Vec<_> = cells.iter().zip(widths).map(wrap_cell).collect();
        let padding = |count| (Style::Plain.into(), " ".repeat(count));

        let mut lines = vec![Row::new(); cells.iter().map(Vec::len).max().unwrap_or_default()];
        for (index, line) in lines.iter_mut().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                let text = cell.get(index).cloned().unwrap_or_default();
                let spare = widths[column].saturating_sub(row_width(&text));
                let left = match self.alignments[column] {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                line.push(padding(left));
                line.extend(text);
                if column + 1 < cells.len() {
                    line.extend([padding(spare - left), (Style::Dim.into(), SEPARATOR.into())]);
                }
            }
        }
        lines
    }
}
