//! Keeps code from changing the files that decide what runs outside the sandbox.
//!
//! A protected path that exists is mounted read-only. A link cannot be mounted on, and a missing path
//! only by leaving a placeholder in the user's folder. So those are checked when the code has ended,
//! and whatever is new there is renamed. It is not deleted, because a person may have made it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Once, Weak},
};

use haltable::{__private::PROTECTED_NAMES, ExecuteContext};
use parking_lot::Mutex;
use rustix::fs::{renameat, symlinkat};

use super::{
    files::open_without_links,
    git,
    layout::Layout,
    scan::{Findings, Scanner},
    standby::{Duty, Standby},
};
use crate::resolution::Resolution;

/// The most paths that the model is told of after one call.
const MAX_NOTICES: usize = 20;
const OWNER_ALL: u32 = 0o700;

/// The protection of each call that is running.
pub(super) type RunningCalls = Mutex<Vec<Weak<Protection>>>;

/// The state of the protected paths in a root before a call.
pub(super) struct Protection {
    root: PathBuf,
    scanner: Arc<Scanner>,
    running: Arc<RunningCalls>,
    /// The paths that existed, and so are not the code's work.
    existing: Mutex<BTreeSet<PathBuf>>,
    missing: BTreeSet<PathBuf>,
    /// The links on the way to protected paths, with their targets.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The folders that could not be searched, which the code has not seen either.
    locked: BTreeSet<PathBuf>,
    standby: Mutex<Option<Standby>>,
    enforced: Once,
}

impl Protection {
    pub fn new(root: PathBuf, scanner: Arc<Scanner>, running: Arc<RunningCalls>) -> Self {
        Self {
            root,
            scanner,
            running,
            existing: Mutex::default(),
            missing: BTreeSet::new(),
            links: BTreeMap::new(),
            locked: BTreeSet::new(),
            standby: Mutex::default(),
            enforced: Once::new(),
        }
    }

    /// Protects `paths`, and what a search of the root has found. The descriptor that this returns must
    /// stay open while the code runs.
    pub fn guard(
        mut self,
        found: &Findings,
        paths: Vec<PathBuf>,
        layout: &mut Layout,
    ) -> io::Result<(Arc<Self>, OwnedFd)> {
        self.locked.extend(found.locked.iter().cloned());
        for folder in found.git_folders.iter().filter(|folder| layout.shows(folder)) {
            git::reserve_hooks(folder);
        }

        let at_top = PROTECTED_NAMES.map(|name| self.root.join(name));
        let named = at_top.into_iter().chain(found.protected.iter().cloned());
        let of_git = found.git_folders.iter().flat_map(|folder| git::control_paths(folder));
        for path in named.chain(of_git).chain(paths) {
            self.guard_path(&path, &found.git_folders, layout);
        }

        let standby = self.start_standby()?;
        let held = standby.hold()?;
        *self.standby.get_mut() = Some(standby);

        let protection = Arc::new(self);
        let mut running = protection.running.lock();
        running.retain(|call| call.strong_count() > 0);
        running.push(Arc::downgrade(&protection));
        drop(running);
        Ok((protection, held))
    }

    fn start_standby(&self) -> io::Result<Standby> {
        let links = self.links.iter().map(|(path, target)| Duty { path, top: path, target });
        let missing = self.missing.iter().map(|path| {
            let top = path.ancestors().take_while(|step| !step.is_dir()).last().unwrap_or(path);
            Duty { path, top, target: Path::new("") }
        });
        Standby::start(&self.root, &refused_suffix(), links.chain(missing))
    }

