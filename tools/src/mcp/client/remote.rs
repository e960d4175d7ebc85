//! Reconnects to a server when its connection is lost, and keeps its tools up to date.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use haltable::tool::{Arguments, Registry, ToolBuilder, WeakRegistry};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    connection::{Connection, connector::Connector},
    error::ServerError,
    idle::CallCounter,
    listing::{ALL, List},
    tools::{catalogue::Catalogue, resources::ResourceTool},
};
use crate::mcp::McpError;

/// The shortest time between two refreshes that the server's notifications trigger.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Starts a local tool for a server, given its alias and its listing.
type DeclareTool = fn(&Arc<RemoteServer>, &str, &Value) -> ToolBuilder<Arguments>;

/// One server, across all connections to it. The client and the tools share this, and dropping it
/// stops the server.
pub(crate) struct RemoteServer {
    pub name: String,
    pub(super) calls: CallCounter,
    /// The instructions of the latest connection. The registry gets them with each list of tools.
    pub(super) instructions: Mutex<String>,
    connector: Connector,
    /// How long the server may go without a call before it is stopped. `None` means for ever.
    idle_timeout: Option<Duration>,
    /// Whether the server was stopped for being idle, and no result has said so yet.
    was_stopped: AtomicBool,
    /// The current connection. Its lock is held while a connection is opened or closed.
    current: tokio::sync::Mutex<Option<Arc<Connection>>>,
    catalogue: Mutex<Catalogue>,
    /// The reference is weak because the registry's tools own this server.
    registry: Mutex<WeakRegistry>,
    declare: DeclareTool,
}

