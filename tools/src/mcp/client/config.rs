//! Where a server is, and how to reach it.

use std::{fmt, time::Duration};

use haltable::process::Command;

use super::secrets::Secrets;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// How to reach one MCP server. Making one starts nothing.
#[derive(Clone)]
#[must_use]
pub struct McpConfig {
    pub(super) endpoint: Endpoint,
    pub(super) headers: Vec<(String, String)>,
    pub(super) startup_timeout: Duration,
    pub(super) secrets: Secrets,
}

#[derive(Clone)]
pub(super) enum Endpoint {
    Stdio(Command),
    Http(String),
}

impl McpConfig {
    /// A program that speaks MCP on its standard input and output.
    pub fn stdio(command: Command) -> Self {
        Self::new(Endpoint::Stdio(command))
    }

    /// A server that speaks streamable HTTP.
    pub fn http(url: impl Into<String>) -> Self {
        Self::new(Endpoint::Http(url.into()))
    }

    /// Adds a header to each HTTP request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let value = value.into();
        // A server may quote a token without its scheme.
        self.secrets.add(value.rsplit(' ').next().unwrap_or_default(), "[hidden]");
        self.headers.push((name.into(), value));
        self
    }

    /// Sets how long the server has to start, and again to list its tools. The default is 60 seconds.
    pub fn startup_timeout(self, startup_timeout: Duration) -> Self {
        Self { startup_timeout, ..self }
    }

    fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            headers: Vec::new(),
            startup_timeout: STARTUP_TIMEOUT,
            secrets: Secrets::default(),
        }
    }
}

/// Leaves out the command, the URL and the headers, which may all hold secrets.
impl fmt::Debug for McpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.endpoint {
            Endpoint::Stdio(_) => "stdio",
            Endpoint::Http(_) => "http",
        };
        f.debug_struct("McpConfig").field("transport", &transport).finish_non_exhaustive()
    }
}
