//! Decides what one call's code can see and change.

use std::{
    env, io,
    panic::resume_unwind,
    path::{Path, PathBuf, absolute},
    sync::Arc,
    thread,
};

use haltable::{__private::protected_paths, ExecuteContext};

use super::{
    bubblewrap::{self, Launcher},
    error::ConfineError,
    git,
    layout::{Layout, check_mount_count},
    protection::{Protection, RunningCalls},
    scan::{Findings, Scanner},
    stores,
    system::{self, RootOnly},
    toolchains::Toolchains,
};
use crate::resolution::Resolution;

/// The most folders that the root, or a readable folder, can have below it when a call starts.
const MAX_FOLDERS: usize = 200_000;
/// What runs whenever the user opens a terminal, logs in or uses Git, by its path in the home folder.
const START_UP_FILES: [&str; 14] = [
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".config/autostart",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".gitconfig",
    ".profile",
    ".ssh",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

/// The paths that the host has named.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub root: PathBuf,
    pub readable: Vec<PathBuf>,
    pub readable_if_present: Vec<PathBuf>,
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
        let named = settings.hidden.iter().map(absolute).collect::<io::Result<Vec<_>>>()?;
        let hidden: Vec<_> = named.iter().map(|path| Resolution::of(path).end).collect();
        let is_hidden = |path: &Path| {
            hidden.iter().any(|hidden| path.starts_with(hidden) && !root.starts_with(hidden))
        };

        let mut readable = readable_folders(&settings.readable, &root)?;
        let present = settings.readable_if_present.iter().flat_map(|it| resolve_folder(it));
        readable.extend(present.filter(|folder| folder.links.is_empty()));
        // The search of the root takes longest, so the rest of the machine is looked at meanwhile.
        let (in_root, (toolchains, root_only)) = thread::scope(|scope| {
            let look_outside = || (Toolchains::find(&root, &home), RootOnly::find(&root));
            let outside = thread::Builder::new().spawn_scoped(scope, look_outside)?;
            let in_root = scan(&shared.scanner, &root, cx)?;
            let outside = outside.join().unwrap_or_else(|panic| resume_unwind(panic));
            Ok::<_, ConfineError>((in_root, outside))
        })?;
        let mut secrets = [in_root.secrets.as_slice(), &in_root.locked].concat();
        let mut found_stores = in_root.stores.clone();
        for folder in readable.iter().filter(|folder| !folder.end.starts_with(&root)) {
            let found = scan(&shared.scanner, &folder.end, cx)?;
            let is_new = |path: &PathBuf| !path.starts_with(&root) && !is_hidden(path);
            secrets.extend(found.secrets.into_iter().chain(found.locked).filter(is_new));
            found_stores.extend(found.stores.into_iter().filter(is_new));
        }
        check_mount_count(secrets.len() + found_stores.len())?;

        let mut store_paths = Vec::new();
        for store in found_stores.iter().filter(|store| !is_hidden(store.parent().unwrap_or(store)))
        {
            store_paths.extend(stores::reserve(store, &root)?);
        }

        secrets.extend(toolchains.hidden);
        readable.extend(toolchains.readable);
        let system_folders = system::FOLDERS.iter().map(Path::new).filter(|folder| folder.exists());
        readable.extend(system_folders.map(Resolution::of));

        let mut layout = Layout::new(&root);
        layout.add_readable(&readable);
        let private = PrivateFolders::add_to(&mut layout, &home);

        let secrets = secrets.iter().chain(&store_paths);
        let secrets: Vec<_> = secrets.filter_map(|secret| place_of_secret(secret)).collect();
        for path in [&root_only.hidden, &secrets, &hidden].into_iter().flatten() {
            layout.hide(root_only.cover_for(path));
        }

        let mut git_files = git::UserFiles::read(&home);
        for file in layout.hidden_files().filter(|file| file.starts_with(&root)) {
            git_files.ignore(file, &root);
        }
        layout.add_text(&private.home.join(git::UserFiles::CONFIG), git_files.config);
        layout.add_text(&private.home.join(git::UserFiles::IGNORE), git_files.ignore);
        let mut env = toolchains.env;
        env.extend([("TMPDIR", private.temporary), ("HOME", private.home)]);

        // A hidden path needs protection too, if it is missing or if a link leads to it.
        let start_up = START_UP_FILES.map(|name| home.join(name)).into();
        let protected = [protected_paths(cx), start_up, named, store_paths].concat();
        let protection = Protection::new(root, shared.scanner.clone(), shared.running.clone());
        let (protection, held) = protection.guard(&in_root, protected, &mut layout)?;
        let launcher = Launcher::new(&program, &layout, root_only.views, held, env)?;
        Ok(Self { launcher, protection })
    }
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
    let findings = scanner.scan(folder, MAX_FOLDERS, cx);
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
