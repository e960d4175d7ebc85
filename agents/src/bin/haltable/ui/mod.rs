//! The two user interfaces of a session: a terminal for people, and JSON lines for programs.

pub mod changes;
pub mod closing;
pub mod context;
pub mod edits;
pub mod json;
pub mod terminal;
pub mod wording;
