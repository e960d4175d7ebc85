//! Keeps track of how long a worker has had no agent for a session.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use haltable::{Runtime, SessionId, store::SessionInfo};
use parking_lot::Mutex;

/// How long a session is remembered after the worker has last seen it.
const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct AgentlessSessions(Mutex<HashMap<SessionId, Sighting>>);

struct Sighting {
    since: Instant,
    seen: Instant,
    /// When the session was last written, as this worker left it.
    updated: SystemTime,
}

impl AgentlessSessions {
    /// Notes that the worker has no agent for a session, and returns whether to give up on one.
    ///
    /// Another worker may have the agent, as during a deployment. So the time starts again whenever
    /// somebody else has written to the session.
    pub fn arrive(&self, info: &SessionInfo) -> bool {
        let now = Instant::now();
        let mut sessions = self.0.lock();
        sessions.retain(|_, sighting| now - sighting.seen < MEMORY);
        let earlier = sessions.get(&info.id).filter(|earlier| earlier.updated == info.updated);
        let since = earlier.map_or(now, |earlier| earlier.since);
        sessions.insert(info.id, Sighting { since, seen: now, updated: info.updated });
        now - since >= Runtime::MISSING_AGENT_GRACE
    }

    /// Notes how the worker leaves a session, so that its own writes do not restart the time.
    pub fn leave(&self, info: &SessionInfo) {
        if let Some(sighting) = self.0.lock().get_mut(&info.id) {
            sighting.updated = info.updated;
        }
    }
}
