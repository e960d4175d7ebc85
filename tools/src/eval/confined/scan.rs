//! Searches a folder for secret files, protected files and Git repositories.
//!
//! The search runs before and after each call, so it lists only the folders that have changed. Where
//! it looks for secrets depends on names alone. If a marker file could make it pass a folder over, code
//! could create that file, and its next call would see the folder's secrets.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ffi::{OsStr, OsString},
    fs::{self, DirEntry, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use haltable::{
    __private::{PRIVATE_KEY_HEAD_BYTES, PROTECTED_NAMES, holds_private_key, is_secret_file},
    ExecuteContext,
};
use parking_lot::Mutex;

use super::{
    files::{entries, open_regular},
    stores,
};

/// The folders of installed packages. Their keys are public, and programs need their certificates.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
/// The large parts of a `.git` folder, in which a name such as `fix.env` is that of a branch.
const GIT_DATA: [&str; 4] = ["lfs", "logs", "objects", "refs"];

/// The extensions under which a private key is saved, beside those that mark a secret by themselves.
const KEY_EXTENSIONS: [&str; 4] = ["", "asc", "json", "txt"];
const KEY_BYTES: std::ops::Range<u64> = 100..16_384;
/// How many files of one folder are opened to look for a private key.
const MAX_OPENED_FILES: usize = 64;
/// The size of every SQLite database is a multiple of this.
const SQLITE_PAGE_BYTES: u64 = 512;

/// What a search has found, by absolute paths.
#[derive(Default)]
pub(super) struct Findings {
    pub secrets: Vec<PathBuf>,
    /// The folders that could not be searched.
    pub locked: Vec<PathBuf>,
    /// The database files of session stores.
    pub stores: Vec<PathBuf>,
    /// What has a protected name, apart from `.git` folders.
    pub protected: Vec<PathBuf>,
    /// The folders that Git could take for a repository's own.
    pub git_folders: Vec<PathBuf>,
    /// The search stopped early, at its limit or because of a cancel.
    pub is_incomplete: bool,
}

/// Searches folders, and remembers what was in each.
#[derive(Default)]
pub(super) struct Scanner {
    /// The listings of the last search of each top folder.
    searches: Mutex<HashMap<PathBuf, Arc<Listings>>>,
}

/// The keys are the folders' paths as plain bytes, which are quicker to hash and compare.
type Listings = HashMap<OsString, Arc<Listing>>;

/// What is looked for in a folder and below it.
#[derive(Clone, Copy, Default, PartialEq)]
enum Scope {
    #[default]
    Everything,
    /// Only what is named `.git`. The user's Git enters any folder that the index names as a submodule.
    Repositories,
}

/// The entries of one folder that matter.
#[derive(Default)]
struct Listing {
    /// The folder's version, unless it may have changed again without getting a new one.
    version: Option<Version>,
    scope: Scope,
    folders: Vec<(PathBuf, Scope)>,
    stores: Vec<PathBuf>,
    secrets: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    is_git_folder: bool,
}

/// Tells the states of a folder apart. No process can set a change time.
#[derive(PartialEq)]
struct Version {
    inode: u64,
    changed: Duration,
}

impl Scanner {
    /// Searches `top`, which has no link in it, from the top down, and stops after `max_folders`.
    pub fn scan(&self, top: &Path, max_folders: usize, cx: &ExecuteContext) -> Findings {
        let known = self.searches.lock().get(top).cloned().unwrap_or_default();
        let mut listings = Listings::with_capacity(known.len());
        let mut findings = Findings::default();

        let mut pending = VecDeque::from([(top.to_owned(), Scope::Everything)]);
        while let Some((folder, scope)) = pending.pop_front() {
            if listings.len() == max_folders || cx.check().is_err() {
                findings.is_incomplete = true;
                break;
            }
            let listing = match Listing::of(&folder, scope, known.get(folder.as_os_str())) {
                Ok(listing) => listing,
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                // Code could have locked the folder, in order to unlock it in its next call.
                Err(_) => {
                    findings.locked.push(folder);
                    continue;
                }
            };
            pending.extend(listing.folders.iter().cloned());
            findings.secrets.extend_from_slice(&listing.secrets);
            findings.stores.extend_from_slice(&listing.stores);
            findings.protected.extend_from_slice(&listing.protected);
            findings.git_folders.extend(listing.is_git_folder.then(|| folder.clone()));
            listings.insert(folder.into_os_string(), listing);
        }

        findings.secrets.extend(hard_links(&findings.secrets, &listings));
        self.searches.lock().insert(top.into(), Arc::new(listings));
        findings
    }
}

impl Listing {
    /// Lists a folder, unless it has not changed since the `known` listing was made.
    fn of(folder: &Path, scope: Scope, known: Option<&Arc<Self>>) -> io::Result<Arc<Self>> {
        let metadata = folder.symlink_metadata()?;
        if !metadata.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let version = Version::of(&metadata);
        if let Some(known) = known
            && known.scope == scope
            && known.version.as_ref() == Some(&version)
        {
            return Ok(known.clone());
        }

        let mut listing = Self { version: version.settled(), scope, ..Self::default() };
        let mut has_head = false;
        let mut has_refs = false;
        let mut opened = 0;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let is_folder = entry.file_type()?.is_dir();
            if scope == Scope::Repositories {
                if is_folder {
                    listing.folders.push((entry.path(), scope));
                } else if name == ".git" {
                    listing.protected.push(entry.path());
                }
                continue;
            }

            let path = entry.path();
            has_head |= name == "HEAD";
            has_refs |= name == "refs" || name == "commondir";
            if is_folder {
                let is_packages = is_one_of(&name, &PACKAGE_FOLDERS);
                listing.stores.extend(stores::beside(&path));
                listing.folders.push((path, if is_packages { Scope::Repositories } else { scope }));
            } else if PROTECTED_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)) {
                listing.protected.push(path);
            } else if is_secret_file(&path) {
                listing.secrets.push(path);
            } else if opened < MAX_OPENED_FILES && has_key_extension(&path) {
                opened += 1;
                listing.secrets.extend(is_private_key(&entry).then_some(path));
            }
        }

        listing.is_git_folder = folder.ends_with(".git") || (has_head && has_refs);
        if listing.is_git_folder && folder.iter().any(|part| part == ".git") {
            for (path, scope) in &mut listing.folders {
                if is_one_of(path.file_name().unwrap_or_default(), &GIT_DATA) {
                    *scope = Scope::Repositories;
                }
            }
        }
        Ok(Arc::new(listing))
    }
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        Self { inode: metadata.ino(), changed }
    }

    /// Returns the version if the file system's clock has moved on since, so that a further change
    /// would give another.
    fn settled(self) -> Option<Self> {
        let has_whole_seconds = self.changed.subsec_nanos() == 0;
        let tick =
            if has_whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        (now.saturating_sub(self.changed) > tick).then_some(self)
    }
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name == *known)
}

