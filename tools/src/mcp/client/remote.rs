//! A server over all of its lives: it is reached again when it is lost, and its tools are followed.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use haltable::tool::{Arguments, Registry, ToolBuilder, WeakRegistry};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    catalogue::Catalogue, config::McpConfig, connection::Connection, handshake::Opener, listing,
};
use crate::mcp::McpError;

/// The least time between two listings that only the server has asked for.
const LISTING_PAUSE: Duration = Duration::from_millis(250);

/// Starts a tool of a server, from its alias and the server's own name for it.
type Declare = fn(&Arc<Remote>, &str, &str) -> ToolBuilder<Arguments>;

/// The client's handles and the tools own this. It ends the server when it is dropped.
pub(super) struct Remote {
    pub name: String,
    opener: Opener,
    current: tokio::sync::Mutex<Option<Arc<Connection>>>,
    catalogue: Mutex<Catalogue>,
    registry: WeakRegistry,
    declare: Declare,
}

impl Remote {
    pub fn new(name: String, config: McpConfig, tools: &Registry, declare: Declare) -> Arc<Self> {
        Arc::new(Self {
            name,
            opener: Opener { config, stop: CancellationToken::new(), tasks: TaskTracker::new() },
            current: None.into(),
            catalogue: Mutex::default(),
            registry: tools.downgrade(),
            declare,
        })
    }

    /// The connection, which is opened if there is none that works.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, McpError> {
        let Opener { stop, tasks, .. } = &self.opener;
        // So that `close` also waits for a server that is only just being started.
        let _opening = tasks.token();
        match stop.run_until_cancelled(self.keep_or_open()).await {
            Some(connection) => connection.map_err(|fault| self.error(&fault)),
            None => Err(self.error("has been closed")),
        }
    }

    /// Lists the tools, unless they have not changed since they last were.
    pub async fn catch_up(self: &Arc<Self>, connection: &Connection) -> Result<(), String> {
        let mut listed = connection.listed.lock().await;
        let changes = Some(*connection.changes.borrow());
        if *listed == changes {
            return Ok(());
        }
        let limit = self.opener.config.startup_timeout;
        let listings = timeout(limit, listing::list(connection))
            .await
            .map_err(|_| connection.quote(&format!("did not list its tools within {limit:?}")))??;
        if let Some(registry) = self.registry.upgrade() {
            let declare = |alias: &str, name: &str| (self.declare)(self, alias, name);
            self.catalogue().update(&self.name, listings, &registry, declare);
        }
        *listed = changes;
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        self.catalogue().warnings.clone()
    }

    pub fn error(&self, fault: &str) -> McpError {
        McpError(format!("the MCP server `{}` {fault}", self.name))
    }

    pub async fn close(&self) {
        let Opener { stop, tasks, .. } = &self.opener;
        stop.cancel();
        tasks.close();
        tasks.wait().await;
    }

    async fn keep_or_open(self: &Arc<Self>) -> Result<Arc<Connection>, String> {
        let mut current = self.current.lock().await;
        match &*current {
            Some(connection) if !connection.is_lost() => return Ok(connection.clone()),
            // Its processes may hold a port or a lock that the next ones need.
            Some(lost) => drop(lost.retire().await),
            None => {}
        }
        *current = None;
        let connection = Arc::new(self.opener.open().await?);
        self.catch_up(&connection).await?;
        let following = follow(Arc::downgrade(self), &connection);
        self.opener.tasks.spawn(self.opener.stop.clone().run_until_cancelled_owned(following));
        Ok(current.insert(connection).clone())
    }

    fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        self.catalogue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.opener.stop.cancel();
    }
}

/// Lists the tools whenever the server says that they have changed, until the connection ends.
fn follow(remote: Weak<Remote>, connection: &Arc<Connection>) -> impl Future<Output = ()> + use<> {
    let (mut changes, connection) = (connection.changes.clone(), Arc::downgrade(connection));
    async move {
        while changes.changed().await.is_ok() {
            if let Some((remote, connection)) = remote.upgrade().zip(connection.upgrade())
                && let Err(fault) = remote.catch_up(&connection).await
            {
                tracing::warn!("its tools stay as they were, since {}", remote.error(&fault));
            }
            sleep(LISTING_PAUSE).await;
        }
    }
}
