//! Reads a sheet of an Excel 97-2003 workbook. calamine loads all of it, so it is weighed first.

use std::{io::Read, iter};

use calamine::{Data, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions};
use cfb::CompoundFile;

use super::{row::Row, sheets::Sheets, table::Table, value};
use crate::doc::{
    fault::{Fault, Result},
    limits::{self, Budget},
    source::Source,
};

const TOO_LARGE: &str = "its cells take";
/// What calamine holds of a cell, at most, apart from its text.
const CELL_BYTES: usize = 64;

const FORMULA: u16 = 0x06;
const END: u16 = 0x0a;
const PASSWORD: u16 = 0x2f;
const CONTINUE: u16 = 0x3c;
const SHEET: u16 = 0x85;
const NUMBERS: u16 = 0xbd;
const STRINGS: u16 = 0xfc;
const STRING_CELL: u16 = 0xfd;
const SHARED_FORMULA: u16 = 0x4bc;
const BEGIN: u16 = 0x809;

pub(super) fn read(source: &Source, sheets: &mut Sheets, table: &mut Table) -> Result<()> {
    weigh(source)?;
    let mut options = XlsOptions::default();
    options.max_cells = limits::HELD as usize / CELL_BYTES;
    let mut book = Xls::new_with_options(source, options).map_err(|error| match error {
        XlsError::CellLimitExceeded { .. } => Fault::too_large(TOO_LARGE, limits::HELD),
        error => Fault::damaged(error),
    })?;
    for sheet in book.sheets_metadata().to_vec() {
        let hidden = sheet.visible != SheetVisible::Visible;
        if sheet.typ != SheetType::WorkSheet || !sheets.offer(sheet.name.clone(), hidden)? {
            continue;
        }
        let range = book.worksheet_range(&sheet.name).map_err(Fault::damaged)?;
        let start = range.start().map_or(0, |(_, column)| column as usize);
        for cells in range.rows() {
            let mut row = Row::default();
            (start..).zip(cells).try_for_each(|(column, cell)| row.set(column, shown(cell)))?;
            table.push(row)?;
        }
    }
    Ok(())
}

fn shown(cell: &Data) -> String {
    match cell {
        Data::Float(number) => value::number(*number),
        Data::Bool(is_true) => value::boolean(*is_true),
        Data::DateTime(date) => value::date(date),
        other => other.to_string(),
    }
}

/// Each cell gets a copy of the text or formula that it shares, so a small file can grow large.
fn weigh(source: &Source) -> Result<()> {
    let mut file = CompoundFile::open(source).map_err(Fault::damaged)?;
    let name = if file.exists("Workbook") { "Workbook" } else { "Book" };
    let mut stream = Vec::new();
    file.open_stream(name)?.take(source.size()).read_to_end(&mut stream)?;

    let (mut starts, mut lengths) = (Vec::new(), Vec::new());
    let mut globals = records(&stream).take_while(|(kind, _)| *kind != END).peekable();
    while let Some((kind, data)) = globals.next() {
        match kind {
            PASSWORD => return Err(Fault::encrypted()),
            SHEET => starts.push(integer(data, 0, 4)),
            STRINGS => {
                let more = iter::from_fn(|| globals.next_if(|(kind, _)| *kind == CONTINUE));
                let mut strings = Strings { data, more: more.map(|(_, data)| data) };
                strings.skip(8);
                lengths = iter::from_fn(|| strings.next_length()).collect();
            }
            _ => {}
        }
    }

    let mut budget = Budget::new(TOO_LARGE, limits::HELD);
    for start in starts {
        let (mut depth, mut longest_formula, mut formulas) = (0, 0, 0_usize);
        for (kind, data) in records(stream.get(start..).unwrap_or_default()) {
            source.cx.check()?;
            let mut bytes = CELL_BYTES + data.len();
            match kind {
                BEGIN => depth += 1,
                END if depth <= 1 => break,
                END => depth -= 1,
                FORMULA => formulas += 1,
                SHARED_FORMULA => longest_formula = longest_formula.max(data.len()),
                NUMBERS => bytes += data.len() / 6 * CELL_BYTES,
                STRING_CELL => bytes += 2 * lengths.get(integer(data, 6, 4)).unwrap_or(&0),
                _ => {}
            }
            budget.spend(bytes)?;
        }
        budget.spend(formulas.saturating_mul(longest_formula))?;
    }
    Ok(())
}

/// Each record's kind and data.
fn records(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let (record, after) = rest.split_at_checked(4 + integer(rest, 2, 2))?;
        rest = after;
        Some((integer(record, 0, 2) as u16, &record[4..]))
    })
}

/// A little-endian number, which is 0 past the end.
fn integer(data: &[u8], at: usize, len: usize) -> usize {
    let bytes = data.get(at..at + len).unwrap_or_default();
    bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

/// The table of shared strings, which runs on through several records.
struct Strings<'a, I> {
    data: &'a [u8],
    more: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Strings<'a, I> {
    /// In characters.
    fn next_length(&mut self) -> Option<usize> {
        if self.data.is_empty() {
            self.data = self.more.next()?;
        }
        let (length, mut flags) = (self.take(2)?, self.take(1)?);
        let runs = if flags & 8 != 0 { self.take(2)? } else { 0 };
        let extra = if flags & 4 != 0 { self.take(4)? } else { 0 };
        let mut left = length;
        loop {
            let width = 1 + (flags & 1);
            let here = left.min(self.data.len() / width);
            (self.data, left) = (&self.data[here * width..], left - here);
            if left == 0 {
                return self.skip(4 * runs + extra).map(|()| length);
            }
            // Each record says anew how wide its characters are.
            self.data = self.more.next()?;
            flags = self.take(1)?;
        }
    }

    fn take(&mut self, len: usize) -> Option<usize> {
        let number = integer(self.data, 0, len);
        self.skip(len).map(|()| number)
    }

    fn skip(&mut self, mut len: usize) -> Option<()> {
        while len > self.data.len() {
            len -= self.data.len();
            self.data = self.more.next()?;
        }
        self.data = &self.data[len..];
        Some(())
    }
}
