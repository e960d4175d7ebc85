//! Reverses changes in a root.
//!
//! A path is touched only if it is exactly as the change left it, and so has a copy. Each file
//! is replaced by a rename. A crash in between therefore loses nothing, and the undo can be repeated.

use std::{
    fs::{File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, chmodat, mkdirat, openat, renameat, symlinkat, unlinkat,
};

use super::{
    copies::{Copies, MAX_FILE_BYTES, hash},
    node::{Access, Author, Change, Node, RawPath, Stamp, as_path},
    root::{Folder, is_missing, read_up_to},
};
use crate::protocol::{SessionId, SkipReason};

/// The bits that let its owner list and change a folder.
const OWNER_ACCESS: u32 = 0o700;
const SET_ID_BITS: u32 = 0o6000;

/// What has become of each change. One that was reversed already is in none of the lists.
#[derive(Default)]
pub(super) struct Outcome {
    pub restored: Vec<Change>,
    pub kept: Vec<Change>,
    pub unconfirmed: Vec<Change>,
    pub skipped: Vec<(Change, SkipReason)>,
}

/// Why a path is left as it is.
enum Obstacle {
    /// Somebody else has changed the path, or the folder that it is in.
    Changed,
    Unconfirmed,
    Uncopied(SkipReason),
    Failed(io::Error),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        let is_occupied =
            matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty);
        if is_occupied || is_missing(&error) { Self::Changed } else { Self::Failed(error) }
    }
}

impl From<rustix::io::Errno> for Obstacle {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

/// A change that is being reversed.
struct Task {
    change: Change,
    /// The stamp of what is at the path, if something is, or else why the task has ended.
    state: Result<Option<Stamp>, Obstacle>,
}

struct Restorer<'a> {
    root: &'a Folder,
    copies: &'a mut Copies,
    /// The name under which a file is written. A later undo replaces one that a crash has left.
    temporary: String,
}

/// Reverses the changes, which are in the order of their paths. Those whose author is less certain
/// than `trusted` are left.
pub(super) fn restore(
    root: &Folder,
    changes: Vec<Change>,
    trusted: Author,
    copies: &mut Copies,
    session: SessionId,
) -> Outcome {
    let temporary = format!(".haltable-{}.tmp", session.uuid().simple());
    let mut restorer = Restorer { root, copies, temporary };

    let mut tasks = Vec::new();
    for change in changes {
        if let Some(state) = restorer.inspect(&change, trusted).transpose() {
            tasks.push(Task { change, state: state.map(|found| found.stamp) });
        }
    }
    let synced = restorer.copies.sync().map_err(|error| error.kind());

    // A folder is emptied before it is removed, and made before it is filled. It gets its mode last,
    // because that may forbid writing.
    for task in tasks.iter_mut().rev() {
        task.advance(|change, stamp| {
            synced.map_err(|kind| Obstacle::Failed(kind.into()))?;
            restorer.remove(change, stamp)
        });
    }
    for task in &mut tasks {
        task.advance(|change, stamp| restorer.create(change, stamp).map(|()| stamp));
    }
    for task in tasks.iter_mut().rev() {
        task.advance(|change, stamp| restorer.finish_folder(change).map(|()| stamp));
    }

    let mut outcome = Outcome::default();
    for Task { change, state } in tasks {
        match state {
            Ok(_) => outcome.restored.push(change),
            Err(Obstacle::Changed) => outcome.kept.push(change),
            Err(Obstacle::Unconfirmed) => outcome.unconfirmed.push(change),
            Err(Obstacle::Uncopied(reason)) => outcome.skipped.push((change, reason)),
            Err(Obstacle::Failed(error)) => {
                tracing::warn!(%error, path = change.path.to_text(), "a file cannot be restored");
                outcome.skipped.push((change, SkipReason::Failed));
            }
        }
    }
    outcome
}

impl Task {
    fn advance(
        &mut self,
        stage: impl FnOnce(&Change, Option<Stamp>) -> Result<Option<Stamp>, Obstacle>,
    ) {
        if let Ok(stamp) = self.state {
            self.state = stage(&self.change, stamp);
        }
    }
}

