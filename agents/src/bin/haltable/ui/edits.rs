//! Keeps the diff of each edit from the time that it is made until its call's result is shown.

use std::{collections::HashMap, sync::Arc};

use haltable::CallId;
use haltable_tools::disk::DiffObserver;
use parking_lot::Mutex;

const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 1000;
/// How much is kept for an interface that has fallen behind. Further edits have no diff.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// The diffs of the edits whose results have not been shown. Clones share them.
#[derive(Clone, Default)]
pub struct Edits(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    diffs: HashMap<CallId, String>,
    bytes: usize,
}

/// The start of a unified diff, without the names of the file.
pub struct ShortDiff {
    pub lines: Vec<String>,
    pub omitted_lines: usize,
}

impl Edits {
    /// Returns the value through which an agent's `disk_tool` reports its edits.
    pub fn observer(&self) -> DiffObserver {
        let edits = self.clone();
        DiffObserver::new(move |call, diff| {
            edits.take_whole(call);
            let mut kept = edits.0.lock();
            if kept.bytes < MAX_KEPT_BYTES {
                kept.bytes += diff.len();
                kept.diffs.insert(call, diff.into());
            }
        })
    }

    /// Returns the start of a call's diff, and forgets the diff.
    pub fn take(&self, call: CallId) -> Option<ShortDiff> {
        let diff = self.take_whole(call)?;
        let mut lines = diff.lines().skip_while(|line| !line.starts_with("@@"));
        let cut = |line: &str| line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
        let start = lines.by_ref().take(MAX_LINES).map(cut).collect();
        Some(ShortDiff { lines: start, omitted_lines: lines.count() })
    }

    /// Returns a call's unified diff, and forgets it.
    pub fn take_whole(&self, call: CallId) -> Option<String> {
        let mut kept = self.0.lock();
        let diff = kept.diffs.remove(&call)?;
        kept.bytes -= diff.len();
        Some(diff)
    }
}
