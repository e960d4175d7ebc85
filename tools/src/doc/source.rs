//! The open file. Each read checks the token, so a cancel ends whichever parser is reading.

use std::{
    cell::{Cell, RefCell},
    io::{self, Read, Seek, SeekFrom},
};

use haltable::ExecuteContext;

use crate::disk::DiskFile;

pub(super) struct Source<'a> {
    pub cx: &'a ExecuteContext,
    file: RefCell<&'a mut dyn DiskFile>,
    size: u64,
    /// How much more may be read.
    allowance: Cell<u64>,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a mut dyn DiskFile, cx: &'a ExecuteContext) -> io::Result<Self> {
        let size = file.seek(SeekFrom::End(0))?;
        Ok(Self { cx, file: file.into(), size, allowance: u64::MAX.into() })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The file from its start, as far as it went when it was opened.
    pub fn start(&self) -> io::Result<io::Take<&Self>> {
        self.file.borrow_mut().rewind()?;
        Ok(self.take(self.size))
    }

    /// Up to `bytes` from the file's start.
    pub fn head(&self, bytes: u64) -> io::Result<Vec<u8>> {
        let mut head = Vec::with_capacity(bytes.min(self.size) as usize);
        self.start()?.take(bytes).read_to_end(&mut head)?;
        Ok(head)
    }

    /// Runs `work`, to which the file seems to end once it has read `bytes`.
    pub fn rationed<T>(&self, bytes: u64, work: impl FnOnce() -> T) -> T {
        self.allowance.set(bytes);
        let done = work();
        self.allowance.set(u64::MAX);
        done
    }
}

impl Read for &Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cx.check().map_err(io::Error::other)?;
        let most = self.allowance.get().min(buffer.len() as u64).min(1 << 20) as usize;
        let read = self.file.borrow_mut().read(&mut buffer[..most])?;
        self.allowance.update(|left| left - read as u64);
        Ok(read)
    }
}

impl Seek for &Source<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.borrow_mut().seek(to)
    }
}
