//! A live session: the actor that drives the machine, and the handles and subscribers around it.

mod actor;
mod effects;
mod feed;
mod handle;
mod journal;
mod link;
mod mail;
mod request;
mod summary;

pub use feed::Events;
pub(crate) use handle::Address;
pub use handle::{Run, Session};
