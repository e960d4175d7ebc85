//! Reads a file of any size as lines of text, in bounded memory.

use std::{io::Read, ops::ControlFlow, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use haltable::{ExecuteContext, ToolError};

use crate::disk::error::path_error;

const READ_BYTES: usize = 64 * 1024;
/// [`for_each_line`] passes a line that is longer than this in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Why a scan ended.
#[derive(PartialEq)]
pub(crate) enum ScanEnd {
    EndOfFile,
    /// The visitor asked to stop.
    Stopped,
    /// There is a NUL near the start of the file.
    Binary,
}

/// Calls `visit` with each line's number and text, including its line ending. A long line comes in
/// several pieces.
///
/// The file is read as UTF-8 unless its BOM says UTF-16. The BOM is dropped, and invalid bytes
/// become U+FFFD.
pub(crate) fn scan_lines(
    file: impl Read,
    path: &Path,
    cx: &ExecuteContext,
    mut visit: impl FnMut(u64, &str) -> ControlFlow<()>,
) -> Result<ScanEnd, ToolError> {
    let mut file = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(file);
    let mut buffer = vec![0; READ_BYTES];
    let mut line = 1;

    for chunk_index in 0.. {
        cx.check()?;
        let length = file.read(&mut buffer).map_err(path_error(path))?;
        if length == 0 {
            break;
        }

        // The decoder returns only whole characters, so this conversion loses nothing.
        let text = String::from_utf8_lossy(&buffer[..length]);
        // Look in two chunks, as the first has only the bytes that the decoder checked for a BOM.
        if chunk_index < 2 && text.contains('\0') {
            return Ok(ScanEnd::Binary);
        }

        for piece in text.split_inclusive('\n') {
            if visit(line, piece).is_break() {
                return Ok(ScanEnd::Stopped);
            }
            if piece.ends_with('\n') {
                line += 1;
            }
        }
    }
    Ok(ScanEnd::EndOfFile)
}

/// Calls `visit` with each line's number and its whole text, without the line ending.
pub(crate) fn for_each_line(
    file: impl Read,
    path: &Path,
    cx: &ExecuteContext,
    mut visit: impl FnMut(u64, &str) -> ControlFlow<()>,
) -> Result<ScanEnd, ToolError> {
    let mut line = String::new();
    let mut last_number = 0;
    let scan_end = scan_lines(file, path, cx, |number, piece| {
        line.push_str(piece);
        last_number = number;
        if !piece.ends_with('\n') && line.len() < MAX_LINE_BYTES {
            return ControlFlow::Continue(());
        }

        let flow = visit(number, line.trim_end_matches(['\r', '\n']));
        line.clear();
        flow
    })?;

    if !line.is_empty() {
        let _ = visit(last_number, &line);
    }
    Ok(scan_end)
}
