//! The parts of the `haltable` command that a program of your own can use.

#![forbid(unsafe_code)]

#[cfg(feature = "service")]
pub mod service;
