//! The session that a command works on: its store, its saved settings and its team.

pub mod open;
pub mod peers;
pub mod saved;
pub mod setup;
pub mod store;
