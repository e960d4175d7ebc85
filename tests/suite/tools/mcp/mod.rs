//! The MCP client and server, against the official Python SDK and against peers that misbehave.

mod chat;
mod client;
mod command;
mod config;
mod elicitation;
mod files;
mod http_sessions;
mod lifetime;
mod login;
mod oauth;
mod offering;
mod resources;
mod restrictions;
mod sdk;
mod server;
mod server_http;
mod server_stateless;
mod unreadable;
mod users;

use std::{env, path::PathBuf};

use haltable::{CallResult, Decision, ExecuteContext, process::Command};
use haltable_tools::mcp::{McpClient, McpConfig};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{mcp::*, tree::ProcessTree};

fn raw_command() -> Command {
    Command::new("python3").args([fixture("raw_server.py")])
}

async fn raw() -> McpClient {
    McpClient::connect("s", McpConfig::stdio(raw_command())).await.unwrap()
}

fn names(client: &McpClient) -> Vec<String> {
    client.tools().list().iter().map(|tool| tool.name().to_owned()).collect()
}

async fn call(client: &McpClient, tool: &str, arguments: Value) -> CallResult {
    let cx = ExecuteContext::default().with_approver(async |_| Decision::Approve);
    client.tools().get(tool).unwrap().call_with(arguments, &cx).await
}

/// Starts a call of `s_hang`, and waits until the server is at work on it.
async fn hang(client: &McpClient, arguments: Value) -> (CancellationToken, JoinHandle<CallResult>) {
    let mut execution = client.tools().get("s_hang").unwrap().execution(arguments).unwrap();
    let mut output = execution.output();
    let token = CancellationToken::new();
    let cx = ExecuteContext::default().with_token(&token);
    let running = tokio::spawn(async move { execution.run_with(&cx).await });
    output.next().await.unwrap();
    (token, running)
}

/// The raw server's process, and two that it starts.
async fn tree(client: &McpClient, deaf: bool) -> ProcessTree {
    let mut tree = ProcessTree::default();
    assert!(tree.track(&call(client, "s_spawn", json!({"deaf": deaf})).await.output));
    assert_eq!(tree.alive(), 3);
    tree
}

/// Waits without blocking the tasks that end the processes.
async fn gone(tree: ProcessTree) {
    tokio::task::spawn_blocking(move || tree.wait_until_gone()).await.unwrap();
}
