//! Where sessions are kept.
//!
//! A session appends each fact to its journal before it acts on it. Its subscribers read their
//! lasting events from there, and after a crash its state is folded from there.

mod archive;
mod contract;
mod filter;
mod format;
mod info;
mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use archive::Archive;
pub use contract::Store;
pub(crate) use contract::{DynStore, Pending, read_all};
pub use filter::Filter;
pub use info::SessionInfo;
pub use memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

pub use crate::{entry::Entry, error::StoreError};
