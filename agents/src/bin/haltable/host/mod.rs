//! The commands that host other people's sessions.

pub mod hosting;
mod listener;
pub mod serve;
mod users;
#[cfg(feature = "cluster")]
pub mod worker;
