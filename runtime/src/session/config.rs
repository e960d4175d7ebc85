//! The settings from which a session is created.

use std::{sync::Arc, time::Duration};

use super::runtime_link::RuntimeLink;
use crate::{
    agent::{Agent, DynAgentSource},
    context::CancelScope,
    protocol::SessionId,
    store::DynStore,
    sys::clock::Clock,
};

pub(crate) struct SessionConfig {
    pub id: SessionId,
    pub store: Arc<dyn DynStore>,
    pub cancel_scope: CancelScope,
    pub agent: Agent,
    /// The journal is known to be empty, so there is nothing to load.
    pub is_new: bool,
    /// Provides a new agent each time that the session is reloaded.
    pub source: Option<Arc<dyn DynAgentSource>>,
    /// How long the session stays in memory when it is idle. This is `None` if the journal does not
    /// outlast the session, which is then never unloaded.
    pub idle_timeout: Option<Duration>,
    pub clock: Clock,
    /// This is `None` if the session belongs to no runtime.
    pub runtime: Option<Arc<RuntimeLink>>,
    /// A guard that is dropped when the session ends, which removes it from its runtime.
    pub registration: Option<Box<dyn Send + Sync>>,
}
