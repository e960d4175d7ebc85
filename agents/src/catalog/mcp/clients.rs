//! Starts MCP servers, and holds their clients.

use std::path::{Path, PathBuf};

use futures::future::join_all;
use haltable::tool::Registry;
use haltable_tools::mcp::{McpClient, McpConfig, McpLogin};
use serde_json::Value;

use super::{ServerEntry, ServerTools, Sharing, TeamUser};
use crate::spec::{error::ConfigError, files::state_folder};

/// The servers that have started. Clones refer to the same servers.
#[derive(Clone, Default)]
pub struct McpServers {
    pub(super) clients: Vec<(ServerEntry, McpClient)>,
    warnings: Vec<String>,
}

impl McpServers {
    /// Fails if the entry cannot be read.
    pub(crate) fn check_syntax(entry: &Value) -> Result<(), ConfigError> {
        McpConfig::from_json(entry).map_err(ConfigError::new)?;
        Ok(())
    }

    /// Fails if the entry restricts its server in a way that haltable cannot enforce, such as
    /// `sandboxEnabled`. [`connect`](Self::connect) would skip that server with a warning.
    pub(crate) fn check_restrictions(entry: &Value) -> Result<(), ConfigError> {
        match McpConfig::from_json(entry).map_err(ConfigError::new)? {
            Some(config) => config.check().map_err(ConfigError::new),
            None => Ok(()),
        }
    }

    /// Returns the paths at which a write could change what code the server runs: its working
    /// folder, its program, its `envFile`, and the paths in `args` and `env`. A shared
    /// server on HTTP has the folder of its tokens instead, and an invalid entry has none.
    pub fn paths(entry: &Value) -> Vec<PathBuf> {
        match McpConfig::from_json(entry) {
            Ok(Some(_)) if entry["shared"] == true && entry["command"].is_null() => {
                own_token_folder().into_iter().collect()
            }
            Ok(Some(config)) => config.paths(),
            _ => Vec::new(),
        }
    }

    /// Starts the servers. One that fails is left out with a warning, and the others still start.
    pub async fn connect(
        entries: Vec<ServerEntry>,
        sharing: Sharing<'_>,
    ) -> Result<Self, ConfigError> {
        let results = join_all(entries.iter().map(|entry| connect_one(entry, sharing))).await;

        let mut servers = Self::default();
        for (entry, result) in entries.into_iter().zip(results) {
            match result {
                Ok(Some(client)) => {
                    servers.warnings.extend(client.warnings());
                    let note = servers.note_about_login(&entry, &client);
                    servers.warnings.extend(note);
                    servers.clients.push((entry, client));
                }
                Ok(None) => {}
                Err(error) => servers.warnings.push(error.message),
            }
        }
        Ok(servers)
    }

    /// Returns a line for each server, key or tool that was left out when the servers started.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the tools of a server, if it has started.
    pub(crate) fn tools(
        &self,
        entry: &ServerEntry,
        user: Option<TeamUser<'_>>,
    ) -> Option<ServerTools> {
        let (_, client) = self.clients.iter().find(|(known, _)| known == entry)?;
        let offered = match user {
            Some(user) if client.requires_login() => user.own_tools.get(&entry.name)?.clone(),
            Some(user) => client.tools_for(user.name, user.folder),
            None => client.tools(),
        };
        Some(ServerTools { offered, excluded: client.excluded_tools() })
    }

    /// Returns a user's tools of a server, if it lists them only after a sign-in.
    pub(crate) fn own_tools(
        &self,
        entry: &ServerEntry,
        user: &str,
        folder: &Path,
    ) -> Option<Registry> {
        let (_, client) = self.clients.iter().find(|(known, _)| known == entry)?;
        client.requires_login().then(|| client.tools_for(user, folder))
    }

    /// Returns the sign-in of the person who runs haltable.
    pub fn own_login(entry: &ServerEntry) -> Result<McpLogin, ConfigError> {
        let name = &entry.name;
        let folder = own_token_folder().ok_or_else(|| {
            ConfigError::new("there is no place for the tokens; set HOME or XDG_STATE_HOME")
        })?;
        let config = parse(entry)?.ok_or_else(|| {
            ConfigError::new(format!("the MCP server `{name}` is disabled; enable it first"))
        })?;
        McpLogin::new(name, &config.token_folder(folder)).map_err(ConfigError::new)
    }

    /// Returns one client for each name that users may sign in to. Of several, it is the first
    /// that requires a sign-in.
    pub fn login_clients(&self) -> Vec<&McpClient> {
        let mut clients: Vec<_> = self.clients.iter().map(|(_, client)| client).collect();
        clients.sort_by_key(|client| (client.name().to_owned(), !client.requires_login()));
        clients.dedup_by(|later, earlier| later.name() == earlier.name());
        clients
    }

    fn note_about_login(&self, entry: &ServerEntry, client: &McpClient) -> Option<String> {
        let name = &entry.name;
        let is_namesake = |(known, client): &(ServerEntry, McpClient)| {
            known.name == *name && client.requires_login()
        };
        client.requires_login().then(|| match self.clients.iter().any(is_namesake) {
            false => format!(
                "the MCP server `{name}` has tools only for users who sign in, in the console or with `POST /v1/mcp-servers/{name}/login`"
            ),
            true => format!(
                "users sign in only to the first MCP server called `{name}`; rename another if its URL differs"
            ),
        })
    }

    pub(crate) async fn close(&self) {
        join_all(self.clients.iter().map(|(_, client)| client.close())).await;
    }
}

/// Starts one server, unless its entry is disabled.
async fn connect_one(
    entry: &ServerEntry,
    sharing: Sharing<'_>,
) -> Result<Option<McpClient>, ConfigError> {
    let name = &entry.name;
    let Some(config) = parse(entry)? else { return Ok(None) };

    let client = match sharing {
        Sharing::PerUser { idle_timeout, token_folder } if entry.json["shared"] != true => {
            let config = token_folder.into_iter().fold(config, McpConfig::token_folder);
            McpClient::connect_per_user(name, config, idle_timeout).await
        }
        _ => {
            let config = own_token_folder().into_iter().fold(config, McpConfig::token_folder);
            McpClient::connect(name, config).await
        }
    };
    client.map(Some).map_err(ConfigError::new)
}

fn parse(entry: &ServerEntry) -> Result<Option<McpConfig>, ConfigError> {
    McpConfig::from_json(&entry.json).map_err(|error| {
        ConfigError::new(format!("the MCP server `{}` is left out: {error}", entry.name))
    })
}

/// Returns the folder for the tokens of the person who runs haltable.
fn own_token_folder() -> Option<PathBuf> {
    Some(state_folder()?.join("mcp-tokens"))
}
