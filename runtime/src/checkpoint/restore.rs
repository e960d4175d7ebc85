//! Reverses changes in a root.
//!
//! A path is touched only if it is exactly as the change left it, and then it is copied first, or
//! else set aside under another name. Each file is replaced by a rename.
//! A crash in between therefore loses nothing, and the undo can be repeated.

use std::{
    collections::HashSet,
    fs::{File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, chmodat, mkdirat, openat, renameat, symlinkat, unlinkat,
};

use super::{
    copies::{Copies, MAX_FILE_BYTES, hash},
    node::{Access, Author, Change, Node, RawPath, Stamp, as_path},
    root::{Folder, is_missing, read_up_to},
    sqlite,
};
use crate::{
    policy::secret_files::holds_private_key,
    protocol::{SessionId, SkipReason},
};

/// The bits that let its owner list and change a folder.
const OWNER_ACCESS: u32 = 0o700;
const SET_ID_BITS: u32 = 0o6000;
/// How many names are tried for a file that is set aside.
const MAX_SIDE_NAMES: usize = 100;

/// What has become of each change. One that was reversed already is in none of the lists.
#[derive(Default)]
pub(super) struct Outcome {
    pub restored: Vec<Change>,
    pub kept: Vec<Change>,
    pub unconfirmed: Vec<Change>,
    pub skipped: Vec<(Change, SkipReason)>,
    /// The new paths of the files that were in the way and could not be copied.
    pub set_aside: Vec<RawPath>,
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
    set_aside: Vec<RawPath>,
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
    let mut restorer = Restorer { root, copies, temporary, set_aside: Vec::new() };

    let mut tasks = Vec::new();
    for mut change in changes {
        if let Some(state) = restorer.inspect(&mut change, trusted).transpose() {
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

    drop_folders_of_skipped(root, &mut tasks);
    let mut outcome = Outcome { set_aside: restorer.set_aside, ..Outcome::default() };
    outcome.set_aside.sort_unstable();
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

/// Drops the tasks of the added folders that have stayed only for the skipped paths in them. Nobody
/// else has changed those folders, so they do not count as kept.
fn drop_folders_of_skipped(root: &Folder, tasks: &mut Vec<Task>) {
    let mut skipped = HashSet::new();
    let mut dropped = HashSet::new();
    for Task { change, state } in tasks.iter().rev() {
        let path = &change.path;
        let holds_only_skipped = || -> io::Result<bool> {
            let (parent, name) = root.open_parent(path)?;
            let mut entries = parent.open_folder(name)?.paths(path)?.peekable();
            let is_skipped = |inner: RawPath| skipped.contains(&inner) || dropped.contains(&inner);
            Ok(entries.peek().is_some() && entries.all(|inner| inner.is_ok_and(is_skipped)))
        };
        match state {
            Err(Obstacle::Uncopied(_)) => _ = skipped.insert(path.clone()),
            Err(Obstacle::Changed)
                if change.before.is_none() && holds_only_skipped().unwrap_or(false) =>
            {
                dropped.insert(path.clone());
            }
            _ => {}
        }
    }
    tasks.retain(|task| !dropped.contains(&task.change.path));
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
    /// Decides whether a change can be reversed. Returns `None` if it has been already. If what the
    /// change has left was not read at the time, the change gets the state that is found now.
    fn inspect(&mut self, change: &mut Change, trusted: Author) -> Result<Option<Found>, Obstacle> {
        if let Some(reason) = reason_to_skip(change) {
            return Err(Obstacle::Uncopied(reason));
        }
        let is_unread = matches!(change.after, Some(Node::Unread { .. } | Node::Uncopied { .. }));
        let found = if is_unread { self.find_unread(change)? } else { self.find(&change.path)? };
        if found.node == change.before {
            return Ok(None);
        }

        // A crash may have cut an earlier undo off between a removal and what takes its place.
        let is_uncopied = change.after.as_ref().and_then(Node::skip_reason).is_some();
        let is_half_done = found.node.is_none() && (swaps_folder(change) || is_uncopied);
        if change.author == Author::Other || (found.node != change.after && !is_half_done) {
            return Err(Obstacle::Changed);
        }
        if is_half_done && is_uncopied {
            change.after = None;
        }
        if change.author > trusted {
            return Err(Obstacle::Unconfirmed);
        }
        if let Some(reason) = reason_to_skip(change) {
            return Err(Obstacle::Uncopied(reason));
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

    /// Finds what is at the path of a change whose outcome is known only by its version. If that is
    /// still there, it becomes the change's `after`.
    fn find_unread(&self, change: &mut Change) -> Result<Found, Obstacle> {
        let (folder, name) = match self.root.open_parent(&change.path) {
            Err(error) if is_missing(&error) => return Ok(Found::default()),
            opened => opened?,
        };
        let Some(stat) = folder.stat(name)? else { return Ok(Found::default()) };
        let stamp = Stamp::from(&stat);
        let reason = change.after.as_ref().and_then(Node::skip_reason);
        let is_same = match change.after {
            Some(Node::Unread { version }) => stamp.ctime == version,
            Some(Node::Uncopied { reason: SkipReason::Unreadable, version, .. }) => {
                stamp.ctime <= version
            }
            Some(Node::Uncopied { reason: SkipReason::Special, .. }) => !matches!(
                FileType::from_raw_mode(stat.st_mode),
                FileType::RegularFile | FileType::Directory | FileType::Symlink
            ),
            _ => reason.map(|reason| Node::uncopied(&stat, reason)) == change.after,
        };
        if !is_same {
            return self.find(&change.path);
        }

        let without_copy = |reason| Found {
            node: Some(Node::uncopied(&stat, reason)),
            stamp: Some(stamp),
            contents: Vec::new(),
        };
        let found = match reason {
            None | Some(SkipReason::Unreadable) => {
                match self.find_as_owner(&change.path, &folder, &stat) {
                    Ok(found) if holds_private_key(&found.contents) => {
                        without_copy(SkipReason::Secret)
                    }
                    Ok(found) => found,
                    Err(_) if stamp.size > MAX_FILE_BYTES => without_copy(SkipReason::TooLarge),
                    Err(Obstacle::Failed(_)) => without_copy(SkipReason::Unreadable),
                    Err(obstacle) => return Err(obstacle),
                }
            }
            Some(reason) => without_copy(reason),
        };
        change.after.clone_from(&found.node);
        Ok(found)
    }

    /// Like [`find`](Self::find), but lets the owner read the file for that time.
    fn find_as_owner(
        &self,
        path: &RawPath,
        folder: &Folder,
        stat: &Stat,
    ) -> Result<Found, Obstacle> {
        let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        match self.find(path) {
            Err(Obstacle::Failed(error))
                if is_file && error.kind() == ErrorKind::PermissionDenied => {}
            found => return found,
        }
        let set_mode = |mode| chmodat(&folder.0, as_path(path.name()), mode, AtFlags::empty());
        let mode = Mode::from_raw_mode(stat.st_mode);
        set_mode(mode | Mode::RUSR)?;
        let found = self.find(path);
        set_mode(mode)?;

        let mut found = found?;
        if let Some(Node::File { access, .. }) = &mut found.node {
            *access = stat.into();
        }
        Ok(found)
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
        let is_database = || sqlite::recognise(&folder, name).is_some();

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
    fn remove(&mut self, change: &Change, stamp: Option<Stamp>) -> Result<Option<Stamp>, Obstacle> {
        // A pipe or a socket holds nothing that could be lost.
        let reason = change.after.as_ref().and_then(Node::skip_reason);
        let is_only_copy = reason.is_some_and(|reason| reason != SkipReason::Special);
        if stamp.is_none() || (change.before.is_some() && !swaps_folder(change) && !is_only_copy) {
            return Ok(stamp);
        }
        self.old_contents(change)?;
        if is_only_copy {
            let new_path = self.put_aside(&change.path, stamp)?;
            self.set_aside.push(new_path);
            return Ok(None);
        }

        self.in_parent(&change.path, |folder, name| {
            if change.after.as_ref().is_some_and(Node::is_folder) {
                return Ok(unlinkat(&folder.0, as_path(name), AtFlags::REMOVEDIR)?);
            }
            require_unchanged(folder, name, stamp)?;
            Ok(unlinkat(&folder.0, as_path(name), AtFlags::empty())?)
        })?;
        Ok(None)
    }

    /// Gives a file the first free name of `NAME.undone`, `NAME.undone-2` and so on.
    fn put_aside(&self, path: &RawPath, stamp: Option<Stamp>) -> Result<RawPath, Obstacle> {
        self.in_parent(path, |folder, name| {
            require_unchanged(folder, name, stamp)?;
            for number in 1..=MAX_SIDE_NAMES {
                let suffix =
                    if number == 1 { ".undone".into() } else { format!(".undone-{number}") };
                let new_path = RawPath([&path.0[..], suffix.as_bytes()].concat());
                if folder.stat(new_path.name())?.is_none() {
                    renameat(&folder.0, as_path(name), &folder.0, as_path(new_path.name()))?;
                    return Ok(new_path);
                }
            }
            Err(Obstacle::Failed(io::Error::other("no name is free to set the file aside")))
        })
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
    fn in_parent<T>(
        &self,
        path: &RawPath,
        work: impl FnOnce(&Folder, &[u8]) -> Result<T, Obstacle>,
    ) -> Result<T, Obstacle> {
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

/// Returns why a change cannot be reversed, whatever is at its path now.
fn reason_to_skip(change: &Change) -> Option<SkipReason> {
    match (&change.before, &change.after) {
        (Some(Node::Uncopied { reason, .. }), _) => Some(*reason),
        (Some(Node::Unread { .. }), _) => Some(SkipReason::TooLarge),
        // What has no copy is never deleted. It is set aside only to make room for what has one, and a
        // database is not even that, because its journal would be applied to the old file.
        (before, Some(Node::Uncopied { reason, is_folder, .. })) => {
            let stays = matches!(reason, SkipReason::Database | SkipReason::Ignored);
            (before.is_none() || *is_folder || stays).then_some(*reason)
        }
        _ => None,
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
        Node::Folder(_) | Node::Unread { .. } | Node::Uncopied { .. } => {
            Err(ErrorKind::InvalidInput.into())
        }
    }
}

/// Sets the owner if the process may, and the mode. Under another owner, a program must not get its
/// set-id bits.
fn set_access(file: &File, access: Access) -> io::Result<()> {
    let has_owner = fchown(file, Some(access.user), Some(access.group)).is_ok();
    let mode = if has_owner { access.mode } else { access.mode & !SET_ID_BITS };
    file.set_permissions(Permissions::from_mode(mode))
}
