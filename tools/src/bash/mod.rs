//! `bash_tool`: a virtual bash, with files in memory, no processes and no network.

// A call passes through these modules:
//
// 1. `shell` sends the script to the session's child process.
// 2. `interpreter` runs it there with bashkit, on the files of `fs` and the commands of `builtins`.
// 3. `lint` reads the script before it runs, and `monitor` watches it while it runs. Together they
//    refuse what bashkit would silently get wrong.

mod args;
mod builtins;
mod doubts;
mod error;
mod escapes;
mod fs;
#[cfg(fuzzing)]
mod fuzzing;
mod interpreter;
mod lint;
mod locale;
mod longest_match;
mod monitor;
mod patterns;
mod settings;
mod shell;
mod time_zone;

use std::{fmt, path::PathBuf, sync::Arc};

use haltable::{
    BuildError, DynTool,
    tool::{Exposure, Hint, IntoTool},
};

use crate::command_output;
use args::Args;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
use settings::{FileContents, Settings};
use shell::Shell;

/// The tool's language tag, display name and description in each language but English, whose
/// description is the doc comment of [`Args`].
const TRANSLATIONS: [(&str, &str, &str); 3] = [
    (
        "de",
        "Virtuelle Bash",
        "Führt Befehle in einer virtuellen Bash mit den üblichen Textwerkzeugen aus. Ihre Dateien liegen im Arbeitsspeicher; kein Netzwerk, keine anderen Programme. Variablen und Dateien bleiben erhalten.",
    ),
    (
        "es",
        "Bash virtual",
        "Ejecuta órdenes en un bash virtual con las herramientas de texto habituales. Sus archivos están en memoria; sin red ni otros programas. Las variables y los archivos se conservan.",
    ),
    (
        "fr",
        "Bash virtuel",
        "Exécute des commandes dans un bash virtuel avec les outils de texte usuels. Ses fichiers sont en mémoire ; ni réseau ni autres programmes. Les variables et les fichiers sont conservés.",
    ),
];

/// A tool that runs bash scripts in an interpreter. It changes nothing real, so it needs no approval.
///
/// Each session has a child process of its own, which holds its variables and files. A result's data
/// has `stdout`, `stderr` and `exit_code`, and its status is `ok` whatever the exit code.
///
/// ```
/// use haltable::tool::IntoTool;
/// use haltable_tools::bash::BashTool;
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::BuildError> {
/// let bash = BashTool::new().user("ada").file("/data/fruit", "pear\nfig\n").into_tool()?;
///
/// let result = bash.call(serde_json::json!({"commands": "whoami; sort /data/fruit"})).await;
/// assert_eq!(result.data["stdout"], "ada\nfig\npear\n");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct BashTool(Settings);

impl BashTool {
    /// Creates a shell that sees none of this machine's files or environment variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the language of the tool's display name and description, by a BCP 47 tag. English,
    /// French, German and Spanish are available.
    pub fn locale(mut self, tag: impl Into<String>) -> Self {
        self.0.locale = tag.into();
        self
    }

    /// Sets the user's name, which is `user` by default. The shell starts in `/home/NAME`.
    pub fn user(mut self, name: impl Into<String>) -> Self {
        self.0.user = name.into();
        self
    }

    /// Sets the machine's name, which is `sandbox` by default.
    pub fn hostname(mut self, name: impl Into<String>) -> Self {
        self.0.host = name.into();
        self
    }

    /// Exports a variable. The model can read it.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.env.push((name.into(), value.into()));
        self
    }

    /// Gives each session a copy of a file. A relative path starts in the home folder.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.0.files.push((path.into(), FileContents(content.into())));
        self
    }

    /// Mounts a `folder` of this machine, read-only, at the shell's path `at`. A relative `at`
    /// starts in the home folder.
    pub fn mount(mut self, folder: impl Into<PathBuf>, at: impl Into<PathBuf>) -> Self {
        self.0.mounts.push((folder.into(), at.into()));
        self
    }

    /// Adds `yq`, which runs jq's filters on YAML. `jq` itself is always there.
    pub fn jq(mut self) -> Self {
        self.0.has_yq = true;
        self
    }

    /// Limits the total size of a session's files in memory, and the size of each mounted file. The
    /// default is 256 MiB.
    pub fn max_file_bytes(mut self, bytes: usize) -> Self {
        self.0.max_file_bytes = bytes;
        self
    }

    /// Limits the size of a session's variables, of the data that a command holds at once, and of
    /// each of a call's output streams. The default is 64 MiB.
    pub fn max_memory_bytes(mut self, bytes: u64) -> Self {
        self.0.max_memory_bytes = bytes.try_into().unwrap_or(usize::MAX);
        self
    }

    /// Limits how many commands one call runs. By default, only its timeout limits that.
    pub fn max_commands(mut self, count: usize) -> Self {
        self.0.max_commands = count;
        self
    }
}

impl IntoTool for BashTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        self.0.validate()?;
        let settings = Arc::new(self.0);
        let shared = settings.clone();

        let mut builder = DynTool::builder(move || Shell::new(shared.clone()))
            .name("bash_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .output::<command_output::Data>()
            .hints([Hint::ReadOnly])
            .exposes(settings.has_host_data().then_some(Exposure::PrivateData))
            .nature(Args::nature);
        for (tag, name, description) in TRANSLATIONS {
            builder = builder.locale(tag, name, description);
        }

        Ok(builder.build()?.localized(&settings.locale))
    }
}

/// The environment and the files are left out, as they may hold secrets.
impl fmt::Debug for BashTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BashTool").field("mounts", &self.0.mounts).finish_non_exhaustive()
    }
}