    fn guard_path(&mut self, path: &Path, git_folders: &[PathBuf], layout: &mut Layout) {
        let Resolution { links, end, .. } = Resolution::of(path);
        for (link, target) in links.into_iter().filter(|(link, _)| link.starts_with(&self.root)) {
            layout.pin_above(&link);
            self.existing.get_mut().insert(link.clone());
            self.links.insert(link, target);
        }
        // Git must be able to write to a repository's folder, so only parts of that are protected.
        if !end.starts_with(&self.root) || end == self.root || git_folders.contains(&end) {
            return;
        }
        if !layout.shows(&end) {
            self.existing.get_mut().insert(end);
            return;
        }
        match end.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => {}
            Ok(_) => {
                layout.protect(&end);
                self.existing.get_mut().insert(end);
            }
            Err(_) => {
                layout.pin_above(&end);
                self.missing.insert(end);
            }
        }
    }

    /// Renames what is new at a protected path, and restores the links. Returns a line for each path.
    /// Only the first call does anything. This blocks.
    pub fn enforce(&self) -> String {
        let mut notices = String::new();
        self.enforced.call_once(|| {
            notices = self.put_right();
            if let Some(standby) = self.standby.lock().take() {
                standby.dismiss();
            }
        });
        notices
    }

    fn put_right(&self) -> String {
        let mut notices = Vec::new();
        for (link, target) in &self.links {
            if self.with_access(link, || link.read_link()).ok().as_ref() != Some(target) {
                notices.push(self.notice(link, self.restore_link(link, target)));
            }
        }
        let found = self.search_all();
        for path in self.new_paths(found) {
            let outcome = self.set_aside(&path).map(|name| format!("was renamed to `{name}`"));
            notices.push(self.notice(&path, outcome));
        }
        notices.truncate(MAX_NOTICES);
        notices.concat()
    }

    /// Searches the whole root, and unlocks the folders that the code has locked. Neither a limit nor a
    /// cancel cuts the search short, because the code could hide a repository behind either.
    fn search_all(&self) -> Findings {
        let mut tried = self.locked.clone();
        loop {
            let found = self.scanner.scan(&self.root, usize::MAX, &ExecuteContext::default());
            let mut has_unlocked = false;
            for folder in found.locked.iter().filter(|folder| tried.insert((*folder).clone())) {
                has_unlocked |= self.unlock(folder).is_ok();
            }
            if !has_unlocked {
                return found;
            }
        }
    }

    /// Returns the protected paths that have appeared, unless they are harmless.
    fn new_paths(&self, found: Findings) -> BTreeSet<PathBuf> {
        let mut paths: BTreeSet<PathBuf> =
            self.missing.iter().filter_map(|path| self.appeared_at(path)).collect();

        paths.extend(found.protected.into_iter().filter(|path| path.ends_with(".git")));
        for folder in &found.git_folders {
            let control_files = git::CONTROL_FILES.map(|name| folder.join(name));
            paths.extend(control_files.into_iter().filter(|path| path.symlink_metadata().is_ok()));
        }

        let existing = self.existing.lock().clone();
        paths.retain(|path| {
            let is_fine = existing.contains(path)
                || (found.git_folders.contains(path) && path.ends_with(".git"))
                || git::is_harmless(path, &found.git_folders);
            !is_fine
        });
        paths
    }

    /// Returns a path that was missing if it now exists, or else a new link on the way to it.
    fn appeared_at(&self, path: &Path) -> Option<PathBuf> {
        let exists = self.with_access(path, || path.symlink_metadata()).is_ok();
        let inside = path.ancestors().take_while(|folder| *folder != self.root);
        let first_link = inside.filter(|folder| folder.is_symlink()).last();
        first_link.or(exists.then_some(path)).map(PathBuf::from)
    }

    fn restore_link(&self, link: &Path, target: &Path) -> io::Result<String> {
        if link.symlink_metadata().is_ok() {
            self.set_aside(link)?;
        }
        let folder = open_without_links(link.parent().unwrap_or(link))?;
        let name = link.file_name().unwrap_or_default();
        self.with_access(link, || Ok(symlinkat(target, &folder, name)?))?;
        Ok("is a link again".into())
    }

    /// Gives a file a name that means nothing to any program, and returns that name.
    fn set_aside(&self, path: &Path) -> io::Result<String> {
        let folder = open_without_links(path.parent().unwrap_or(path))?;
        let name = path.file_name().unwrap_or_default();
        let new_name = format!("{}{}", name.display(), refused_suffix());
        self.with_access(path, || Ok(renameat(&folder, name, &folder, &new_name)?))?;

        // A call that started after the file was made has taken it for the user's.
        let running: Vec<_> = self.running.lock().iter().filter_map(Weak::upgrade).collect();
        for call in running {
            call.existing.lock().remove(path);
        }
        Ok(new_name)
    }

    /// Does something to `path`, even if the code has taken the owner's rights to its folders away.
    fn with_access<T>(&self, path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            outcome => return outcome,
        }
        self.unlock(path.parent().unwrap_or(path))?;
        action()
    }

    /// Gives the owner all rights to a folder, and to those between it and the root.
    fn unlock(&self, folder: &Path) -> io::Result<()> {
        let folders = folder.ancestors().take_while(|folder| folder.starts_with(&self.root));
        for folder in folders.collect::<Vec<_>>().into_iter().rev() {
            let metadata = folder.symlink_metadata()?;
            let mode = metadata.permissions().mode();
            if !metadata.is_dir() {
                break;
            }
            if mode & OWNER_ALL != OWNER_ALL {
                fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_ALL))?;
            }
        }
        Ok(())
    }

    fn notice(&self, path: &Path, outcome: io::Result<String>) -> String {
        let path = path.strip_prefix(&self.root).unwrap_or(path).display();
        let outcome = outcome.unwrap_or_else(|error| {
            tracing::warn!(%path, %error, "confined code has changed a protected path");
            format!("could not be put right ({error}); tell the user")
        });
        format!("\n[`{path}` is protected from code in the sandbox, and {outcome}]\n")
    }
}

/// Returns a new ending for the name of a file that is set aside.
fn refused_suffix() -> String {
    format!(".refused-{:08x}", uuid::Uuid::new_v4().as_fields().0)
}
