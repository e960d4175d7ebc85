//! The public type for an agent file.

use std::{fmt, path::Path};

use super::reader::{self, Origin};
use crate::spec::{AgentSpec, error::ConfigError, files};

/// An agent and the agents below it, as a TOML file describes them.
///
/// Loading a file checks it and starts nothing. [`Team::start`](crate::team::Team::start) does the rest.
///
/// A file can allow calls, start a program as an MCP server or for a key, and name the server that
/// your API key is sent to. Trust it as you would a script.
///
/// ```
/// use haltable_agents::config::AgentFile;
///
/// let text = r#"
///     description = "Answers questions about a folder."
///     tools = ["disk"]
///     deny = ["disk:file_delete"]
/// "#;
/// let file = AgentFile::parse("reader.toml", text)?;
/// assert_eq!(file.description(), "Answers questions about a folder.");
/// # Ok::<(), haltable_agents::config::ConfigError>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct AgentFile {
    lead: AgentSpec,
}

impl AgentFile {
    /// Reads and checks a file of up to 1 MiB, in UTF-8 or in UTF-16 with a BOM.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(&path.display().to_string(), &files::read_text(path)?)
    }

    /// Checks the text of a file. Errors refer to the file by `name`, and the paths of skills start at
    /// the folder of that name.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        let mut lead = reader::read(name, text, Origin::User)?;
        lead.resolve_skills(&files::folder_of(name.as_ref()));
        Ok(Self { lead })
    }

    /// Like [`parse`](Self::parse), for the text that a session has stored.
    #[doc(hidden)]
    pub fn parse_stored(name: &str, text: &str) -> Result<Self, ConfigError> {
        Ok(Self { lead: reader::read(name, text, Origin::Store)? })
    }

    /// Returns the `description` of the first agent, which is empty if the file has none.
    pub fn description(&self) -> &str {
        &self.lead.description
    }

    #[doc(hidden)]
    pub fn into_spec(self) -> AgentSpec {
        self.lead
    }
}

impl fmt::Debug for AgentFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.lead.file.as_deref().unwrap_or_default();
        f.debug_struct("AgentFile").field("name", &name).finish_non_exhaustive()
    }
}
