//! Agent files: a team of agents in TOML.

mod keys;
mod reader;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{exit::Failure, files, options::AgentOptions};

/// A file as it was read. A stored session keeps it.
#[derive(Serialize, Deserialize)]
pub struct Source {
    name: String,
    text: String,
    #[serde(default)]
    without_models: bool,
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
    pub below: Vec<Member>,
    /// Its file and line.
    pub place: Option<String>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        Ok(Self {
            name: path.display().to_string(),
            text: files::text(path)?,
            without_models: false,
        })
    }

    /// For a file that came with a session from elsewhere, whose URLs would be sent our key.
    pub fn without_models(self) -> Self {
        Self { without_models: true, ..self }
    }

    /// The first agent, or every fault, each with its file and line.
    pub fn parse(&self) -> Result<Member, Vec<String>> {
        let mut lead = reader::read(&self.name, &self.text)?;
        if self.without_models {
            lead.forget_models();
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

    fn tools_below(&self) -> Vec<String> {
        let with_theirs =
            |member: &Self| member.tools_below().into_iter().chain([member.tool_name()]);
        self.below.iter().flat_map(with_theirs).collect()
    }

    fn forget_models(&mut self) {
        self.options.model = Default::default();
        self.below.iter_mut().for_each(Self::forget_models);
    }
}
