//! Crash tests, which run a scenario again and again, each time with one fault at another point.
//!
//! 1. A [`CrashTest`] first plays its scenario (`player.rs`) undisturbed. Each write to the store
//!    (`store.rs`) and each wait of a tool (`calls.rs`) is a *moment*.
//! 2. A *point* is a moment together with a fault (`points.rs`). Each point gets a *trial*
//!    (`trial.rs`), which runs the scenario in one simulated process (`process.rs`), and in a
//!    second if the fault ends the first.
//! 3. `promises.rs` checks the trial's log (`log.rs`), and `narration.rs` puts a failed one into
//!    words.

mod builder;
mod calls;
mod log;
mod narration;
mod player;
mod points;
mod process;
mod promises;
mod report;
mod runner;
mod scenario;
mod store;
mod trial;
mod waiting;

pub use builder::CrashTest;
pub use points::Fault;
pub use report::{CrashFailure, CrashReport, Trial};
