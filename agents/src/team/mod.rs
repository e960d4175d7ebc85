//! Turns an [agent file](AgentFile) into an agent, with its sub-agents, tools and MCP servers.
//!
//! ```
//! use haltable::model::{ScriptedModel, Turn};
//! use haltable_agents::{config::AgentFile, team::Team};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let team = Team::start(AgentFile::load("files/coder.toml")?)
//!     .await?
//!     .with_model(ScriptedModel::new([Turn::text("There is nothing to fix.")]));
//! for warning in team.warnings() {
//!     eprintln!("{warning}");
//! }
//!
//! let agent = team.builder()?.approve_by_command().build()?;
//! let outcome = agent.spawn().run("Fix the build.").await?;
//! assert_eq!(outcome.text, "There is nothing to fix.");
//!
//! team.close().await;
//! # Ok(()) }
//! ```

mod build;
mod command;
mod key_command;
mod model;
pub(crate) mod replay;
mod skills;

use std::{fmt, path::PathBuf};

use haltable::{AgentBuilder, model::DynModel};

use crate::{
    catalog::{factory::ToolFactory, mcp::McpServers},
    config::{AgentFile, ConfigError},
    spec::{AgentSpec, environment::model_from_environment},
};
use key_command::KeyCommands;
use replay::StandIns;
use skills::FoundSkills;

/// The agents of a file, with the processes that they share: their MCP servers and their browser.
///
/// Keep the team for as long as its agents run, and then [`close`](Self::close) it. The
/// [module](self) has an example.
#[non_exhaustive]
pub struct Team {
    /// The first agent, which holds the others.
    lead: AgentSpec,
    tools: ToolFactory,
    /// The MCP servers. In a service, these include the servers of its other teams.
    servers: McpServers,
    /// The model for every agent, in place of those that their settings name.
    model: Option<DynModel>,
    key_commands: KeyCommands,
    skills: FoundSkills,
    /// What a team for a replay has in place of its MCP servers and its skills.
    stand_ins: Option<StandIns>,
    purpose: Purpose,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    /// The team is built only to find errors in its file, so a tool may lack a setting that an
    /// option could still give it.
    Validate,
    /// The team's tools are never called, so they need no settings.
    Replay,
}

impl Team {
    /// Starts the file's MCP servers. One that fails costs only its own tools, and gets a
    /// [warning](Self::warnings).
    ///
    /// As in the `haltable` command, API keys come from the environment, and a file that names no
    /// model gets `HALTABLE_MODEL`.
    pub async fn start(file: AgentFile) -> Result<Self, ConfigError> {
        let mut lead = file.into_spec();
        if lead.settings.model.model.is_none() {
            lead.settings.model.model = model_from_environment();
        }

        let mut team = Self::from_spec(lead)?;
        team.connect().await?;
        Ok(team)
    }

    /// Gives every agent this model, in place of those that the file names. Of the file's settings
    /// for models, only `prices` then applies.
    #[must_use]
    pub fn with_model(mut self, model: impl Into<DynModel>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Sets the folder in which the library's tools work, and whose `.agents/skills` the lead has. The
    /// default is the current folder.
    #[must_use]
    pub fn with_root(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let outdated = self.skill_warnings(self.lead.settings.tools.root());
        self.warnings.retain(|warning| !outdated.contains(warning));
        self.warnings.extend(self.skill_warnings(&folder));
        self.lead.settings.tools.root = Some(folder);
        self
    }

    /// Returns a builder for the first agent, which already has its sub-agents, tools, rules and
    /// budgets. Add your own tools and rules to it, and a way of approving: without one, a call
    /// that needs approval is denied.
    ///
    /// It fails if an agent has no model, or a tool lacks a setting.
    pub fn builder(&self) -> Result<AgentBuilder, ConfigError> {
        self.build_agent(&self.lead, &self.lead.settings, None)
    }

    /// Returns a line for each MCP server, key, tool or allow rule that was left out at the start,
    /// with the reason, and for each faulty skill.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Stops the MCP servers and the browser, and waits until they have ended.
    pub async fn close(self) {
        tokio::join!(self.tools.close(), self.servers.close());
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("file", &self.lead.file).finish_non_exhaustive()
    }
}
