//! What calls have changed in files, the request to undo that, and the report on an undo.

use std::{fmt::Write, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{display_by_name, id::RunId};
use crate::text::escape::visible;

/// How many paths a text for the model names.
const MAX_NAMED_PATHS: usize = 50;

/// A file, link or folder that has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileChange {
    /// Its path from the tool's root. A byte that is not UTF-8 is written as `\xNN`.
    pub path: String,
    /// What has happened to it.
    pub change: ChangeKind,
}

/// What has happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It did not exist before.
    Added,
    /// Its contents, its mode, its owner or its kind is different.
    Modified,
    /// It no longer exists.
    Deleted,
}

/// A request to bring files back to how they were before a run.
///
/// ```
/// use haltable::{Command, Undo};
///
/// let command: Command = serde_json::from_str(r#"{"type": "undo"}"#)?;
/// assert_eq!(command, Command::Undo(Undo::last()));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Undo {
    /// The run, or the `id` of an earlier undo. All that came after it is undone too. The default
    /// is the last run that changed files and has not been undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Also restores the files that an undo of `run` has listed as `unconfirmed`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
}

impl Undo {
    /// Undoes the last run that changed files and has not been undone.
    pub fn last() -> Self {
        Self { run: None, confirm: false }
    }

    /// Undoes this run or this earlier undo, and all that came after it.
    pub fn run(run: RunId) -> Self {
        Self { run: Some(run), confirm: false }
    }

    /// Like [`run`](Self::run), but also restores the [unconfirmed](Undone::unconfirmed) files.
    pub fn confirmed(run: RunId) -> Self {
        Self { run: Some(run), confirm: true }
    }
}

/// What an undo has done. Paths start at the root, and are absolute if the session has several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Undone {
    /// The undo's own id. To take the undo back, undo this id as if it were a run.
    pub id: RunId,
    /// The run, or the earlier undo, that the files were brought back to the start of.
    pub before: RunId,
    /// The paths that are as they were again.
    pub restored: Vec<String>,
    /// Those of the restored paths that the runs had added, and that are now gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// The new paths of the files that were in the way of restored ones, and could not be copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<String>,
    /// The paths that were left as they are, because somebody else has changed them or may have.
    pub kept: Vec<String>,
    /// Those of the kept paths for which it is not known who changed them. An undo with `confirm`
    /// restores them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed: Vec<String>,
    /// The changed paths that cannot be restored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedFile>,
    /// The ignored folders, in which changes are neither noticed nor undone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked_folders: Vec<String>,
    /// How many paths are left out of the lists, each of which holds at most 1,000.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unlisted: u32,
    /// The tools whose calls may have changed something that no checkpoint covers, such as a
    /// database.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untracked_tools: Vec<Arc<str>>,
}

/// A changed path that an undo cannot restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkippedFile {
    /// The path.
    pub path: String,
    /// Why it cannot be restored.
    pub reason: SkipReason,
}

/// Why an undo cannot restore a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// A `.gitignore` excludes it, or it is a `.git`.
    Ignored,
    /// It usually holds secrets, so it is never copied.
    Secret,
    /// It is too large to be copied.
    TooLarge,
    /// It is a SQLite database that was open.
    Database,
    /// It could not be read.
    Unreadable,
    /// It is a socket, a pipe or a device.
    Special,
    /// It was moved here from a place that no checkpoint covers, so it cannot be put back.
    MovedIn,
    /// Writing it failed, or its copy is damaged. The log has the cause.
    Failed,
}

display_by_name!(ChangeKind, SkipReason);

/// One of a session's runs, as a list to rewind to shows it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id.
    pub run: RunId,
    /// When it started, in milliseconds since 1970.
    pub time: u64,
    /// Its prompt, unless something else has started it.
    pub prompt: Option<String>,
    /// How many paths it has changed, as far as the checkpoints still tell.
    pub changed_files: usize,
    /// Whether an undo has taken it back.
    pub undone: bool,
}

/// A path that a run has changed, with its text before and after.
///
/// A side has no text if it does not exist, is no UTF-8 file, was not copied, or is over 1 MiB. Nor
/// does it once the run's texts have reached 16 MiB together.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FileDiff {
    /// The path from the root. It is absolute if the session has several roots.
    pub path: String,
    /// What has happened to it.
    pub change: ChangeKind,
    /// The text before the run.
    pub old: Option<String>,
    /// The text after the run.
    pub new: Option<String>,
}

/// What one call has changed, on its way into the call's result.
#[derive(Clone, Debug)]
pub(crate) struct CallChanges {
    pub files: Arc<[FileChange]>,
    pub unlisted: u32,
    pub overlapped: bool,
}

impl CallChanges {
    /// Tells the model what a call had done by the time that it was stopped.
    pub fn describe(&self) -> String {
        if self.files.is_empty() {
            return "It changed no file in the root, unless that file is ignored.".into();
        }
        let names =
            self.files.iter().map(|file| format!("{} ({})", quote(&file.path), file.change));
        let list = join(names, self.files.len() + self.unlisted as usize);
        if self.overlapped {
            format!("It, or other work at the same time, changed these files: {list}.")
        } else {
            format!("It changed these files: {list}.")
        }
    }
}

impl Undone {
    /// Builds the note that tells the model about the undo.
    pub(crate) fn note(&self) -> String {
        let mut note = String::from("[The user has undone changes to files.");
        let skipped: Vec<_> = self.skipped.iter().map(|file| file.path.clone()).collect();
        let lists = [
            ("Brought back to an earlier state, so read them again", &self.restored),
            ("Kept, because somebody else may have changed them", &self.kept),
            ("Could not be restored", &skipped),
            ("What was in the way has these new names", &self.set_aside),
            ("Nothing was undone inside these ignored folders", &self.unchecked_folders),
        ];
        for (label, paths) in lists.into_iter().filter(|(_, paths)| !paths.is_empty()) {
            let list = join(paths.iter().map(|path| quote(path)), paths.len());
            let _ = write!(note, " {label}: {list}.");
        }
        if self.restored.is_empty() {
            note.push_str(" No file was restored.");
        }
        if !self.untracked_tools.is_empty() {
            let tools = self.untracked_tools.join(", ");
            let _ = write!(note, " What these tools did is not undone: {tools}.");
        }
        note + "]"
    }
}

/// Quotes a path so that no name can pass for more than a name.
fn quote(path: &str) -> String {
    visible(&serde_json::Value::from(path).to_string())
}

/// Joins the first of `count` names, and says how many are left out.
fn join(names: impl Iterator<Item = String>, count: usize) -> String {
    let names: Vec<_> = names.take(MAX_NAMED_PATHS).collect();
    match count - names.len() {
        0 => names.join(", "),
        rest => format!("{} and {rest} more", names.join(", ")),
    }
}

pub(super) fn is_zero(count: &u32) -> bool {
    *count == 0
}
