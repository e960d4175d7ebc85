//! What a checkpoint knows about one path.

use std::{borrow::Borrow, ffi::OsStr, fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    protocol::{ChangeKind, SkipReason},
    text::secret::masked,
};

/// A time by the file system's clock, in nanoseconds since the Unix epoch.
pub(super) type FileTime = i64;

pub(super) const SECOND: FileTime = 1_000_000_000;
/// How far behind the clock that stamps files can be. It ticks only every few milliseconds.
pub(super) const CLOCK_TICK: FileTime = SECOND / 50;

/// The name that stands for the entries of a folder that a comparison could not look at.
pub(super) const THE_REST: &[u8] = b"*";

/// The bytes of a path. A folder sorts before all that is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RawPath(pub Vec<u8>);

impl RawPath {
    pub fn as_path(&self) -> &Path {
        as_path(&self.0)
    }

    /// Returns the path of `name` in this folder. The root's path is empty.
    pub fn join(&self, name: &[u8]) -> Self {
        let separator: &[u8] = if self.0.is_empty() { b"" } else { b"/" };
        Self([&self.0[..], separator, name].concat())
    }

    /// Returns the last name of the path.
    pub fn name(&self) -> &[u8] {
        &self.0[memchr::memrchr(b'/', &self.0).map_or(0, |slash| slash + 1)..]
    }

    /// Returns the folders above this relative path, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = &[u8]> {
        ancestors(&self.0)
    }

    /// Returns the path as text for a result or an event.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for chunk in self.0.utf8_chunks() {
            text.push_str(chunk.valid());
            for byte in chunk.invalid() {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
        masked(&text).into_owned()
    }
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(super) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|end| &path[..end])
}

impl From<&Path> for RawPath {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

impl Borrow<[u8]> for RawPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// Each byte is stored as the character with its number, so that any name fits into JSON.
impl Serialize for RawPath {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.0.iter().copied().map(char::from).collect::<String>())
    }
}

impl<'de> Deserialize<'de> for RawPath {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
        bytes.map(Self).map_err(D::Error::custom)
    }
}

/// The state of a path. Two equal nodes need no undo between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Node {
    File {
        hash: String,
        size: u64,
        access: Access,
    },
    Link(RawPath),
    Folder(Access),
    /// A file that a comparison has left for the next checkpoint to copy. Its `version` is its ctime.
    Unread {
        version: FileTime,
    },
    /// Something of which there is no copy.
    Uncopied {
        reason: SkipReason,
        /// A file's ctime, an ignored folder's mtime, or the time of the scan that could not reach it.
        version: FileTime,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_folder: bool,
    },
}

impl Node {
    pub fn uncopied(stat: &Stat, reason: SkipReason) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        let version = match kind {
            FileType::RegularFile => Stamp::from(stat).ctime,
            FileType::Directory if reason == SkipReason::Ignored => Stamp::from(stat).mtime,
            _ => 0,
        };
        Self::Uncopied { reason, version, is_folder: kind == FileType::Directory }
    }

    /// Returns the node of something whose metadata is not known.
    pub fn unseen(reason: SkipReason, version: FileTime) -> Self {
        Self::Uncopied { reason, version, is_folder: false }
    }

    /// Whether it is a folder whose entries are covered.
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    pub fn skip_reason(&self) -> Option<SkipReason> {
        match self {
            Self::Uncopied { reason, .. } => Some(*reason),
            _ => None,
        }
    }

    /// Returns the hash and the size of the node's copy, if it has one.
    pub fn copy(&self) -> Option<(&str, u64)> {
        match self {
            Self::File { hash, size, .. } => Some((hash, *size)),
            _ => None,
        }
    }
}

/// The permissions and the owner of a file or a folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Access {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

/// The metadata that shows, without reading a file, that it has not changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub size: u64,
    pub inode: u64,
    pub mtime: FileTime,
    pub ctime: FileTime,
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
impl From<&Stat> for Access {
    fn from(stat: &Stat) -> Self {
        Self { mode: stat.st_mode as u32 & 0o7777, user: stat.st_uid, group: stat.st_gid }
    }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
impl From<&Stat> for Stamp {
    fn from(stat: &Stat) -> Self {
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(SECOND).saturating_add(nanos);
        Self {
            size: stat.st_size as u64,
            inode: stat.st_ino as u64,
            mtime: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            ctime: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }
}

/// A path as the last scan found it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct IndexEntry {
    pub node: Node,
    pub stamp: Stamp,
    /// The file had changed so shortly before the scan that another change could leave the same
    /// stamp. The next scan reads it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_racy: bool,
    /// A call of the latest run has added this entry. It is noted only for what is not read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_made_by_run: bool,
}

/// Who has made a change. A later variant takes precedence when changes are folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Author {
    Call,
    /// The call, a person or another session.
    Unknown,
    /// The path has changed after a crash had ended the call's processes.
    Other,
}

/// The difference between two states of a path. `None` means that nothing is there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    pub path: RawPath,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub author: Author,
}

impl Change {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }

    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    /// Whether the change only stands for what may have been added to an unreadable folder.
    pub fn is_guess(&self) -> bool {
        self.path.name() == THE_REST
            && self.nodes().all(|node| node.skip_reason() == Some(SkipReason::Unreadable))
    }

    /// Whether the change is only about something that `.gitignore` excludes.
    pub fn is_ignored(&self) -> bool {
        self.nodes().all(|node| node.skip_reason() == Some(SkipReason::Ignored))
    }
}