/// What is at a path now.
#[derive(Default)]
struct Found {
    node: Option<Node>,
    stamp: Option<Stamp>,
    contents: Vec<u8>,
}

impl Restorer<'_> {
    /// Decides whether a change can be reversed. Returns `None` if it has been already.
    fn inspect(&mut self, change: &Change, trusted: Author) -> Result<Option<Found>, Obstacle> {
        if let Some(reason) = change.nodes().find_map(Node::skip_reason) {
            return Err(Obstacle::Uncopied(reason));
        }
        let found = self.find(&change.path)?;
        if found.node == change.before {
            return Ok(None);
        }

        // A crash may have cut an earlier undo off between a removal and what takes its place.
        let is_half_done = found.node.is_none() && swaps_folder(change);
        if change.author == Author::Other || (found.node != change.after && !is_half_done) {
            return Err(Obstacle::Changed);
        }
        if change.author > trusted {
            return Err(Obstacle::Unconfirmed);
        }

        match (&found.node, &change.before) {
            // The copy of what is replaced is made again, in case it has been lost.
            (Some(Node::File { access, .. }), _) => {
                self.copies.add(&found.contents, *access).map_err(Obstacle::Failed)?;
            }
            (Some(Node::Folder(now)), Some(Node::Folder(_))) => {
                let mode = now.mode | OWNER_ACCESS;
                self.set_folder_access(&change.path, Access { mode, ..*now })?;
            }
            _ => {}
        }
        Ok(Some(found))
    }

    fn find(&self, path: &RawPath) -> Result<Found, Obstacle> {
        let (folder, name) = match self.root.open_parent(path) {
            Err(error) if is_missing(&error) => return Ok(Found::default()),
            opened => opened?,
        };
        let Some(stat) = folder.stat(name)? else { return Ok(Found::default()) };
        let stamp = Stamp::from(&stat);
        let access = Access::from(&stat);

        // A database that has been opened since must be neither read nor replaced.
        let has_sidecar =
            |suffix: &[u8]| matches!(folder.stat(&[name, suffix].concat()), Ok(Some(_)));
        let is_database = || has_sidecar(b"-wal") || has_sidecar(b"-journal");

        let mut contents = Vec::new();
        let node = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Node::Folder(access),
            FileType::Symlink => Node::Link(folder.read_link(name)?),
            FileType::RegularFile if stamp.size <= MAX_FILE_BYTES && !is_database() => {
                contents = read_up_to(&folder.open_file(name)?, MAX_FILE_BYTES)?;
                Node::File { hash: hash(&contents), size: contents.len() as u64, access }
            }
            _ => return Err(Obstacle::Changed),
        };
        Ok(Found { node: Some(node), stamp: Some(stamp), contents })
    }

    /// Removes what is at the path, unless a rename will replace it. Returns what is there then.
    fn remove(&self, change: &Change, stamp: Option<Stamp>) -> Result<Option<Stamp>, Obstacle> {
        if stamp.is_none() || (change.before.is_some() && !swaps_folder(change)) {
            return Ok(stamp);
        }
        self.old_contents(change)?;

        self.in_parent(&change.path, |folder, name| {
            if change.after.as_ref().is_some_and(Node::is_folder) {
                return Ok(unlinkat(&folder.0, as_path(name), AtFlags::REMOVEDIR)?);
            }
            require_unchanged(folder, name, stamp)?;
            Ok(unlinkat(&folder.0, as_path(name), AtFlags::empty())?)
        })?;
        Ok(None)
    }

    /// Puts back what was at the path.
    fn create(&self, change: &Change, stamp: Option<Stamp>) -> Result<(), Obstacle> {
        let Some(before) = &change.before else { return Ok(()) };
        if before.is_folder() {
            return self.in_parent(&change.path, |folder, name| match stamp {
                Some(_) => Ok(()),
                None => Ok(mkdirat(&folder.0, as_path(name), Mode::RWXU)?),
            });
        }

        let contents = self.old_contents(change)?;
        let temporary = self.temporary.as_str();
        self.in_parent(&change.path, |folder, name| {
            let discard = || _ = unlinkat(&folder.0, temporary, AtFlags::empty());
            discard();
            let replace = || -> Result<(), Obstacle> {
                let _file = write_temporary(folder, temporary, before, &contents)?;
                require_unchanged(folder, name, stamp)?;
                Ok(renameat(&folder.0, temporary, &folder.0, as_path(name))?)
            };
            replace().inspect_err(|_| discard())
        })
    }

    fn old_contents(&self, change: &Change) -> Result<Vec<u8>, Obstacle> {
        match change.before.as_ref().and_then(Node::copy) {
            Some((hash, _)) => self.copies.read(hash).map_err(Obstacle::Failed),
            None => Ok(Vec::new()),
        }
    }

    fn finish_folder(&self, change: &Change) -> Result<(), Obstacle> {
        match change.before {
            Some(Node::Folder(access)) => self.set_folder_access(&change.path, access),
            _ => Ok(()),
        }
    }

    fn set_folder_access(&self, path: &RawPath, access: Access) -> Result<(), Obstacle> {
        let (parent, name) = self.root.open_parent(path)?;
        let folder = match parent.open_folder(name) {
            // A link fails with another error, so this is a folder that its owner may not read.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                chmodat(&parent.0, as_path(name), Mode::RWXU, AtFlags::empty())?;
                parent.open_folder(name)?
            }
            opened => opened?,
        };
        Ok(set_access(&folder.0, access)?)
    }

    /// Runs `work` in the folder that holds `path`. A read-only folder is writable for that time.
    fn in_parent(
        &self,
        path: &RawPath,
        work: impl FnOnce(&Folder, &[u8]) -> Result<(), Obstacle>,
    ) -> Result<(), Obstacle> {
        let (folder, name) = self.root.open_parent(path)?;
        let mode = folder.0.metadata()?.mode();
        let set_mode = |mode| folder.0.set_permissions(Permissions::from_mode(mode));
        let is_unlocked =
            mode & OWNER_ACCESS != OWNER_ACCESS && set_mode(mode | OWNER_ACCESS).is_ok();
        let result = work(&folder, name);
        if is_unlocked {
            set_mode(mode)?;
        }
        result
    }
}

