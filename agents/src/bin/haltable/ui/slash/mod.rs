//! The slash commands that a terminal and an editor have in common.

mod host;
pub mod prompts;
pub mod session;
pub mod skills;
mod table;
pub mod undo;

use haltable::{Runtime, Session};

use super::style::Line;
pub use host::{ChatHost, StoredChat};
#[cfg(feature = "acp")]
pub use table::Definition;
pub use table::{Action, SlashCommand, SlashCommands};
use undo::PastUndo;

/// The interface in which a command is carried out.
pub trait SlashUi {
    fn session(&self) -> &Session;

    fn runtime(&self) -> &Runtime;

    fn state(&mut self) -> &mut SlashState;

    async fn print(&mut self, lines: &[Line]);

    /// Asks a question, and returns whether the answer is yes.
    async fn confirm(&mut self, question: &str) -> bool;
}

/// What one command leaves for a later one.
#[derive(Default)]
pub struct SlashState {
    /// The undos that `/redo` can take back, the latest last.
    undos: Vec<PastUndo>,
    /// The keys of the sessions that `/resume` has listed, so that a number means what the user saw.
    pub listed_chats: Vec<String>,
    /// The ids of the schedules that `/schedules` has listed, for the same reason.
    listed_schedules: Vec<String>,
}

/// Returns the item that has this number, from 1, in a listing.
pub fn numbered<'a, T>(listed: &'a [T], number: &str) -> Option<&'a T> {
    listed.get(number.parse::<usize>().ok()?.checked_sub(1)?)
}
