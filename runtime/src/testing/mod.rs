//! Tests for your own agents, tools and stores.
//!
//! A `CrashTest` disturbs an agent at each point of a scenario. It needs the feature `test-util`.
//! A [`StoreSuite`] checks that a store does all that the runtime relies on.

#[cfg(feature = "test-util")]
mod crash;
mod store;

#[cfg(feature = "test-util")]
pub use crash::{CrashFailure, CrashReport, CrashTest, Fault, Trial};
pub use store::{BrokenRule, StoreReport, StoreSuite};
