//! Reads the files that a walk could not vouch for, and copies those that hold no secrets.

use std::{collections::HashMap, io};

use rustix::fs::Stat;

use super::{
    copies::{Copies, MAX_FILE_BYTES},
    node::{CLOCK_TICK, FileTime, IndexEntry, Node, RawPath, SECOND, Stamp},
    root::{Folder, is_missing, read_up_to},
    scan::{Purpose, Scan, ScanError},
    sqlite,
    walk::Findings,
};
use crate::{
    policy::secret_files::{holds_private_key, is_secret_file, is_template},
    protocol::SkipReason,
};

/// How much a comparison copies, while a result waits for it. The next checkpoint copies the rest.
const COMPARISON_BYTES: u64 = 8 << 20;
/// What a file weighs beside its contents, so that the number of copies is limited too.
const FILE_WEIGHT: u64 = 8 << 10;
/// A shorter text, such as `{}`, is no secret, and many files have it.
const MIN_SECRET_BYTES: u64 = 8;

struct Reader<'a> {
    scan: &'a Scan<'a>,
    root: &'a Folder,
    copies: &'a mut Copies,
    /// The secret files, by their sizes.
    secrets: HashMap<u64, Vec<RawPath>>,
    /// How much more can be copied.
    room: u64,
}

pub(super) fn copy_files(
    scan: &Scan<'_>,
    root: &Folder,
    found: &mut Findings<'_>,
    copies: &mut Copies,
) -> Result<(), ScanError> {
    if found.unread.is_empty() {
        return Ok(());
    }
    let secrets = find_secrets(scan, found);
    let room = if scan.purpose == Purpose::Compare { COMPARISON_BYTES } else { u64::MAX };
    let mut reader = Reader { scan, root, copies, secrets, room };

    // The files that a diff is most likely to show come first.
    let index = &scan.timeline.index;
    found.unread.sort_by_cached_key(|(path, stat)| (!index.contains_key(path), stat.st_size));
    for (path, stat) in found.unread.drain(..) {
        scan.check_cancel()?;
        let stamp = Stamp::from(&stat);
        let node = if found.private.contains(&(stamp.inode, stamp.mtime)) {
            Some(Node::uncopied(&stat, SkipReason::Secret))
        } else {
            reader.node_of(&path, &stat)?
        };
        let is_racy = matches!(node, Some(Node::File { .. })) && is_racy(stamp, scan.started);
        let entry = node.map(|node| IndexEntry { node, stamp, is_racy, is_made_by_run: false });
        if index.get(&path) != entry.as_ref() {
            found.updates.insert(path, entry);
        }
    }
    Ok(())
}

/// Marks the secret files as private, so that a new name or a hard link does not get one copied.
/// Returns those that can be compared with other files, by their sizes.
fn find_secrets(scan: &Scan<'_>, found: &mut Findings<'_>) -> HashMap<u64, Vec<RawPath>> {
    let root = scan.timeline.root.as_path();
    let has_secret_name = |path: &RawPath| is_secret_file(&root.join(path.as_path()));
    let updated = found.updates.iter().filter_map(|(path, new)| Some((path, new.as_ref()?)));
    let known = scan.timeline.index.iter().chain(updated).filter_map(|(path, entry)| {
        let reason = entry.node.skip_reason()?;
        (reason == SkipReason::Secret || has_secret_name(path)).then_some((path, entry.stamp))
    });
    let new = found.unread.iter().filter(|(path, _)| has_secret_name(path));

    let mut secrets: HashMap<_, Vec<_>> = HashMap::new();
    for (path, stamp) in known.chain(new.map(|(path, stat)| (path, Stamp::from(stat)))) {
        found.private.insert((stamp.inode, stamp.mtime));
        if stamp.size >= MIN_SECRET_BYTES {
            secrets.entry(stamp.size).or_default().push(path.clone());
        }
    }
    secrets
}

/// What has come of reading a file.
enum Contents {
    Read(Vec<u8>),
    Postponed,
    Refused(SkipReason),
}

impl Reader<'_> {
    /// Returns the state of a file, or `None` if it is gone. Only a failure to store it is an error.
    fn node_of(&mut self, path: &RawPath, stat: &Stat) -> io::Result<Option<Node>> {
        let stamp = Stamp::from(stat);
        Ok(Some(match self.read(path, stamp) {
            Ok(Contents::Read(bytes)) => self.copies.add(&bytes, stat.into())?,
            Ok(Contents::Postponed) => Node::Unread { version: stamp.ctime },
            Ok(Contents::Refused(reason)) => Node::uncopied(stat, reason),
            Err(error) if is_missing(&error) => return Ok(None),
            Err(_) => Node::uncopied(stat, SkipReason::Unreadable),
        }))
    }

    fn read(&mut self, path: &RawPath, stamp: Stamp) -> io::Result<Contents> {
        let (folder, name) = self.root.open_parent(path)?;
        let file = folder.open_file(name)?;
        if self.scan.has_moved_in(path, &file, stamp) {
            return Ok(Contents::Refused(SkipReason::MovedIn));
        }

        // Only its contents can tell whether a file of the same size has changed at all.
        let old = self.scan.timeline.index.get(path);
        let old_size = old.and_then(|old| old.node.copy()).map(|(_, size)| size);
        let must_be_read = old_size == Some(stamp.size) || self.secrets.contains_key(&stamp.size);
        match self.room.checked_sub(stamp.size + FILE_WEIGHT) {
            Some(room) => self.room = room,
            None if must_be_read => {}
            None => return Ok(Contents::Postponed),
        }

        let bytes = read_up_to(&file, MAX_FILE_BYTES)?;
        // A secret file often starts as a copy of a template, or of another file that is covered.
        let is_original = is_template(path.as_path())
            || (old_size.is_some() && old.is_some_and(|old| old.stamp == stamp));
        let is_secret =
            holds_private_key(&bytes) || (!is_original && self.repeats_secret(path, &bytes));
        Ok(if is_secret { Contents::Refused(SkipReason::Secret) } else { Contents::Read(bytes) })
    }

    /// Whether another file, which is secret, has these contents.
    fn repeats_secret(&self, path: &RawPath, bytes: &[u8]) -> bool {
        let read = |secret: &RawPath| {
            let (folder, name) = self.root.open_parent(secret).ok()?;
            if sqlite::recognise(&folder, name).is_some() {
                return None;
            }
            read_up_to(&folder.open_file(name).ok()?, MAX_FILE_BYTES).ok()
        };
        let same_size = self.secrets.get(&(bytes.len() as u64)).into_iter().flatten();
        same_size.filter(|secret| *secret != path).filter_map(read).any(|secret| secret == bytes)
    }
}

/// Whether a file could change again without a new ctime. Some file systems keep only every other
/// second.
fn is_racy(stamp: Stamp, scan_started: FileTime) -> bool {
    let tick = if stamp.ctime % SECOND == 0 { 2 * SECOND } else { CLOCK_TICK };
    stamp.ctime.saturating_add(tick) >= scan_started
}
