//! `spreadsheet_read`. Each format's reader hands its rows to one [`Table`].

mod fields;
mod header;
mod ods;
mod row;
mod separator;
mod sheets;
mod table;
mod value;
mod xls;
mod xlsx;

use haltable::{ExecuteContext, tool::Output};

use super::{
    decode::Decoded,
    fault::{Fault, Result},
    limits,
    package::Package,
    selection::Selection,
    source::Source,
};
use fields::Record;
use row::Row;
use sheets::Sheets;
use table::Table;

/// How much text the separator is chosen by.
const SAMPLE_BYTES: usize = 128 * 1024;

pub(super) enum Workbook<'a> {
    Xlsx(Package<'a>),
    Ods(Package<'a>),
    Xls(&'a Source<'a>),
}

pub(super) fn workbook(
    book: Workbook,
    sheet: Option<&str>,
    rows: Selection,
    cx: &ExecuteContext,
) -> Result<Output> {
    let (mut sheets, mut table) = (Sheets::new(sheet), Table::new(rows, cx));
    match book {
        Workbook::Xlsx(package) => xlsx::read(package, &mut sheets, &mut table)?,
        Workbook::Ods(package) => ods::read(package, &mut sheets, &mut table)?,
        Workbook::Xls(source) => xls::read(source, &mut sheets, &mut table)?,
    }
    let (heading, data) = sheets.describe(cx.max_output_bytes() / 8)?;
    table.into_output(heading, data)
}

/// Reads CSV and its kin.
pub(super) fn delimited(
    mut file: Decoded,
    sheet: Option<&str>,
    rows: Selection,
    cx: &ExecuteContext,
) -> Result<Output> {
    if sheet.is_some() {
        return Err(Fault::new("is text, which has no sheets. Leave out `sheet`."));
    }
    let mut text = String::new();
    let mut is_whole = fill(&mut text, SAMPLE_BYTES, &mut file)?;
    let (separator, mut start) = separator::choose(&text, is_whole);
    let (mut table, mut has_stray_quotes) = (Table::new(rows, cx), false);
    while start < text.len() || !is_whole {
        let rest = &text[start..];
        let Some(record) = Record::parse(rest, separator, is_whole) else {
            if rest.len() as u64 > limits::PIECE {
                return Err(Fault::too_large(
                    "a row, or a quote that is never closed, has",
                    limits::PIECE,
                ));
            }
            // Doubling keeps a long row from being parsed too often.
            let wanted = 2 * rest.len() + 1;
            text.drain(..std::mem::take(&mut start));
            is_whole = fill(&mut text, wanted, &mut file)?;
            continue;
        };
        start += record.len;
        has_stray_quotes |= record.has_stray_quote;
        let mut row = Row::default();
        for (column, field) in record.fields.into_iter().enumerate() {
            row.set(column, field.into_owned())?;
        }
        table.push(row)?;
    }
    file.notes().into_iter().for_each(|note| table.note(note));
    if has_stray_quotes {
        table.note("Some quotes do not pair up, and were kept as text.");
    }
    let heading = match separator {
        Some(separator) => format!("Text separated by {:?}.", char::from(separator)),
        None => "Text with no separator.".into(),
    };
    table.into_output(heading, Default::default())
}

/// Reads on until `text` has `bytes`, and says whether the file ended.
fn fill(text: &mut String, bytes: usize, file: &mut Decoded) -> Result<bool> {
    while text.len() < bytes {
        match file.next()? {
            Some(piece) => *text += piece,
            None => return Ok(true),
        }
    }
    Ok(false)
}
