//! The process's standard streams, terminal and signals.

pub mod console;
pub mod escape;
pub mod signals;
pub mod tty;
