//! `join`, which works on bytes and checks the order of whichever field it joins on.
//!
//! Files and fields are counted from 0 here, and an array of two has an item for each file.

use std::cmp::Ordering;

use super::{CommandError, CommandResult, Invocation, units};
use crate::bash::builtins::options::Options;

/// The fields of a line.
type Line<'a> = Vec<&'a [u8]>;

pub async fn join(call: &Invocation<'_>) -> CommandResult {
    let options = &call.options;
    let [first, second] = call.required_operands()? else {
        return Err("it takes two files".into());
    };
    let texts = [call.read(first).await?, call.read(second).await?];

    let mut format = JoinFormat::new(options)?;
    let files = texts.each_ref().map(|text| format.split_lines(text));
    format.columns = format.parse_columns(&files)?;

    let mut prints_unpaired = [false; 2];
    for file in options.values("a").chain(options.values("v")) {
        prints_unpaired[parse_file_number(file)?] = true;
    }

    let mut files = files.each_ref().map(Vec::as_slice);
    if options.has("header") && files.iter().any(|lines| !lines.is_empty()) {
        call.print(format.row(files.map(<[_]>::first))).await?;
        files = files.map(|lines| lines.get(1..).unwrap_or_default());
    }
    merge(call, &format, files, prints_unpaired).await
}

/// Walks through both files in step, and prints the lines that pair up and those that are asked for.
async fn merge(
    call: &Invocation<'_>,
    format: &JoinFormat<'_>,
    mut remaining: [&[Line<'_>]; 2],
    prints_unpaired: [bool; 2],
) -> CommandResult {
    let unsorted_file = if call.options.has("nocheck-order") {
        None
    } else {
        (0..2).find(|&file| !format.is_sorted(file, remaining[file]))
    };

    loop {
        let order = match remaining.map(<[_]>::first) {
            [None, None] => return Ok(()),
            [Some(left), Some(right)] => format.sort_key(0, left).cmp(&format.sort_key(1, right)),
            [Some(_), None] => Ordering::Less,
            [None, Some(_)] => Ordering::Greater,
        };

        if order.is_eq() {
            let left_group = format.take_group(0, &mut remaining[0]);
            let right_group = format.take_group(1, &mut remaining[1]);
            if !call.options.has("v") {
                for left in left_group {
                    for right in right_group {
                        call.print(format.row([Some(left), Some(right)])).await?;
                    }
                }
            }
            continue;
        }

        // As in GNU's `join`, the order matters only once a line has no partner.
        if let Some(file) = unsorted_file {
            let name = &call.options.operands[file];
            let field = format.key_fields[file] + 1;
            return Err(CommandError::unsupported(format!(
                "{name} is not in the order of field {field}. Sort it with `sort -k{field},{field}`."
            )));
        }

        // The line with the lower key can have no partner.
        let file = if order.is_lt() { 0 } else { 1 };
        if prints_unpaired[file] {
            let mut lines = [None; 2];
            lines[file] = remaining[file].first();
            call.print(format.row(lines)).await?;
        }
        remaining[file] = &remaining[file][1..];
    }
}

/// One column of the output.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Key,
    Field { file: usize, field: usize },
}

/// How the input is split into fields, and how the output is put together.
pub(super) struct JoinFormat<'a> {
    options: &'a Options,
    /// The byte between fields. Without one, any run of blanks separates them.
    separator: Option<u8>,
    /// The field of each file that is joined on.
    key_fields: [usize; 2],
    /// The columns that `-o` asks for.
    columns: Option<Vec<Column>>,
}

impl<'a> JoinFormat<'a> {
    pub fn new(options: &'a Options) -> CommandResult<Self> {
        let separator = match options.value("t").map(str::as_bytes) {
            None => None,
            Some(b"") => Some(b'\n'),
            Some(br"\0") => Some(0),
            Some(&[byte]) => Some(byte),
            Some(_) => return Err("the separator must be one byte".into()),
        };
        let key_field = |name| match options.last_of(&[name, "j"]) {
            Some(option) => parse_field_number(&option.value),
            None => Ok(0),
        };
        let key_fields = [key_field("1")?, key_field("2")?];
        Ok(Self { options, separator, key_fields, columns: None })
    }

