//! Gives each agent of a team its skills.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use haltable::AgentBuilder;
use haltable_tools::skill::{ProblemKind, Skills};
use parking_lot::Mutex;

use super::{Team, replay::StandIns};
use crate::{
    catalog::{
        offered_tools,
        skills::{SKILL_TOOL, SkillWarning, find_skills},
    },
    spec::{AgentSpec, error::ConfigError, settings::Settings},
};

/// The skills of each agent in each root. They are looked for once, so that an agent's tools, its
/// rules and its warnings agree.
pub(super) type FoundSkills = Mutex<HashMap<SkillSettings, Skills>>;

/// All that decides which skills an agent has.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SkillSettings {
    root: PathBuf,
    named: Vec<PathBuf>,
    tools: Option<Vec<String>>,
    deny: Vec<String>,
    is_lead: bool,
}

impl Team {
    /// Returns an agent's skills. `settings` includes what the agent inherits.
    pub(super) fn skills_of(&self, spec: &AgentSpec, settings: &Settings) -> Skills {
        if self.stand_ins.as_ref().is_some_and(|stand_ins| !stand_ins.recorded.finds_skills) {
            return Skills::new(settings.tools.root());
        }
        let is_lead = self.is_lead(spec);
        let deny = [&self.lead.settings.approval.deny[..], &settings.approval.deny].concat();
        let key = SkillSettings {
            root: settings.tools.root().into(),
            named: settings.tools.per_tool.skills.clone(),
            tools: settings.tools.tools.clone(),
            deny: deny.clone(),
            is_lead,
        };
        let find = || find_skills(&settings.tools, &deny, is_lead, self.lead.home.as_deref());
        self.skills.lock().entry(key).or_insert_with(find).clone()
    }

    /// Returns the library's tools that an agent has. The skill tool is one exactly if it has skills.
    pub(super) fn library_tools(
        &self,
        spec: &AgentSpec,
        settings: &Settings,
    ) -> Result<Vec<&'static str>, ConfigError> {
        let mut names = offered_tools(&settings.tools)?;
        names.retain(|name| *name != SKILL_TOOL);
        let has_skills = !self.skills_of(spec, settings).is_empty()
            || self.stand_ins.as_ref().is_some_and(StandIns::has_skill_tool);
        names.extend(has_skills.then_some(SKILL_TOOL));
        Ok(names)
    }

    fn collect_problems(&self, spec: &AgentSpec, settings: &Settings, all: &mut Vec<SkillWarning>) {
        for problem in self.skills_of(spec, settings).problems() {
            let warning = SkillWarning::new(&problem, spec);
            if !all.contains(&warning) {
                all.push(warning);
            }
        }
        for child in &spec.children {
            self.collect_problems(child, &child.settings.under(settings), all);
        }
    }
}

#[doc(hidden)]
impl Team {
    /// Returns the lead's skills.
    pub fn skills(&self) -> Skills {
        self.skills_of(&self.lead, &self.lead.settings)
    }

    /// Returns the library's tools that the lead has.
    pub fn lead_tools(&self) -> Result<Vec<&'static str>, ConfigError> {
        self.library_tools(&self.lead, &self.lead.settings)
    }

    /// Returns the problems of the skills that the agents have when they work in `root`.
    pub fn skill_problems(&self, root: &Path) -> Vec<SkillWarning> {
        let mut settings = self.lead.settings.clone();
        settings.tools.root = Some(root.into());
        let mut all = Vec::new();
        self.collect_problems(&self.lead, &settings, &mut all);
        all
    }

    /// Returns those of the problems that a run reports. Other programs' keys are too common for that.
    pub fn skill_warnings(&self, root: &Path) -> Vec<String> {
        let problems = self.skill_problems(root).into_iter();
        problems.filter(|it| it.kind != ProblemKind::UnknownKey).map(|it| it.text).collect()
    }
}

/// Protects the skills in the root that are outside `.agents`, which the runtime protects by its name.
pub(super) fn with_protected_skills(
    agent: AgentBuilder,
    skills: &Skills,
    settings: &Settings,
) -> AgentBuilder {
    let Ok(root) = settings.tools.root().canonicalize() else { return agent };
    let is_exposed = |path: &Path| {
        path.strip_prefix(&root).is_ok_and(|inner| inner.iter().all(|part| part != ".agents"))
    };

    // A command that has a protected folder's name as a word needs approval each time, and skills
    // have names such as `test`. So a folder of skills is protected in place of each one in it.
    let shared = root.join(".agents/skills");
    let sources = settings.tools.per_tool.skills.iter().chain([&shared]);
    let mut paths: Vec<PathBuf> = sources.filter_map(|path| path.canonicalize().ok()).collect();
    paths.retain(|path| is_exposed(path) && *path != root);
    for folder in skills.iter().map(|skill| skill.folder()) {
        if folder == root {
            paths.push(folder.join("SKILL.md"));
        } else if is_exposed(folder) && !paths.iter().any(|path| folder.starts_with(path)) {
            paths.push(folder.into());
        }
    }
    paths.into_iter().fold(agent, AgentBuilder::protect)
}
