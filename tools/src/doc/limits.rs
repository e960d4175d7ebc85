//! What a document may cost.

use super::fault::{Fault, Result};

const MIB: u64 = 1 << 20;

/// Calls that parse at once, so that their memory adds up only so far.
pub(super) const CALLS: usize = 4;
/// The parser's stack. Only what is used of it takes memory.
pub(super) const STACK: usize = 64 << 20;
/// How deep XML elements may nest.
pub(super) const DEPTH: usize = 256;
/// The sheets of a workbook.
pub(super) const SHEETS: usize = 10_000;
/// The cells of a row.
pub(super) const COLUMNS: usize = 1 << 17;

/// A text or CSV file, which is streamed.
pub(super) const TEXT_FILE: u64 = 4096 * MIB;
/// Any other file.
pub(super) const FILE: u64 = 512 * MIB;
/// All that is unpacked from a file, which is streamed.
pub(super) const UNPACKED: u64 = 2048 * MIB;
/// What is held of a file in memory: shared strings, an xls file's cells, a PDF's objects.
pub(super) const HELD: u64 = 1024 * MIB;
/// The text of a Word document, and each part of a package that lists styles, sheets or links.
pub(super) const PART: u64 = 64 * MIB;
/// The drawing commands of a PDF's page.
pub(super) const PAGE: u64 = 32 * MIB;
/// A row, an XML tag or text, a zip file's directory, and a PDF's other streams.
pub(super) const PIECE: u64 = 16 * MIB;

/// Counts bytes towards a limit.
pub(super) struct Budget {
    what: &'static str,
    limit: u64,
    spent: u64,
}

impl Budget {
    /// `what` is as for [`Fault::too_large`].
    pub fn new(what: &'static str, limit: u64) -> Self {
        Self { what, limit, spent: 0 }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes as u64);
        if self.spent > self.limit { Err(Fault::too_large(self.what, self.limit)) } else { Ok(()) }
    }
}
