//! A live session: the actor that drives the state machine, and the handles and subscribers around
//! it.
//!
//! A [`Session`] or [`Run`] handle sends `messages` to the `actor`, which passes them to the
//! `driver`. The driver starts a task for each model `turn` and each call, and those tasks report
//! back with more messages. Subscribers read what happens from the `event_bus`.

mod actor;
mod call_tails;
mod config;
mod driver;
mod event_bus;
mod handle;
mod messages;
#[cfg(feature = "test-util")]
mod probing;
mod run;
mod run_address;
mod runtime_link;
mod turn;

pub(crate) use actor::SessionShared;
pub(crate) use config::SessionConfig;
pub use event_bus::Events;
pub use handle::Session;
pub use run::Run;
pub(crate) use runtime_link::{Router, RuntimeLink};
