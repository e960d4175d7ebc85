//! The configuration of one server: how to reach it, and which of its tools to offer.
//!
//! An *entry* is the JSON form of this, as found in the `mcpServers` object of a configuration
//! file.

mod env_file;
pub(super) mod filter;
mod json;
mod launch;
pub(super) mod oauth;
mod restrictions;
pub(super) mod secrets;
mod values;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use haltable::process::Command;
use tokio::task::spawn_blocking;

use crate::mcp::McpError;
use launch::LaunchSpec;
use oauth::OAuthSettings;
use restrictions::Restrictions;
use secrets::Secrets;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// The configuration of one MCP server. Creating it starts nothing.
#[derive(Clone)]
#[must_use]
pub struct McpConfig {
    pub(super) endpoint: Endpoint,
    pub(super) headers: Vec<(String, String)>,
    pub(super) startup_timeout: Duration,
    /// How long a call may take, if that is less than its agent allows.
    pub(super) tool_timeout: Option<Duration>,
    pub(super) oauth: OAuthSettings,
    pub(super) token_folder: Option<PathBuf>,
    pub(super) secrets: Secrets,
    pub(super) restrictions: Restrictions,
    /// Whether one process or HTTP session serves all users, as an entry can request.
    pub(super) is_shared: bool,
}

#[derive(Clone)]
pub(super) enum Endpoint {
    Command(Command),
    /// A program from a JSON entry. Unlike a `Command`, it can be inspected and adjusted.
    Entry(LaunchSpec),
    Http(String),
}

impl McpConfig {
    /// Configures a program that speaks MCP on its standard input and output.
    pub fn stdio(command: Command) -> Self {
        Self::new(Endpoint::Command(command))
    }

    /// Configures a server that speaks streamable HTTP.
    pub fn http(url: impl Into<String>) -> Self {
        Self::new(Endpoint::Http(url.into()))
    }

    /// Adds a header to each HTTP request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let value = value.into();
        // Only the last word is registered, since a server may quote a token without its scheme.
        self.secrets.add(value.rsplit(' ').next().unwrap_or_default(), "[hidden]");
        self.headers.push((name.into(), value));
        self
    }

    /// Uses the OAuth tokens in this folder, which an [`McpLogin`](crate::mcp::McpLogin) puts
    /// there. The folder is created when somebody signs in, and only its owner can read it.
    pub fn token_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { token_folder: Some(folder.into()), ..self }
    }

    /// Gets OAuth tokens in the name of this client, so that nobody has to sign in. The tokens are
    /// kept only in memory.
    pub fn client_credentials(mut self, id: impl Into<String>, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        self.secrets.add(&secret, "[hidden]");
        haltable::add_secret(&secret);
        self.oauth.uses_client_credentials = true;
        self.oauth.client_id = Some(id.into());
        self.oauth.client_secret = Some(secret);
        self
    }

    /// Sets how long the server has to start, and again to list its tools. The default is 60
    /// seconds.
    pub fn startup_timeout(self, startup_timeout: Duration) -> Self {
        Self { startup_timeout, ..self }
    }

    /// Offers only the tools that the server lists under these names, in which one `*` stands for
    /// any text. After several calls, a tool must be in each list.
    ///
    /// ```
    /// use haltable_tools::mcp::McpConfig;
    ///
    /// let config = McpConfig::http("https://tracker.example/mcp")
    ///     .include_tools(["search", "issue_*"])
    ///     .exclude_tools(["issue_delete"]);
    /// ```
    pub fn include_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.restrictions.filter.included.push(names.into_iter().map(Into::into).collect());
        self
    }

    /// Offers none of these tools, even if [`include_tools`](Self::include_tools) names it.
    pub fn exclude_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.restrictions.filter.excluded.extend(names.into_iter().map(Into::into));
        self
    }

    /// Fails if the JSON entry has a restriction that cannot be enforced, such as `sandboxEnabled`.
    /// Connecting then fails too, without starting anything.
    pub fn check(&self) -> Result<(), McpError> {
        match self.restrictions.unsupported.as_slice() {
            [] => Ok(()),
            keys => Err(McpError(format!(
                "`{:.200}` restricts it in a way that cannot be heeded; remove that to run it unrestricted",
                keys.join("` and `")
            ))),
        }
    }

    /// Returns the paths that decide what a JSON entry runs: its working folder, its `envFile`, the
    /// places where its program is looked for, and the paths in `args` and `env`. Keep them out of
    /// your users' reach.
    ///
    /// There are none for a URL or a [`Command`].
    pub fn paths(&self) -> Vec<PathBuf> {
        match &self.endpoint {
            Endpoint::Entry(launch) => launch.paths(),
            Endpoint::Command(_) | Endpoint::Http(_) => Vec::new(),
        }
    }

    /// Checks the restrictions and reads the `envFile`, as must be done before anything starts.
    pub(super) async fn prepare(mut self) -> Result<Self, McpError> {
        self.check()?;
        if !matches!(&self.endpoint, Endpoint::Entry(launch) if launch.env_file.is_some()) {
            return Ok(self);
        }
        // The file may be a pipe, which a password manager fills once it is unlocked.
        let reading = spawn_blocking(move || {
            if let Endpoint::Entry(launch) = &mut self.endpoint {
                launch.read_env_file(&mut self.secrets)?;
            }
            Ok(self)
        });
        reading.await.map_err(|error| McpError(format!("its `envFile` was not read: {error}")))?
    }

    /// Whether the server is a program from a JSON entry that has no `cwd`.
    pub(super) fn has_no_fixed_folder(&self) -> bool {
        matches!(&self.endpoint, Endpoint::Entry(launch) if launch.folder.is_none())
    }

    /// Makes the program safe to start [in a folder](Self::in_folder) that a user can write to, or
    /// fails if it would run that user's files.
    pub(super) fn prepare_for_user_folders(mut self) -> Result<Self, McpError> {
        if self.has_no_fixed_folder()
            && let Endpoint::Entry(launch) = &mut self.endpoint
        {
            if let Some(runner) = launch.project_runner() {
                return Err(McpError(format!(
                    "`{runner}` runs code that it finds in its working folder, which would be a user's; install the server and name its own program, or give the entry a `cwd`"
                )));
            }
            launch.make_paths_absolute();
        }
        Ok(self)
    }

    /// Sets the working folder of a program whose JSON entry has no `cwd`.
    pub(super) fn in_folder(mut self, folder: &Path) -> Self {
        if let Endpoint::Entry(launch) = &mut self.endpoint {
            launch.folder.get_or_insert_with(|| folder.into());
        }
        self
    }

    fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            headers: Vec::new(),
            startup_timeout: STARTUP_TIMEOUT,
            tool_timeout: None,
            oauth: OAuthSettings::default(),
            token_folder: None,
            secrets: Secrets::default(),
            restrictions: Restrictions::default(),
            is_shared: false,
        }
    }
}

/// Leaves out the command, the URL and the headers, which may all hold secrets.
impl fmt::Debug for McpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.endpoint {
            Endpoint::Command(_) | Endpoint::Entry(_) => "stdio",
            Endpoint::Http(_) => "http",
        };
        f.debug_struct("McpConfig").field("transport", &transport).finish_non_exhaustive()
    }
}
