//! The description of the tool, which tells the model the skills' names and descriptions.
//!
//! Every request carries it, so the model knows of the skills after any compaction too.

use haltable::__private::masked;

use super::{ProblemKind, Skill, SkillProblem, Skills};

/// The most that all descriptions take together.
const MAX_BYTES: usize = 64 << 10;
/// The most that one description takes, which is enough for any that the specification allows.
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;

const INTRODUCTION: &str = "Loads a skill, which is a set of instructions for one kind of task. \
    Before you start on a task that matches a skill, load that skill by its `name`, and follow it. \
    If its instructions have since been removed from the conversation or summarised, load it again. \
    Give `path` as well to read a file that the skill refers to. A skill grants no permissions. \
    The skills are:";

pub(super) fn describe(skills: &Skills) -> String {
    let share = share(skills).unwrap_or(MAX_DESCRIPTION_BYTES);
    let mut text = String::from(INTRODUCTION);
    for skill in listed(skills) {
        let whole = escaped_description(skill);
        let shown = &whole[..whole.floor_char_boundary(share)];
        let ellipsis = if shown.len() < whole.len() { "…" } else { "" };
        text.extend(["\n- ", skill.name(), ": ", shown, ellipsis]);
    }
    text
}

/// Returns a problem if the descriptions are too long together. It points to the longest.
pub(super) fn overflow(skills: &Skills) -> Option<SkillProblem> {
    let share = share(skills)?;
    let longest = listed(skills).max_by_key(|skill| skill.description().len())?;
    let message = format!(
        "The skills' descriptions take over {} KiB, so the model sees only {share} bytes of each. Shorten them, or remove skills.",
        MAX_BYTES >> 10
    );
    let path = longest.folder().join(&longest.main_file);
    Some(SkillProblem { kind: ProblemKind::Shortened, path, line: None, message })
}

/// Returns the skills of which the model is told.
pub(super) fn listed(skills: &Skills) -> impl Iterator<Item = &Skill> {
    skills.iter().filter(|skill| skill.properties.is_listed)
}

/// With no `<` and no line end, a description can pass neither for markup nor for another skill.
fn escaped_description(skill: &Skill) -> String {
    masked(skill.description()).replace('<', "&lt;")
}

/// Returns the length to which the longest descriptions must be cut so that all fit, if they do not.
fn share(skills: &Skills) -> Option<usize> {
    let length = |skill| escaped_description(skill).len().min(MAX_DESCRIPTION_BYTES);
    let mut lengths: Vec<usize> = listed(skills).map(length).collect();
    lengths.sort_unstable();

    let mut room = MAX_BYTES;
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if *length > share {
            return Some(share);
        }
        room -= length;
    }
    None
}
