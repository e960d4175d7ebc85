//! Standing agents, which sleep, wake, ask and talk to each other.

mod budgets;
mod cron;
mod deadlines;
mod deferred;
pub mod desk;
mod events;
mod lifecycle;
mod messages;
mod questions;
mod schedules;
mod tool_questions;
mod unreachable;
