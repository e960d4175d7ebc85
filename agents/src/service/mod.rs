//! The HTTP service, as an axum router.
//!
//! ```no_run
//! use haltable::{Agent, Runtime, model::OpenAi, store::SqliteStore};
//! use haltable_agents::service::{Service, User};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let support = Agent::builder(OpenAi::from_env("gpt-4o")?).approve_by_command();
//! let service = Service::builder(Runtime::with_store(SqliteStore::open("sessions.db")?))
//!     .agent("support", "Answers customers.", move |_| Ok(support.clone()))
//!     .token(&std::env::var("TOKEN")?, User::new("ann"))
//!     .build()?;
//!
//! let app = axum::Router::new().nest("/agents", service.router());
//! axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
//! # Ok(()) }
//! ```

// Each module imports only from the groups above its own.
mod console;
mod middleware;
#[cfg(any(feature = "ag-ui", feature = "all-tools"))]
mod origin;
mod pagination;
mod response;
mod state;

mod extract;

mod admission;
mod openapi;

#[cfg(feature = "ag-ui")]
mod ag_ui;

#[cfg(feature = "all-tools")]
mod mcp;
mod routes;

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use haltable::{AgentBuilder, BuildError, Runtime};
#[cfg(feature = "all-tools")]
use haltable_tools::mcp::McpClient;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "cluster")]
use crate::cluster::ClusterFrontend;
#[cfg(feature = "cluster")]
pub use crate::cluster::{Cluster, ClusterError, Worker};
use crate::host::{
    account::Accounts,
    backend::Backend,
    local_backend::LocalBackend,
    maintenance,
    metrics::Metrics,
    reconcile,
    session_host::{RegisteredAgent, SessionHost},
    user::BearerTokens,
    varying_tools::VaryingTools,
};
pub use crate::host::{
    limits::Limits,
    standing_agent::StandingAgent,
    user::{Owner, User},
};
#[cfg(feature = "all-tools")]
pub use mcp::{McpService, McpSettings};
#[cfg(feature = "ag-ui")]
use origin::AllowedOrigins;
use state::AppState;

/// Hosts agents for many users. Clones refer to the same service.
#[derive(Clone)]
pub struct Service {
    state: AppState,
    #[cfg(feature = "ag-ui")]
    origins: Arc<AllowedOrigins>,
}

/// Configures a [`Service`].
#[must_use]
pub struct ServiceBuilder {
    runtime: Runtime,
    #[cfg(feature = "cluster")]
    cluster: Option<Cluster>,
    agents: Vec<RegisteredAgent>,
    standing_agents: Vec<StandingAgent>,
    #[cfg(feature = "all-tools")]
    mcp_servers: std::collections::BTreeMap<String, McpClient>,
    #[cfg(feature = "ag-ui")]
    origins: Vec<String>,
    bearer_tokens: BearerTokens,
    limits: Limits,
    expiry: Option<Duration>,
    /// The first mistake in the settings, which is reported when the service is built.
    first_error: Option<BuildError>,
}

impl Service {
    /// Starts to configure a service on one machine. The runtime needs a store. The service
    /// [wakes its sessions](Runtime::wake_sessions) there, so the runtime must not do that already.
    pub fn builder(runtime: Runtime) -> ServiceBuilder {
        ServiceBuilder {
            runtime,
            #[cfg(feature = "cluster")]
            cluster: None,
            agents: Vec::new(),
            standing_agents: Vec::new(),
            #[cfg(feature = "all-tools")]
            mcp_servers: Default::default(),
            #[cfg(feature = "ag-ui")]
            origins: Vec::new(),
            bearer_tokens: BearerTokens::default(),
            limits: Limits::default(),
            expiry: None,
            first_error: None,
        }
    }

    /// Starts to configure a member of a cluster. [`build`](ServiceBuilder::build) then makes a
    /// frontend, and [`build_worker`](ServiceBuilder::build_worker) makes a worker.
    ///
    /// All members need the same agents and limits.
    #[cfg(feature = "cluster")]
    pub fn in_cluster(cluster: Cluster) -> ServiceBuilder {
        let builder = Self::builder(cluster.new_runtime());
        ServiceBuilder { cluster: Some(cluster), ..builder }
    }

    /// Returns the API's routes and the console, to serve directly or to nest in your own router.
    ///
    /// A request belongs to the [`User`] that your middleware has put into its extensions, or else
    /// to the user whose bearer token it carries. A request with neither is refused.
    pub fn router(&self) -> axum::Router {
        routes::router(
            self.state.clone(),
            #[cfg(feature = "ag-ui")]
            self.origins.clone(),
        )
    }

    /// Shuts the service down gracefully.
    ///
    /// `/readyz` starts to fail, and new runs are refused. Calls get `time` to finish, and whatever
    /// is left is resumed by the next service on this store. Event streams end. A frontend runs no
    /// calls, so it gives that time to the commands that it is forwarding.
    pub async fn drain(&self, time: Duration) {
        let AppState { host, backend } = &self.state;
        host.draining.cancel();
        backend.drain(time).await;
        host.accounts.flush_token_usage().await;
    }
}

