//! A client and a server for the Model Context Protocol (MCP).
//!
//! An [`McpClient`] gives an agent the tools of a server. An [`McpServer`] offers tools, or a whole
//! agent, to other programs. Cancels cross the connection in both directions.

mod client;
mod error;
#[cfg(fuzzing)]
mod fuzzing;
mod server;
mod transport;

#[doc(hidden)]
pub use client::finish_token_refreshes;
pub use client::{
    McpClient, McpConfig, McpLogin, McpPrompt, McpPromptArgument, McpResource, McpResourceContent,
};
pub use error::McpError;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
pub use server::McpServer;
#[doc(hidden)]
pub use server::http::{EndpointError, EndpointLimits, McpEndpoint};
