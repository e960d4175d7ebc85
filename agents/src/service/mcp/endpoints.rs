//! Keeps an MCP endpoint, with its own agents, for each user who is active.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use haltable::{Agent, BuildError};
use haltable_tools::mcp::{EndpointLimits, McpEndpoint, McpServer};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::McpSettings;
use crate::host::{
    error::{ApiError, ErrorCode},
    session_host::{RegisteredAgent, SessionHost},
    user::Owner,
};

const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How long the last results get to reach their clients in a drain.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Endpoints {
    pub host: Arc<SessionHost>,
    settings: McpSettings,
    by_user: Mutex<HashMap<String, Arc<McpEndpoint>>>,
    /// Each POST holds a token of this until its response is sent.
    pub posts: TaskTracker,
    stop_streams: CancellationToken,
}

impl Endpoints {
    /// Creates the set, and starts the task that closes what is idle.
    pub fn start(host: Arc<SessionHost>, settings: McpSettings) -> Arc<Self> {
        let interval = (settings.idle_timeout / 4).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL);
        let draining = host.draining.clone();
        let (by_user, posts, stop_streams) = Default::default();
        let endpoints = Arc::new(Self { host, settings, by_user, posts, stop_streams });
        tokio::spawn(
            draining.run_until_cancelled_owned(sweep(Arc::downgrade(&endpoints), interval)),
        );
        endpoints
    }

    pub async fn of_user(self: &Arc<Self>, user: &str) -> Result<Arc<McpEndpoint>, ApiError> {
        if let Some(endpoint) = self.by_user.lock().get(user) {
            return Ok(endpoint.clone());
        }

        // Compiling schemas would delay other users.
        let (endpoints, name) = (self.clone(), user.to_owned());
        let built = tokio::task::spawn_blocking(move || endpoints.build(name)).await;
        let built = built.unwrap_or_else(|error| Err(BuildError::new(error.to_string())));
        let endpoint = built.map_err(|error| unavailable(user, &error))?;

        let mut by_user = self.by_user.lock();
        // A drain that has begun would not know of this endpoint.
        if self.host.draining.is_cancelled() {
            return Err(ApiError::draining());
        }
        Ok(by_user.entry(user.into()).or_insert(Arc::new(endpoint)).clone())
    }

    fn build(&self, user: String) -> Result<McpEndpoint, BuildError> {
        let owner = Owner { name: user, metadata: Value::Null };
        let mut agents: Vec<(String, String, Agent)> = Vec::new();
        for RegisteredAgent { name, description, factory } in &self.host.agents {
            let agent = self.host.for_owner(factory(&owner)?, owner.clone()).build()?;
            agents.push((name.clone(), description.clone(), agent));
        }

        let offers_tools = self.settings.offers_tools;
        let make_server = move || {
            agents.iter().fold(McpServer::new(), |server, (name, description, agent)| {
                if offers_tools {
                    server.tools(agent.toolbox())
                } else {
                    server.agent(name, description, agent.clone())
                }
            })
        };
        let limits = EndpointLimits {
            sessions: self.host.limits.sessions,
            calls: self.host.limits.runs,
            idle_timeout: self.settings.idle_timeout,
        };
        Ok(McpEndpoint::new(make_server, limits, self.stop_streams.child_token()))
    }

    pub async fn drain(&self, time: Duration) {
        self.host.draining.cancel();
        let endpoints: Vec<_> = self.by_user.lock().values().cloned().collect();
        join_all(endpoints.iter().map(|endpoint| endpoint.drain(time))).await;

        self.posts.close();
        let _ = timeout(FLUSH_TIMEOUT, self.posts.wait()).await;
        self.stop_streams.cancel();
        self.host.accounts.flush_token_usage().await;
    }
}

/// The cause goes only to the log, because it may name the operator's files.
pub(super) fn unavailable(user: &str, error: &dyn std::fmt::Display) -> ApiError {
    tracing::error!(user, %error, "a user's tools cannot be offered");
    ApiError::new(ErrorCode::Internal, "your tools cannot be offered; the log says why")
}

async fn sweep(endpoints: Weak<Endpoints>, interval: Duration) {
    loop {
        sleep(interval).await;
        let Some(endpoints) = endpoints.upgrade() else { return };
        // An endpoint that a request holds stays, even if that has not used it yet.
        endpoints
            .by_user
            .lock()
            .retain(|_, endpoint| Arc::strong_count(endpoint) > 1 || endpoint.sweep());
        endpoints.host.accounts.prune();
    }
}
