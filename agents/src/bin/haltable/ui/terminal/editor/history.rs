//! Keeps the messages that the user has sent, and steps through them.

use std::{
    cell::LazyCell,
    fs::{self, DirBuilder, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use haltable::__private::masked;
use haltable_agents::__private::files::state_folder;
use reedline::{FileBackedHistory, History as _, HistoryItem, SearchDirection, SearchQuery};

const MAX_ENTRIES: usize = 1000;
/// A longer message is not kept, because the whole file is read whenever one is added.
const MAX_ENTRY_BYTES: usize = 64 << 10;

/// The history's file is opened when it is first used.
pub struct History(LazyCell<FileBackedHistory>);

/// A walk through the history, during which the editor shows one of its entries.
pub struct Recall {
    /// The text from before the walk, and then the entries from the latest on.
    entries: Vec<String>,
    position: usize,
    /// What the entries must contain, if the user is searching.
    pub query: Option<String>,
}

impl History {
    pub fn new() -> Self {
        // The chat works without the file, so one that cannot be read is ignored.
        Self(LazyCell::new(|| open().unwrap_or_default()))
    }

    /// Adds a message with its secrets masked, unless it starts with a space.
    pub fn add(&mut self, text: &str) {
        if !text.starts_with(' ') && text.len() <= MAX_ENTRY_BYTES {
            let _ = self.0.save(HistoryItem::from_command_line(masked(text)));
            let _ = self.0.sync();
        }
    }

    pub fn recall(&self, draft: &str) -> Recall {
        let all = self.0.search(SearchQuery::everything(SearchDirection::Backward, None));
        let mut entries = vec![draft.to_owned()];
        entries.extend(all.unwrap_or_default().into_iter().map(|item| item.command_line));
        Recall { entries, position: 0, query: None }
    }
}

impl Recall {
    pub fn text(&self) -> &str {
        &self.entries[self.position]
    }

    pub fn is_under_way(&self) -> bool {
        self.position > 0 || self.query.is_some()
    }

    pub fn give_up(&mut self) {
        (self.position, self.query) = (0, None);
    }

    pub fn older(&mut self) {
        self.find_from(self.position + 1);
    }

    pub fn newer(&mut self) {
        self.position = self.position.saturating_sub(1);
    }

    /// Changes the query, and goes to the latest entry that has it.
    pub fn search(&mut self, change: impl FnOnce(&mut String)) {
        change(self.query.get_or_insert_default());
        self.position = 0;
        self.find_from(1);
    }

    fn find_from(&mut self, start: usize) {
        let query = self.query.as_deref().unwrap_or_default();
        let found = (start..self.entries.len()).find(|index| self.entries[*index].contains(query));
        self.position = found.unwrap_or(self.position);
    }
}

fn open() -> Option<FileBackedHistory> {
    let folder = state_folder()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    let file = folder.join("history");
    OpenOptions::new().create(true).append(true).mode(0o600).open(&file).ok()?;
    convert_old_format(&file).ok()?;
    FileBackedHistory::with_file(MAX_ENTRIES, file).ok()
}

/// Rewrites a file from release 0.1, which has a header, and escapes line ends with a backslash.
fn convert_old_format(file: &Path) -> io::Result<()> {
    let text = fs::read_to_string(file)?;
    let Some(entries) = text.strip_prefix("#V2\n") else { return Ok(()) };
    let parts: Vec<_> = entries.split(r"\\").map(|part| part.replace(r"\n", r"<\n>")).collect();
    fs::write(file, parts.join(r"\"))
}
