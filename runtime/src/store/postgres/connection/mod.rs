//! Connects to PostgreSQL as libpq does: connection strings, TLS, several hosts, and pooling.
//!
//! haltable's other crates use this too, through `__private`. It is not part of the public API.

#![allow(missing_docs)]

mod connect;
mod connection_string;
mod error;
mod failure;
mod files;
mod hosts;
mod io_thread;
mod manager;
mod parameters;
mod password_file;
mod pool;
mod service_file;
mod socket;
mod target;
mod tls;

pub use connect::{Canceller, Connected};
pub use failure::ConnectError;
pub(crate) use failure::error_message;
pub use pool::{ListenEvent, PostgresPool, column};
pub(crate) use pool::{PooledClient, QueryOutput};
pub use socket::PostgresSocket;
pub use target::PostgresTarget;
