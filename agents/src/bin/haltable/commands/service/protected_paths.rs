//! Keeps the files that decide how the service runs out of its users' folders.

use std::{
    collections::HashMap,
    env, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf, absolute},
};

use haltable::__private::SQLITE_SIDECAR_SUFFIXES;
use haltable_agents::{
    __private::{McpServers, is_connection_string},
    config::Login,
    team::Team,
};
use haltable_tools::__private::Resolution;

use crate::exit::CliError;

/// The variables that name certificates, a program, or the folders in which programs are looked for.
const PATH_VARIABLES: [&str; 5] =
    ["PATH", "HALTABLE_CHROMIUM", "SSL_CERT_FILE", "SSL_CERT_DIR", "PGSSLROOTCERT"];

/// The files and folders that the service reads as settings, or runs. They need not exist.
#[derive(Default)]
pub struct ProtectedPaths {
    paths: Vec<ProtectedPath>,
}

struct ProtectedPath {
    path: PathBuf,
    /// What names the path, such as an option.
    source: String,
}

impl ProtectedPaths {
    pub fn add(&mut self, source: &str, path: impl Into<PathBuf>) {
        self.paths.push(ProtectedPath { path: path.into(), source: source.into() });
    }

    pub fn add_environment(&mut self) {
        for name in PATH_VARIABLES {
            let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { continue };
            for path in env::split_paths(&value) {
                self.add(name, path);
            }
        }
    }

    /// Adds a SQLite file with its sidecars, or the files that a connection string has haltable read.
    pub fn add_database(&mut self, source: &str, location: &Path) {
        match location.to_str() {
            Some(":memory:") => {}
            Some(string) if is_connection_string(string) => {
                #[cfg(any(feature = "all-tools", feature = "postgres"))]
                for (keyword, path) in haltable::__private::PostgresTarget::files(string) {
                    self.add(keyword, path);
                }
            }
            _ => {
                self.add(source, location);
                // SQLite puts the sidecars beside the file that a link leads to.
                let file = location.canonicalize().unwrap_or(location.into());
                for suffix in SQLITE_SIDECAR_SUFFIXES {
                    let mut sidecar = file.clone().into_os_string();
                    sidecar.push(suffix);
                    self.add(source, sidecar);
                }
            }
        }
    }

    /// Adds what the team's MCP servers run, and the files that its tools share among all users.
    pub fn add_team(&mut self, team: &Team) {
        for server in team.server_entries() {
            let source = format!("the MCP server `{}`", server.name);
            for path in McpServers::paths(&server.json) {
                self.add(&source, path);
            }
        }
        for agent in team.lead().all_agents() {
            let settings = &agent.settings.tools.per_tool;
            if let Some(database) = &settings.database {
                self.add_database("--database", database.as_ref());
            }
            for path in &settings.skills {
                self.add("--skills", path);
            }
            if !settings.allow_host.is_empty() {
                for path in team.browser_paths() {
                    self.add("the browser tools", path);
                }
            }
        }
    }

    /// Fails if a user could read, change or replace one of the paths, or another user's folder.
    /// The users' folders must exist.
    pub fn ensure_outside_user_folders(&self, logins: &[Login]) -> Result<(), CliError> {
        let owners: HashMap<_, _> = logins
            .iter()
            .filter_map(|login| Some((FileId::of(&login.folder)?, &login.user.name)))
            .collect();
        let owner_of = |folder: &PathBuf| owners.get(&FileId::of(folder)?);

        for ProtectedPath { path, source } in &self.paths {
            let path = absolute_path(path)?;
            let resolution = Resolution::of(&path);
            if let Some(user) =
                resolution.folders.iter().chain([&resolution.end]).find_map(owner_of)
            {
                return Err(CliError::usage(format!(
                    "{} is in the folder of `{user}`, who could read or change it, and is used by {source}; move it, or give that user another folder",
                    path.display()
                )));
            }
        }

        for Login { user, folder, .. } in logins {
            let resolution = Resolution::of(&absolute_path(folder)?);
            if let Some(other) = resolution.folders.iter().find_map(owner_of) {
                return Err(CliError::usage(format!(
                    "the folder of `{}` is in the folder of `{other}`, who could read or replace it; give them folders side by side, or the same one",
                    user.name
                )));
            }
        }
        Ok(())
    }
}

/// Identifies a folder under any of its names, such as that of a mount or one in another case.
#[derive(PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

/// Makes a path absolute. An empty path, which `PATH` may contain, stands for the current folder.
fn absolute_path(path: &Path) -> io::Result<PathBuf> {
    absolute(Path::new(".").join(path))
}
