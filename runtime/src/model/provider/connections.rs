//! Gives each tokio runtime its own pool of HTTP connections.
//!
//! A connection is driven by a task on the runtime that opened it. If another runtime reused the
//! connection, its request would hang while the first runtime is idle, and break when that ends.

use std::future::pending;

use parking_lot::Mutex;
use reqwest::{Client, Url};
use tokio::runtime::{self, Handle};
use tokio_util::task::AbortOnDropHandle;

use super::transport::http_client;
use crate::error::BuildError;

/// The HTTP clients for one server.
pub(super) enum Connections {
    /// The user's client, which is used on every runtime.
    Given(Client),
    PerRuntime(RuntimeClients),
}

pub(super) struct RuntimeClients {
    base_url: Url,
    state: Mutex<State>,
}

struct State {
    /// The client that was built to check the settings. The first runtime takes it.
    unused: Option<Client>,
    in_use: Vec<RuntimeClient>,
}

struct RuntimeClient {
    runtime: runtime::Id,
    client: Client,
    /// A task that does nothing, and so finishes only when its runtime shuts down.
    sentinel: AbortOnDropHandle<()>,
}

impl Connections {
    pub fn new(base_url: &Url, given: Option<Client>) -> Result<Self, BuildError> {
        match given {
            Some(client) => Ok(Self::Given(client)),
            None => RuntimeClients::new(base_url).map(Self::PerRuntime),
        }
    }

    pub fn client(&self) -> Result<Client, BuildError> {
        match self {
            Self::Given(client) => Ok(client.clone()),
            Self::PerRuntime(clients) => clients.current(),
        }
    }
}

impl RuntimeClients {
    fn new(base_url: &Url) -> Result<Self, BuildError> {
        let state = State { unused: Some(http_client(base_url)?), in_use: Vec::new() };
        Ok(Self { base_url: base_url.clone(), state: Mutex::new(state) })
    }

    /// Returns the client of the current runtime, and drops those of runtimes that have ended.
    fn current(&self) -> Result<Client, BuildError> {
        let runtime = Handle::current().id();
        let mut state = self.state.lock();
        state.in_use.retain(|entry| !entry.sentinel.is_finished());
        if let Some(entry) = state.in_use.iter().find(|entry| entry.runtime == runtime) {
            return Ok(entry.client.clone());
        }

        let client = match state.unused.take() {
            Some(client) => client,
            None => http_client(&self.base_url)?,
        };
        let sentinel = AbortOnDropHandle::new(tokio::spawn(pending()));
        state.in_use.push(RuntimeClient { runtime, client: client.clone(), sentinel });
        Ok(client)
    }
}
