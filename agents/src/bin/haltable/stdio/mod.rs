//! The process's standard streams, terminal and signals.

pub mod console;
pub mod escape;
pub mod job_control;
pub mod json_lines;
pub mod keyboard;
pub mod keys;
pub mod lines;
pub mod piped;
pub mod signals;
pub mod tty;
