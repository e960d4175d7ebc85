//! Folds steps into one change for each path.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::{
    log::{Step, Timeline},
    node::{Author, Change, Node, RawPath},
};
use crate::protocol::{CallChanges, FileChange};

/// How many changes a call's result lists.
const MAX_CALL_CHANGES: usize = 200;

/// Returns what the steps have done to each path, in the order of the paths. A path that somebody
/// else has changed between two of them has the author [`Author::Other`].
pub(super) fn net_changes<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<Change> {
    let mut net: BTreeMap<&RawPath, Change> = BTreeMap::new();
    for change in steps.into_iter().flat_map(|step| &step.changes) {
        let folded = match net.remove(&change.path) {
            None => change.clone(),
            Some(earlier) => {
                let is_unbroken = earlier.after == change.before;
                let author =
                    if is_unbroken { earlier.author.max(change.author) } else { Author::Other };
                Change { after: change.after.clone(), author, ..earlier }
            }
        };
        if folded.before != folded.after {
            net.insert(&change.path, folded);
        }
    }
    net.into_values().collect()
}

/// Returns what the steps have done, as it is shown to people and to the model.
pub(super) fn shown_changes<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<Change> {
    let steps: Vec<_> = steps.into_iter().collect();
    let own = steps.iter().flat_map(|step| &step.changes);
    let own: HashSet<_> =
        own.filter(|change| change.author != Author::Other).map(|change| &change.path).collect();

    let mut changes = net_changes(steps.iter().copied());
    changes
        .retain(|change| own.contains(&change.path) && !change.is_ignored() && !change.is_guess());
    without_implied_folders(changes)
}

/// Leaves out each folder that was added or deleted together with something that is listed.
pub(super) fn without_implied_folders(mut changes: Vec<Change>) -> Vec<Change> {
    let folders = changes.iter().flat_map(|change| change.path.ancestors());
    let folders: HashSet<Vec<u8>> = folders.map(<[u8]>::to_vec).collect();
    changes.retain(|change| {
        let is_implied = change.nodes().count() == 1 && change.nodes().all(Node::is_folder);
        !(is_implied && folders.contains(&change.path.0))
    });
    changes
}

/// Returns what has changed while a call was open, or `None` if no step has the call.
pub(super) fn changes_of_call(timeline: &Timeline, call: Uuid) -> Option<CallChanges> {
    let steps: Vec<_> = timeline.steps.iter().filter(|step| step.calls.contains(&call)).collect();
    if steps.is_empty() {
        return None;
    }

    let overlapped = steps.iter().any(|step| step.was_shared || step.calls.len() > 1);
    let changes = shown_changes(steps);
    let listed = changes.iter().take(MAX_CALL_CHANGES);
    let files = listed.map(|each| FileChange { path: each.path.to_text(), change: each.kind() });
    let unlisted = changes.len().saturating_sub(MAX_CALL_CHANGES) as u32;
    Some(CallChanges { files: files.collect(), unlisted, overlapped })
}

/// Returns a path as text. It is absolute if a session with `roots` roots needs that to tell which.
pub(super) fn path_text(timeline: &Timeline, path: &RawPath, roots: usize) -> String {
    if roots > 1 {
        RawPath::from(&*timeline.root.as_path().join(path.as_path())).to_text()
    } else {
        path.to_text()
    }
}
