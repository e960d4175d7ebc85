//! The store, and the session in it that a command is about.

pub mod opening;
pub mod store;
