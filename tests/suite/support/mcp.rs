//! The MCP peers in `tests/fixtures/mcp`.

use std::{path::PathBuf, process::Command};

use super::program::{PipedChild, cached_python, repository};

pub fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/mcp").join(name)
}

/// The interpreter that `scripts/services/mcp_sdk` installs.
pub fn sdk_python() -> PathBuf {
    cached_python("haltable-mcp-sdk")
}

/// Starts an HTTP server made with the official SDK, and returns it with its URL.
pub fn sdk_over_http(args: &[&str]) -> (PipedChild, String) {
    let mut command = Command::new(sdk_python());
    command.arg(fixture("sdk_server.py")).arg("http").args(args);
    let server = PipedChild::start(command);
    let url = server.line();
    (server, url)
}
