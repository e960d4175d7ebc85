//! Where sessions are kept.
//!
//! A session appends each fact to its journal before it acts on it. Its subscribers read their
//! lasting events from there, and after a crash its state is folded from there.

mod archive;
mod contract;
mod format;
mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use archive::Archive;
pub(crate) use contract::{DynStore, Pending, read_all};
pub use contract::{SessionInfo, Store};
pub use memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

pub use crate::{entry::Entry, error::StoreError};
