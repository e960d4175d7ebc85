//! What a call really touches, as its tool has found by looking at the file system.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    path_arguments::{PathArguments, normalise},
    pattern::Pattern,
    protected::ProtectedPaths,
};
use crate::{protocol::ToolCall, text::secret::masked};

/// The part of a [`PathReport`] that a verdict depends on. Its size does not grow with a folder's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Footprint {
    /// The arguments that this is the footprint of. An entry has them in its call.
    #[serde(skip)]
    pub arguments: Arc<Value>,
    /// The absolute path of the folder that the other paths are relative to.
    pub(super) root: Option<PathBuf>,
    /// Where each of the call's paths leads.
    pub(super) targets: Vec<PathBuf>,
    /// The targets that differ from the call's paths, by those paths.
    pub links: BTreeMap<String, PathBuf>,
    /// The patterns that match something which the call reaches but does not name, such as a file
    /// in a folder that it deletes.
    pub(super) matched: Vec<String>,
    pub(super) is_protected: bool,
    /// The tool could not finish looking, so the call may touch anything.
    pub(super) is_incomplete: bool,
}

impl Footprint {
    /// Returns the footprint of a call whose tool has failed to make a report.
    pub fn incomplete(call: &ToolCall) -> Self {
        Self { arguments: call.arguments.clone(), is_incomplete: true, ..Self::default() }
    }

    /// Returns a footprint that knows only the folder which a call's paths are relative to.
    pub fn within(root: &Path) -> Self {
        Self { root: Some(storable(root)), ..Self::default() }
    }

    /// Returns a stored footprint with the arguments of its entry's call.
    pub fn for_call(&self, call: &ToolCall) -> Arc<Self> {
        Arc::new(Self { arguments: call.arguments.clone(), ..self.clone() })
    }

    /// Whether the rules may find something that the text of the call does not show.
    pub fn reaches_further(&self) -> bool {
        !self.links.is_empty() || !self.matched.is_empty() || self.is_incomplete
    }

    /// Returns where the call's paths lead, if the tool has named a root.
    pub fn absolute_targets(&self) -> Vec<PathBuf> {
        let Some(root) = &self.root else { return Vec::new() };
        self.targets.iter().map(|target| root.join(target)).collect()
    }

    pub fn is_of(&self, call: &ToolCall) -> bool {
        self.arguments == call.arguments
    }
}

/// A call, with all that is known of its paths. Rules are matched against it.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(super) call: &'a ToolCall,
    pub(super) path_arguments: &'a PathArguments,
    pub(super) footprint: Option<&'a Footprint>,
}

impl<'a> Subject<'a> {
    /// Leaves out a footprint of other arguments, such as those that an approver has amended.
    pub fn new(
        call: &'a ToolCall,
        path_arguments: &'a PathArguments,
        footprint: Option<&'a Footprint>,
    ) -> Self {
        Self { call, path_arguments, footprint: footprint.filter(|found| found.is_of(call)) }
    }

    /// Returns the paths as the call spells them, normalised.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        self.path_arguments.values(&self.call.arguments)
    }
}

/// Takes a tool's report of what a call would really touch, for the rules to judge.
///
/// [`ToolBuilder::resolve_paths`](crate::tool::ToolBuilder::resolve_paths) has an example.
#[non_exhaustive]
pub struct PathReport {
    footprint: Footprint,
    /// The patterns of the halt, deny and ask rules that nothing inside a folder has matched yet.
    unmatched: Vec<Pattern>,
    /// The patterns that name a link, rewritten for what the link leads to.
    linked: Vec<Pattern>,
    protected: ProtectedPaths,
    /// This is cancelled when nobody needs the contents of folders any more.
    contents_token: CancellationToken,
}

