//! The terminal for people and the JSON lines for programs, and what they share with an editor.

pub mod answers;
pub mod changes;
pub mod closing;
pub mod context;
pub mod edits;
pub mod format;
pub mod json;
pub mod slash;
pub mod style;
pub mod terminal;
pub mod wording;
