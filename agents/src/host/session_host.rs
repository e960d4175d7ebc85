//! Builds each session's agent, and opens, reads and deletes sessions on their users' behalf.

use std::{
    panic::resume_unwind,
    sync::{Arc, Weak},
    time::Duration,
};

use haltable::{
    Agent, AgentBuilder, AgentSource, BuildError, Error, Event, EventKind, Runtime, Session,
    SessionId,
    store::{Failure, SessionInfo, Snapshot},
};
use tokio_util::sync::CancellationToken;

use super::{
    account::{Account, Accounts},
    backend::Backend,
    client_tool::{self, OversizedSchema},
    error::ApiError,
    limits::Limits,
    metrics::Metrics,
    session_meta::SessionMeta,
    standing_agent::StandingAgent,
    user::{BearerTokens, Owner},
    varying_tools::VaryingTools,
};

type AgentFactory = dyn Fn(&Owner) -> Result<AgentBuilder, BuildError> + Send + Sync;

/// A cluster's worker holds a session that has no agent for up to 5 s, and these outlast that.
const MAX_DELETE_ATTEMPTS: u32 = 32;
const DELETE_RETRY_DELAY: Duration = Duration::from_millis(250);

/// An agent that users can choose for a new session.
pub struct RegisteredAgent {
    pub name: String,
    pub description: String,
    pub factory: Box<AgentFactory>,
}

/// The state that all of a process's requests and sessions share.
pub(crate) struct SessionHost {
    pub runtime: Runtime,
    /// The first agent is the default.
    pub agents: Vec<RegisteredAgent>,
    pub standing_agents: Vec<StandingAgent>,
    /// The MCP servers that users can sign in to, by name.
    #[cfg(feature = "all-tools")]
    pub mcp_servers: std::collections::BTreeMap<String, haltable_tools::mcp::McpClient>,
    pub bearer_tokens: BearerTokens,
    pub limits: Limits,
    pub accounts: Accounts,
    pub varying_tools: VaryingTools,
    pub metrics: Arc<Metrics>,
    /// This token is cancelled when the process starts to shut down.
    pub draining: CancellationToken,
}

impl SessionHost {
    pub fn account(&self, user: &str) -> Arc<Account> {
        self.accounts.get_or_create(user, &self.limits)
    }

    /// Runs a session in this process. A worker passes a separate `runtime` for each session.
    pub async fn open(
        self: &Arc<Self>,
        runtime: &Runtime,
        info: &SessionInfo,
    ) -> Result<Session, Error> {
        runtime.open(HostedAgents(Arc::downgrade(self)), info.id).await
    }

    /// Resumes the interrupted runs in this process, and from now on opens sessions when they are due.
    pub fn wake_sessions(self: &Arc<Self>) -> Result<(), Error> {
        self.runtime.wake_sessions(HostedAgents(Arc::downgrade(self)))
    }

    /// Whether the session is one of the standing agents.
    pub fn is_standing(&self, info: &SessionInfo) -> bool {
        self.standing_agents.iter().any(|agent| info.name == Some(agent.stored_name()))
    }

    /// Builds a session's agent, with its client's tools and its owner's token quota.
    ///
    /// The work runs on a blocking thread, because compiling schemas would delay other users.
    pub async fn build_agent(
        self: &Arc<Self>,
        info: &SessionInfo,
        oversized: OversizedSchema,
    ) -> Result<Agent, BuildError> {
        let host = self.clone();
        let info = info.clone();
        let span = tracing::Span::current();
        let build = move || span.in_scope(|| host.build_agent_blocking(&info, oversized));

        match tokio::task::spawn_blocking(build).await {
            Ok(agent) => agent,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => Err(BuildError::new("the service is shutting down")),
        }
    }

    fn build_agent_blocking(
        &self,
        info: &SessionInfo,
        oversized: OversizedSchema,
    ) -> Result<Agent, BuildError> {
        let meta =
            SessionMeta::read(info).ok_or_else(|| BuildError::new("it is another program's"))?;
        let registered = self.find_agent(&meta.agent)?;
        let owner = Owner { name: owner_name(info).into(), metadata: meta.metadata };
        let mut builder = (registered.factory)(&owner)?;

        if meta.tools_vary {
            builder = self.varying_tools.attach(builder, info.id, meta.tools)?;
        } else {
            for tool in client_tool::build_all(meta.tools, oversized)? {
                builder = builder.tool(tool);
            }
        }
        let builder = builder.on_event(self.event_observer(info.id, &owner.name));
        self.for_owner(builder, owner).build()
    }

