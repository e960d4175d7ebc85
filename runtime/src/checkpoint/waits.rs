//! The times at which a session has waited for a person, who may have edited files meanwhile.

use std::{
    collections::VecDeque,
    ops::Range,
    time::{SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use super::node::{CLOCK_TICK, FileTime};

/// How many waits are told apart. Beyond that, the oldest two count as one.
const MAX_WAITS: usize = 64;
const NOT_ENDED: FileTime = FileTime::MAX;

#[derive(Default)]
pub(super) struct Waits(Mutex<VecDeque<Range<FileTime>>>);

impl Waits {
    /// Starts a wait, unless one is under way.
    pub fn start(&self) {
        let mut waits = self.0.lock();
        if waits.back().is_some_and(|wait| wait.end == NOT_ENDED) {
            return;
        }
        waits.push_back(now() - CLOCK_TICK..NOT_ENDED);
        if waits.len() > MAX_WAITS
            && let Some(oldest) = waits.pop_front()
        {
            waits[0].start = oldest.start;
        }
    }

    /// Ends the wait that is under way, if there is one.
    pub fn end(&self) {
        if let Some(wait) = self.0.lock().back_mut().filter(|wait| wait.end == NOT_ENDED) {
            wait.end = now();
        }
    }

    /// Returns the start of the first wait that had not ended at `time`.
    pub fn first_after(&self, time: FileTime) -> Option<FileTime> {
        self.0.lock().iter().find(|wait| wait.end > time).map(|wait| wait.start)
    }
}

fn now() -> FileTime {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as FileTime)
}
