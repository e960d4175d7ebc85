//! The layout of the folder with all checkpoints, and what is done to a session's as a whole.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
    time::Duration,
};

use uuid::Uuid;

use super::{
    copies::{create_private_folder, hash, private_file, remove_if_unused},
    root::is_missing,
};
use crate::protocol::SessionId;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long a root's checkpoints are kept after the session's last call there.
const RETENTION: Duration = DAY.saturating_mul(30);
/// How much of a hash names a root or a user.
const NAME_LENGTH: usize = 32;

/// The folder that holds the checkpoints of a runtime's sessions. Its methods block.
#[derive(Debug, PartialEq)]
pub(crate) struct CheckpointFolder(PathBuf);

/// Where the checkpoints of one root in one session are.
pub(super) struct RootPaths {
    /// The folder with all checkpoints.
    pub top: PathBuf,
    pub own: PathBuf,
    /// The copies that the sessions of this session's user share.
    pub shared: PathBuf,
    pub presence: PathBuf,
}

impl RootPaths {
    /// Creates the folder with all checkpoints, if there is none. It may be inside a repository, so
    /// it excludes itself from git.
    pub fn create_top(&self) -> io::Result<()> {
        if !self.top.exists() {
            create_private_folder(&self.top)?;
            private_file().open(self.top.join(".gitignore"))?.write_all(b"*\n")?;
        }
        Ok(())
    }

    pub fn log(&self) -> PathBuf {
        self.own.join("log")
    }

    pub fn copies(&self) -> PathBuf {
        self.own.join("copies")
    }

    pub fn notes(&self) -> PathBuf {
        self.own.join("notes")
    }

    pub fn note(&self, call: Uuid) -> PathBuf {
        self.notes().join(call.to_string())
    }
}

impl CheckpointFolder {
    pub fn new(path: PathBuf) -> Self {
        Self(path::absolute(&path).unwrap_or(path))
    }

    /// Returns the paths for the root with this canonical path.
    pub(super) fn root(&self, session: SessionId, user: Option<&str>, root: &Path) -> RootPaths {
        self.named_root(session, user, hash(root.as_os_str().as_bytes())[..NAME_LENGTH].as_ref())
    }

    /// Returns the paths for each root that a session has checkpoints of.
    pub(super) fn roots(
        &self,
        session: SessionId,
        user: Option<&str>,
    ) -> io::Result<Vec<RootPaths>> {
        let folders = children(&self.session(session))?;
        let names = folders.iter().filter_map(|folder| folder.file_name());
        Ok(names.map(|name| self.named_root(session, user, name)).collect())
    }

    /// Removes a session's checkpoints, and the copies that no other session needs.
    pub fn remove_session(&self, session: SessionId, user: Option<&str>) -> io::Result<()> {
        let roots = self.roots(session, user)?;
        match fs::remove_dir_all(self.session(session)) {
            Err(error) if is_missing(&error) => return Ok(()),
            removed => removed?,
        }
        for paths in roots {
            if fs::read(&paths.presence).is_ok_and(|id| id.starts_with(session.uuid().as_bytes())) {
                remove_unless_locked(&paths.presence, fs::remove_file);
            }
        }
        remove_unused_copies(&self.shared(user))
    }

    /// Gives the session `copy` in the folder `to` the checkpoints that `original` has now.
    pub fn copy_session(&self, original: SessionId, to: &Self, copy: SessionId) -> io::Result<()> {
        for source in self.roots(original, None)? {
            let target = to.named_root(copy, None, source.own.file_name().unwrap_or_default());
            // The log is read first and written last, so that the copies which it names are there.
            let log = fs::read(source.log())?;
            target.create_top()?;
            create_private_folder(&target.copies())?;
            for file in children(&source.copies())? {
                let name = file.file_name().unwrap_or_default();
                let link = target.copies().join(name);
                // A link from another folder would keep this one's shared copy from being removed.
                let is_linked = || to == self && fs::hard_link(&file, &link).is_ok();
                if name != "tmp" && !link.exists() && !is_linked() {
                    fs::copy(&file, &link)?;
                }
            }
            private_file().truncate(true).open(target.log())?.write_all(&log)?;
        }
        Ok(())
    }

    /// Removes the checkpoints that have expired, unless that was done within the last day.
    pub(super) fn remove_expired(&self) -> io::Result<()> {
        let sessions = self.0.join("sessions");
        let last_sweep = self.0.join("swept");
        if !sessions.exists() || (last_sweep.exists() && !is_older(&last_sweep, DAY)) {
            return Ok(());
        }
        let _ = fs::remove_dir(&last_sweep);
        create_private_folder(&last_sweep)?;

        for session in children(&sessions)? {
            let expired = children(&session)?.into_iter();
            for root in expired.filter(|root| is_older(&root.join("log"), RETENTION)) {
                remove_unless_locked(&root, fs::remove_dir_all);
                let _ = fs::remove_dir(&session);
            }
        }
        for presence in children(&self.0.join("roots"))? {
            if is_older(&presence, RETENTION) {
                remove_unless_locked(&presence, fs::remove_file);
            }
        }
        children(&self.0.join("shared"))?.iter().try_for_each(|user| remove_unused_copies(user))
    }

    fn session(&self, session: SessionId) -> PathBuf {
        self.0.join("sessions").join(session.to_string())
    }

    fn shared(&self, user: Option<&str>) -> PathBuf {
        let name = user.map(|user| hash(user.as_bytes()));
        self.0.join("shared").join(name.as_ref().map_or("host", |name| &name[..NAME_LENGTH]))
    }

    fn named_root(&self, session: SessionId, user: Option<&str>, name: &OsStr) -> RootPaths {
        RootPaths {
            top: self.0.clone(),
            own: self.session(session).join(name),
            shared: self.shared(user),
            presence: self.0.join("roots").join(name),
        }
    }
}

/// Lists a folder in order. One that does not exist is empty.
fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if is_missing(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort_unstable();
    Ok(paths)
}

fn remove_unused_copies(shared: &Path) -> io::Result<()> {
    children(shared)?.iter().for_each(|copy| remove_if_unused(copy));
    Ok(())
}

fn remove_unless_locked<'a>(path: &'a Path, remove: impl FnOnce(&'a Path) -> io::Result<()>) {
    if let Ok(file) = File::open(path)
        && file.try_lock().is_ok()
    {
        let _ = remove(path);
    }
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}