    /// Gives an agent its owner, and that user's token quota.
    pub fn for_owner(&self, mut builder: AgentBuilder, owner: Owner) -> AgentBuilder {
        let account = self.account(&owner.name);
        if let Some(quota) = &account.token_quota {
            builder = builder.quota(quota.clone());
        }
        // The agent holds the account, which keeps it and its token count from being pruned.
        builder.value(account).value(owner)
    }

    pub fn find_agent(&self, name: &str) -> Result<&RegisteredAgent, BuildError> {
        self.agents.iter().find(|agent| agent.name == name).ok_or_else(|| {
            BuildError::new(format!("there is no agent `{name:.80}`; /v1/agents lists them"))
        })
    }

    /// Reads a session's whole journal for the user `reader`, under that user's read lock.
    pub async fn snapshot(&self, reader: &str, info: &SessionInfo) -> Result<Snapshot, Error> {
        let account = self.account(reader);
        let _guard = account.read_lock.lock().await;
        self.runtime.snapshot(info.id).await
    }

    /// Stops a session's work, and then deletes the session.
    pub async fn delete(&self, backend: &dyn Backend, info: &SessionInfo) -> Result<(), ApiError> {
        let account = self.account(owner_name(info));
        let mut attempts = 0;
        loop {
            attempts += 1;
            // Calls can be slow to stop, so this comes before the lock that the owner's requests need.
            backend.close(info.id).await?;

            let mut session_count = account.session_count.lock().await;
            *session_count = None;
            match self.runtime.delete(info.id).await {
                // A worker may have taken the session again, because it has become due.
                Err(Error::Store(haltable::store::StoreError::Busy))
                    if backend.is_shared() && attempts < MAX_DELETE_ATTEMPTS => {}
                result => break result?,
            }
            drop(session_count);
            tokio::time::sleep(DELETE_RETRY_DELAY).await;
        }
        backend.on_deleted(info.id).await;
        Ok(())
    }

    /// Returns a callback that counts a session's events, and logs those of interest to an operator.
    fn event_observer(&self, session: SessionId, user: &str) -> impl Fn(&Event) + use<> {
        let metrics = self.metrics.clone();
        let user = user.to_owned();
        move |event| {
            metrics.record_event(event);
            match &event.kind {
                EventKind::RunStarted { resumed: true, .. } if event.parent.is_none() => {
                    let run = event.run.map(tracing::field::display);
                    tracing::info!(%session, user, run, "a run was resumed");
                }
                EventKind::RunFinished(outcome) if event.parent.is_none() => {
                    let run = event.run.map(tracing::field::display);
                    let status = outcome.status.to_string();
                    let tokens = outcome.usage.total_tokens();
                    let reason = Failure::of(outcome).map(|failure| failure.reason);
                    tracing::info!(%session, user, run, status, tokens, reason, "a run ended");
                }
                EventKind::ApprovalAnswered { call, by, approved, .. } => {
                    let by: &str = by;
                    tracing::info!(%session, user, %call, by, approved, "an approval was answered");
                }
                _ => {}
            }
        }
    }
}

/// Gives a runtime the agents of the host's sessions. The reference is weak because the host holds
/// the runtime.
struct HostedAgents(Weak<SessionHost>);

impl AgentSource for HostedAgents {
    async fn agent(&self, session: SessionInfo) -> Result<Agent, BuildError> {
        let host = self.0.upgrade().ok_or_else(|| BuildError::new("the service has stopped"))?;
        host.build_agent(&session, OversizedSchema::DisableTool).await
    }

    fn serves(&self, session: &SessionInfo) -> bool {
        self.0.strong_count() > 0 && SessionMeta::read(session).is_some()
    }
}

fn owner_name(info: &SessionInfo) -> &str {
    info.user.as_deref().unwrap_or_default()
}
