//! Reaching a PostgreSQL server. The project's other crates share it, and it is no API for others.
#![allow(missing_docs)]

mod database;
mod tls;
mod url;

pub(crate) use database::explain;
pub use database::{Database, Heard, column};
pub use url::{Server, Target};
