//! Turns the editor's MCP servers into entries like those of `--mcp-config`. They are never stored.

use std::{collections::BTreeMap, path::Path};

use agent_client_protocol::v1::schema::{EnvVariable, HttpHeader, McpServer};
use haltable::{__private::is_secret_name, add_secret};
use serde_json::{Map, Value, json};
use url::Url;

/// A word of this many letters and digits is taken for a key.
const MIN_RANDOM_CHARS: usize = 16;
/// These words name a secret only as a whole part of a name, so that `PATH` is none.
const CREDENTIAL_WORDS: [&str; 6] =
    ["credential", "credentials", "pass", "passphrase", "passwd", "pat"];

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
    variables.into_iter().map(|variable| masked_if_secret(variable.name, variable.value)).collect()
}

fn headers(headers: Vec<HttpHeader>) -> Map<String, Value> {
    headers.into_iter().map(|header| masked_if_secret(header.name, header.value)).collect()
}

/// Masks a credential. Masking a mere setting, such as a project's name or a folder, would keep the
/// model from using it.
fn masked_if_secret(name: String, value: String) -> (String, Value) {
    let is_random =
        |word: &str| word.len() >= MIN_RANDOM_CHARS && word.contains(|c: char| c.is_ascii_digit());
    let has_random_word = value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random);
    let has_password = Url::parse(&value).is_ok_and(|url| url.password().is_some());
    let is_credential =
        |word: &str| CREDENTIAL_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it));
    let has_secret_name = is_secret_name(&name) || name.split(['_', '-']).any(is_credential);
    if has_secret_name || has_password || (has_random_word && !value.starts_with('/')) {
        add_secret(&value);
        // A server may quote a token without its scheme.
        add_secret(value.rsplit(' ').next().unwrap_or_default());
    }
    (name, Value::String(value))
}