impl ServiceBuilder {
    /// Registers an agent that users can choose. The first one is the default.
    ///
    /// `make` is called whenever a session is loaded into memory, so it should only clone a builder
    /// that you have prepared. With [`approve_by_command`](AgentBuilder::approve_by_command), users
    /// approve the agent's calls.
    pub fn agent(
        mut self,
        name: impl Into<String>,
        description: impl Into<String>,
        make: impl Fn(&Owner) -> Result<AgentBuilder, BuildError> + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let description = description.into();
        if self.agents.iter().any(|agent| agent.name == name) {
            let error = BuildError::new(format!("two agents are called `{name}`; rename one"));
            self.first_error.get_or_insert(error);
        }
        self.agents.push(RegisteredAgent { name, description, factory: Box::new(make) });
        self
    }

    /// Declares a named session that the service keeps, with its schedules.
    pub fn standing_agent(mut self, agent: StandingAgent) -> Self {
        self.standing_agents.push(agent);
        self
    }

    /// Lets each user [sign in](McpClient::login_for) to an MCP server, at `/v1/mcp-servers/NAME`.
    #[cfg(feature = "all-tools")]
    pub fn mcp_server(mut self, client: &McpClient) -> Self {
        let name = client.name();
        if self.mcp_servers.insert(name.into(), client.clone()).is_some() {
            let error = BuildError::new(format!("two MCP servers are called `{name}`; rename one"));
            self.first_error.get_or_insert(error);
        }
        self
    }

    /// Accepts this bearer token for `user`. It is [masked](haltable::add_secret) in all sessions.
    pub fn token(mut self, token: &str, user: User) -> Self {
        haltable::add_secret(token);
        if let Err(error) = self.bearer_tokens.insert(token, user) {
            self.first_error.get_or_insert(error);
        }
        self
    }

    /// Lets web pages of this origin, such as `https://app.example.com`, use the AG-UI route. By
    /// default no other origin than the service's own can.
    #[cfg(feature = "ag-ui")]
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Sets the limits that apply to each user.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Deletes each session that has not been written to for this long, unless it is running, has
    /// a wake-up or is a standing agent. By default none expires.
    pub fn expire_after(self, time: Duration) -> Self {
        Self { expiry: Some(time), ..self }
    }

    /// Checks the settings, and starts the background tasks that wake and expire sessions.
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a tokio runtime.
    pub fn build(self) -> Result<Service, BuildError> {
        let expiry = self.expiry;
        #[cfg(feature = "ag-ui")]
        let origins = Arc::new(AllowedOrigins::new(&self.origins)?);
        let start = |host: Arc<SessionHost>, backend: Arc<dyn Backend>| {
            reconcile::spawn(&host, &backend);
            maintenance::spawn_sweep(&host, &backend, expiry);
            Service {
                state: AppState { host, backend },
                #[cfg(feature = "ag-ui")]
                origins,
            }
        };

        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.clone() {
            let host = self.into_host()?;
            let frontend =
                ClusterFrontend::new(cluster, host.runtime.clone(), host.draining.clone());
            return Ok(start(host, Arc::new(frontend)));
        }

        let host = self.into_host()?;
        let backend = LocalBackend::new(host.clone());
        let service = start(host.clone(), Arc::new(backend));
        if let Err(error) = host.wake_sessions() {
            host.draining.cancel();
            host.runtime.resume_wakeups();
            return Err(BuildError::new(format!("the service cannot use this runtime: {error}")));
        }
        Ok(service)
    }

    /// Checks the settings, and makes a worker. The builder must come from [`Service::in_cluster`].
    #[cfg(feature = "cluster")]
    pub fn build_worker(self) -> Result<Worker, BuildError> {
        let Some(cluster) = self.cluster.clone() else {
            let message = "a worker needs a cluster; start with `Service::in_cluster`";
            return Err(BuildError::new(message));
        };
        let host = self.into_host()?;
        let router = routes::worker_router(host.clone());
        Ok(Worker::new(host, cluster, router))
    }

    /// Checks the settings, and makes an MCP server in place of the service. It keeps no sessions,
    /// so the runtime needs a store only for [`Limits::tokens_a_day`].
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a tokio runtime.
    #[cfg(feature = "all-tools")]
    pub fn build_mcp(self, settings: McpSettings) -> Result<McpService, BuildError> {
        McpService::start(self.into_host()?, settings)
    }

    fn into_host(self) -> Result<Arc<SessionHost>, BuildError> {
        if let Some(error) = self.first_error {
            return Err(error);
        }
        if self.agents.is_empty() {
            return Err(BuildError::new("a service needs an agent"));
        }
        self.check_standing_agents()?;

        Ok(Arc::new(SessionHost {
            runtime: self.runtime.clone(),
            agents: self.agents,
            standing_agents: self.standing_agents,
            #[cfg(feature = "all-tools")]
            mcp_servers: self.mcp_servers,
            bearer_tokens: self.bearer_tokens,
            limits: self.limits,
            accounts: Accounts::new(self.runtime),
            varying_tools: VaryingTools::default(),
            metrics: Arc::new(Metrics::new()),
            draining: CancellationToken::new(),
        }))
    }

    fn check_standing_agents(&self) -> Result<(), BuildError> {
        let mut names = HashSet::new();
        for standing in &self.standing_agents {
            standing.check()?;
            if !self.agents.iter().any(|agent| agent.name == standing.agent) {
                let cause = format!("there is no agent `{:.80}`; register it", standing.agent);
                return Err(standing.error(&cause));
            }
            if !names.insert(standing.stored_name()) {
                return Err(standing.error("its user has another of this name; rename one"));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.state.host.runtime).finish()
    }
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
