//! Tests for your own agents, tools and stores.
//!
//! A [`Replay`] plays a recorded session through today's agent, and finds what would differ.
//! A `CrashTest` disturbs an agent at each point of a scenario. It needs the feature `test-util`.
//! A [`StoreSuite`] checks that a store does all that the runtime relies on.

#[cfg(feature = "test-util")]
mod crash;
mod replay;
mod store;

#[cfg(feature = "test-util")]
pub use crash::{CrashFailure, CrashReport, CrashTest, Fault, Trial};
pub use replay::{
    Difference, DifferenceKind, Replay, ReplayError, assert_replays, lacks_costs,
    recorded_instructions, recorded_tools, save_recording,
};
pub use store::{BrokenRule, StoreReport, StoreSuite};
