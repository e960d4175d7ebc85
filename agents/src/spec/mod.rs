//! The description of an agent as plain data, from an agent file, the command line or both.

pub mod connection_string;
pub mod deserialize;
pub mod environment;
pub mod error;
pub mod files;
mod merge;
pub mod parse;
pub mod settings;
pub mod tighten;

use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    path::{Path, PathBuf},
};

use haltable::NewSchedule;
use serde_json::Value;

use error::ConfigError;
use settings::{ModelSettings, Settings};

/// One agent, with the agents below it.
#[derive(Clone, Default)]
pub struct AgentSpec {
    /// The name of the agent's table in its file. The lead, which is the first agent, has none.
    pub name: String,
    /// What the parent is told that this agent is for.
    pub description: String,
    /// The system prompt.
    pub instructions: Option<String>,
    /// Whether the agent is told the date if `tell_date` is not set. Its children do not inherit this.
    pub is_told_date_by_default: bool,
    /// The JSON Schema that the answer must fit.
    pub output_schema: Option<Value>,
    /// Whether a halt of this agent is only an error for its parent.
    pub contain_halt: bool,
    /// Whether the parent hands the conversation over to this agent, rather than giving it tasks.
    pub is_handoff: bool,
    /// The agent's own settings, without those that it inherits.
    pub settings: Settings,
    /// The agent's MCP servers by name, each in the form of an entry of `mcpServers`.
    pub mcp_servers: BTreeMap<String, Value>,
    /// The sub-agents and handoffs.
    pub children: Vec<AgentSpec>,
    /// The named sessions of this agent that a service keeps. Only the lead has any.
    pub standing: Vec<StandingSpec>,
    /// The other files that decide what the agent is told or may do.
    pub protected: Vec<PathBuf>,
    /// The home folder whose skills the team may have. Only the lead of the user's own team has one.
    pub home: Option<PathBuf>,
    /// The names of servers and agents that the rules may use, although the team does not have them.
    pub(crate) absent_names: Vec<String>,
    /// The name of the file that describes the agent, if one does.
    pub(crate) file: Option<String>,
    /// The line of that file on which the description starts.
    pub(crate) line: usize,
    /// The line of each key that the description has.
    pub(crate) key_lines: BTreeMap<String, usize>,
}

/// A `[standing.NAME]` table of an agent file.
#[derive(Clone)]
pub struct StandingSpec {
    /// The session's name.
    pub name: String,
    /// The session's owner. A service with only one user needs none.
    pub user: Option<String>,
    /// The cron schedules, by name.
    pub schedules: Vec<(String, NewSchedule)>,
    /// The line on which the table starts.
    pub line: usize,
}

impl AgentSpec {
    /// Returns the name of the tool through which the parent reaches this agent.
    pub(crate) fn tool_name(&self) -> String {
        if self.is_handoff { format!("transfer_to_{}", self.name) } else { self.name.clone() }
    }

    /// Creates an error about this agent, which points to its line if it comes from a file.
    pub fn error(&self, message: impl Display) -> ConfigError {
        self.error_on_line(self.line, message)
    }

    /// Creates an error that points to the line of one of this agent's keys.
    pub(crate) fn key_error(&self, key: &str, message: impl Display) -> ConfigError {
        self.error_on_line(self.key_lines.get(key).copied().unwrap_or(self.line), message)
    }

    /// Creates an error that points to a line of this agent's file.
    pub fn error_on_line(&self, line: usize, message: impl Display) -> ConfigError {
        match &self.file {
            Some(file) => ConfigError::at(file, line, message),
            None => ConfigError::new(message),
        }
    }

    /// Returns this agent and all its descendants, depth first.
    pub fn all_agents(&self) -> Vec<&Self> {
        let mut agents = vec![self];
        for child in &self.children {
            agents.extend(child.all_agents());
        }
        agents
    }

    /// Returns the names by which rules know the MCP servers and the agents of this team.
    pub(crate) fn team_names(&self) -> Vec<String> {
        let agents = self.all_agents();
        let servers = agents.iter().flat_map(|agent| agent.mcp_servers.keys().cloned());
        servers.chain(agents[1..].iter().map(|agent| agent.tool_name())).collect()
    }

    /// Resolves the paths of the team's skills, which start at `folder`, or at home with a `~`.
    pub fn resolve_skills(&mut self, folder: &Path) {
        for path in &mut self.settings.tools.per_tool.skills {
            *path = match (path.strip_prefix("~"), env::home_dir()) {
                (Ok(inner), Some(home)) => home.join(inner),
                _ => folder.join(&*path).components().collect(),
            };
        }
        for child in &mut self.children {
            child.resolve_skills(folder);
        }
    }

    /// Removes the models, databases, readable folders, skills and MCP servers of an agent from an
    /// untrusted source. They could be sent the user's keys, show the user's files, or start a program.
    pub fn sanitize(&mut self) {
        self.settings.model = ModelSettings::default();
        self.settings.tools.per_tool.database = None;
        self.settings.tools.per_tool.read.clear();
        self.settings.tools.per_tool.skills.clear();
        self.mcp_servers.clear();
        for child in &mut self.children {
            child.sanitize();
        }
    }
}
