//! The stored list of the sessions that a service declares as standing agents.

use std::collections::BTreeSet;

use haltable::store::SessionInfo;
use serde::Deserialize;

/// The name of an empty session whose metadata lists the sessions that may have declared schedules.
/// Without it, each start would have to read the whole store to find those that are no longer declared.
pub const ROSTER_NAME: &str = "haltable:standing-agents";

/// Returns the stored names of the sessions that the roster lists.
pub fn declared_names(roster: &SessionInfo) -> BTreeSet<String> {
    BTreeSet::deserialize(&roster.metadata["standing_agents"]).unwrap_or_default()
}
