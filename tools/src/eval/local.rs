use std::{ffi::OsString, path::PathBuf};

use haltable::{
    ExecuteContext,
    process::{Command, Exit, ProcessError},
};

use super::{EvalAction, EvalDriver};

/// Runs code on this machine, with the host's rights: bash (or else sh), python3 and ruby.
///
/// The code sees only `PATH`, `HOME`, the locale and the like of the host's environment.
///
/// ```
/// use haltable_tools::eval::{EvalTool, LocalEval};
///
/// let tool = EvalTool::with_driver(LocalEval::new("project").inherit_env("DATABASE_URL"));
/// ```
#[derive(Clone, Debug)]
pub struct LocalEval {
    folder: PathBuf,
    inherited: Vec<OsString>,
}

impl LocalEval {
    /// Starts code in `folder`. It is free to leave it.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), inherited: Vec::new() }
    }

    /// Lets the code see one more of the host's variables.
    pub fn inherit_env(mut self, name: impl Into<OsString>) -> Self {
        self.inherited.push(name.into());
        self
    }

    fn command(&self, program: &str, args: &[&str], code: &str) -> Command {
        let command = Command::new(program).args(args).current_dir(&self.folder).stdin(code);
        self.inherited.iter().fold(command, Command::inherit_env)
    }
}

// Each interpreter reads all of its code from stdin, which is then empty. In an argument the code
// would be limited in size, and a `pkill -f` in it would match its own text.
const SHELL: &[&str] = &["-c", r#"eval "$(command -p cat)""#];
const PYTHON: &[&str] = &["-u", "-"];
const RUBY: &[&str] =
    &["-Eutf-8", "-e", "$stdout.sync = true; eval($stdin.read, TOPLEVEL_BINDING, $0)"];

impl EvalDriver for LocalEval {
    async fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        match action {
            EvalAction::Shell => match self.command("bash", SHELL, &code).run(cx).await {
                Err(ProcessError::NotFound(_)) => {
                    self.command("/bin/sh", SHELL, &code).run(cx).await
                }
                ran => ran,
            },
            EvalAction::Python => self.command("python3", PYTHON, &code).run(cx).await,
            EvalAction::Ruby => self.command("ruby", RUBY, &code).run(cx).await,
        }
    }
}
