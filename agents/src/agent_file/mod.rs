//! Agent files: a team of agents in TOML.

mod keys;
mod reader;

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{exit::Failure, files, options::AgentOptions, roster::Roster};

/// A file as it was read. A stored session keeps it.
#[derive(Serialize, Deserialize)]
pub struct Source {
    name: String,
    text: String,
    #[serde(default)]
    is_disarmed: bool,
}

/// What a file says of one agent.
#[derive(Default)]
pub struct Member {
    pub name: String,
    pub description: String,
    pub instructions: Option<String>,
    pub output_schema: Option<Value>,
    pub contain_halt: bool,
    pub is_handoff: bool,
    pub options: AgentOptions,
    /// Its MCP servers, each as an entry of `mcpServers`.
    pub servers: BTreeMap<String, Value>,
    pub below: Vec<Member>,
    /// Its file and line.
    pub place: Option<String>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        Ok(Self { name: path.display().to_string(), text: files::text(path)?, is_disarmed: false })
    }

    /// For a file that came with a session from elsewhere. Its servers and programs are left out.
    pub fn disarmed(self) -> Self {
        Self { is_disarmed: true, ..self }
    }

    /// The first agent, or every fault, each with its file and line.
    pub fn parse(&self) -> Result<Member, Vec<String>> {
        let mut lead = reader::read(&self.name, &self.text)?;
        if self.is_disarmed {
            lead.disarm();
        }
        Ok(lead)
    }

    /// The first agent, or the first fault.
    pub fn load(&self) -> Result<Member, Failure> {
        self.parse().map_err(|faults| {
            Failure::usage(match faults.len() {
                1 => faults.concat(),
                count => format!("{} (`haltable check` lists all {count} faults)", faults[0]),
            })
        })
    }
}

impl Member {
    /// The tool by which the agent above it gives it work.
    pub fn tool_name(&self) -> String {
        format!("{}{}", if self.is_handoff { "transfer_to_" } else { "" }, self.name)
    }

    /// The failure, with where this agent stands in its file.
    pub fn blame(&self, failure: Failure) -> Failure {
        self.place
            .iter()
            .fold(failure, |failure, place| Failure::usage(format!("{place}: {}", failure.message)))
    }

    /// Its servers and the agents below it, with theirs.
    fn roster(&self) -> Roster {
        let servers = self.servers.keys().map(|name| (name.clone(), None)).collect();
        let mut roster = Roster { tools: Vec::new(), servers };
        for (other, theirs) in self.below.iter().map(|other| (other, other.roster())) {
            roster.tools.extend(theirs.tools.into_iter().chain([other.tool_name()]));
            roster.servers.extend(theirs.servers);
        }
        roster
    }

    fn disarm(&mut self) {
        self.options.model = Default::default();
        self.options.tools.settings.database = None;
        self.servers.clear();
        self.below.iter_mut().for_each(Self::disarm);
    }
}
