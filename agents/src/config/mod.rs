//! Loads the files that the `haltable` command takes: agent files, and a service's users.
//!
//! ```
//! use haltable_agents::config::AgentFile;
//!
//! let file = AgentFile::load("files/coder.toml")?;
//! # Ok::<(), haltable_agents::config::ConfigError>(())
//! ```
//!
//! A [`Team`](crate::team::Team) turns an [`AgentFile`] into an agent.

mod agent_file;
mod keys;
mod lookalike;
pub(crate) mod mcp_config;
mod reader;
mod secrets;
mod standing;
mod tree;
pub(crate) mod user_settings;
#[cfg(feature = "service")]
mod users;

pub use crate::spec::error::ConfigError;
pub use agent_file::AgentFile;
#[cfg(feature = "service")]
pub use users::{Login, UsersFile};
