//! Holds a long text in a temporary file. The file has no name, so not even a crash leaves it behind.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

/// How much of one output is kept.
const MAX_BYTES: usize = 32 << 20;
/// How much text is gathered in memory before it is written. A shorter text needs no file.
const BUFFER_BYTES: usize = 64 << 10;

/// A text that only grows.
#[derive(Debug, Default)]
pub(super) struct Spool {
    file: Option<Arc<File>>,
    /// How much of the text is in the file.
    written: usize,
    /// The text that follows the file's.
    buffer: String,
    /// How many bytes were dropped from the end, and why.
    loss: Option<(usize, String)>,
}

/// A spool's text at one moment. The spool's later text does not change it.
#[derive(Debug)]
pub(crate) struct Snapshot {
    file: Option<Arc<File>>,
    written: usize,
    ending: String,
    /// A note for the model, if the text lacks its end.
    pub loss: Option<String>,
}

impl Spool {
    pub fn push(&mut self, text: &str) {
        if let Some((lost, _)) = &mut self.loss {
            *lost += text.len();
            return;
        }
        let room = MAX_BYTES.saturating_sub(self.written + self.buffer.len());
        if text.len() <= room && self.buffer.len() + text.len() <= BUFFER_BYTES {
            self.buffer.push_str(text);
            return;
        }

        let (kept, lost) = text.split_at(text.floor_char_boundary(room));
        self.loss = match self.write_buffer_and(kept) {
            Ok(()) if lost.is_empty() => None,
            Ok(()) => Some((lost.len(), format!("the limit is {} MiB", MAX_BYTES >> 20))),
            Err(error) => Some((text.len(), format!("a temporary file failed: {error}"))),
        };
    }

    /// Returns the text so far, followed by `ending`.
    pub fn snapshot(&self, ending: &str) -> Snapshot {
        let loss = self.loss.as_ref().map(|(lost, reason)| {
            format!("[The last {} bytes were not saved, because {reason}.]", lost + ending.len())
        });
        let ending = if loss.is_none() { ending } else { "" };
        let ending = [&self.buffer, ending].concat();
        Snapshot { file: self.file.clone(), written: self.written, ending, loss }
    }

    fn write_buffer_and(&mut self, text: &str) -> io::Result<()> {
        let mut file: &File = match &mut self.file {
            Some(file) => file,
            empty @ None => empty.insert(tempfile::tempfile()?.into()),
        };
        file.write_all(self.buffer.as_bytes())?;
        file.write_all(text.as_bytes())?;
        self.written += self.buffer.len() + text.len();
        self.buffer.clear();
        Ok(())
    }
}

impl Snapshot {
    pub fn len(&self) -> usize {
        self.written + self.ending.len()
    }

    /// Returns a reader of the text from this byte on. It blocks.
    pub fn reader(&self, position: usize) -> impl Read {
        Reader { snapshot: self, position }
    }
}

struct Reader<'a> {
    snapshot: &'a Snapshot,
    position: usize,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Snapshot { file, written, ending, .. } = self.snapshot;
        let count = match file {
            Some(file) if self.position < *written => {
                let wanted = buffer.len().min(written - self.position);
                file.read_at(&mut buffer[..wanted], self.position as u64)?
            }
            _ => ending.as_bytes().get(self.position - written..).unwrap_or(&[]).read(buffer)?,
        };
        self.position += count;
        Ok(count)
    }
}
