//! Several machines. Temporal says where a session runs, and all else goes through PostgreSQL.
//! See docs/cluster.md.

// Each module imports only from the groups above its own.
pub(super) mod bus;
pub(super) mod notice;
pub(super) mod tables;
pub(super) mod workflow;

mod connection;
mod error;
mod follower;

mod front;

pub use connection::Cluster;
pub use error::ClusterError;
pub(super) use front::Front;
