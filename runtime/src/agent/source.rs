//! The source from which a stored session gets its agent.

use futures::future::BoxFuture;

use super::config::Agent;
use crate::{
    error::{BuildError, Error},
    store::SessionInfo,
    sys::panic::catch_panic,
};

/// Provides a stored session's agent each time that the session is loaded.
///
/// An [`Agent`] is a source, and so is an `async` closure that builds an agent from the session's
/// metadata, for instance with one tenant's instructions, tools, rules and values.
///
/// ```
/// use haltable::{Agent, AgentSource, model::DynModel, store::SessionInfo};
///
/// fn for_tenant(model: DynModel) -> impl AgentSource {
///     move |session: SessionInfo| {
///         let agent = Agent::builder(model.clone());
///         async move { agent.instructions(format!("You work for {}.", session.metadata["tenant"])).build() }
///     }
/// }
/// ```
pub trait AgentSource: Send + Sync + 'static {
    /// Returns the agent for this session. An error refuses the command that needed the load.
    fn agent(&self, session: SessionInfo)
    -> impl Future<Output = Result<Agent, BuildError>> + Send;

    /// Whether [`Runtime::wake_sessions`](crate::Runtime::wake_sessions) is to wake this session.
    /// By default it wakes all. Implement this if another program keeps sessions in the same store.
    fn serves(&self, session: &SessionInfo) -> bool {
        let _ = session;
        true
    }
}

impl AgentSource for Agent {
    async fn agent(&self, _: SessionInfo) -> Result<Agent, BuildError> {
        Ok(self.clone())
    }
}

impl<F, Fut> AgentSource for F
where
    F: Fn(SessionInfo) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Agent, BuildError>> + Send,
{
    fn agent(
        &self,
        session: SessionInfo,
    ) -> impl Future<Output = Result<Agent, BuildError>> + Send {
        self(session)
    }
}

/// The dyn-compatible form of [`AgentSource`]. It also turns a panic into an error.
pub(crate) trait DynAgentSource: Send + Sync {
    fn agent(&self, session: SessionInfo) -> BoxFuture<'_, Result<Agent, Error>>;

    fn serves(&self, session: &SessionInfo) -> bool;
}

impl<S: AgentSource> DynAgentSource for S {
    fn agent(&self, session: SessionInfo) -> BoxFuture<'_, Result<Agent, Error>> {
        Box::pin(async {
            let error = match catch_panic(async { AgentSource::agent(self, session).await }).await {
                Ok(Ok(agent)) => return Ok(agent),
                Ok(Err(error)) => error.to_string(),
                Err(panic) => panic,
            };
            Err(Error::Refused(format!("the session has no agent: {error}")))
        })
    }

    fn serves(&self, session: &SessionInfo) -> bool {
        AgentSource::serves(self, session)
    }
}