fn has_key_extension(path: &Path) -> bool {
    is_one_of(path.extension().unwrap_or_default(), &KEY_EXTENSIONS)
}

fn is_private_key(entry: &DirEntry) -> bool {
    // Closing a database that this process has open would release SQLite's locks on it.
    let could_be_key = entry.metadata().is_ok_and(|file| {
        file.is_file()
            && KEY_BYTES.contains(&file.len())
            && !file.len().is_multiple_of(SQLITE_PAGE_BYTES)
    });
    let Some(file) = could_be_key.then(|| open_regular(&entry.path())).flatten() else {
        return false;
    };
    let mut head = Vec::new();
    file.take(PRIVATE_KEY_HEAD_BYTES as u64).read_to_end(&mut head).is_ok()
        && holds_private_key(&head)
}

/// Returns all names of the secret files that have several. Only then are the folders listed again.
fn hard_links(secrets: &[PathBuf], listings: &Listings) -> Vec<PathBuf> {
    let files = secrets.iter().filter_map(|path| path.metadata().ok());
    let linked = files.filter(|file| file.is_file() && file.nlink() > 1);
    let inodes: HashSet<u64> = linked.map(|file| file.ino()).collect();
    if inodes.is_empty() {
        return Vec::new();
    }
    let all = listings.keys().flat_map(|folder| entries(Path::new(folder)));
    all.filter(|entry| inodes.contains(&entry.ino())).map(|entry| entry.path()).collect()
}
