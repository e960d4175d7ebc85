//! Decides which paths of a root are copied.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    path::Path,
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    node::{RawPath, ancestors, as_path},
    root::{Folder, read_up_to},
};

const MAX_GITIGNORE_BYTES: u64 = 1 << 20;

/// The texts of the `.gitignore` files, as they were before the run. They never change within a
/// run, so a file that comes into view is not taken for one that a call has added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct IgnoreFiles {
    /// The files in the root, by their folders.
    pub inside: BTreeMap<RawPath, String>,
    /// The repository's files above the root, the outermost first. Each comes with the path from
    /// its folder to the root.
    pub above: Vec<(RawPath, String)>,
}

/// The paths that calls have named, which are covered whatever the rules say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct NamedPaths(pub BTreeSet<RawPath>);

impl NamedPaths {
    /// Whether a call has named this path, or a folder above it.
    pub fn cover(&self, path: &[u8]) -> bool {
        !self.0.is_empty() && ancestors(path).chain([path]).any(|path| self.0.contains(path))
    }

    /// Whether a call has named something below this folder.
    pub fn are_below(&self, folder: &[u8]) -> bool {
        let start = [folder, b"/"].concat();
        let mut later = self.0.range::<[u8], _>((Bound::Included(&start[..]), Bound::Unbounded));
        later.next().is_some_and(|named| named.0.starts_with(&start))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Returns the text of a folder's `.gitignore`.
pub(super) fn read_ignore_file(folder: &Folder) -> Option<String> {
    let file = folder.open_file(b".gitignore").ok()?;
    Some(String::from_utf8_lossy(&read_up_to(&file, MAX_GITIGNORE_BYTES).ok()?).into_owned())
}

/// The compiled form of each `.gitignore`, by its text. Compiling takes longer than a scan.
#[derive(Default)]
pub(super) struct Matchers(Mutex<HashMap<String, Arc<Gitignore>>>);

impl Matchers {
    fn get(&self, text: &str) -> Arc<Gitignore> {
        if let Some(matcher) = self.0.lock().get(text) {
            return matcher.clone();
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git also passes over a line that is no valid pattern.
            let _ = builder.add_line(None, line);
        }
        let matcher = Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()));
        self.0.lock().insert(text.to_owned(), matcher.clone());
        matcher
    }

    /// Forgets the rules that are no longer in use.
    pub fn retain(&self, files: &IgnoreFiles) {
        let above = files.above.iter().map(|(_, text)| text);
        let used: BTreeSet<_> = files.inside.values().chain(above).collect();
        self.0.lock().retain(|text, _| used.contains(text));
    }

    /// Reads the `.gitignore` files between the top of the root's repository and the root. If they
    /// exclude the root itself, they say nothing about what matters in it, and so do not count.
    pub fn read_above(&self, root: &Path) -> Vec<(RawPath, String)> {
        let Some(depth) = root.ancestors().position(|folder| folder.join(".git").exists()) else {
            return Vec::new();
        };
        let folders: Vec<_> = root.ancestors().take(depth + 1).collect();
        let mut files: Vec<(&Path, String)> = Vec::new();
        let seen_from = |files: &[(&Path, String)], folder: &Path| -> Vec<(RawPath, String)> {
            let way = |outer: &Path| RawPath::from(folder.strip_prefix(outer).unwrap_or(folder));
            files.iter().map(|(outer, text)| (way(outer), text.clone())).collect()
        };

        for pair in folders.windows(2).rev() {
            let (inner, outer) = (pair[0], pair[1]);
            let text = Folder::open_root(outer).ok().as_ref().and_then(read_ignore_file);
            files.extend(text.map(|text| (outer, text)));
            let name = RawPath::from(Path::new(inner.file_name().unwrap_or_default()));
            if self.rules_above(&seen_from(&files, outer)).exclude(&name.0, true) {
                return Vec::new();
            }
        }
        seen_from(&files, root)
    }

    /// Returns the rules that a root gets from the files above it.
    pub fn rules_above(&self, files: &[(RawPath, String)]) -> Rules {
        let rule = |(way, text): &(RawPath, String)| Rule {
            prefix: way.clone(),
            start: 0,
            matcher: self.get(text),
        };
        Rules(files.iter().map(rule).collect())
    }

    /// Returns the rules in `folder`, whose own `.gitignore` may have a `text`.
    pub fn rules_in(&self, folder: &RawPath, text: Option<&String>, outer: Rules) -> Rules {
        let Some(text) = text else { return outer };
        let start = if folder.0.is_empty() { 0 } else { folder.0.len() + 1 };
        let own = Rule { prefix: RawPath::default(), start, matcher: self.get(text) };
        Rules(outer.0.iter().cloned().chain([own]).collect())
    }
}

/// The `.gitignore` files that apply in a folder, the outermost first.
#[derive(Clone)]
pub(super) struct Rules(Arc<[Rule]>);

/// One `.gitignore`. A path from the root is relative to it with `prefix` before it, or from the
/// offset `start` on.
#[derive(Clone)]
struct Rule {
    prefix: RawPath,
    start: usize,
    matcher: Arc<Gitignore>,
}

impl Rules {
    /// Whether the innermost rule that matches this path excludes it.
    pub fn exclude(&self, path: &[u8], is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|Rule { prefix, start, matcher }| {
            if prefix.0.is_empty() {
                matcher.matched(as_path(&path[*start..]), is_folder)
            } else {
                matcher.matched(prefix.join(path).as_path(), is_folder)
            }
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
