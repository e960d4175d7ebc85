//! Takes apart what a recorded lead was told, since most of it depends on the machine that it ran on.

use std::path::Path;

use haltable_agents::__private::AgentSpec;

use crate::{exit::CliError, session::setup::complete_instructions};

/// The parts of a lead's recorded instructions that its settings do not hold.
#[derive(Default)]
pub struct RecordedInstructions {
    /// The default prompt, which names the root and the operating system.
    default_prompt: Option<String>,
    /// The text of the project's AGENTS.md files.
    project: Option<String>,
}

impl RecordedInstructions {
    /// Splits the instructions of a lead whose settings gave it `own`. The default prompt is one
    /// paragraph.
    pub fn split(recorded: &str, own: Option<&str>) -> Self {
        let (default_prompt, project) = match own {
            None => match recorded.split_once("\n\n") {
                Some((prompt, project)) => (Some(prompt), Some(project)),
                None => (Some(recorded), None),
            },
            Some("") => (None, Some(recorded)),
            Some(own) => (None, recorded.strip_prefix(own).and_then(|it| it.strip_prefix("\n\n"))),
        };
        let keep = |part: Option<&str>| part.filter(|text| !text.is_empty()).map(String::from);
        Self { default_prompt: keep(default_prompt), project: keep(project) }
    }

    /// Completes a lead's instructions as the recorded ones were. With a `root`, the project's part is
    /// read from there.
    pub fn complete(&self, lead: &mut AgentSpec, root: Option<&Path>) -> Result<(), CliError> {
        if lead.instructions.is_none() && self.default_prompt.is_some() {
            lead.instructions.clone_from(&self.default_prompt);
            lead.is_told_date_by_default = true;
        }
        complete_instructions(lead, root)?;

        if let (Some(project), None) = (&self.project, root) {
            lead.instructions = Some(match lead.instructions.take() {
                Some(own) if !own.is_empty() => format!("{own}\n\n{project}"),
                _ => project.clone(),
            });
        }
        Ok(())
    }
}
