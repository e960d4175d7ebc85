//! The client tools of sessions whose client declares them anew with each request.
//!
//! The tools are stored with the session. A session that is in memory has them in a registry, so a
//! change needs no reload, which would end its background calls and its tools' state.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use haltable::{AgentBuilder, BuildError, Runtime, SessionId, tool::Registry};

use super::{
    client_tool::{self, ClientTool, OversizedSchema},
    session_meta::SessionMeta,
};

/// The registries of the agents that this process has built and not dropped.
#[derive(Default)]
pub struct VaryingTools {
    by_session: parking_lot::Mutex<HashMap<SessionId, Weak<SessionTools>>>,
}

struct SessionTools {
    registry: Registry,
    /// What the registry was made from. The lock is held during a refresh.
    declared: tokio::sync::Mutex<Vec<ClientTool>>,
}

impl VaryingTools {
    /// Gives an agent its session's registry, and blocks while that is being made.
    ///
    /// The registry comes after the agent's own, so it cannot take the name of any of their tools.
    pub fn attach(
        &self,
        builder: AgentBuilder,
        session: SessionId,
        declared: Vec<ClientTool>,
    ) -> Result<AgentBuilder, BuildError> {
        let tools = match self.find(session) {
            Some(tools) => tools,
            None => {
                let registry = Registry::new();
                fill(&registry, declared.clone())?;
                self.insert(session, SessionTools { registry, declared: declared.into() })
            }
        };
        Ok(builder.tools_from(&tools.registry).value(tools))
    }

    /// Brings a session's registry in line with the store, if it has one in this process.
    pub async fn refresh(&self, runtime: &Runtime, session: SessionId) {
        let Some(tools) = self.find(session) else { return };
        if let Err(error) = tools.refresh(runtime, session).await {
            tracing::warn!(%session, %error, "a session keeps its client's earlier tools");
        }
    }

    /// Forgets the sessions whose agents have been dropped.
    pub fn prune(&self) {
        self.by_session.lock().retain(|_, tools| tools.strong_count() > 0);
    }

    fn find(&self, session: SessionId) -> Option<Arc<SessionTools>> {
        self.by_session.lock().get(&session)?.upgrade()
    }

    /// Adds a session's tools, unless another thread has been quicker.
    fn insert(&self, session: SessionId, tools: SessionTools) -> Arc<SessionTools> {
        let mut by_session = self.by_session.lock();
        let slot = by_session.entry(session).or_default();
        let tools = slot.upgrade().unwrap_or_else(|| Arc::new(tools));
        *slot = Arc::downgrade(&tools);
        tools
    }
}

impl SessionTools {
    async fn refresh(
        &self,
        runtime: &Runtime,
        session: SessionId,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let mut declared = self.declared.lock().await;
        let info = runtime.find(&session.to_string()).await?;
        let Some(meta) = info.as_ref().and_then(SessionMeta::read) else { return Ok(()) };
        if meta.tools != *declared {
            let (registry, tools) = (self.registry.clone(), meta.tools.clone());
            tokio::task::spawn_blocking(move || fill(&registry, tools)).await??;
            *declared = meta.tools;
        }
        Ok(())
    }
}

/// Leaves a registry with exactly these tools. One that stays is never missing meanwhile.
fn fill(registry: &Registry, declared: Vec<ClientTool>) -> Result<(), BuildError> {
    let tools = client_tool::build_all(declared, OversizedSchema::DisableTool)?;
    for old in registry.list() {
        if tools.iter().all(|tool| tool.name() != old.name()) {
            registry.remove(old.name());
        }
    }
    for tool in tools {
        registry.replace(tool);
    }
    Ok(())
}
