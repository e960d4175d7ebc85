//! Where sessions are kept.
//!
//! A session appends each fact to its journal before it acts on it. Its subscribers read their
//! lasting events from there, and after a crash its state is folded from there.

#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod columns;
mod contract;
mod filter;
mod format;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod held;
mod info;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod snapshot;
#[cfg(feature = "sqlite")]
mod sqlite;
mod transfer;

pub use contract::Store;
pub(crate) use contract::{DynStore, Pending, read_all};
pub use filter::Filter;
pub use info::SessionInfo;
pub use memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub use snapshot::Snapshot;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;
pub(crate) use transfer::transfer;

pub use crate::{entry::Entry, error::StoreError};
