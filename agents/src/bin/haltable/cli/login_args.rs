//! The subcommands of `haltable mcp` that sign in to a server and out of it.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum McpAction {
    /// Signs in to an MCP server with OAuth, and keeps the tokens
    Login {
        #[command(flatten)]
        server: ServerArgs,
        /// Only print the address to open
        #[arg(long)]
        no_browser: bool,
    },
    /// Deletes the tokens of an MCP server
    Logout(ServerArgs),
}

/// The arguments that choose one MCP server.
#[derive(Args)]
pub struct ServerArgs {
    /// The server's name in --mcp-config or --agent, or its URL
    pub server: String,
    /// A file of MCP servers
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Vec<PathBuf>,
    /// An agent file
    #[arg(long, value_name = "FILE.toml")]
    pub agent: Option<PathBuf>,
}
