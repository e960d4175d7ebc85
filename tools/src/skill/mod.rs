//! `skill_tool`: offers [Agent Skills](https://agentskills.io), which are folders of instructions
//! that the model loads when a task calls for them.

mod discovery;
mod folder;
mod front_matter;
mod listing;
mod problem;
mod reading;
mod tool;
mod validation;

use std::path::{Path, PathBuf};

use discovery::{Links, Search};
pub use folder::Skill;
pub use problem::{ProblemKind, SkillProblem};
pub use tool::SkillTool;

/// Where a project and a home folder keep their skills.
const SHARED_FOLDER: &str = ".agents/skills";

/// A set of skills, with the problems of those that are faulty.
///
/// Each method that adds skills reads their front matter at once, so it blocks. None of them fails:
/// a skill that cannot be used is left out, and becomes a [problem](Self::problems). Of two skills
/// with one name, the one that was added first is kept.
///
/// ```
/// use haltable::{Agent, model::ScriptedModel};
/// use haltable_tools::skill::{SkillTool, Skills};
///
/// let skills = Skills::new(".").with_project();
/// for problem in skills.problems() {
///     eprintln!("{problem}");
/// }
///
/// let mut agent = Agent::builder(ScriptedModel::new([]));
/// if !skills.is_empty() {
///     agent = agent.tool(SkillTool::new(skills));
/// }
/// assert!(agent.build().is_ok());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Skills {
    /// The root, without links.
    root: PathBuf,
    skills: Vec<Skill>,
    problems: Vec<SkillProblem>,
}

impl Skills {
    /// Creates an empty set for an agent whose tools work in `root`. The patterns of rules are
    /// relative to that folder, and no link in it is followed out of it.
    pub fn new(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        Self { root, skills: Vec::new(), problems: Vec::new() }
    }

    /// Adds the skill in this folder, or all skills below it. The path may also name a `SKILL.md`.
    pub fn with_folder(mut self, path: impl AsRef<Path>) -> Self {
        Search::new(&mut self, Links::WithinRoot).add_named(path.as_ref());
        self
    }

    /// Adds the skills under `.agents/skills` in the root, if there are any.
    pub fn with_project(mut self) -> Self {
        let root = self.root.clone();
        Search::new(&mut self, Links::WithinRoot).add_shared(&root);
        self
    }

    /// Adds the project's skills, and then those under `.agents/skills` in a user's home folder. A
    /// skill's folder there may be a link to any place, since installers make such links.
    pub fn with_project_and_home(mut self, home: impl AsRef<Path>) -> Self {
        let home = home.as_ref();
        if !home.canonicalize().is_ok_and(|home| home == self.root) {
            self = self.with_project();
        }
        Search::new(&mut self, Links::Anywhere).add_shared(home);
        self
    }

    /// Keeps only the skills for which `keep` returns `true`.
    pub fn retain(&mut self, keep: impl FnMut(&Skill) -> bool) {
        self.skills.retain(keep);
    }

    /// Returns the skills, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = &Skill> {
        self.skills.iter()
    }

    /// Returns the skill with this name.
    pub fn get(&self, name: &str) -> Option<&Skill> {
        self.iter().find(|skill| skill.name() == name)
    }

    /// Whether the set has no skill.
    pub fn is_empty(&self) -> bool {
        self.skills.is_empty()
    }

    /// Returns what is wrong with the skills, including those that were left out.
    pub fn problems(&self) -> Vec<SkillProblem> {
        self.problems.iter().cloned().chain(listing::overflow(self)).collect()
    }
}