impl PathReport {
    pub(crate) fn new(
        call: &ToolCall,
        patterns: Vec<Pattern>,
        protected: ProtectedPaths,
        contents_token: CancellationToken,
    ) -> Self {
        let footprint = Footprint { arguments: call.arguments.clone(), ..Footprint::default() };
        Self { footprint, unmatched: patterns, linked: Vec::new(), protected, contents_token }
    }

    /// Names the local folder that the other paths are relative to, by its absolute path without
    /// links. Call this first. Without a root, no absolute pattern and no
    /// [protected path](crate::AgentBuilder::protect) can match a relative path.
    pub fn set_root(&mut self, root: &Path) {
        self.protected.follow_links(root);
        self.linked = self.unmatched.iter().filter_map(|known| known.through_link(root)).collect();
        self.unmatched.extend_from_slice(&self.linked);
        self.footprint.root = Some(storable(root));
    }

    /// Reports that the call's path `given` leads to `target`, once its links have been followed.
    pub fn add_target(&mut self, given: &Path, target: &Path) {
        let target = self.relative(target);
        let spelt = self.relative(given);
        self.note_protection(&spelt);
        self.note_protection(&target);

        let root = self.footprint.root.as_deref();
        let matched = self.linked.iter().filter(|pattern| pattern.may_touch(root, &target));
        self.footprint.matched.extend(matched.map(|pattern| pattern.text.clone()));

        if spelt != target {
            self.footprint.links.insert(storable(given).display().to_string(), storable(&target));
        }
        self.footprint.targets.push(storable(&target));
    }

    /// Reports a path that the call changes although no argument names it, such as a file in a
    /// folder that is deleted.
    pub fn add_content(&mut self, path: &Path) {
        let path = self.relative(path);
        self.note_protection(&path);

        let root = self.footprint.root.as_deref();
        let matched = self.unmatched.extract_if(.., |pattern| pattern.covers_path(root, &path));
        self.footprint.matched.extend(matched.map(|pattern| pattern.text));
    }

    /// Whether [`add_content`](Self::add_content) is still of use. Stop walking a folder if not.
    pub fn wants_contents(&self) -> bool {
        !self.contents_token.is_cancelled()
    }

    pub(crate) fn into_footprint(mut self) -> Footprint {
        // The order in which a folder is listed must not make two footprints differ.
        self.footprint.matched.sort();
        self.footprint.matched.dedup();
        self.footprint
    }

    fn relative(&self, path: &Path) -> PathBuf {
        let inside = self.footprint.root.as_ref().and_then(|root| path.strip_prefix(root).ok());
        normalise(inside.unwrap_or(path))
    }

    fn note_protection(&mut self, path: &Path) {
        self.footprint.is_protected |= self.protected.cover(self.footprint.root.as_deref(), path);
    }
}

impl fmt::Debug for PathReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PathReport")
            .field("targets", &self.footprint.targets)
            .finish_non_exhaustive()
    }
}

/// Returns a path that the journal can hold: it is UTF-8, and has no secret.
fn storable(path: &Path) -> PathBuf {
    PathBuf::from(&*masked(&path.to_string_lossy()))
}

/// The paths that a call must pass over, because a halt, deny or ask rule covers them.
///
/// [`ExecuteContext::restricted_paths`](crate::ExecuteContext::restricted_paths) has an example.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestrictedPaths {
    root: PathBuf,
    patterns: Vec<Pattern>,
}

impl RestrictedPaths {
    /// Follows the links that the patterns name, so this blocks.
    pub(crate) fn new(root: &Path, mut patterns: Vec<Pattern>) -> Self {
        let linked: Vec<_> = patterns.iter().filter_map(|known| known.through_link(root)).collect();
        patterns.extend(linked);
        Self { root: root.into(), patterns }
    }

    /// Whether a rule covers this path, which is relative to the tool's root.
    pub fn contains(&self, path: &Path) -> bool {
        let root = Some(&*self.root);
        self.patterns.iter().any(|pattern| pattern.covers_path(root, &normalise(path)))
    }
}
