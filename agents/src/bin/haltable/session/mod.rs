//! The session that a command works on: its store, its saved settings and its team.

pub mod chat;
pub mod open;
pub mod peers;
mod project;
mod prompt;
pub mod saved;
pub mod setup;
pub mod store;
