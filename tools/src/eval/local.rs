//! The driver that runs code directly on this machine.

use std::{ffi::OsString, path::PathBuf};

use haltable::{
    ExecuteContext,
    process::{Command, Exit, ProcessError},
};

use super::{
    driver::{EvalAction, EvalDriver},
    interpreter::Interpreter,
    unattended,
};

/// Runs code on this machine, with the host's rights: bash (or else sh), python3 and ruby.
///
/// Of the host's environment variables, the code sees only `PATH`, `HOME`, the locale and the like.
///
/// ```
/// use haltable_tools::eval::{EvalTool, LocalEval};
///
/// let tool = EvalTool::with_driver(LocalEval::new("project").inherit_env("DATABASE_URL"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LocalEval {
    folder: PathBuf,
    inherited_env: Vec<OsString>,
}

impl LocalEval {
    /// Creates a driver that starts code in `folder`. The code is not confined to that folder.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), inherited_env: Vec::new() }
    }

    /// Passes one more of the host's environment variables to the code.
    pub fn inherit_env(mut self, name: impl Into<OsString>) -> Self {
        self.inherited_env.push(name.into());
        self
    }

    fn command(&self, program: &str, args: &[&str], code: &str) -> Command {
        let command = Command::new(program).args(args).current_dir(&self.folder).stdin(code);
        let mut command = unattended::apply(command);
        for name in &self.inherited_env {
            command = command.inherit_env(name);
        }
        command
    }
}

impl EvalDriver for LocalEval {
    async fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        let Interpreter { program, fallback, args } = action.into();
        let result = self.command(program, args, &code).run(cx).await;
        if let Err(ProcessError::NotFound(_)) = result
            && let Some(fallback) = fallback
        {
            return self.command(fallback, args, &code).run(cx).await;
        }
        result
    }

    fn local_root(&self) -> Option<PathBuf> {
        Some(self.folder.clone())
    }
}
