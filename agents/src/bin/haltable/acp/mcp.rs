//! Turns the editor's MCP servers into entries like those of `--mcp-config`. They are never stored.

use std::{collections::BTreeMap, path::Path};

use agent_client_protocol::v1::schema::{EnvVariable, HttpHeader, McpServer};
use haltable::{__private::is_secret_name, add_secret};
use serde_json::{Map, Value, json};

/// The headers whose values are ordinary words, which a mask would take from the model.
const PLAIN_HEADERS: [&str; 3] = ["accept", "content-type", "user-agent"];

/// Returns the entries by name, and has their secrets masked. The programs run in `root`.
pub fn entries(servers: Vec<McpServer>, root: &Path) -> BTreeMap<String, Value> {
    let entry = |server| {
        let (name, mut entry) = match server {
            McpServer::Stdio(server) => {
                let (command, env) = (server.command, variables(server.env));
                let entry =
                    json!({"command": command, "args": server.args, "env": env, "cwd": root});
                (server.name, entry)
            }
            McpServer::Http(server) => {
                (server.name, json!({"url": server.url, "headers": headers(server.headers)}))
            }
            // This transport is not advertised, and the entry gets a warning that says why.
            McpServer::Sse(server) => (server.name, json!({"type": "sse"})),
            _ => return None,
        };
        // The editor has filled in its own variables, so a `${` is part of the value.
        entry["expandVariables"] = false.into();
        Some((name, entry))
    };
    servers.into_iter().filter_map(entry).collect()
}

fn variables(variables: Vec<EnvVariable>) -> Map<String, Value> {
    let pair = |EnvVariable { name, value, .. }| {
        // Masking a folder would keep the model from working in it.
        if is_secret_name(&name) || !value.starts_with('/') {
            add_secret(&value);
        }
        (name, Value::String(value))
    };
    variables.into_iter().map(pair).collect()
}

fn headers(headers: Vec<HttpHeader>) -> Map<String, Value> {
    let pair = |HttpHeader { name, value, .. }| {
        if !PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) {
            add_secret(&value);
            // A server may quote a token without its scheme.
            add_secret(value.rsplit(' ').next().unwrap_or_default());
        }
        (name, Value::String(value))
    };
    headers.into_iter().map(pair).collect()
}
