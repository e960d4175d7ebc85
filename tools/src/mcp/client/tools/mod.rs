//! Turns the tools that a server lists into tools that an agent can call.

pub(super) mod call;
pub(super) mod catalogue;
pub(super) mod names;
pub(super) mod resources;
mod result;
