//! Helpers for text and JSON. They know nothing of agents, sessions or tools.

pub(crate) mod digest;
pub(crate) mod escape;
pub(crate) mod name;
pub(crate) mod number;
pub(crate) mod pointer;
pub(crate) mod secret;
pub(crate) mod suggest;
pub(crate) mod truncate;
pub(crate) mod unicode;
