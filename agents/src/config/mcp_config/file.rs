//! Reads one file of another client, in JSON with comments or in TOML, and finds its servers.

use std::{fs::File, path::Path};

use jsonc_parser::{ParseOptions, parse_to_serde_value};
use serde_json::{Map, Value};

use crate::spec::{
    error::ConfigError,
    files::{decode, unreadable},
};

/// Claude Code's file also holds its history, and so can be much larger than settings are.
const MAX_BYTES: usize = 64 << 20;
/// Where the servers are for most clients, in VS Code's `mcp.json` and `settings.json`, and for Codex.
const SERVER_KEYS: [&str; 4] = ["mcpServers", "servers", "mcp.servers", "mcp_servers"];
/// The lists of servers that Claude Code turns off in one project. Its `enabledMcpjsonServers`
/// there is no restriction, but a record of approvals that starts out empty.
const PROJECT_DENY_KEYS: [&str; 2] = ["disabledMcpServers", "disabledMcpjsonServers"];

/// Returns the file's settings. No error quotes the file, which may hold keys.
pub fn read(path: &Path) -> Result<Value, ConfigError> {
    let text = File::open(path)
        .and_then(|file| decode(file, MAX_BYTES))
        .map_err(|error| unreadable(path, error))?;

    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().unwrap_or_default().start);
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            unreadable(path, format!("it is not TOML: {} on line {line}", error.message()))
        });
    }

    // A missing comma or quote is more likely a mistake than a style, so it is not guessed at.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    parse_to_serde_value(&text, &options)
        .map_err(|error| unreadable(path, format!("it is not JSON: {error}")))
}

/// Removes a setting and returns it. The dots in `key` may be part of its name, or nest objects.
pub fn take_setting(settings: &mut Value, key: &str) -> Option<Value> {
    [key.to_owned(), key.replace('.', "/")].iter().find_map(|path| {
        let value = settings.pointer_mut(&format!("/{path}"))?.take();
        (!value.is_null()).then_some(value)
    })
}

/// Removes the servers from the settings, and returns them. It returns `None` if the settings have
/// no place for any.
pub fn take_servers(settings: &mut Value) -> Option<Map<String, Value>> {
    let tables = SERVER_KEYS.iter().filter_map(|key| match take_setting(settings, key)? {
        Value::Object(servers) => Some(servers),
        _ => None,
    });
    tables.reduce(|first, second| second.into_iter().chain(first).collect())
}

/// Removes the `projects` of `~/.claude.json`, and returns the servers and the restrictions of the
/// project in `root`. That is the root itself, or else the Git repository around it.
pub fn take_project(settings: &mut Value, root: &Path) -> Option<Value> {
    let projects = take_setting(settings, "projects")?;
    let repository = root.ancestors().find(|folder| folder.join(".git").exists());
    let mut folders = [root].into_iter().chain(repository);
    let project = folders.find_map(|folder| projects.get(folder.to_str()?));

    let keys = ["mcpServers"].into_iter().chain(PROJECT_DENY_KEYS);
    let pairs = keys.filter_map(|key| Some((key.to_owned(), project?.get(key)?.clone())));
    Some(Value::Object(pairs.collect()))
}