impl RemoteServer {
    pub fn new(
        name: String,
        connector: Connector,
        tools: &Registry,
        declare: DeclareTool,
        idle_timeout: Option<Duration>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            calls: CallCounter::default(),
            instructions: Mutex::default(),
            connector,
            idle_timeout,
            was_stopped: AtomicBool::new(false),
            current: None.into(),
            catalogue: Mutex::default(),
            registry: Mutex::new(tools.downgrade()),
            declare,
        })
    }

    /// Returns the current connection, or opens one if none works.
    pub(super) async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, McpError> {
        let Connector { shutdown, tasks, .. } = &self.connector;
        // This token makes `close` also wait for a server that is still being started.
        let _opening = tasks.token();
        match shutdown.run_until_cancelled(self.reuse_or_open()).await {
            Some(connection) => connection.map_err(|error| self.error(error)),
            None => Err(self.error(ServerError::new("has been closed"))),
        }
    }

    /// Lists and registers the server's tools, unless they are unchanged since the last time.
    pub(super) async fn refresh_tools(
        self: &Arc<Self>,
        connection: &Connection,
    ) -> Result<(), ServerError> {
        let mut listed_version = connection.listed_version.lock().await;
        let version = Some(connection.tools_version.get());
        if *listed_version == version {
            return Ok(());
        }

        let mut listings = self.fetch(List::Tools, connection, ALL).await?;
        if List::Resources.is_declared_by(connection) {
            ResourceTool::add_listings(&self.name, &mut listings);
        }

        *self.instructions.lock() = connection.instructions();
        // Compiling the schemas here would hold up the runtime's other tasks, including cancels.
        let server = self.clone();
        spawn_blocking(move || server.set_listings(listings)).await.map_err(|error| {
            ServerError::new(format!("lists tools that could not be set up: {error}"))
        })?;
        *listed_version = version;
        Ok(())
    }

    /// Returns at least the first `wanted` items of a list, or all if there are fewer.
    pub(super) async fn list(
        self: &Arc<Self>,
        list: List,
        wanted: usize,
    ) -> Result<Vec<Value>, McpError> {
        let _open_call = self.calls.enter();
        let connection = self.connection().await?;
        self.fetch(list, &connection, wanted).await.map_err(|error| self.error(error))
    }

    /// Returns a whole list, without any item that is malformed.
    pub(super) async fn list_as<T: DeserializeOwned>(
        self: &Arc<Self>,
        list: List,
    ) -> Result<Vec<T>, McpError> {
        let items = self.list(list, ALL).await?;
        Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
    }

    /// Returns how long the server has for a listing, or for a request that is not a tool's call.
    pub fn request_timeout(&self) -> Duration {
        self.connector.config.startup_timeout
    }

    /// Updates the registry, if it still exists, to hold the tools of these listings.
    pub fn set_listings(self: &Arc<Self>, listings: Vec<Value>) {
        let registry = self.registry.lock().upgrade();
        if let Some(registry) = registry {
            self.sync_registry(&registry, listings);
        }
    }

    /// Returns the registry of the server's tools. It is rebuilt if it has been dropped, which can
    /// happen while single tools from it keep the server alive.
    pub fn tools(self: &Arc<Self>) -> Registry {
        let mut registry = self.registry.lock();
        if let Some(tools) = registry.upgrade() {
            return tools;
        }

        let tools = Registry::new();
        let listings = std::mem::take(&mut *self.catalogue()).listings();
        self.sync_registry(&tools, listings);
        *registry = tools.downgrade();
        tools
    }

    /// Returns a note for the model, once, if the server has been stopped for being idle.
    pub fn take_restart_note(&self) -> Option<String> {
        self.was_stopped.swap(false, Ordering::Relaxed).then(|| {
            format!(
                "[The MCP server `{}` was idle and has been started again. What it kept only in memory is gone.]",
                self.name
            )
        })
    }

    /// Returns the warnings about the server's entry, followed by those about its tools.
    pub fn warnings(&self) -> Vec<String> {
        let phrases = &self.connector.config.restrictions.warnings;
        let mut warnings: Vec<_> = phrases.iter().map(|phrase| self.sentence(phrase)).collect();
        warnings.extend(self.catalogue().warnings.clone());
        warnings
    }

    /// Completes `error` with the server's name.
    pub fn error(&self, error: ServerError) -> McpError {
        McpError(self.sentence(error))
    }

    pub fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        self.catalogue.lock()
    }

    pub async fn close(&self) {
        self.connector.close().await;
    }

    fn sentence(&self, phrase: impl std::fmt::Display) -> String {
        format!("the MCP server `{}` {phrase}", self.name)
    }

    async fn fetch(
        &self,
        list: List,
        connection: &Connection,
        wanted: usize,
    ) -> Result<Vec<Value>, ServerError> {
        let (limit, noun) = (self.request_timeout(), list.noun());
        timeout(limit, list.fetch(connection, wanted))
            .await
            .map_err(|_| connection.error(&format!("did not list its {noun} within {limit:?}")))?
    }

    async fn reuse_or_open(self: &Arc<Self>) -> Result<Arc<Connection>, ServerError> {
        let mut current = self.current.lock().await;
        if let Some(connection) = &*current {
            if !connection.is_lost() {
                return Ok(connection.clone());
            }
            // Wait for the old processes, which may hold a port or a lock that the new ones need.
            connection.abandon().await;
        }
        *current = None;

        // A user's registry is held while their server runs, so that its list stays up to date even
        // while no agent has it.
        let held_registry = self.idle_timeout.map(|_| self.tools());
        // The handshake's future is large, and would otherwise be part of every call's.
        let connection = Arc::new(Box::pin(self.connector.open()).await?);
        self.refresh_tools(&connection).await?;

        self.spawn(watch_tool_changes(Arc::downgrade(self), &connection));
        if let Some(idle_timeout) = self.idle_timeout {
            let stopping = self.clone().stop_when_idle(connection.clone(), idle_timeout);
            self.spawn(async move {
                stopping.await;
                drop(held_registry);
            });
        }
        Ok(current.insert(connection).clone())
    }

    /// Closes `connection` once it is idle. Until then the server stays alive, even if no agent has
    /// its tools.
    async fn stop_when_idle(self: Arc<Self>, connection: Arc<Connection>, idle_timeout: Duration) {
        let idle = || connection.lost.run_until_cancelled(self.calls.idle_for(idle_timeout));
        while idle().await.is_some() {
            // A call is counted before it takes this lock, so none can get the closing connection.
            let mut current = self.current.lock().await;
            if self.calls.is_idle() && !connection.is_lost() {
                connection.close().await;
                *current = None;
                self.was_stopped.store(true, Ordering::Relaxed);
                return;
            }
        }
    }

    /// Spawns a task that ends when the server is closed.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.connector.tasks.spawn(self.connector.shutdown.clone().run_until_cancelled_owned(work));
    }

    /// Updates `registry` from `listings`. Every list passes through here, so none escapes the
    /// filter.
    fn sync_registry(self: &Arc<Self>, registry: &Registry, listings: Vec<Value>) {
        let filter = &self.connector.config.restrictions.filter;
        let declare = |alias: &str, listing: &Value| (self.declare)(self, alias, listing);
        registry.describe(&self.name, &self.instructions.lock());
        let mut catalogue = self.catalogue();
        catalogue.call_timeout = self.connector.config.tool_timeout;
        catalogue.update(&self.name, listings, filter, registry, declare);
    }
}

impl Drop for RemoteServer {
    fn drop(&mut self) {
        self.connector.shutdown.cancel();
    }
}

/// Refreshes the tools whenever they may have changed, until the connection ends.
fn watch_tool_changes(
    server: Weak<RemoteServer>,
    connection: &Arc<Connection>,
) -> impl Future<Output = ()> + use<> {
    let mut tools_version = connection.tools_version.watch();
    // The list may have changed while it was being fetched.
    tools_version.mark_changed();
    let lost = connection.lost.clone();
    let connection = Arc::downgrade(connection);
    async move {
        while let Some(Ok(())) = lost.run_until_cancelled(tools_version.changed()).await {
            if let Some((server, connection)) = server.upgrade().zip(connection.upgrade())
                && let Err(error) = server.refresh_tools(&connection).await
            {
                tracing::warn!("its tools stay as they were, since {}", server.error(error));
            }
            sleep(MIN_REFRESH_INTERVAL).await;
        }
    }
}
