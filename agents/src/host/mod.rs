//! Hosts sessions for many users. The HTTP service and a cluster's workers both build on this.

// Each module imports only from the groups above its own.
pub mod clock;
pub mod digest;
pub mod error;
pub mod limits;
pub mod metrics;
pub mod text_stream;

pub mod client_tool;
pub mod session_name;
pub mod user;

pub mod backend;
pub mod session_meta;
pub mod standing_agent;

pub mod account;
pub mod varying_tools;

pub mod session_host;

pub mod local_backend;
pub mod maintenance;
pub mod reconcile;
