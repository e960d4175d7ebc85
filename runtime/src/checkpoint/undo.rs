//! Decides what an undo takes back, has each root restored, and builds the report.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
};

use uuid::Uuid;

use super::{
    history::RunHistory,
    log::Timeline,
    net::{net_changes, path_text, shown_changes, without_implied_folders},
    node::{Author, Change, Node},
    restore::restore,
    root::Folder,
    tracker::Tracker,
};
use crate::{
    error::Error,
    protocol::{RunId, SkipReason, SkippedFile, Undo, Undone},
};

/// How many paths each list of a report holds.
const MAX_LISTED_PATHS: usize = 1000;

/// Why nothing was undone.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UndoError {
    #[error(
        "there are no checkpoints to undo with; they need a stored session without `--no-undo`, or `Runtime::checkpoints`"
    )]
    Off,
    #[error(
        "work that could change files is under way; wait for its end or cancel it, and undo then"
    )]
    Busy,
    #[error("a background call is running, and could change files; cancel it, and undo then")]
    BackgroundCall,
    #[error("there is nothing to undo: no run that is still in effect has changed files")]
    Nothing,
    #[error(
        "run {missed} had no checkpoint, so its changes cannot be undone; to go further back, undo run {earlier} by its id"
    )]
    NoCheckpoint { missed: RunId, earlier: RunId },
    #[error(
        "this session has no run {0}; copy its id from a list of runs or a `run_started` event"
    )]
    UnknownRun(RunId),
    #[error("`confirm` needs `run`; give the run of the undo that listed the unconfirmed files")]
    ConfirmWithoutRun,
    #[error(
        "the checkpoints no longer reach back to that run, or another machine has them; choose a later run"
    )]
    Expired,
    #[error("the checkpoints or the root cannot be used, so nothing was undone: {0}")]
    Io(#[from] io::Error),
}

impl From<UndoError> for Error {
    fn from(error: UndoError) -> Self {
        Self::Refused(error.to_string())
    }
}

pub(super) fn undo(
    trackers: &mut [Tracker],
    history: &RunHistory,
    request: Undo,
) -> Result<Undone, UndoError> {
    let steps = trackers.iter().flat_map(|tracker| &tracker.timeline().steps);
    let tracked: HashSet<_> = steps.flat_map(|step| &step.calls).copied().collect();
    let start = match request.run {
        Some(run) => history.position(run).ok_or(UndoError::UnknownRun(run))?,
        None if request.confirm => return Err(UndoError::ConfirmWithoutRun),
        None => default_start(trackers, history, &tracked)?,
    };

    let dropped = trackers.iter().flat_map(|tracker| &tracker.timeline().dropped);
    if dropped.filter_map(|owner| history.position_of_owner(*owner)).any(|at| at >= start) {
        return Err(UndoError::Expired);
    }
    let mut untracked_tools = BTreeSet::new();
    for (id, call) in &history.calls {
        if call.position >= start && call.has_started && !tracked.contains(id) {
            if call.has_changes {
                return Err(UndoError::Expired);
            }
            untracked_tools.extend(call.may_change.then(|| call.tool.clone()));
        }
    }

    let mut report = Undone {
        id: RunId::new(),
        before: history.items[start].id,
        restored: Vec::new(),
        removed: Vec::new(),
        set_aside: Vec::new(),
        kept: Vec::new(),
        unconfirmed: Vec::new(),
        skipped: Vec::new(),
        unchecked_folders: Vec::new(),
        unlisted: 0,
        untracked_tools: untracked_tools.into_iter().collect(),
    };

    // Every root is opened first, so that one which is gone leaves the others as they are.
    let roots = trackers.len();
    let mut plans = Vec::new();
    for tracker in trackers {
        let steps = tracker.timeline().steps.iter();
        let steps = steps.filter(|step| history.position_of(step).is_some_and(|at| at >= start));
        if steps.clone().any(|step| !step.calls.is_empty()) {
            report.unchecked_folders.extend(ignored_folders(tracker.timeline(), roots));
        }
        let changes = net_changes(steps);
        if !changes.is_empty() {
            plans.push((open_root(tracker.timeline())?, changes, tracker));
        }
    }

    let trusted = if request.confirm { Author::Unknown } else { Author::Call };
    for (root, changes, tracker) in plans {
        let outcome = restore(&root, changes, trusted, &mut tracker.copies, tracker.session);
        if let Err(error) = tracker.add_undo(report.id.uuid(), reversed(&outcome.restored)) {
            tracing::warn!(%error, "an undo could not be recorded, so it cannot be undone");
        }

        let text = |change: &Change| path_text(tracker.timeline(), &change.path, roots);
        let texts = |changes| without_implied_folders(changes).iter().map(text).collect::<Vec<_>>();
        let unconfirmed = texts(outcome.unconfirmed);
        let restored = without_implied_folders(outcome.restored);
        report.removed.extend(restored.iter().filter(|change| change.before.is_none()).map(text));
        report.restored.extend(restored.iter().map(text));
        let set_aside = outcome.set_aside.iter();
        report.set_aside.extend(set_aside.map(|path| path_text(tracker.timeline(), path, roots)));
        report.kept.extend(texts(outcome.kept).into_iter().chain(unconfirmed.clone()));
        report.unconfirmed.extend(unconfirmed);
        let skipped = |(change, reason): &(Change, SkipReason)| SkippedFile {
            path: text(change),
            reason: *reason,
        };
        report.skipped.extend(outcome.skipped.iter().map(skipped));
    }

    report.kept.sort_unstable();
    report.unchecked_folders.sort_unstable();
    report.unlisted = shorten(&mut report.restored)
        + shorten(&mut report.set_aside)
        + shorten(&mut report.kept)
        + shorten(&mut report.skipped);
    for list in [&mut report.removed, &mut report.unconfirmed, &mut report.unchecked_folders] {
        shorten(list);
    }
    Ok(report)
}

