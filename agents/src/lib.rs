//! The parts of the `haltable` command that a program of your own can use.

#[cfg(feature = "service")]
pub mod service;
