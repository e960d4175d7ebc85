//! Builds a team's lead for one user, and again whenever a sign-in changes that user's tools.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use haltable::{AgentBuilder, BuildError, tool::Registry};
use haltable_agents::{config::Login, team::Team};
use parking_lot::Mutex;

/// Applies the service's options to a builder.
pub type Finish = Arc<dyn Fn(AgentBuilder) -> AgentBuilder + Send + Sync>;

pub struct UserAgent {
    /// The reference is weak so that the team can be closed while the service still exists.
    team: Weak<Team>,
    user: String,
    folder: PathBuf,
    finish: Finish,
    latest: Mutex<Option<Built>>,
}

struct Built {
    builder: AgentBuilder,
    /// The names of the user's own tools, for which the builder's rules were resolved.
    names: Vec<String>,
    /// These are held so that their schemas need not be compiled again.
    _own_tools: BTreeMap<String, Registry>,
}

impl UserAgent {
    pub fn new(team: &Arc<Team>, login: &Login, finish: Finish) -> Self {
        let (user, folder) = (login.user.name.clone(), login.folder.clone());
        Self { team: Arc::downgrade(team), user, folder, finish, latest: Mutex::default() }
    }

    pub fn builder(&self) -> Result<AgentBuilder, BuildError> {
        let mut latest = self.latest.lock();
        let Some(team) = self.team.upgrade() else {
            return Err(BuildError::new("the service has stopped"));
        };

        let own_tools = team.own_tools(&self.user, &self.folder);
        let tools = own_tools.values().flat_map(Registry::list);
        let names: Vec<String> = tools.map(|tool| tool.name().into()).collect();
        let builder = match latest.as_ref().filter(|built| built.names == names) {
            Some(built) => built.builder.clone(),
            None => {
                let builder = team.builder_for(&self.user, &self.folder, &own_tools);
                (self.finish)(builder.map_err(|error| BuildError::new(error.to_string()))?)
            }
        };
        *latest = Some(Built { builder: builder.clone(), names, _own_tools: own_tools });
        Ok(builder)
    }
}
