//! Decides what one call's code can see and change.

use std::{
    env, io,
    path::{Path, PathBuf, absolute},
    sync::Arc,
};

use haltable::{__private::protected_paths, ExecuteContext};

use super::{
    bubblewrap::{self, Launcher},
    error::ConfineError,
    git,
    layout::{Layout, check_mount_count},
    protection::{Protection, RunningCalls},
    scan::{Findings, MAX_FOLDERS, Scanner},
    system,
    toolchains::Toolchains,
};
use crate::resolution::Resolution;

/// The paths that the host has named.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub root: PathBuf,
    pub readable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

/// What all calls of a driver share.
#[derive(Default)]
pub(super) struct Shared {
    scanner: Arc<Scanner>,
    running: Arc<RunningCalls>,
}

/// The sandbox of one call.
pub(super) struct Sandbox {
    pub launcher: Launcher,
    pub protection: Arc<Protection>,
}

impl Sandbox {
    /// Looks at the file system, and so blocks.
    pub fn plan(
        settings: &Settings,
        shared: &Shared,
        cx: &ExecuteContext,
    ) -> Result<Self, ConfineError> {
        let root = resolve_folder(&settings.root)?.end;
        if system::FOLDERS.iter().any(|folder| Path::new(folder).starts_with(&root)) {
            return Err(ConfineError::TooWide(root));
        }
        let program = bubblewrap::find(&root)?;
        let home = host_home();
        let hidden = hidden_paths(&settings.hidden)?;
        let is_hidden = |path: &Path| {
            hidden.iter().any(|hidden| path.starts_with(hidden) && !root.starts_with(hidden))
        };

        let mut readable = readable_folders(&settings.readable, &root)?;
        let in_root = scan(&shared.scanner, &root, cx)?;
        let mut secrets = in_root.secrets.clone();
        for folder in readable.iter().filter(|folder| !folder.end.starts_with(&root)) {
            let found = scan(&shared.scanner, &folder.end, cx)?.secrets;
            secrets.extend(
                found.into_iter().filter(|path| !path.starts_with(&root) && !is_hidden(path)),
            );
        }
        check_mount_count(secrets.len())?;

        let toolchains = Toolchains::find(&root, &home);
        secrets.extend(toolchains.hidden);
        readable.extend(toolchains.readable);
        let system_folders = system::FOLDERS.iter().map(Path::new).filter(|folder| folder.exists());
        readable.extend(system_folders.map(Resolution::of));

        let mut layout = Layout::new(&root);
        layout.add_readable(&readable);
        let private = PrivateFolders::add_to(&mut layout, &home);

        let root_only =
            system::root_only_paths().into_iter().filter(|path| !path.starts_with(&root));
        let secrets = secrets.iter().filter_map(|secret| place_of_secret(secret));
        for path in root_only.chain(secrets).chain(hidden.iter().cloned()) {
            layout.hide(&path);
        }

        let mut git_files = git::UserFiles::read(&home);
        for file in layout.hidden_files().filter(|file| file.starts_with(&root)) {
            git_files.ignore(file, &root);
        }
        layout.add_text(&private.home.join(git::UserFiles::CONFIG), git_files.config);
        layout.add_text(&private.home.join(git::UserFiles::IGNORE), git_files.ignore);
        let mut env = toolchains.env;
        env.extend([("TMPDIR", private.temporary), ("HOME", private.home)]);

        // The host itself may create a hidden file during the call, such as a store's journal.
        let mut protected = protected_paths(cx);
        protected.retain(|path| !is_hidden(&Resolution::of(path).end));
        let protection = Protection::new(root, shared.scanner.clone(), shared.running.clone())
            .guard(&in_root, protected, &mut layout);
        Ok(Self { launcher: Launcher::new(&program, &layout, env)?, protection })
    }
}

fn hidden_paths(paths: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    paths.iter().map(|path| Ok(Resolution::of(&absolute(path)?).end)).collect()
}

/// Returns where a secret is kept. A link with a secret's name, such as `.env`, holds none if it leads
/// to a folder.
fn place_of_secret(secret: &Path) -> Option<PathBuf> {
    let end = Resolution::of(secret).end;
    (end == secret || end.is_file()).then_some(end)
}

fn resolve_folder(folder: &Path) -> Result<Resolution, ConfineError> {
    let opened = folder.read_dir().and_then(|_| absolute(folder));
    let path = opened.map_err(|source| ConfineError::Folder { path: folder.into(), source })?;
    let resolution = Resolution::of(&path);
    if resolution.end.parent().is_none() || resolution.end.starts_with("/proc") {
        return Err(ConfineError::TooWide(resolution.end));
    }
    Ok(resolution)
}

fn readable_folders(folders: &[PathBuf], root: &Path) -> Result<Vec<Resolution>, ConfineError> {
    let mut readable = Vec::new();
    for folder in folders {
        let resolution = resolve_folder(folder)?;
        if let Some((link, _)) = resolution.links.iter().find(|(link, _)| link.starts_with(root)) {
            return Err(ConfineError::LinkInRoot(link.clone()));
        }
        readable.push(resolution);
    }
    Ok(readable)
}

/// Searches a folder, and fails unless all of it has been searched.
fn scan(scanner: &Scanner, folder: &Path, cx: &ExecuteContext) -> Result<Findings, ConfineError> {
    let findings = scanner.scan(folder, cx);
    cx.check()?;
    if findings.is_incomplete {
        return Err(ConfineError::TooMany { limit: MAX_FOLDERS, what: "folders" });
    }
    Ok(findings)
}

/// Returns the host's home folder without links, or `/` if it has none.
fn host_home() -> PathBuf {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    home.filter(|home| home.is_dir()).unwrap_or_else(|| "/".into())
}

/// The code's own folders, which start empty.
struct PrivateFolders {
    temporary: PathBuf,
    home: PathBuf,
}

impl PrivateFolders {
    /// Puts them where the host has its own, so that toolchains find their files, unless the code
    /// sees the host's folder there.
    fn add_to(layout: &mut Layout, host_home: &Path) -> Self {
        let has_own_tmp = layout.add_temporary(Path::new("/tmp"));
        let temporary = Path::new(if has_own_tmp { "/tmp" } else { "/dev/shm" });
        let has_own_home = host_home.parent().is_some() && layout.add_temporary(host_home);
        let home = if has_own_home { host_home } else { temporary };
        Self { temporary: temporary.into(), home: home.into() }
    }
}
