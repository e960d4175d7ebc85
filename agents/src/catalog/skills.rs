//! Finds the skills that an agent's settings give it.

use std::path::Path;

use haltable_tools::skill::{ProblemKind, SkillProblem, Skills};

use crate::{
    catalog::{offered_tools, resolve_tool, rules::RuleText},
    spec::{AgentSpec, settings::ToolSettings},
};

/// The name of the tool that an agent has exactly if it has skills.
pub const SKILL_TOOL: &str = "skill_tool";

/// A problem of one of an agent's skills, as a line for the user.
#[derive(PartialEq)]
pub struct SkillWarning {
    /// What came of the problem.
    pub kind: ProblemKind,
    /// The file, the line, the cause and the remedy.
    pub text: String,
}

impl SkillWarning {
    /// A path that the agent's file names, and that leads to no skill, is blamed on that file's line.
    pub fn new(problem: &SkillProblem, agent: &AgentSpec) -> Self {
        let is_named = agent.settings.tools.per_tool.skills.contains(&problem.path);
        let text = if is_named && problem.line.is_none() && agent.key_lines.contains_key("skills") {
            agent.key_error("skills", problem).to_string()
        } else {
            problem.to_string()
        };
        Self { kind: problem.kind, text }
    }

    /// Whether `haltable check` fails for it.
    pub fn is_fault(&self) -> bool {
        matches!(self.kind, ProblemKind::Skipped | ProblemKind::Nonconforming)
    }
}

/// Returns the skills that the settings name, followed by those of the root and of `home`.
///
/// The latter are for an agent that lists the skill tool, and for a lead with any tool at all. A skill
/// that a rule in `deny` is for is left out, so that the model does not try it.
pub fn find_skills(
    settings: &ToolSettings,
    deny: &[String],
    is_lead: bool,
    home: Option<&Path>,
) -> Skills {
    let mut skills = Skills::new(settings.root());
    let rules = deny.iter().map(|rule| RuleText::parse(rule));
    let denied: Vec<Option<&str>> = rules
        .filter(|rule| matches!(resolve_tool(rule.name), Ok(SKILL_TOOL)))
        .map(|rule| rule.pattern)
        .collect();
    if denied.contains(&None) {
        return skills;
    }

    // Options come after the agent file in the list, and override it.
    skills = settings.per_tool.skills.iter().rev().fold(skills, Skills::with_folder);
    let tools = offered_tools(settings).unwrap_or_default();
    if tools.contains(&SKILL_TOOL) || (is_lead && !tools.is_empty()) {
        skills = match home {
            Some(home) => skills.with_project_and_home(home),
            None => skills.with_project(),
        };
    }
    skills.retain(|skill| !denied.iter().flatten().any(|it| matches_skill(it, skill.name())));
    skills
}

/// Whether a rule's pattern is a skill's name, or the start of it followed by `*`.
pub fn matches_skill(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim();
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
}
