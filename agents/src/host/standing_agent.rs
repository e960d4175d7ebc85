//! The declaration of a session that a service keeps.

use std::collections::HashSet;

use haltable::{BuildError, NewSchedule};

use super::session_name;

/// The ids of declared schedules start with this, which tells them from those that a user has added.
pub const DECLARED_PREFIX: &str = "declared:";

/// A named session that a service keeps for a user, with its cron schedules.
///
/// At each start, the service creates the session if it is missing, and brings its schedules in line
/// with this declaration. A schedule that is declared as before is kept, so that it still fires if
/// it was missed. One that is no longer declared ends.
///
/// ```
/// use haltable::{Agent, NewSchedule, Runtime, model::ScriptedModel, store::MemoryStore};
/// use haltable_agents::service::{Service, StandingAgent};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let clerk = Agent::builder(ScriptedModel::new([]));
/// let count = NewSchedule::cron("0 9 * * MON-FRI", "Count the stock.").zone("Europe/Oslo");
/// let service = Service::builder(Runtime::with_store(MemoryStore::default()))
///     .agent("clerk", "Keeps the stock.", move |_| Ok(clerk.clone()))
///     .standing_agent(StandingAgent::new("stock", "clerk", "ann").schedule("morning", count))
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct StandingAgent {
    pub(crate) name: String,
    pub(crate) agent: String,
    pub(crate) user: String,
    pub(crate) schedules: Vec<NewSchedule>,
}

impl StandingAgent {
    /// Declares the session `name` of `user`, which is run by the service's agent called `agent`.
    pub fn new(name: impl Into<String>, agent: impl Into<String>, user: impl Into<String>) -> Self {
        Self { name: name.into(), agent: agent.into(), user: user.into(), schedules: Vec::new() }
    }

    /// Adds a [cron](NewSchedule::cron) schedule, which gets the id `declared:NAME`.
    pub fn schedule(mut self, name: &str, schedule: NewSchedule) -> Self {
        self.schedules.push(schedule.id(format!("{DECLARED_PREFIX}{name}")));
        self
    }

    pub(crate) fn stored_name(&self) -> String {
        session_name::scoped(&self.user, &self.name)
    }

    /// Checks the name and the schedules.
    pub(crate) fn check(&self) -> Result<(), BuildError> {
        session_name::check(&self.name).map_err(|cause| self.error(&cause))?;

        let mut ids = HashSet::new();
        for schedule in &self.schedules {
            let id = schedule.id.as_deref().unwrap_or_default();
            let error = |cause: &str| self.error(&format!("in the schedule `{id:.80}`, {cause}"));
            // Any other schedule would be set again by each start after it has fired.
            if schedule.cron.is_none() {
                return Err(error("there is no cron line; use `NewSchedule::cron`"));
            }
            if schedule.text.trim().is_empty() {
                return Err(error("the text is empty; say what the agent is to do"));
            }
            schedule.check_timing().map_err(|cause| error(&cause))?;
            if !ids.insert(id) {
                return Err(error("the name is also another's; rename one"));
            }
        }
        Ok(())
    }

    pub(crate) fn error(&self, cause: &str) -> BuildError {
        BuildError::new(format!("the standing agent `{:.80}` cannot be kept: {cause}", self.name))
    }
}
