//! Offers a service's agents, or their tools, to MCP clients over streamable HTTP.

mod endpoints;
mod origin;
mod route;

use std::{fmt, sync::Arc, time::Duration};

use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{MethodFilter, on},
};
use haltable::{BuildError, DynTool, tool::Arguments};

use super::middleware;
use crate::host::session_host::SessionHost;
use endpoints::Endpoints;
use origin::AllowedCallers;

/// The settings of an [`McpService`], beyond those of its [builder](super::ServiceBuilder).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct McpSettings {
    /// Whether the agents' own tools are offered. By default, each agent is offered as one tool.
    pub offers_tools: bool,
    /// The web origins whose pages may send requests, such as `https://app.example.com`. By default
    /// there are none.
    pub origins: Vec<String>,
    /// The names by which clients may reach the server, apart from `localhost` and IP addresses.
    pub server_names: Vec<String>,
    /// How long an unused MCP session, or the state of a user's tools, is kept. The default is five
    /// minutes.
    pub idle_timeout: Duration,
}

/// An MCP server for many users. Clones refer to the same server.
///
/// ```
/// use haltable::{Agent, Runtime, model::ScriptedModel};
/// use haltable_agents::service::{McpSettings, Service, User};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let support = Agent::builder(ScriptedModel::new([]));
/// let mcp = Service::builder(Runtime::new())
///     .agent("support", "Answers customers.", move |_| Ok(support.clone()))
///     .token("3f8a1c9e7b2d4f60a5c8", User::new("ann"))
///     .build_mcp(McpSettings::default())?;
///
/// // Clients connect to /agents/mcp.
/// let app = axum::Router::new().nest("/agents", mcp.router());
/// mcp.drain(std::time::Duration::from_secs(7)).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct McpService {
    endpoints: Arc<Endpoints>,
    callers: Arc<AllowedCallers>,
}

impl Default for McpSettings {
    fn default() -> Self {
        Self {
            offers_tools: false,
            origins: Vec::new(),
            server_names: Vec::new(),
            idle_timeout: Duration::from_secs(300),
        }
    }
}

impl McpService {
    pub(super) fn start(host: Arc<SessionHost>, settings: McpSettings) -> Result<Self, BuildError> {
        // A name that no tool can have is reported now, and not at a user's first request.
        for agent in host.agents.iter().filter(|_| !settings.offers_tools) {
            DynTool::declare(&agent.name, async |_: Arguments| Ok(())).build()?;
        }
        let callers = Arc::new(AllowedCallers::new(&settings)?);
        Ok(Self { endpoints: Endpoints::start(host, settings), callers })
    }

    /// Returns the route `/mcp`, to serve directly or to nest in your own router.
    ///
    /// A request belongs to the [`User`](super::User) that your middleware has put into its
    /// extensions, or else to the user whose bearer token it carries. One with neither is refused.
    pub fn router(&self) -> Router {
        let methods = MethodFilter::GET.or(MethodFilter::POST).or(MethodFilter::DELETE);
        Router::new()
            .route("/mcp", on(methods, route::handle))
            .route_layer(from_fn_with_state(self.callers.clone(), origin::check))
            .route_layer(from_fn_with_state(self.endpoints.host.clone(), middleware::observe))
            .with_state(self.endpoints.clone())
    }

    /// Shuts the server down gracefully.
    ///
    /// New requests are refused, and calls get `time` to finish. The rest are cancelled. This returns
    /// when all work has ended, the tools are closed, and the streams are ending.
    pub async fn drain(&self, time: Duration) {
        self.endpoints.drain(time).await;
    }
}

impl fmt::Debug for McpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpService").finish_non_exhaustive()
    }
}
