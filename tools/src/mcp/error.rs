use std::{error::Error, fmt};

/// Why a server could not be configured, reached or run. It names the cause and the remedy.
#[derive(Clone, Debug)]
pub struct McpError(pub(super) String);

impl fmt::Display for McpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for McpError {}
