//! The files that a remembered approval never covers, because they decide what the agent may do.

use std::path::{Path, PathBuf};

use super::{
    command::{PlainCommands, words_of_code},
    footprint::Subject,
    path_arguments::normalise,
};

/// The names that are protected in any folder. Git runs what its hooks and its settings name.
pub const PROTECTED_NAMES: [&str; 4] = [".agents", ".git", ".mcp.json", "AGENTS.md"];
/// The protected paths in a root that are often links to other files of the project.
const OFTEN_LINKED: [&str; 6] =
    [".agents", ".agents/skills", ".git/config", ".git/hooks", ".mcp.json", "AGENTS.md"];

/// The absolute paths that the host has protected, beside those that [`PROTECTED_NAMES`] protects.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProtectedPaths(Vec<PathBuf>);

impl FromIterator<PathBuf> for ProtectedPaths {
    fn from_iter<I: IntoIterator<Item = PathBuf>>(paths: I) -> Self {
        Self(paths.into_iter().collect())
    }
}

impl ProtectedPaths {
    pub fn into_paths(self) -> Vec<PathBuf> {
        self.0
    }

    /// Adds the places that the paths, and those of a tool's `root`, lead to. This blocks.
    pub(super) fn follow_links(&mut self, root: &Path) {
        let in_root = OFTEN_LINKED.iter().filter_map(|path| root.join(path).canonicalize().ok());
        let mut found: Vec<PathBuf> = in_root.collect();
        for path in &self.0 {
            found.extend(path.canonicalize());
            // The path itself may be a link, or may not exist yet.
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            found.extend(folder.zip(path.file_name()).map(|(folder, name)| folder.join(name)));
        }
        self.0.append(&mut found);
    }

    /// Whether a change to `path`, which is relative to `root`, can change a protected file.
    pub(super) fn cover(&self, root: Option<&Path>, path: &Path) -> bool {
        let overlaps = |path: PathBuf| {
            self.0.iter().any(|known| path.starts_with(known) || known.starts_with(&path))
        };
        has_protected_name(path) || root.is_some_and(|root| overlaps(root.join(path)))
    }

    /// Whether a call may touch a protected file. Without a footprint, only its text can tell.
    pub fn are_touched_by(&self, subject: &Subject<'_>) -> bool {
        if let Some(footprint) = subject.footprint {
            return footprint.is_protected || footprint.is_incomplete;
        }

        let may_hold_one = |path: &Path| {
            let mut folders = self.0.iter().flat_map(|known| known.ancestors());
            path.file_name().is_some() && folders.any(|folder| folder.ends_with(path))
        };
        let words = words_of_code(&subject.call.arguments);
        subject.paths().iter().any(|path| self.may_name(path) || may_hold_one(path))
            || words.iter().any(|word| self.may_name(&normalise(Path::new(word))))
            || PlainCommands::of(&subject.call.arguments).is_some_and(|commands| {
                commands.globs().any(|glob| glob.split('/').any(|part| self.may_expand_from(part)))
            })
    }

    /// Whether a shell may turn one part of a glob into a protected name. A bare `*` says no more
    /// than the name of its folder does, so it does not count.
    fn may_expand_from(&self, part: &str) -> bool {
        let is_wildcard = |character: char| "*?[]".contains(character);
        let Some((start, _)) = part.split_once(is_wildcard) else { return false };
        let Some((_, end)) = part.rsplit_once(is_wildcard) else { return false };
        if part.trim_matches('*').is_empty() {
            return false;
        }

        // No wildcard matches the dot at the start of a name.
        let fits = |name: &str| {
            name.starts_with(start)
                && name.ends_with(end)
                && name.starts_with('.') == start.starts_with('.')
        };
        let mut own_names = self.0.iter().filter_map(|known| known.file_name()?.to_str());
        PROTECTED_NAMES.into_iter().any(fits) || own_names.any(fits)
    }

    /// Whether `path` may be a protected one, when the folder that it starts in is not known.
    fn may_name(&self, path: &Path) -> bool {
        let tail: PathBuf = path.iter().skip_while(|part| *part == ".." || *part == "~").collect();
        let is_named = |known: &PathBuf| known.ends_with(&tail) || tail.starts_with(known);
        has_protected_name(path) || (tail.file_name().is_some() && self.0.iter().any(is_named))
    }
}

/// Compares without regard to case, as some file systems do.
fn has_protected_name(path: &Path) -> bool {
    path.iter().any(|part| PROTECTED_NAMES.iter().any(|name| part.eq_ignore_ascii_case(name)))
}
