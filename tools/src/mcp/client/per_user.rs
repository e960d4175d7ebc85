//! Gives each user of a server their own process or HTTP session.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use haltable::tool::Registry;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    auth::{Account, Authenticator, McpLogin},
    connection::connector::Connector,
    remote::RemoteServer,
    tools::call,
};

pub(super) struct PerUserServers {
    name: String,
    /// The parent of every user's connector, so that closing it stops all of their servers.
    connector: Connector,
    idle_timeout: Duration,
    /// The tools that a user has before their own server has listed any. It is `None` if the server
    /// lists none without a sign-in, and each user's tools are then kept with their tokens.
    listings: Option<Vec<Value>>,
    /// The instructions that a user has before their own server has given any.
    instructions: String,
    /// The server of each user. It is freed once it has stopped and no agent has its tools.
    servers: Mutex<HashMap<UserKey, Weak<RemoteServer>>>,
}

/// A user, and when their tools were kept. A new sign-in may be to another account, with other tools.
type UserKey = (String, Option<SystemTime>);

impl PerUserServers {
    pub fn new(
        name: String,
        connector: Connector,
        idle_timeout: Duration,
        listings: Option<Vec<Value>>,
        instructions: String,
    ) -> Self {
        Self { name, connector, idle_timeout, listings, instructions, servers: Mutex::default() }
    }

    /// Returns the tools of `user`. If the user has no server yet, theirs will run in `folder`.
    pub fn tools(&self, user: &str, folder: &Path) -> Registry {
        let auth = self.authenticator(user);
        let file = auth.as_ref().and_then(|auth| auth.file()).filter(|_| self.requires_login());
        let key = (user.to_owned(), file.and_then(|file| file.tools_written()));
        if self.requires_login() && key.1.is_none() {
            return Registry::new();
        }

        let mut servers = self.servers.lock();
        if let Some(server) = servers.get(&key).and_then(Weak::upgrade) {
            return server.tools();
        }

        // Dead entries are removed only when the map would grow, so that adding a user stays cheap.
        if servers.len() == servers.capacity() {
            servers.retain(|_, server| server.strong_count() > 0);
        }

        let listings = file.map(|file| file.read_tools()).or_else(|| self.listings.clone());
        let tools = Registry::new();
        let server = self.new_server(folder, auth, &tools);
        server.set_listings(listings.unwrap_or_default());
        servers.insert(key, Arc::downgrade(&server));
        tools
    }

    pub fn requires_login(&self) -> bool {
        self.listings.is_none()
    }

    pub fn login(&self, user: &str) -> Option<McpLogin> {
        McpLogin::of(&self.name, &self.connector.config, Account::User(user))
    }

    pub async fn close(&self) {
        self.connector.close().await;
    }

    fn authenticator(&self, user: &str) -> Option<Arc<Authenticator>> {
        let Connector { config, auth, .. } = &self.connector;
        // The client's own token serves all users.
        if config.oauth.uses_client_credentials {
            return auth.clone();
        }
        Authenticator::new(&self.name, config, Account::User(user))
    }

    /// Creates a user's server, whose tools will go into `tools`. The first call will start it.
    fn new_server(
        &self,
        folder: &Path,
        auth: Option<Arc<Authenticator>>,
        tools: &Registry,
    ) -> Arc<RemoteServer> {
        let connector = Connector {
            config: self.connector.config.clone().in_folder(folder),
            auth,
            shutdown: self.connector.shutdown.child_token(),
            tasks: self.connector.tasks.clone(),
        };
        let idle_timeout = Some(self.idle_timeout);
        let server =
            RemoteServer::new(self.name.clone(), connector, tools, call::declare, idle_timeout);
        server.instructions.lock().clone_from(&self.instructions);
        server
    }
}
