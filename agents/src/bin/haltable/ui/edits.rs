//! Keeps the diff of each edit from the time that it is made until its call's result is shown.

use std::{collections::HashMap, sync::Arc};

use haltable::CallId;
use haltable_tools::disk::DiffObserver;
use parking_lot::Mutex;

const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 1000;

/// The diffs of the edits whose results have not been shown. Clones share them.
#[derive(Clone, Default)]
pub struct Edits(Arc<Mutex<HashMap<CallId, ShortDiff>>>);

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
            let mut lines = diff.lines().skip_while(|line| !line.starts_with("@@"));
            let cut = |line: &str| line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
            let start = lines.by_ref().take(MAX_LINES).map(cut).collect();
            let diff = ShortDiff { lines: start, omitted_lines: lines.count() };
            edits.0.lock().insert(call, diff);
        })
    }

    pub fn take(&self, call: CallId) -> Option<ShortDiff> {
        self.0.lock().remove(&call)
    }
}
