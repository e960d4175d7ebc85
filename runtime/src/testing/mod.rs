//! Tests for your own agents, tools and stores.
//!
//! A `CrashTest` disturbs an agent at each point of a scenario. It needs the feature `test-util`.

#[cfg(feature = "test-util")]
mod crash;

#[cfg(feature = "test-util")]
pub use crash::{CrashFailure, CrashReport, CrashTest, Fault, Trial};
