//! A live session: the actor that drives the machine, and the handles and subscribers around it.

mod cell;
mod driver;
mod effects;
mod feed;
mod handle;
mod journal;
mod link;
mod mail;
mod place;
mod request;
mod run;
mod summary;

pub(crate) use cell::Cell;
pub(crate) use driver::Setup;
pub use feed::Events;
pub use handle::Session;
pub use run::Run;
