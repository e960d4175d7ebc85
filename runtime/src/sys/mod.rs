//! Thin wrappers around the wall clock and around panics.

pub(crate) mod backoff;
pub(crate) mod clock;
pub(crate) mod panic;
