//! What Git reads in order to decide which programs it runs.

use std::path::{Path, PathBuf};

use rustix::fs::{Mode, mkdirat};

use super::files::{entries, open_without_links, read_text};

/// The entries of a repository's folder that name programs, or that send Git to another folder.
pub(super) const CONTROL_FILES: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];

/// The settings that `git init`, `git clone` and their like write. None of them names a program.
const HARMLESS_SETTINGS: [(&str, &[&str]); 7] = [
    ("branch", &["merge", "remote"]),
    (
        "core",
        &[
            "autocrlf",
            "bare",
            "filemode",
            "ignorecase",
            "logallrefupdates",
            "precomposeunicode",
            "repositoryformatversion",
            "symlinks",
        ],
    ),
    ("extensions", &["objectformat", "refstorage"]),
    ("init", &["defaultbranch"]),
    ("remote", &["fetch", "url"]),
    ("submodule", &["active", "url"]),
    ("user", &["email", "name"]),
];

/// One line of a configuration file. The section and the key are in lower case.
struct Setting<'a> {
    section: String,
    key: String,
    value: &'a str,
}

impl Setting<'_> {
    fn is(&self, section: &str, keys: &[&str]) -> bool {
        self.section == section && keys.contains(&self.key.as_str())
    }
}

/// Parses the usual form of a configuration file. A line in any other form, such as a setting that
/// follows a section's header, gets a key that no setting has.
fn settings(text: &str) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    let mut section = String::new();
    for line in text.lines().map(str::trim) {
        let header = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(header) = header.filter(|header| !header.contains(']')) {
            section = header.split([' ', '.']).next().unwrap_or_default().to_ascii_lowercase();
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let pair = line.split_once('=').filter(|_| !line.ends_with('\\'));
            let (key, value) = pair.unwrap_or_default();
            let key = key.trim().to_ascii_lowercase();
            settings.push(Setting { section: section.clone(), key, value: value.trim() });
        }
    }
    settings
}

/// Gives a repository that lacks it an empty folder of hooks, which can then be made read-only. If
/// that fails, the folder is left to the check after the call.
pub(super) fn reserve_hooks(folder: &Path) {
    let lacks_hooks = folder.join("hooks").symlink_metadata().is_err();
    // A bare repository may be a fixture of the project, and a worktree has no hooks of its own.
    let is_repository =
        || folder.iter().any(|part| part == ".git") && folder.join("objects").is_dir();
    if lacks_hooks
        && is_repository()
        && let Ok(folder) = open_without_links(folder)
    {
        let _ = mkdirat(&folder, "hooks", Mode::from_raw_mode(0o777));
    }
}

/// Returns the paths that decide what Git runs for the repository in `folder`. They need not exist.
pub(super) fn control_paths(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from(CONTROL_FILES.map(|name| folder.join(name)));
    let mut hook_folders = vec![folder.join("hooks")];

    let text = read_text(&folder.join("config")).unwrap_or_default();
    for setting in settings(&text) {
        let path = setting.value.trim_matches('"');
        if setting.is("include", &["path"]) || setting.is("includeif", &["path"]) {
            paths.push(folder.join(path));
        } else if setting.is("core", &["hookspath"]) {
            let hooks = folder.parent().unwrap_or(folder).join(path);
            paths.push(hooks.clone());
            hook_folders.push(hooks);
        }
    }

    // A hook is often a link to a script in the project.
    let hooks = hook_folders.iter().flat_map(|folder| entries(folder));
    let links = hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()));
    paths.extend(links.map(|hook| hook.path()));
    paths
}

/// Whether a new `.git` file or [control file](CONTROL_FILES) makes Git run nothing. It may send Git
/// to one of the `checked` folders.
pub(super) fn is_harmless(path: &Path, checked: &[PathBuf]) -> bool {
    if path.is_symlink() {
        return false;
    }
    let leads_to_checked = |prefix: &str| {
        let text = read_text(path)?;
        let target = text.strip_prefix(prefix)?.trim_end_matches('\n');
        let target = path.parent()?.join(target).canonicalize().ok()?;
        Some(checked.contains(&target))
    };
    let is_harmless_setting = |setting: &Setting<'_>| {
        HARMLESS_SETTINGS.iter().any(|(section, keys)| setting.is(section, keys))
    };

    match path.file_name().and_then(|name| name.to_str()) {
        Some(".git") => leads_to_checked("gitdir: ") == Some(true),
        Some("commondir") => leads_to_checked("") == Some(true),
        Some("config" | "config.worktree") => {
            read_text(path).is_some_and(|text| settings(&text).iter().all(is_harmless_setting))
        }
        Some("hooks") => path.read_dir().is_ok_and(|mut hooks| {
            hooks.all(|hook| {
                hook.is_ok_and(|hook| hook.path().extension() == Some("sample".as_ref()))
            })
        }),
        _ => false,
    }
}

/// What Git gets in place of the user's own configuration, which may hold tokens.
pub(super) struct UserFiles {
    /// A configuration file with only the user's name and address, which a commit needs.
    pub config: String,
    /// The patterns that the user has Git ignore in every repository.
    pub ignore: String,
}

impl UserFiles {
    pub const CONFIG: &str = ".gitconfig";
    pub const IGNORE: &str = ".config/git/ignore";

    pub fn read(home: &Path) -> Self {
        let mut config = String::from("[user]\n");
        let mut ignore_file = home.join(Self::IGNORE);
        for file in [".config/git/config", Self::CONFIG] {
            let text = read_text(&home.join(file)).unwrap_or_default();
            for setting in settings(&text) {
                if setting.is("user", &["email", "name"]) {
                    config += &format!("\t{} = {}\n", setting.key, setting.value);
                } else if setting.is("core", &["excludesfile"]) {
                    ignore_file =
                        home.join(setting.value.trim_matches('"').trim_start_matches("~/"));
                }
            }
        }
        Self { config, ignore: read_text(&ignore_file).unwrap_or_default() + "\n" }
    }

    /// Has Git ignore a hidden file in the root, on which `git add -A` would otherwise fail.
    pub fn ignore(&mut self, file: &Path, root: &Path) {
        let mut folders = file.ancestors().skip(1).take_while(|folder| *folder != root);
        let top = folders.find(|folder| folder.join(".git").exists()).unwrap_or(root);
        self.ignore.push('/');
        for character in file.strip_prefix(top).unwrap_or(file).to_string_lossy().chars() {
            match character {
                '\n' => self.ignore.push('?'),
                '\\' | '*' | '?' | '[' | ' ' => self.ignore.extend(['\\', character]),
                _ => self.ignore.push(character),
            }
        }
        self.ignore.push('\n');
    }
}
