//! Finds what a call's paths really reach, so that rules can judge that and not only their text.

use std::{
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
};

use haltable::{
    ExecuteContext,
    tool::{PathReport, RestrictedPaths},
};

use super::{
    args::{Args, DiskAction},
    driver::{DiskDriver, EntryKind},
};

/// The longest path that is resolved, which is also the longest that Linux takes.
const MAX_PATH_BYTES: usize = 4096;

/// The actions that show a file's name. A rule that keeps one of them from a path hides its name.
pub(super) const REVEALING_ACTIONS: &[&str] =
    &["file_read", "search", "directory_list", "file_find"];

/// What an action does with a link at the end of its path.
#[derive(Clone, Copy, PartialEq)]
enum LastLink {
    Follow,
    /// The action works on the link itself.
    Keep,
}

/// Resolves the paths of one call.
struct Resolver<'a> {
    disk: &'a dyn DiskDriver,
    root: PathBuf,
}

/// Returns the name by which a tool on this root is told from one on another.
pub(crate) fn root_name(disk: &dyn DiskDriver) -> String {
    Resolver::new(disk).root.display().to_string()
}

/// Returns where a path leads, relative to the root, unless it leaves the root.
pub(super) fn target(disk: &dyn DiskDriver, path: &Path) -> Option<PathBuf> {
    Resolver::new(disk).target(path, LastLink::Follow)
}

/// Reports what a call of the disk tool would touch.
pub(super) fn report(
    disk: &dyn DiskDriver,
    args: &Args,
    report: &mut PathReport,
) -> io::Result<()> {
    let is_move = matches!(args.action, DiskAction::FileMove | DiskAction::DirectoryMove);
    let is_delete = matches!(args.action, DiskAction::FileDelete | DiskAction::DirectoryDelete);
    if !is_move && !is_delete {
        return report_file(disk, args.path(), report);
    }

    let resolver = Resolver::for_report(disk, report);
    let source = resolver.report(args.path(), LastLink::Keep, report)?;
    let destination =
        if is_move { resolver.report(args.destination(), LastLink::Keep, report)? } else { None };

    let takes_contents = args.action == DiskAction::DirectoryMove
        || (args.action == DiskAction::DirectoryDelete && args.all());
    match source {
        Some(source) if takes_contents => {
            report_contents(disk, &source, destination.as_deref(), report)
        }
        _ => Ok(()),
    }
}

/// Reports the one path of a call that follows links.
pub(crate) fn report_file(
    disk: &dyn DiskDriver,
    path: &Path,
    report: &mut PathReport,
) -> io::Result<()> {
    Resolver::for_report(disk, report).report(path, LastLink::Follow, report).map(drop)
}

/// Reports all that is in a folder, and where a move to `destination` would put it.
fn report_contents(
    disk: &dyn DiskDriver,
    top: &Path,
    destination: Option<&Path>,
    report: &mut PathReport,
) -> io::Result<()> {
    let top = Path::new(".").join(top);
    if !matches!(disk.kind(top.components().as_path()), Ok(EntryKind::Directory)) {
        return Ok(());
    }

    let mut pending = vec![PathBuf::new()];
    while report.wants_contents()
        && let Some(folder) = pending.pop()
    {
        let entries = match disk.list(&top.join(&folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let inner = folder.join(entry.name);
            report.add_content(&top.join(&inner));
            if let Some(destination) = destination {
                report.add_content(&destination.join(&inner));
            }
            if entry.kind == EntryKind::Directory {
                pending.push(inner);
            }
        }
    }
    Ok(())
}

impl<'a> Resolver<'a> {
    fn new(disk: &'a dyn DiskDriver) -> Self {
        let root = disk.resolve(Path::new(".")).unwrap_or_default();
        Self { disk, root: root.components().collect() }
    }

    fn for_report(disk: &'a dyn DiskDriver, report: &mut PathReport) -> Self {
        let resolver = Self::new(disk);
        if resolver.root.is_absolute() {
            report.set_root(&resolver.root);
        }
        resolver
    }

    /// Reports where a path leads, and returns that. A path that leaves the root leads nowhere.
    fn report(
        &self,
        path: &Path,
        last_link: LastLink,
        report: &mut PathReport,
    ) -> io::Result<Option<PathBuf>> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let target = self.target(path, last_link);
        if let Some(target) = &target {
            report.add_target(path, target);
        }
        Ok(target)
    }

    /// Returns where a path leads, relative to the root. It goes name by name, because a write
    /// creates the folders that are missing, and a `..` after those can lead back to a link.
    fn target(&self, path: &Path, last_link: LastLink) -> Option<PathBuf> {
        let mut parts = path.components().peekable();
        let mut target = PathBuf::new();
        // The driver resolves nothing above its root, so the first prefix that it takes is the root.
        if path.is_absolute() {
            target = loop {
                target.push(parts.next()?);
                if let Some(root) = self.resolve(&target) {
                    break root;
                }
            };
        }

        while let Some(part) = parts.next() {
            match part {
                Component::ParentDir => target.pop().then_some(())?,
                Component::Normal(name) => {
                    target.push(name);
                    let follows = last_link == LastLink::Follow || parts.peek().is_some();
                    // Resolving a name that is no link still corrects its case, where case is ignored.
                    let is_kept =
                        !follows && matches!(self.disk.kind(&target), Ok(EntryKind::Link));
                    if !is_kept && let Some(resolved) = self.resolve(&target) {
                        target = resolved;
                    }
                }
                _ => {}
            }
        }
        Some(target)
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let resolved = self.disk.resolve(&Path::new(".").join(path)).ok()?;
        Some(resolved.strip_prefix(&self.root).unwrap_or(&resolved).to_owned())
    }
}

/// Says which of the entries below a folder the rules keep from a search or a listing.
pub(super) struct Restrictions {
    paths: RestrictedPaths,
    /// The folder as the call spells it, and where that leads.
    names: [PathBuf; 2],
}

impl Restrictions {
    pub fn new(
        disk: &dyn DiskDriver,
        folder: &Path,
        other_actions: &[&str],
        cx: &ExecuteContext,
    ) -> Self {
        let resolver = Resolver::new(disk);
        let spelt = folder.strip_prefix(&resolver.root).unwrap_or(folder).to_owned();
        let target = resolver.target(folder, LastLink::Follow).unwrap_or_else(|| spelt.clone());
        let paths = cx.restricted_paths(&resolver.root, &target, other_actions);
        Self { paths, names: [spelt, target] }
    }

    /// Whether a rule covers `inner`, which is relative to the folder, under either of its names.
    pub fn cover(&self, inner: &Path) -> bool {
        self.names.iter().any(|folder| self.paths.contains(&folder.join(inner)))
    }
}
