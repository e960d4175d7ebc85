//! Tools for [`haltable`] agents that can really be stopped.
//!
//! Each has a cargo feature of its name, and touches the outside only through a driver that can be
//! replaced.

#[cfg(feature = "disk")]
pub mod disk;
#[cfg(feature = "eval")]
pub mod eval;
