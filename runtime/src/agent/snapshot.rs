//! An agent as it is at one moment, which is what the machine decides with.
//!
//! Only an agent's registries can change. A snapshot is a copy of the team in which they are frozen.
//! It is made once for each change, and shared by all the agent's sessions.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::config::{Agent, AgentConfig};
use crate::tool::Registry;

/// An agent's latest snapshot. A clone starts empty, because it may be for another team.
#[derive(Default)]
pub(crate) struct SnapshotCache {
    /// The registries of the whole team, each once.
    registries: OnceLock<Vec<Registry>>,
    /// The snapshot, after the sum of the registries' versions. Any change raises that sum.
    latest: Mutex<Option<(u64, Agent)>>,
}

impl Clone for SnapshotCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Agent {
    /// Returns the agent with the tools that its team has now. A team with no registries is its own
    /// snapshot.
    pub(crate) fn snapshot(&self) -> Cow<'_, Self> {
        let cache = &self.config.snapshot;
        let registries = cache.registries.get_or_init(|| self.config.team_registries());
        if registries.is_empty() {
            return Cow::Borrowed(self);
        }

        // The versions are read first, so that a change during the copying makes the copy stale.
        let version: u64 = registries.iter().map(Registry::version).sum();
        let latest = cache.latest.lock().clone();
        if let Some((_, snapshot)) = latest.filter(|(known, _)| *known == version) {
            return Cow::Owned(snapshot);
        }

        let snapshot = self.frozen();
        // Dropping the old snapshot can drop tools, so that happens after the lock is released.
        let _old = cache.latest.lock().replace((version, snapshot.clone()));
        Cow::Owned(snapshot)
    }

    fn frozen(&self) -> Self {
        let mut config = AgentConfig::clone(&self.config);
        config.registries = config.registries.iter().map(Registry::frozen).collect();
        config.policy = config.policy.snapshot();
        for member in config.sub_agents.iter_mut().chain(&mut config.handoffs) {
            member.agent = member.agent.frozen();
        }
        Self { config: Arc::new(config) }
    }
}

impl AgentConfig {
    fn team_registries(&self) -> Vec<Registry> {
        let mut registries: Vec<Registry> = Vec::new();
        for registry in self.team().flat_map(|member| &member.registries) {
            if !registries.iter().any(|known| known.ptr_eq(registry)) {
                registries.push(registry.clone());
            }
        }
        registries
    }
}
