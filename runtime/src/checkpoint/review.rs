//! Lists a session's runs and their diffs. This only reads, so another process may have the session
//! open.

use std::{collections::HashSet, io, path::PathBuf};

use super::{
    copies::read_copy,
    folder::CheckpointFolder,
    history::RunHistory,
    log::Timeline,
    net::{path_text, shown_changes},
    node::Node,
    undo::UndoError,
};
use crate::{
    protocol::{FileDiff, RunId, RunSummary, SessionId},
    text::secret::masked,
};

const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The most that the texts of one run's diff take together.
const MAX_DIFF_BYTES: u64 = 16 << 20;

pub(crate) fn list_runs(
    folder: Option<&CheckpointFolder>,
    session: SessionId,
    history: &RunHistory,
) -> io::Result<Vec<RunSummary>> {
    let mut counts = vec![0; history.items.len()];
    for (_, timeline) in folder.map_or(Ok(Vec::new()), |folder| read_roots(folder, session))? {
        for (count, steps) in counts.iter_mut().zip(history.steps_by_position(&timeline)) {
            *count += shown_changes(steps).len();
        }
    }

    let in_effect: HashSet<_> = history.runs_in_effect().into_iter().collect();
    let runs = history.items.iter().enumerate().filter(|(_, item)| item.went_back_to.is_none());
    let summaries = runs.map(|(position, item)| RunSummary {
        run: item.id,
        time: item.time,
        prompt: item.prompt.clone(),
        changed_files: counts[position],
        undone: !in_effect.contains(&position),
    });
    Ok(summaries.collect())
}

pub(crate) fn diff_run(
    folder: &CheckpointFolder,
    session: SessionId,
    history: &RunHistory,
    run: RunId,
) -> Result<Vec<FileDiff>, UndoError> {
    let position = history.position(run).ok_or(UndoError::UnknownRun(run))?;
    let roots = read_roots(folder, session)?;

    // A diff without some of the run's calls would pass for the whole.
    if history.lost_runs(roots.iter().map(|(_, timeline)| timeline)).contains(&position) {
        return Err(UndoError::Expired);
    }

    let mut room = MAX_DIFF_BYTES;
    let mut diffs = Vec::new();
    for (copies, timeline) in &roots {
        let mut text_of = |node: &Option<Node>| {
            let (hash, size) = node.as_ref()?.copy().filter(|(_, size)| *size <= MAX_TEXT_BYTES)?;
            room = room.checked_sub(size)?;
            let text = String::from_utf8(read_copy(copies, hash).ok()?).ok()?;
            Some(masked(&text).into_owned())
        };
        let steps =
            timeline.steps.iter().filter(|step| history.position_of(step) == Some(position));
        for change in shown_changes(steps) {
            diffs.push(FileDiff {
                path: path_text(timeline, &change.path, roots.len()),
                change: change.kind(),
                old: text_of(&change.before),
                new: text_of(&change.after),
            });
        }
    }
    Ok(diffs)
}

/// Returns the folder of copies and the timeline of each of a session's roots.
fn read_roots(
    folder: &CheckpointFolder,
    session: SessionId,
) -> io::Result<Vec<(PathBuf, Timeline)>> {
    let mut roots = Vec::new();
    for paths in folder.roots(session, None)? {
        roots.push((paths.copies(), Timeline::read(&paths.log())?.0));
    }
    Ok(roots)
}
