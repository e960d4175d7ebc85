//! Tools for [`haltable`] agents that can really be stopped.
//!
//! Each tool has a cargo feature with the name of its module, and reaches the outside world only
//! through its session or a driver that can be replaced.

#![forbid(unsafe_code)]

// Each module imports only from the groups above its own.

#[cfg(any(feature = "browser", all(feature = "sandbox", target_os = "linux")))]
mod claim;
#[cfg(any(feature = "bash", feature = "eval"))]
mod command_output;
#[cfg(any(
    feature = "ask",
    feature = "browser",
    feature = "computer",
    feature = "database",
    feature = "disk",
    feature = "eval",
    feature = "mcp",
    feature = "memory",
    feature = "message",
    feature = "schedule"
))]
mod operation_log;
#[cfg(feature = "confine")]
mod resolution;

#[cfg(feature = "disk")]
pub mod disk;

#[cfg(feature = "ask")]
pub mod ask;
#[cfg(feature = "bash")]
pub mod bash;
#[cfg(feature = "browser")]
pub mod browser;
#[cfg(feature = "computer")]
pub mod computer;
#[cfg(feature = "database")]
pub mod database;
#[cfg(feature = "doc")]
pub mod doc;
#[cfg(feature = "eval")]
pub mod eval;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(feature = "message")]
pub mod message;
#[cfg(feature = "schedule")]
pub mod schedule;
#[cfg(feature = "skill")]
pub mod skill;

/// What `haltable-agents` uses beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "browser")]
    pub use crate::browser::policy::address::narrow_hosts;
    #[cfg(feature = "disk")]
    pub use crate::disk::secrets::SecretFiles;
    #[cfg(feature = "confine")]
    pub use crate::resolution::Resolution;
}
