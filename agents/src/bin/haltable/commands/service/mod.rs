//! The subcommands that host other people's sessions: `serve`, `worker` and `mcp --listen`.

mod listener;
#[cfg(feature = "all-tools")]
pub mod mcp;
mod protected_paths;
pub mod serve;
mod setup;
mod user_agent;
#[cfg(feature = "cluster")]
pub mod worker;
