//! The outputs that were shown cut, and that their sessions can read in full.
//!
//! The whole process has one list, because its limits protect the process's disk and descriptors.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

pub(crate) use super::spool::Snapshot;
use crate::protocol::SessionId;

/// The most outputs that are kept. Each may hold a file open.
const MAX_OUTPUTS: usize = 128;
const MAX_TOTAL_BYTES: usize = 512 << 20;

/// The saved outputs, oldest first.
static SAVED: Mutex<Vec<SavedOutput>> = Mutex::new(Vec::new());

struct SavedOutput {
    owner: SessionId,
    id: String,
    text: Arc<Snapshot>,
}

/// Saves an output, in place of an earlier state of it.
pub(super) fn keep(owner: SessionId, id: &str, text: Snapshot) {
    // Closing a large file takes time, so the outputs that make room are dropped after the lock.
    let mut evicted = Vec::new();
    let mut saved = SAVED.lock();
    saved.retain(|output| output.owner != owner || output.id != id);
    saved.push(SavedOutput { owner, id: id.into(), text: text.into() });

    while let Some(index) = next_to_evict(&saved) {
        evicted.push(saved.remove(index));
    }
}

pub(crate) fn find(owner: SessionId, id: &str) -> Option<Arc<Snapshot>> {
    let saved = SAVED.lock();
    let found = saved.iter().find(|output| output.owner == owner && output.id == id);
    found.map(|output| output.text.clone())
}

/// Drops all outputs of a session.
pub(crate) fn forget(owner: SessionId) {
    let _dropped: Vec<_> = SAVED.lock().extract_if(.., |output| output.owner == owner).collect();
}

/// Returns which output must go, if a limit is exceeded. It is the oldest of the session that uses
/// the most, so that one session cannot crowd out the others. The newest output always stays.
fn next_to_evict(saved: &[SavedOutput]) -> Option<usize> {
    let total_bytes: usize = saved.iter().map(|output| output.text.len()).sum();
    let is_too_large = total_bytes > MAX_TOTAL_BYTES;
    if !is_too_large && saved.len() <= MAX_OUTPUTS {
        return None;
    }

    let mut used = HashMap::<SessionId, usize>::new();
    for output in saved {
        *used.entry(output.owner).or_default() += if is_too_large { output.text.len() } else { 1 };
    }
    // Of several equals, `max_by_key` picks the last.
    (0..saved.len() - 1).rev().max_by_key(|index| used[&saved[*index].owner])
}
