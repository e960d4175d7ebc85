//! Searches a folder for skills.

use std::{
    collections::{HashSet, VecDeque},
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{
    SHARED_FOLDER, Skill, Skills,
    problem::{Finding, ProblemKind, SkillProblem},
};

const MAIN_FILE: &str = "SKILL.md";
const MAX_SKILLS: usize = 1000;
/// How many levels below the searched folder a skill's folder can be.
const MAX_DEPTH: usize = 4;
/// How many folders one search looks into.
const MAX_FOLDERS: usize = 10_000;

/// Where a link to a skill's folder may lead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Links {
    /// A link in the root must stay in it, since the project may be a stranger's.
    WithinRoot,
    Anywhere,
}

/// One search, which adds what it finds to a set.
pub(super) struct Search<'a> {
    set: &'a mut Skills,
    links: Links,
    /// The folders that have been looked into, by their paths without links.
    visited: HashSet<PathBuf>,
    has_found_any: bool,
}

/// A folder that is yet to be looked into.
struct Pending {
    path: PathBuf,
    depth: usize,
    /// Whether the way to the folder leads through the root.
    is_from_root: bool,
}

impl<'a> Search<'a> {
    pub fn new(set: &'a mut Skills, links: Links) -> Self {
        Self { set, links, visited: HashSet::new(), has_found_any: false }
    }

    /// Searches the `.agents/skills` of a folder, which need not have one.
    pub fn add_shared(mut self, base: &Path) {
        let path = base.join(SHARED_FOLDER);
        if path.symlink_metadata().is_ok() {
            self.walk(Pending { path, depth: 0, is_from_root: true });
        }
    }

    /// Searches a path that the user has named, and that must therefore hold a skill.
    pub fn add_named(mut self, path: &Path) {
        let folder = match path.parent() {
            Some(parent) if path.file_name().is_some_and(is_main_file) => parent,
            _ => path,
        };
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };

        let problem_count = self.set.problems.len();
        self.walk(Pending { path: folder.into(), depth: 0, is_from_root: false });
        if !self.has_found_any && self.set.problems.len() == problem_count {
            self.skip(path, format!("There is no {MAIN_FILE} in this folder or below it."));
        }
    }

    /// Goes breadth first, so that of two skills with one name the one nearer the top is kept.
    fn walk(&mut self, top: Pending) {
        let mut pending = VecDeque::from([top]);
        while let Some(folder) = pending.pop_front() {
            if self.set.skills.len() >= MAX_SKILLS || self.visited.len() >= MAX_FOLDERS {
                let message = format!(
                    "So are those after it, because an agent can have {MAX_SKILLS} skills, and a search ends after {MAX_FOLDERS} folders."
                );
                return self.skip(&folder.path, message);
            }
            match self.visit(&folder) {
                Ok(inner) => pending.extend(inner),
                Err(error) => self.skip(&folder.path, format!("It cannot be read: {error}.")),
            }
        }
    }

    /// Adds the skill in a folder. If the folder is none, returns the folders in it.
    fn visit(&mut self, folder: &Pending) -> io::Result<Vec<Pending>> {
        let real = folder.path.canonicalize()?;
        if folder.depth > 0 && !real.is_dir() {
            return Ok(Vec::new());
        }
        let is_in_root = real.starts_with(&self.set.root);
        if self.links == Links::WithinRoot && folder.is_from_root && !is_in_root {
            return Err(io::Error::other(
                "it is a link that leads out of the root; copy the skill in, or name its own folder",
            ));
        }
        if !self.visited.insert(real.clone()) {
            return Ok(Vec::new());
        }

        let (main_file, names) = list(&real)?;
        if let Some(main_file) = main_file {
            self.add(&real, main_file.as_ref(), &folder.path);
            return Ok(Vec::new());
        }
        let depth = folder.depth + 1;
        let inner = names.into_iter().filter(|_| depth <= MAX_DEPTH).map(|name| Pending {
            path: folder.path.join(name),
            depth,
            is_from_root: is_in_root,
        });
        Ok(inner.collect())
    }

    fn add(&mut self, folder: &Path, main_file: &Path, found_at: &Path) {
        self.has_found_any = true;
        // A skill that is reached in two ways does not clash with itself.
        if self.set.iter().any(|skill| skill.folder() == folder) {
            return;
        }
        let Some(skill) = Skill::load(folder, main_file, found_at, &mut self.set.problems) else {
            return;
        };
        let Some(first) = self.set.get(skill.name()) else { return self.set.skills.push(skill) };

        let message = format!("The one in {} has the same name.", first.folder().display());
        let clash =
            Finding { kind: ProblemKind::Shadowed, line: skill.properties.name_line, message };
        self.set.problems.push(clash.in_file(&found_at.join(main_file)));
    }

    fn skip(&mut self, path: &Path, message: String) {
        self.set.problems.push(SkillProblem::skipped(path, message));
    }
}

/// Returns the name of a folder's `SKILL.md`, and the sorted names of what may be a folder of skills.
fn list(folder: &Path) -> io::Result<(Option<OsString>, Vec<OsString>)> {
    let mut main_files = Vec::new();
    let mut folders = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let kind = match entry.file_type() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            kind => kind?,
        };
        let is_passed_over = name.as_encoded_bytes().starts_with(b".") || name == "node_modules";
        if is_main_file(&name) {
            main_files.push(name);
        } else if (kind.is_dir() || kind.is_symlink()) && !is_passed_over {
            folders.push(name);
        }
    }
    folders.sort();
    // Capitals sort first, so `SKILL.md` is chosen over `skill.md`.
    Ok((main_files.into_iter().min(), folders))
}

fn is_main_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(MAIN_FILE)
}
