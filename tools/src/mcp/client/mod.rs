//! The MCP client, which offers a server's tools to agents.

mod auth;
mod config;
mod connection;
mod content;
mod elicitation;
mod error;
mod idle;
mod input;
mod listing;
mod per_user;
mod prompts;
mod remote;
mod request;
mod resources;
mod tools;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use haltable::tool::Registry;
use serde_json::Value;

use super::McpError;
use auth::{Account, Authenticator};
use connection::connector::Connector;
use per_user::PerUserServers;
use remote::RemoteServer;
use tools::call;

pub use auth::{McpLogin, finish_token_refreshes};
pub use config::McpConfig;
pub use prompts::{McpPrompt, McpPromptArgument};
pub use resources::{McpResource, McpResourceContent};

/// A connection to one MCP server, which is shared by all agents and sessions that have its tools.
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
    server: Arc<RemoteServer>,
    tools: Registry,
    /// The users' own servers, or `None` if all users share one connection.
    per_user: Option<Arc<PerUserServers>>,
}

impl McpClient {
    /// Starts or connects to the server, and lists its tools, whose names will begin with `name`.
    ///
    /// If this fails, nothing is left running. Dropping the future also ends what it has started.
    pub async fn connect(name: impl Into<String>, config: McpConfig) -> Result<Self, McpError> {
        let name = name.into();
        let config = config.prepare().await.map_err(|error| left_out(&name, error))?;
        let auth = Authenticator::new(&name, &config, Account::Owner);
        Self::new(&name, config, auth).start().await
    }

    /// Connects for a service, in which each user gets a process or an HTTP session of their own
    /// from [`tools_for`](Self::tools_for), unless the entry says `"shared": true`.
    ///
    /// The server is started once to list its tools, and then stopped. A user's own server starts
    /// with their first call, and stops when it has had no call for `idle_timeout`. A server with a
    /// [token folder](McpConfig::token_folder) may [require](Self::requires_login) each user to sign in.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use haltable_tools::mcp::{McpClient, McpConfig};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = McpConfig::http("https://notes.example/mcp");
    /// let notes = McpClient::connect_per_user("notes", config, Duration::from_secs(300)).await?;
    /// let tools = notes.tools_for("ann", "/srv/users/ann");
    /// # Ok(()) }
    /// ```
    pub async fn connect_per_user(
        name: impl Into<String>,
        config: McpConfig,
        idle_timeout: Duration,
    ) -> Result<Self, McpError> {
        let name = name.into();
        if config.is_shared {
            return Self::connect(name, config).await;
        }
        let config = config.prepare().await.map_err(|error| left_out(&name, error))?;
        let config = config.prepare_for_user_folders().map_err(|error| left_out(&name, error))?;

        let auth = Authenticator::new(&name, &config, Account::Nobody);
        let (client, listings) = match Self::discover_tools(&name, &config, auth.clone()).await {
            Ok(client) => {
                let listings = client.server.catalogue().listings();
                (client, Some(listings))
            }
            Err(_) if auth.as_ref().is_some_and(|auth| auth.has_asked_for_login()) => {
                (Self::new(&name, config.clone(), None), None)
            }
            Err(error) => return Err(error),
        };
        let instructions = client.server.instructions.lock().clone();
        let connector = Connector::new(config, auth);
        let per_user = PerUserServers::new(name, connector, idle_timeout, listings, instructions);
        Ok(Self { per_user: Some(Arc::new(per_user)), ..client })
    }

    /// Returns the name that the client was connected with.
    pub fn name(&self) -> &str {
        &self.server.name
    }

    /// Returns the server's tools, for [`tools_from`](haltable::AgentBuilder::tools_from). The
    /// registry is updated whenever the server's list changes.
    ///
    /// If each user has their own server, these tools only show what it lists, and cannot be
    /// called.
    pub fn tools(&self) -> Registry {
        self.tools.clone()
    }

