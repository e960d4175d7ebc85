//! Completes the names of files and of slash commands.

use std::{fs, path::Path};

use ignore::WalkBuilder;

use crate::ui::slash::SlashCommands;

/// How many entries of a folder, or of the root's tree, are looked at.
const MAX_ENTRIES: usize = 20_000;
/// How many words back the start of a path with spaces is looked for.
const MAX_PATH_WORDS: usize = 4;

/// What the text before the cursor can be completed to.
pub struct Completion {
    /// Where the text that a candidate replaces starts.
    pub start: usize,
    pub candidates: Vec<String>,
    /// The candidate that the last Tab has put in.
    pub chosen: Option<usize>,
}

impl Completion {
    pub fn find(before: &str, root: &Path, commands: &SlashCommands) -> Option<Self> {
        let found = |start, mut candidates: Vec<String>| {
            candidates.sort();
            (!candidates.is_empty()).then_some(Self { start, candidates, chosen: None })
        };
        let names = commands.starting_with(before).map(|command| command.name().to_owned());
        if let Some(completion) = found(0, names.collect()) {
            return Some(completion);
        }

        let is_boundary = |c: char| c.is_whitespace() || "@`'\"(".contains(c);
        let starts = before.rmatch_indices(is_boundary).map(|(index, mark)| index + mark.len());
        let starts: Vec<_> = starts.chain([0]).take(MAX_PATH_WORDS).collect();
        // The longest path comes first, so that `my d` is not completed as `d`.
        let mut longest_first = starts.iter().rev();
        longest_first.find_map(|start| found(*start, in_folder(root, &before[*start..]))).or_else(
            || {
                let (text, word) = before.split_at(starts[0]);
                found(text.len(), text.ends_with('@').then(|| in_tree(root, word))?)
            },
        )
    }

    /// Returns what all candidates start with.
    pub fn common_start(&self) -> &str {
        let (first, last) = (&self.candidates[0], &self.candidates[self.candidates.len() - 1]);
        let length = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
        &first[..first.floor_char_boundary(length)]
    }
}

/// Returns the paths that start with `typed`, in the folder that it names. A folder's ends in `/`.
fn in_folder(root: &Path, typed: &str) -> Vec<String> {
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
    let path = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_hidden = name.starts_with('.') && start.is_empty();
        let slash = || if entry.path().is_dir() { "/" } else { "" };
        (name.starts_with(start) && !is_hidden).then(|| format!("{folder}{name}{}", slash()))
    };
    entries.take(MAX_ENTRIES).filter_map(path).collect()
}

/// Returns the files below the root whose paths contain `typed`, but for those that Git ignores.
fn in_tree(root: &Path, typed: &str) -> Vec<String> {
    let typed = typed.to_lowercase();
    let path = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(root).ok()?.to_str()?;
        (!entry.file_type()?.is_dir() && path.to_lowercase().contains(&typed)).then(|| path.into())
    };
    WalkBuilder::new(root).build().flatten().take(MAX_ENTRIES).filter_map(path).collect()
}
