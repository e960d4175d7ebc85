//! The command line of a JSON entry, and the files that it depends on.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf, absolute},
};

use haltable::{__private::SECRET_WORDS, process::Command};

use super::{env_file, secrets::Secrets};
use crate::mcp::McpError;

const SCRIPT_EXTENSIONS: [&str; 13] =
    ["cjs", "dll", "jar", "js", "lua", "mjs", "mts", "php", "pl", "py", "rb", "sh", "ts"];
/// Programs that run code from the packages or project files in their working folder.
const PROJECT_RUNNERS: [&str; 17] = [
    "bun", "bundle", "bunx", "cargo", "deno", "dotnet", "go", "make", "npm", "npx", "pipenv",
    "pipx", "pnpm", "pnpx", "poetry", "uv", "yarn",
];
/// Programs that only start another program, which their arguments name.
const WRAPPERS: [&str; 5] = ["bash", "dash", "env", "sh", "zsh"];

/// An entry's `command`, `args`, `env`, `envFile` and `cwd`, with their variables filled in.
#[derive(Clone, Default)]
pub(crate) struct LaunchSpec {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Of two variables with the same name, the later one counts.
    pub env: Vec<(String, String)>,
    /// The file of further variables, until it has been [read](Self::read_env_file).
    pub env_file: Option<PathBuf>,
    pub folder: Option<PathBuf>,
}

impl LaunchSpec {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program).args(&self.args);
        for (name, value) in &self.env {
            command = command.env(name, value);
        }
        if let Some(folder) = &self.folder {
            command = command.current_dir(folder);
        }
        command
    }

    /// Adds the variables of the `envFile`, which those of `env` override. This blocks.
    pub fn read_env_file(&mut self, secrets: &mut Secrets) -> Result<(), McpError> {
        let Some(file) = self.env_file.take() else { return Ok(()) };
        let variables = env_file::read(&file).map_err(|error| {
            McpError(format!("its `envFile` {} cannot be read: {error}", file.display()))
        })?;

        for (name, value) in &variables {
            secrets.add(value, format!("${{{name}}}"));
            // Masking a mere setting, such as a folder, would keep the model from using it.
            if SECRET_WORDS.iter().any(|word| name.to_lowercase().ends_with(word)) {
                haltable::add_secret(value);
            }
        }
        self.env.splice(..0, variables);
        Ok(())
    }

    /// Makes the paths of the program and its scripts absolute, so that no file in the working
    /// folder can take their place.
    pub fn make_paths_absolute(&mut self) {
        let found = self.program_candidates().into_iter().find(|path| is_executable(path));
        if let Some(program) = found.and_then(|program| absolute(program).ok()) {
            self.program = program;
        }

        for arg in self.args.iter_mut().filter(|arg| is_script(arg.as_ref())) {
            if let Ok(script) = absolute(&*arg) {
                *arg = script.into();
            }
        }
    }

    /// Returns the part of the command that is known to run code from its working folder, if any.
    pub fn project_runner(&self) -> Option<String> {
        let program = self.program.file_name()?.to_str()?;
        let words: Vec<_> = [program].into_iter().chain(self.argument_words()).collect();

        // Behind a wrapper, any word may be the real program.
        let candidates = if WRAPPERS.contains(&program) { words.len() } else { 1 };
        (0..candidates).find_map(|index| {
            let name = Path::new(words[index]).file_name()?.to_str()?;
            if name.starts_with("python") {
                return importing_option(&words[index + 1..])
                    .map(|option| format!("python {option}"));
            }
            PROJECT_RUNNERS.contains(&name).then(|| name.into())
        })
    }

    /// Returns the working folder, the `envFile`, each place where the program may be found, and
    /// every path that the arguments and variables mention.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut launch = self.clone();
        // A pipe can be read only once, and a file that cannot be read keeps the server from starting.
        if self.env_file.as_deref().is_some_and(Path::is_file) {
            let _ = launch.read_env_file(&mut Secrets::default());
        }
        self.env_file.iter().cloned().chain(launch.command_paths()).collect()
    }

    fn command_paths(&self) -> Vec<PathBuf> {
        let folder = self.folder();
        let args = self.args.iter().filter_map(|arg| arg.to_str());
        let values = self.env.iter().map(|(_, value)| value.as_str());
        let mentioned = args
            .chain(values)
            .flat_map(|text| [text].into_iter().chain(split_words(text)))
            .filter(|word| word.contains('/') || folder.join(word).is_file());

        let mut paths = vec![folder.to_owned()];
        paths.extend(self.program_candidates());
        paths.extend(mentioned.map(|word| folder.join(word)));
        paths
    }

    fn folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(Path::new("."))
    }

    fn argument_words(&self) -> impl Iterator<Item = &str> {
        self.args.iter().filter_map(|arg| arg.to_str()).flat_map(split_words)
    }

    /// Returns the paths at which the program is looked for, in order.
    fn program_candidates(&self) -> Vec<PathBuf> {
        if self.program.as_os_str().as_encoded_bytes().contains(&b'/') {
            return vec![self.folder().join(&self.program)];
        }

        let configured =
            self.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.into());
        let path: OsString = configured.or_else(|| env::var_os("PATH")).unwrap_or_default();
        env::split_paths(&path).map(|entry| self.folder().join(entry).join(&self.program)).collect()
    }
}

/// Splits a shell command, an `option=value` or a list of paths into its parts.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || "=:;&|'\"".contains(c);
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// Returns the option that makes Python import from its working folder: `-m` or `-c`, unless `-I`
/// or `-P` comes first.
fn importing_option<'a>(args: &[&'a str]) -> Option<&'a str> {
    let mut options = args.iter().take_while(|arg| !is_script(arg.as_ref()));
    let deciding = options.find(|arg| matches!(**arg, "-m" | "-c" | "-I" | "-P"))?;
    matches!(*deciding, "-m" | "-c").then_some(deciding)
}

fn is_script(path: &Path) -> bool {
    let has_extension =
        path.extension().is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known));
    (has_extension && path.is_file()) || is_executable(path)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
