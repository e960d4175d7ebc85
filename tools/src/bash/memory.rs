//! An estimate of the memory that one thread has taken.
//!
//! bashkit does not count all that it holds, such as the output of a loop in `$(...)`, and a library
//! cannot replace the allocator. So this watches the process grow, where Linux's `/proc` shows it.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) struct Gauge {
    /// The thread's folder in `/proc`.
    thread: PathBuf,
    last: Sample,
    taken: usize,
}

#[derive(Clone, Copy)]
struct Sample {
    /// Of the whole process.
    resident_bytes: usize,
    /// Of the thread.
    page_faults: u64,
}

impl Gauge {
    /// A gauge for the thread that calls this.
    pub fn new() -> Option<Self> {
        let thread = fs::canonicalize("/proc/thread-self").ok()?;
        Some(Self { last: Sample::take(&thread)?, thread, taken: 0 })
    }

    /// The bytes taken so far. Growth while the thread touched no new page is another's doing.
    pub fn read(&mut self) -> usize {
        if let Some(now) = Sample::take(&self.thread) {
            let last = std::mem::replace(&mut self.last, now);
            if now.page_faults > last.page_faults || now.resident_bytes < last.resident_bytes {
                self.taken = (self.taken + now.resident_bytes).saturating_sub(last.resident_bytes);
            }
        }
        self.taken
    }
}

impl Sample {
    fn take(thread: &Path) -> Option<Self> {
        let status = fs::read_to_string(thread.join("status")).ok()?;
        let kib = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
        let stat = fs::read_to_string(thread.join("stat")).ok()?;
        let minor_faults = stat.rsplit_once(')')?.1.split_whitespace().nth(7)?;
        Some(Self {
            resident_bytes: kib.parse::<usize>().ok()? << 10,
            page_faults: minor_faults.parse().ok()?,
        })
    }
}
