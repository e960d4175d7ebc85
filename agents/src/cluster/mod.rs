//! Runs a service on several machines: frontends answer HTTP, and workers run the sessions.
//!
//! Temporal decides which worker runs a session. Commands and events go through PostgreSQL.
//! See docs/cluster.md.

// Each module imports only from the groups above its own.
mod command_queue;
mod error;
mod notice;
mod pubsub;
mod session_table;
mod workflow;

mod connection;

mod command_sender;

mod courier;

mod frontend;
mod worker;

pub use connection::Cluster;
pub use error::ClusterError;
pub use frontend::ClusterFrontend;
pub use worker::Worker;
