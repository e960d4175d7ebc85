//! Describes runs, changed files and undos in the same words for all commands.

use haltable::{RunSummary, SkipReason, Undone, visible};

use crate::{stdio::escape::one_line, ui::wording::counted};

const PROMPT_CHARS: usize = 60;
/// How many restored paths a report names. It names all others, since they need the user's attention.
const MAX_RESTORED_PATHS: usize = 20;

/// Escapes a path so that it takes one line, and keeps its spaces.
pub fn path(path: &str) -> String {
    visible(path).replace('\n', "\\n").replace('\t', "\\t")
}

/// Describes a run on one line, without its id.
pub fn run(run: &RunSummary) -> String {
    let prompt = run.prompt.as_deref().unwrap_or("[no prompt]").trim();
    let start: String = prompt.chars().take(PROMPT_CHARS).collect();
    let more = if start.len() < prompt.len() { "…" } else { "" };
    let changes = match run.changed_files {
        0 => String::new(),
        count if run.undone => format!(" ({} changed, undone)", counted(count, "file")),
        count => format!(" ({} changed)", counted(count, "file")),
    };
    format!("{}{more}{changes}", one_line(&start))
}

/// Returns the lines that say what an undo has restored.
pub fn restored(undone: &Undone) -> Vec<String> {
    let count = undone.restored.len();
    if count == 0 {
        return vec!["No file was restored.".into()];
    }
    let at_least = if undone.unlisted > 0 { "at least " } else { "" };
    let mut lines = vec![format!("Restored {at_least}{}:", counted(count, "file"))];
    lines.extend(undone.restored.iter().take(MAX_RESTORED_PATHS).map(|name| item(name)));
    if count > MAX_RESTORED_PATHS {
        lines.push(format!("  and {} more", count - MAX_RESTORED_PATHS));
    }
    lines
}

/// Returns the lines that say what an undo has left as it is. The unconfirmed files come last.
pub fn left(undone: &Undone) -> Vec<String> {
    let mut lines = Vec::new();
    let mut list = |heading: &str, items: Vec<String>| {
        if !items.is_empty() {
            lines.push(heading.to_owned());
            lines.extend(items);
        }
    };

    let edited = undone.kept.iter().filter(|name| !undone.unconfirmed.contains(name));
    list("Kept, because somebody else has changed them:", edited.map(|name| item(name)).collect());
    let skipped = undone.skipped.iter();
    let skipped = skipped.map(|file| format!("{} ({})", item(&file.path), reason(file.reason)));
    list("Cannot be restored:", skipped.collect());
    let set_aside = undone.set_aside.iter().map(|name| item(name));
    list("Renamed, because they were in the way of restored files:", set_aside.collect());
    let folders = undone.unchecked_folders.iter().map(|name| item(name));
    list("Not checked, because they are ignored:", folders.collect());
    let tools = undone.untracked_tools.iter().map(|tool| item(tool));
    list("What these tools did cannot be taken back:", tools.collect());
    let unconfirmed = undone.unconfirmed.iter().map(|name| item(name));
    list("Kept, because it is not known who changed them:", unconfirmed.collect());

    if undone.unlisted > 0 {
        lines.push(format!("The report leaves out {}.", counted(undone.unlisted as usize, "path")));
    }
    lines
}

/// Returns the question about an undo's unconfirmed files, if it has any.
pub fn confirmation(undone: &Undone) -> Option<&'static str> {
    let question = "Restore the files whose author is not known, too? [y/N] ";
    (!undone.unconfirmed.is_empty()).then_some(question)
}

pub fn is_yes(answer: &str) -> bool {
    matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}

fn item(name: &str) -> String {
    format!("  {}", path(name))
}

fn reason(reason: SkipReason) -> &'static str {
    match reason {
        SkipReason::Ignored => "ignored",
        SkipReason::Secret => "secret, so never copied",
        SkipReason::TooLarge => "too large",
        SkipReason::Database => "an open database",
        SkipReason::Unreadable => "unreadable",
        SkipReason::Special => "a socket, pipe or device",
        SkipReason::MovedIn => "moved here from elsewhere",
        _ => "writing it failed",
    }
}
