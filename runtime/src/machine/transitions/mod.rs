//! The methods of `Machine`, by subject. They turn inputs into entries and effects.
//!
//! An ordinary round needs only `queue.rs`, `run.rs`, `calls.rs` and `approval.rs`. The
//! docs in `machine/mod.rs` walk through one.

mod approval;
mod background;
mod background_tool;
mod budgets;
mod calls;
mod deadlines;
mod deferred;
mod fingerprints;
mod handoff;
mod hooks;
mod inbox;
mod nested;
mod outage;
mod outbox;
mod questions;
mod queue;
mod recovery;
mod rollback;
mod run;
mod schedules;
mod sub_agent;
mod undo;
mod waits;
mod wakeups;

pub(crate) use background_tool::BACKGROUND_TOOL;
pub(super) use budgets::Budget;
pub(crate) use calls::TRUNCATED_CALL;
pub(crate) use outage::Unwritten;
pub(crate) use queue::MAX_WAITING;
