//! Why a front or a worker cannot take part.

use std::fmt;

/// Temporal or PostgreSQL cannot be reached, or will not have this front or worker.
#[derive(Clone, Debug)]
pub struct ClusterError(String);

impl ClusterError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for ClusterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ClusterError {}
