//! The MCP servers of one or more teams.

#[cfg(feature = "mcp")]
mod clients;
#[cfg(feature = "mcp")]
mod prompts;
#[cfg(not(feature = "mcp"))]
mod unsupported;

use std::{collections::BTreeMap, path::Path, time::Duration};

use haltable::tool::Registry;
use serde_json::Value;

#[cfg(feature = "mcp")]
pub use clients::McpServers;
#[cfg(not(feature = "mcp"))]
pub use unsupported::McpServers;

/// The configuration of an MCP server. Teams with equal entries can share the server.
#[derive(Clone, PartialEq)]
pub struct ServerEntry {
    /// The server's name, with which the names of its tools start.
    pub name: String,
    /// The server's entry in `mcpServers`.
    pub json: Value,
}

/// The tools of an MCP server that has started.
pub struct ServerTools {
    pub offered: Registry,
    /// The names of the tools that the server's entry excludes.
    pub excluded: Vec<String>,
}

/// A prompt that an MCP server offers.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerPrompt {
    /// The server's name.
    pub server: String,
    /// The server's name for the prompt.
    pub name: String,
    /// What the prompt is for, in the server's words.
    pub description: String,
    /// The texts that fill the prompt in.
    pub arguments: Vec<PromptArgument>,
}

/// An argument of a [`ServerPrompt`].
#[derive(Clone, Debug, PartialEq)]
pub struct PromptArgument {
    /// The argument's name.
    pub name: String,
    /// Whether it must be given.
    pub is_required: bool,
}

/// Whether the users of a service share each MCP server.
#[derive(Clone, Copy)]
pub enum Sharing<'a> {
    /// There is one instance of each server, which uses the sign-in of `haltable mcp login`.
    Shared,
    /// Each user gets their own instance.
    PerUser {
        /// How long an instance may be idle before it is stopped.
        idle_timeout: Duration,
        /// Where the users' OAuth tokens are kept. Without such a folder, nobody can sign in.
        token_folder: Option<&'a Path>,
    },
}

/// The user of a service for whom a team is built.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "mcp"), expect(dead_code))]
pub struct TeamUser<'a> {
    /// The user's name.
    pub name: &'a str,
    /// The folder in which the user's tools and MCP servers work.
    pub folder: &'a Path,
    /// The tools of each server that lists them only after a sign-in, by the server's name.
    pub own_tools: &'a BTreeMap<String, Registry>,
}

/// Returns a server's name as it appears in the names of its tools.
pub fn tool_prefix(server: &str) -> String {
    server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