    /// Returns one user's tools, which all agents and sessions of that user share. A program whose
    /// entry has no `cwd` runs in `folder`.
    ///
    /// Only [`connect_per_user`](Self::connect_per_user) keeps users apart. After
    /// [`connect`](Self::connect), every user gets the same [`tools`](Self::tools).
    pub fn tools_for(&self, user: &str, folder: impl AsRef<Path>) -> Registry {
        match &self.per_user {
            Some(servers) => servers.tools(user, folder.as_ref()),
            None => self.tools(),
        }
    }

    /// Whether each user has their own server, which lists its tools only once they have signed in.
    /// Call [`tools_for`](Self::tools_for) again after that, to get them.
    pub fn requires_login(&self) -> bool {
        self.per_user.as_ref().is_some_and(|servers| servers.requires_login())
    }

    /// Returns one user's sign-in, whose tokens only that user's tools send. There is none unless
    /// each user has their own server, and [`McpLogin::new`] would accept its configuration.
    pub fn login_for(&self, user: &str) -> Option<McpLogin> {
        self.per_user.as_ref()?.login(user)
    }

    /// Returns the names that the tools excluded by the configuration would have had.
    pub fn excluded_tools(&self) -> Vec<String> {
        self.server.catalogue().excluded.clone()
    }

    /// Returns a warning for each ignored key of the entry, and each listed tool that cannot be
    /// used.
    pub fn warnings(&self) -> Vec<String> {
        self.server.warnings()
    }

    /// Closes the connection for good, and returns once all processes of a stdio server have ended.
    /// Open calls become `unknown`, and later ones fail.
    pub async fn close(&self) {
        self.server.close().await;
        if let Some(servers) = &self.per_user {
            servers.close().await;
        }
    }

    /// Creates a client that has not connected yet.
    fn new(name: &str, config: McpConfig, auth: Option<Arc<Authenticator>>) -> Self {
        let (connector, tools) = (Connector::new(config, auth), Registry::new());
        let server = RemoteServer::new(name.into(), connector, &tools, call::declare, None);
        Self { server, tools, per_user: None }
    }

    async fn start(self) -> Result<Self, McpError> {
        if let Err(error) = self.server.connection().await {
            self.server.close().await;
            return Err(error);
        }
        Ok(self)
    }

    /// Returns all tools that the server lists for one sign-in. None is filtered out, because
    /// entries with other filters share the sign-in.
    async fn list_all_tools(
        name: &str,
        config: &McpConfig,
        auth: Arc<Authenticator>,
    ) -> Result<Vec<Value>, McpError> {
        let mut config = config.clone();
        config.restrictions.filter = Default::default();
        let client = Self::discover_tools(name, &config, Some(auth)).await?;
        Ok(client.server.catalogue().listings())
    }

    /// Connects just long enough to list the server's tools, and returns the closed client.
    ///
    /// A program that will run in users' folders is started in an empty one. If it needs a file
    /// from its working folder, it therefore fails here, and never gets to run a user's file of
    /// that name.
    async fn discover_tools(
        name: &str,
        config: &McpConfig,
        auth: Option<Arc<Authenticator>>,
    ) -> Result<Self, McpError> {
        let empty_folder = config.has_no_fixed_folder().then(tempfile::tempdir).transpose();
        let empty_folder = empty_folder.map_err(|error| {
            left_out(name, McpError(format!("no temporary folder can be made: {error}")))
        })?;

        let client = match &empty_folder {
            None => Self::new(name, config.clone(), auth).start().await?,
            Some(folder) => {
                let connecting =
                    Self::new(name, config.clone().in_folder(folder.path()), auth).start();
                connecting.await.map_err(|error| McpError(format!(
                    "{error}\nIt starts in each user's folder, so give any file that it needs its whole path, or the entry a `cwd`."
                )))?
            }
        };
        client.server.close().await;
        Ok(client)
    }
}

fn left_out(name: &str, cause: McpError) -> McpError {
    McpError(format!("the MCP server `{name}` is left out: {cause}"))
}

impl fmt::Debug for McpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpClient").field("name", &self.server.name).finish_non_exhaustive()
    }
}
