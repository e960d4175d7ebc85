//! Decides which paths of a root are copied.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::node::{RawPath, ancestors, as_path};

/// What the checkpoints cover. It never changes within a step, so a file that comes into view is not
/// taken for one that a call has added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// The text of each folder's `.gitignore`, as it was before the run.
    pub rules: BTreeMap<RawPath, String>,
    /// The paths that the run's calls have named, which are covered whatever the rules say.
    pub named: BTreeSet<RawPath>,
}

impl Coverage {
    /// Whether a call has named this path, or a folder above it.
    pub fn is_named(&self, path: &[u8]) -> bool {
        !self.named.is_empty()
            && ancestors(path).chain([path]).any(|path| self.named.contains(path))
    }

    /// Whether a call has named something below this path.
    pub fn leads_to_named(&self, path: &[u8]) -> bool {
        self.named.iter().any(|named| named.ancestors().any(|folder| folder == path))
    }
}

/// The compiled form of each `.gitignore`, by its text. Compiling takes longer than a scan.
#[derive(Default)]
pub(super) struct Matchers(HashMap<String, Gitignore>);

impl Matchers {
    pub fn compile(&mut self, text: &str) {
        if self.0.contains_key(text) {
            return;
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git also passes over a line that is no valid pattern.
            let _ = builder.add_line(None, line);
        }
        self.0.insert(text.to_owned(), builder.build().unwrap_or_else(|_| Gitignore::empty()));
    }

    /// Forgets the rules that are no longer in use.
    pub fn retain(&mut self, coverage: &Coverage) {
        self.0.retain(|text, _| coverage.rules.values().any(|used| used == text));
    }

    /// Returns the matchers of `folder` and of the folders above it.
    pub fn of(&self, folder: &[u8], coverage: &Coverage) -> FolderRules<'_> {
        let own = (!folder.is_empty()).then_some(folder);
        let folders = [&b""[..]].into_iter().chain(ancestors(folder)).chain(own);
        let with_rules = folders.filter_map(|folder| {
            let start = if folder.is_empty() { 0 } else { folder.len() + 1 };
            Some((start, self.0.get(coverage.rules.get(folder)?)?))
        });
        FolderRules(with_rules.collect())
    }
}

/// The matchers that apply in a folder, the outermost first. Each comes with the offset at which a
/// path from the root becomes relative to its `.gitignore`.
pub(super) struct FolderRules<'a>(Vec<(usize, &'a Gitignore)>);

impl FolderRules<'_> {
    /// Whether the innermost rule that matches this path excludes it.
    pub fn exclude(&self, path: &[u8], is_folder: bool) -> bool {
        let innermost_first = self.0.iter().rev();
        innermost_first
            .map(|(start, matcher)| matcher.matched(as_path(&path[*start..]), is_folder))
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }
}