/// Whether a folder has taken the place of something else, or the reverse. No rename can do that.
fn swaps_folder(change: &Change) -> bool {
    matches!((&change.before, &change.after), (Some(old), Some(new)) if old.is_folder() != new.is_folder())
}

/// Fails if a path has changed since it was inspected.
fn require_unchanged(folder: &Folder, name: &[u8], stamp: Option<Stamp>) -> Result<(), Obstacle> {
    // The ctime is left out, because it also changes when another hard link of the file is removed.
    let without_ctime = |stamp: Stamp| Stamp { ctime: 0, ..stamp };
    let now = folder.stat(name)?.as_ref().map(Stamp::from);
    if now.map(without_ctime) == stamp.map(without_ctime) { Ok(()) } else { Err(Obstacle::Changed) }
}

/// Writes a file or a link under a temporary name. A file is locked until it is dropped, so that
/// `disk_tool` does not remove it as abandoned.
fn write_temporary(
    folder: &Folder,
    name: &str,
    node: &Node,
    contents: &[u8],
) -> io::Result<Option<File>> {
    match node {
        Node::File { access, .. } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(&folder.0, name, flags, Mode::RUSR | Mode::WUSR)?);
            let _ = file.try_lock();
            file.write_all(contents)?;
            set_access(&file, *access)?;
            file.sync_all()?;
            Ok(Some(file))
        }
        Node::Link(target) => Ok(symlinkat(target.as_path(), &folder.0, name).map(|()| None)?),
        Node::Folder(_) | Node::Uncopied { .. } => Err(ErrorKind::InvalidInput.into()),
    }
}

/// Sets the owner if the process may, and the mode. Under another owner, a program must not get its
/// set-id bits.
fn set_access(file: &File, access: Access) -> io::Result<()> {
    let has_owner = fchown(file, Some(access.user), Some(access.group)).is_ok();
    let mode = if has_owner { access.mode } else { access.mode & !SET_ID_BITS };
    file.set_permissions(Permissions::from_mode(mode))
}