    pub fn split_lines<'t>(&self, text: &'t [u8]) -> Vec<Line<'t>> {
        units::lines(text)
            .map(|line| self.split_fields(line.strip_suffix(b"\n").unwrap_or(line)))
            .collect()
    }

    fn split_fields<'t>(&self, line: &'t [u8]) -> Line<'t> {
        if let Some(separator) = self.separator
            && !line.is_empty()
        {
            return line.split(|byte| *byte == separator).collect();
        }

        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let mut fields: Line<'t> = line.split(is_blank).filter(|field| !field.is_empty()).collect();
        // Trailing blanks count as a separator with an empty field after it.
        if !fields.is_empty() && line.last().is_some_and(is_blank) {
            fields.push(b"");
        }
        fields
    }

    pub fn parse_columns(&self, files: &[Vec<Line<'_>>; 2]) -> CommandResult<Option<Vec<Column>>> {
        let columns = match self.options.value("o") {
            None => return Ok(None),
            Some("auto") => self.default_columns(files.each_ref().map(|lines| lines.first())),
            Some(_) => self
                .options
                .values("o")
                .flat_map(|list| list.split([',', ' ', '\t']))
                .map(parse_column)
                .collect::<CommandResult<_>>()?,
        };
        Ok(Some(columns))
    }

    /// Returns the key's column, followed by the other fields of both lines.
    fn default_columns(&self, lines: [Option<&Line<'_>>; 2]) -> Vec<Column> {
        let mut columns = vec![Column::Key];
        for (file, line) in lines.into_iter().enumerate() {
            for field in 0..line.map_or(0, Vec::len) {
                if field != self.key_fields[file] {
                    columns.push(Column::Field { file, field });
                }
            }
        }
        columns
    }

    fn sort_key(&self, file: usize, line: &Line<'_>) -> Vec<u8> {
        let key = line.get(self.key_fields[file]).copied().unwrap_or_default();
        if self.options.has("i") { key.to_ascii_uppercase() } else { key.into() }
    }

    fn is_sorted(&self, file: usize, lines: &[Line<'_>]) -> bool {
        lines.iter().map(|line| self.sort_key(file, line)).is_sorted()
    }

    /// Takes the leading lines that have the same key off `lines`, which must not be empty.
    fn take_group<'l, 't>(&self, file: usize, lines: &mut &'l [Line<'t>]) -> &'l [Line<'t>] {
        let key = self.sort_key(file, &lines[0]);
        let length = lines.iter().take_while(|line| self.sort_key(file, line) == key).count();
        let (group, rest) = lines.split_at(length);
        *lines = rest;
        group
    }

    /// Returns the output line for a pair of lines, or for one line that has no partner.
    fn row(&self, lines: [Option<&Line<'_>>; 2]) -> Vec<u8> {
        let filler = self.options.value("e").unwrap_or_default().as_bytes();
        let key_file = if lines[0].is_some() { 0 } else { 1 };
        let columns = self.columns.clone().unwrap_or_else(|| self.default_columns(lines));

        let mut cells = Vec::new();
        for column in columns {
            let (file, field) = match column {
                Column::Key => (key_file, self.key_fields[key_file]),
                Column::Field { file, field } => (file, field),
            };
            let cell = lines[file].and_then(|line| line.get(field).copied());
            cells.push(cell.filter(|cell| !cell.is_empty()).unwrap_or(filler));
        }

        let mut row = cells.join(&self.separator.unwrap_or(b' '));
        row.push(b'\n');
        row
    }
}

/// Parses one item of `-o`, which is `FILE.FIELD`, or `0` for the key.
fn parse_column(text: &str) -> CommandResult<Column> {
    match text.split_once('.') {
        Some((file, field)) => {
            Ok(Column::Field { file: parse_file_number(file)?, field: parse_field_number(field)? })
        }
        None if text == "0" => Ok(Column::Key),
        None => Err(format!("invalid field specifier: '{text}'").into()),
    }
}

fn parse_file_number(text: &str) -> CommandResult<usize> {
    match text {
        "1" => Ok(0),
        "2" => Ok(1),
        _ => Err(format!("invalid file number: '{text}'").into()),
    }
}

fn parse_field_number(text: &str) -> CommandResult<usize> {
    let index = text.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    index.ok_or_else(|| format!("invalid field number: '{text}'").into())
}
