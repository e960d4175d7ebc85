//! What the routes share: the runtime, the agents and the users' accounts.

use std::sync::Arc;

use haltable::{
    Agent, AgentBuilder, BuildError, DynTool, Error, Event, EventKind, Runtime, Session, SessionId,
    store::{Archive, SessionInfo},
};
use tokio_util::sync::CancellationToken;

use super::{
    limits::{Account, Accounts, Limits},
    metrics::{Metrics, word},
    record::Record,
    user::{Owner, Tokens},
};

type Make = dyn Fn(&Owner) -> Result<AgentBuilder, BuildError> + Send + Sync;

pub(super) struct Offered {
    pub name: String,
    pub description: String,
    pub make: Box<Make>,
}

pub(super) struct Host {
    pub runtime: Runtime,
    pub agents: Vec<Offered>,
    pub tokens: Tokens,
    pub limits: Limits,
    pub accounts: Accounts,
    pub metrics: Arc<Metrics>,
    pub draining: CancellationToken,
}

impl Host {
    pub fn new(runtime: Runtime, agents: Vec<Offered>, tokens: Tokens, limits: Limits) -> Self {
        let (accounts, draining) = Default::default();
        Self { runtime, agents, tokens, limits, accounts, metrics: Metrics::new().into(), draining }
    }

    pub fn account(&self, user: &str) -> Arc<Account> {
        self.accounts.of(user, &self.limits, &self.runtime)
    }

    pub async fn open(self: &Arc<Self>, info: &SessionInfo) -> Result<Session, Error> {
        let (host, account) = (self.clone(), self.account(owner_of(info)));
        if let Some(tokens) = &account.tokens {
            tokens.load().await?;
        }
        let agent = move |info| {
            // The account is not forgotten, with what was loaded, while the session can come back.
            let _held = &account;
            std::future::ready(host.agent(&info))
        };
        self.runtime.open(agent, info.id).await
    }

    /// The agent of a session, with its client's tools, and metered to its owner.
    pub fn agent(&self, info: &SessionInfo) -> Result<Agent, BuildError> {
        let record = Record::of(info).ok_or_else(|| BuildError::new("it is another program's"))?;
        let offered = self.agents.iter().find(|offered| offered.name == record.agent);
        let offered = offered.ok_or_else(|| {
            let name = &record.agent;
            BuildError::new(format!("there is no agent `{name:.80}`; /v1/agents lists them"))
        })?;
        let owner = Owner { name: owner_of(info).into(), metadata: record.metadata };
        let agent = record.tools.into_iter().fold((offered.make)(&owner)?, |agent, declared| {
            let tool = DynTool::client(declared.name).description(declared.description);
            agent.tool(
                declared
                    .parameters
                    .into_iter()
                    .fold(tool, |tool, schema| tool.schema(schema.into())),
            )
        });
        let agent =
            self.account(&owner.name).tokens.iter().cloned().fold(agent, AgentBuilder::quota);
        agent.on_event(self.observer(info.id, &owner.name)).value(owner).build()
    }

    /// A store has one queue for all users' reads, so those of each user take turns to join it.
    pub async fn archive(&self, reader: &str, info: &SessionInfo) -> Result<Archive, Error> {
        let account = self.account(reader);
        let _turn = account.reading.lock().await;
        self.runtime.archive(info.id).await
    }

    pub async fn delete(&self, info: &SessionInfo) -> Result<(), Error> {
        // Its calls may take their time to stop, which must not hold up the owner's other requests.
        self.runtime.close(info.id).await;
        let account = self.account(owner_of(info));
        let mut sessions = account.sessions.lock().await;
        *sessions = None;
        self.runtime.delete(info.id).await
    }

    fn observer(&self, session: SessionId, user: &str) -> impl Fn(&Event) + use<> {
        let (metrics, user) = (self.metrics.clone(), user.to_owned());
        move |event| {
            metrics.event(event);
            match &event.kind {
                EventKind::RunFinished(outcome) if event.parent.is_none() => {
                    let (status, tokens) = (word(outcome.status), outcome.usage.total_tokens());
                    let run = event.run.map(tracing::field::display);
                    tracing::info!(%session, user, run, status, tokens, "a run ended");
                }
                EventKind::ApprovalAnswered { call, by, approved, .. } => {
                    tracing::info!(%session, user, %call, by = &**by, approved, "an approval was answered");
                }
                _ => {}
            }
        }
    }
}

fn owner_of(info: &SessionInfo) -> &str {
    info.user.as_deref().unwrap_or_default()
}
