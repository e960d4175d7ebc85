//! A server's tools, as tools.

mod call;
mod catalogue;
mod child;
mod config;
mod connection;
mod entry;
mod handshake;
mod http;
mod listing;
mod names;
mod remote;
mod result;
mod secrets;

use std::{fmt, sync::Arc};

use haltable::tool::Registry;

use super::McpError;
pub use config::McpConfig;
use remote::Remote;

/// A connection to one MCP server, which all agents and sessions that have its tools share.
///
/// The tools are named `SERVER_TOOL`, and a call needs approval unless the server marks its tool as
/// read-only. A server that has died is started again by the next call. It ends when it is
/// [closed](Self::close), or when the last clone of this and of its tools is dropped.
///
/// ```no_run
/// use haltable::{Agent, model::OpenAi, process::Command};
/// use haltable_tools::mcp::{McpClient, McpConfig};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let git = McpClient::connect("git", McpConfig::stdio(Command::new("mcp-server-git"))).await?;
/// let agent = Agent::builder(OpenAi::from_env("gpt-4o")?).tools_from(&git.tools()).build()?;
///
/// println!("{}", agent.spawn().run("What changed today?").await?.text);
/// git.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct McpClient {
    remote: Arc<Remote>,
    tools: Registry,
}

impl McpClient {
    /// Starts or reaches the server, and lists its tools, whose names will begin with `name`.
    ///
    /// If it fails, nothing is left running. Dropping the future ends what it has started.
    pub async fn connect(name: impl Into<String>, config: McpConfig) -> Result<Self, McpError> {
        let tools = Registry::new();
        let remote = Remote::new(name.into(), config, &tools, call::declare);
        if let Err(error) = remote.connection().await {
            remote.close().await;
            return Err(error);
        }
        Ok(Self { remote, tools })
    }

    /// The server's tools, for [`tools_from`](haltable::AgentBuilder::tools_from). The registry
    /// follows the server's list as that changes.
    pub fn tools(&self) -> Registry {
        self.tools.clone()
    }

    /// A line for each listed tool that cannot be used, with the reason.
    pub fn warnings(&self) -> Vec<String> {
        self.remote.warnings()
    }

    /// Ends the connection for good, and returns when all processes of a stdio server have ended.
    /// Open calls become `unknown`, and later ones fail.
    pub async fn close(&self) {
        self.remote.close().await;
    }
}

impl fmt::Debug for McpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpClient").field("name", &self.remote.name).finish_non_exhaustive()
    }
}
