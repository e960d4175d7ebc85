//! Finds what the programs on `PATH` need in order to run, and leaves their credentials out.
//!
//! A toolchain's folder is taken whole only if it is known to hold no credentials. Otherwise only the
//! parts that hold programs and libraries are, because the rest may hold tokens.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use haltable::__private::is_secret_file;

use super::{
    files::{entries, read_text},
    system,
};
use crate::resolution::Resolution;

/// The folders beside `bin` in an installation, such as one of Node.js or a virtual environment.
const PREFIX_PARTS: &[&str] = &["include", "lib", "lib64", "libexec", "share"];
/// The further parts of an installation, by the file or folder that shows its kind.
const PARTS_BY_MARKER: &[(&str, &[&str])] = &[
    ("pyvenv.cfg", &["pyvenv.cfg"]),
    ("pyenv.d", &["."]),
    ("rbenv.d", &["."]),
    // Other version managers, such as asdf and mise.
    ("shims", &["bin", "installs", "plugins", "shims", "version", "versions"]),
    // Go, and its cache of modules.
    ("pkg/tool", &["VERSION", "go.env", "pkg", "src"]),
    ("pkg/mod", &["pkg/mod"]),
    // A Java development kit.
    ("jmods", &["conf", "jmods", "release"]),
    // Homebrew.
    ("Cellar", &["Cellar", "opt"]),
];
/// The parts of `~/.local`, whose `share` holds the private data of all kinds of programs.
const LOCAL_PARTS: &[&str] = &["lib", "share/uv/python"];
const CARGO_PARTS: &[&str] = &["git", "registry"];
/// Cargo's settings say where its cached crates are from. They are left out if they have one of these.
const CREDENTIAL_SIGNS: [&str; 5] = ["token", "password", "secret", "key", "@"];
/// The most folders of programs that are followed.
const MAX_PROGRAM_FOLDERS: usize = 256;

/// The toolchains of the host's environment.
#[derive(Default)]
pub(super) struct Toolchains {
    pub readable: Vec<Resolution>,
    /// The secret files among the programs, and Cargo's credentials.
    pub hidden: Vec<PathBuf>,
    /// The variables that lead a toolchain to its files, wherever the code's `HOME` is.
    pub env: Vec<(&'static str, PathBuf)>,
}

struct Search<'a> {
    root: &'a Path,
    home: &'a Path,
    found: Toolchains,
    pending: Vec<PathBuf>,
    /// The programs and installations that have been added. Many links lead to the same ones.
    added: BTreeSet<PathBuf>,
}

impl Toolchains {
    /// Finds the toolchains. Neither `root` nor `home` may have a link in it.
    pub fn find(root: &Path, home: &Path) -> Self {
        let mut pending: Vec<_> =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        pending.extend(env::var_os("VIRTUAL_ENV").map(|folder| Path::new(&folder).join("bin")));
        pending.reverse();
        let mut search =
            Search { root, home, found: Self::default(), pending, added: BTreeSet::new() };

        let mut seen = BTreeSet::new();
        while seen.len() < MAX_PROGRAM_FOLDERS
            && let Some(folder) = search.pending.pop()
        {
            if seen.insert(folder.clone()) {
                search.add_programs(&folder);
            }
        }
        search.add_rust();
        search.found
    }
}

impl Search<'_> {
    /// Makes a path readable, and returns where it leads. Nothing in the root is followed, because
    /// the code could then choose what it may read.
    fn add(&mut self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() || !path.exists() {
            return None;
        }
        let resolution = Resolution::of(path);
        let end = resolution.end.clone();
        let is_too_wide = self.home.starts_with(&end) || self.root.starts_with(&end);
        if is_too_wide || resolution.enters(self.root) || end.starts_with("/proc") {
            return None;
        }
        self.found.readable.push(resolution);
        Some(end)
    }

    fn add_parts(&mut self, folder: &Path, parts: &[&str]) {
        for part in parts {
            self.add(&folder.join(part));
        }
    }

    /// Adds a folder of programs, with the installations that they belong to.
    fn add_programs(&mut self, folder: &Path) {
        let Some(folder) = self.add(folder) else { return };
        let is_system = system::FOLDERS.iter().any(|system| folder.starts_with(system));
        // Programs that are installed in `/opt` are often linked into this one system folder.
        if is_system && folder != Path::new("/usr/local/bin") {
            return;
        }

        for entry in entries(&folder) {
            let path = entry.path();
            if is_secret_file(&path) && path.is_file() {
                self.found.hidden.push(path);
            } else if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(target) = path.read_link()
            {
                self.follow_program(&folder.join(target));
            }
        }
        if let Some(prefix) = folder.parent().filter(|_| !is_system && holds_programs(&folder)) {
            self.add_prefix(prefix);
        }
    }

    /// Adds a program that a link leads to. A program outside a `bin` folder is added alone.
    fn follow_program(&mut self, program: &Path) {
        if self.added.insert(program.into())
            && program.is_file()
            && let Some(end) = self.add(program)
        {
            let folders = [program.parent(), end.parent()].into_iter().flatten();
            self.pending.extend(folders.filter(|folder| holds_programs(folder)).map(PathBuf::from));
        }
    }

    fn add_prefix(&mut self, prefix: &Path) {
        // The `lib` beside `~/bin`, or beside a `bin` above the root, belongs to no toolchain.
        if self.home.starts_with(prefix) || self.root.starts_with(prefix) {
            return;
        }
        if !self.added.insert(prefix.into()) {
            return;
        }
        if prefix.ends_with(".local") {
            return self.add_parts(prefix, LOCAL_PARTS);
        }
        self.add_parts(prefix, PREFIX_PARTS);
        for (marker, parts) in PARTS_BY_MARKER {
            if prefix.join(marker).exists() {
                self.add_parts(prefix, parts);
            }
        }

        // A virtual environment names the folder of the Python that it was made from.
        let settings = read_text(&prefix.join("pyvenv.cfg")).unwrap_or_default();
        let base = settings.lines().find_map(|line| line.strip_prefix("home = "));
        self.pending.extend(base.map(PathBuf::from));
    }

    /// Adds rustup's toolchains and the crates that Cargo has downloaded.
    fn add_rust(&mut self) {
        if let Some(rustup) = self.tool_home("RUSTUP_HOME", ".rustup") {
            self.add(&rustup);
        }
        let Some(cargo) = self.tool_home("CARGO_HOME", ".cargo") else { return };
        self.add_parts(&cargo, CARGO_PARTS);

        // These are visible unless they are hidden, if Cargo's folder is inside `/usr`.
        self.found.hidden.extend(["credentials", "credentials.toml"].map(|name| cargo.join(name)));
        for settings in ["config", "config.toml"].map(|name| cargo.join(name)) {
            let Some(text) = read_text(&settings) else { continue };
            let text = text.to_ascii_lowercase();
            if CREDENTIAL_SIGNS.iter().any(|sign| text.contains(sign)) {
                self.found.hidden.push(settings);
            } else {
                self.add(&settings);
            }
        }
    }

    /// Returns the folder that a variable names, or else that of this name in the home folder.
    fn tool_home(&mut self, variable: &'static str, name: &str) -> Option<PathBuf> {
        let folder = env::var_os(variable).map_or_else(|| self.home.join(name), PathBuf::from);
        if !folder.is_absolute() || !folder.is_dir() {
            return None;
        }
        self.found.env.push((variable, folder.clone()));
        Some(folder)
    }
}

fn holds_programs(folder: &Path) -> bool {
    matches!(folder.file_name().and_then(OsStr::to_str), Some("bin" | "sbin" | "shims"))
}
