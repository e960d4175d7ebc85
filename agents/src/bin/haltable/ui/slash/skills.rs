//! The skills, each of which is the command `/skill:NAME` in a chat.

use haltable_agents::__private::SKILL_TOOL;
use haltable_tools::skill::Skill;

use super::table::{Action, Definition, HELP_COLUMNS};
use crate::ui::format;

pub(super) fn define(skill: &Skill) -> Definition {
    Definition {
        usage: format!("/skill:{} [TEXT]", skill.name().replace(' ', "_")),
        help: format::excerpt(skill.description(), HELP_COLUMNS),
        action: Action::Skill(skill.name().into()),
    }
}

/// Returns the prompt that applies a skill to the user's text. The model loads the skill with a call,
/// so that rules and hooks hold as they do when it chooses one itself.
pub fn prompt(name: &str, text: &str) -> String {
    format!("Load the skill `{name}` with {SKILL_TOOL}, and follow it.\n\n{text}").trim_end().into()
}