/// Opens a root. One that a call has removed is made again.
fn open_root(timeline: &Timeline) -> io::Result<Folder> {
    let root = timeline.root.as_path();
    if timeline.index.is_empty() && !root.exists() {
        fs::create_dir(root)?;
    }
    Folder::open_root(root)
}

/// Returns the folders that a root's checkpoints do not look into, other than each `.git`.
fn ignored_folders(timeline: &Timeline, roots: usize) -> impl Iterator<Item = String> {
    let folders = timeline.index.iter().filter(|(path, entry)| {
        matches!(entry.node, Node::Uncopied { reason: SkipReason::Ignored, is_folder: true, .. })
            && path.name() != b".git"
    });
    folders.map(move |(path, _)| path_text(timeline, path, roots))
}

/// Returns where an undo without a `run` starts. It never passes over a run that may have changed
/// files without a checkpoint, because the user means that run and not the one before it.
fn default_start(
    trackers: &[Tracker],
    history: &RunHistory,
    tracked: &HashSet<Uuid>,
) -> Result<usize, UndoError> {
    let start = last_with_changes(trackers, history);
    let steps = trackers.iter().flat_map(|tracker| &tracker.timeline().steps);
    let failed: HashSet<_> =
        steps.filter(|step| step.calls.is_empty()).map(|step| step.owner).collect();
    // A run without checkpoints leaves no step. Only its tools' other calls show that they have roots.
    let tools_with_roots: HashSet<_> =
        tracked.iter().filter_map(|id| history.calls.get(id)).map(|call| &call.tool).collect();
    let in_effect: HashSet<_> = history.runs_in_effect().into_iter().collect();

    let mut last_missed = None;
    for (id, call) in &history.calls {
        if Some(call.position) <= start
            || !in_effect.contains(&call.position)
            || tracked.contains(id)
        {
            continue;
        }
        let needed_one =
            call.may_change && call.has_completed && tools_with_roots.contains(&call.tool);
        if needed_one || failed.contains(id) {
            last_missed = last_missed.max(Some(call.position));
        }
    }

    let start = start.ok_or(UndoError::Nothing)?;
    match last_missed {
        Some(missed) => Err(UndoError::NoCheckpoint {
            missed: history.items[missed].id,
            earlier: history.items[start].id,
        }),
        None => Ok(start),
    }
}

/// Returns the position of the last run that has changed files and is not undone.
fn last_with_changes(trackers: &[Tracker], history: &RunHistory) -> Option<usize> {
    let steps: Vec<_> =
        trackers.iter().map(|tracker| history.steps_by_position(tracker.timeline())).collect();
    // A run whose checkpoints are missing counts too, so that its undo is refused and not passed over.
    let lost = history.lost_runs(trackers.iter().map(Tracker::timeline));
    history.runs_in_effect().into_iter().find(|position| {
        lost.contains(position)
            || steps.iter().any(|steps| {
                // After a crash, a run's only change may be one that somebody has edited since.
                let steps = &steps[*position];
                net_changes(steps.iter().copied())
                    .iter()
                    .any(|change| change.author == Author::Other)
                    || !shown_changes(steps.iter().copied()).is_empty()
            })
    })
}

/// Returns the changes that an undo has made by restoring these.
fn reversed(restored: &[Change]) -> Vec<Change> {
    let reverse = |Change { path, before, after, .. }| Change {
        path,
        before: after,
        after: before,
        author: Author::Call,
    };
    restored.iter().cloned().map(reverse).collect()
}

/// Cuts a list to its limit, and returns how many items it has lost.
fn shorten<T>(list: &mut Vec<T>) -> u32 {
    let excess = list.len().saturating_sub(MAX_LISTED_PATHS);
    list.truncate(MAX_LISTED_PATHS);
    excess as u32
}
