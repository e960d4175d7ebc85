//! Child processes that really end.
//!
//! A [`Command`] runs under a *reaper*, a small shell process that adopts the command's orphans.
//! When the command exits, its call is cancelled or the host dies, the whole process tree is ended.
//! That includes processes that called `setsid`, forked twice or ignore SIGTERM. Without Linux's
//! `/proc`, only the process group is ended.
//!
//! The reaper also enforces the call's deadline, in case the host is frozen. See [`suspend`] for
//! Ctrl-Z.
//!
//! [`Isolated`] runs a function of your own under a reaper in the same way.
//!
//! A reaper stops programs that detach themselves. It is not a sandbox against hostile ones.

// The reaper itself is `reaper.sh`. `reaper` starts it and reads its reports, and `control` sends
// it requests. `schedule` and `lease` decide when it acts without the host.

mod capture;
mod child;
mod command;
mod control;
mod end_note;
mod exit;
mod isolated;
pub(crate) mod lease;
pub(crate) mod notice;
mod reaper;
pub(crate) mod schedule;
mod suspend;
pub(crate) mod sys;

pub use capture::Capture;
pub use child::Process;
pub use command::Command;
pub(crate) use end_note::EndNote;
pub use exit::{Exit, ProcessError};
pub use isolated::Isolated;
pub use suspend::suspend;
