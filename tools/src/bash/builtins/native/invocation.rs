//! What a native command is given: its options, its streams and the shell's files.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicI32, Ordering},
};

use bashkit::{CommandContext, normalize_path};

use super::{CommandError, CommandResult, ErrorContext, paths};
use crate::bash::builtins::{Builtins, options::Options};

/// One run of a native command.
pub struct Invocation<'a> {
    pub cx: CommandContext<'a>,
    pub options: Options,
    pub builtins: &'a Builtins,
    exit_code: AtomicI32,
}

impl<'a> Invocation<'a> {
    pub fn new(cx: CommandContext<'a>, options: Options, builtins: &'a Builtins) -> Self {
        Self { cx, options, builtins, exit_code: AtomicI32::new(0) }
    }

    /// Returns the absolute path of a file that the script names.
    pub fn path(&self, name: &str) -> PathBuf {
        // An empty name must not resolve to the working folder, so it gets a path that cannot exist.
        let name = if name.is_empty() { "/dev/null/none" } else { name };
        normalize_path(&self.cx.cwd.join(name))
    }

    /// Returns the operands, and fails if there are none.
    pub fn required_operands(&self) -> CommandResult<&[String]> {
        match &*self.options.operands {
            [] => Err("missing operand".into()),
            operands => Ok(operands),
        }
    }

    /// Returns the operands, or `-` for stdin if there are none.
    pub fn operands_or_stdin(&self) -> Vec<&str> {
        match &*self.options.operands {
            [] => vec!["-"],
            operands => operands.iter().map(String::as_str).collect(),
        }
    }

    pub async fn is_dir(&self, name: &str) -> bool {
        self.cx.fs.stat(&self.path(name)).await.is_ok_and(|metadata| metadata.file_type.is_dir())
    }

    /// Returns the names in a folder, sorted.
    pub async fn list_dir(&self, name: &str) -> CommandResult<Vec<String>> {
        let entries = self.cx.fs.read_dir(&self.path(name)).await.context(name)?;
        let mut names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
        names.sort();
        Ok(names)
    }

    /// Reads the next chunk of stdin, or returns `None` at its end.
    pub async fn read_chunk(&self) -> CommandResult<Option<Vec<u8>>> {
        self.cx.stdin.read_chunk().await.map_err(CommandError::Interpreter)
    }

    /// Reads all of a file, or of stdin if the name stands for that.
    pub async fn read(&self, name: &str) -> CommandResult<Vec<u8>> {
        if !paths::is_stdin(name) {
            return self.cx.fs.read_file(&self.path(name)).await.context(name);
        }

        let mut bytes = Vec::new();
        while let Some(chunk) = self.read_chunk().await? {
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    pub async fn write(&self, name: &str, bytes: &[u8]) -> CommandResult {
        self.cx.fs.write_file(&self.path(name), bytes).await.context(name)
    }

    pub async fn print(&self, bytes: impl AsRef<[u8]>) -> CommandResult {
        self.builtins.monitor.note_data(bytes.as_ref());
        self.cx.stdout.write_all(bytes.as_ref()).await.map_err(CommandError::Interpreter)
    }

    /// Prints a line if `-v` was given.
    pub async fn print_verbose(&self, line: String) -> CommandResult {
        if self.options.has("v") {
            self.print(line + "\n").await?;
        }
        Ok(())
    }

    pub fn exit_code(&self) -> i32 {
        self.exit_code.load(Ordering::Relaxed)
    }

    /// Sets the exit code, unless it is already higher.
    pub fn raise_exit_code(&self, code: i32) {
        self.exit_code.fetch_max(code, Ordering::Relaxed);
    }

    /// Prints a [`CommandError::Failed`] and returns `None` for it, so that the command can go on
    /// with its next operand. Other errors are passed on.
    pub async fn report_failure<T>(&self, result: CommandResult<T>) -> CommandResult<Option<T>> {
        let Err(CommandError::Failed(message)) = result else { return result.map(Some) };
        self.print_failure(&message).await?;
        Ok(None)
    }

    /// Prints a message to stderr, and sets the exit code with which the real command fails.
    pub async fn print_failure(&self, message: &str) -> CommandResult {
        let name = self.cx.name;
        self.raise_exit_code(if matches!(name, "diff" | "ls" | "tar") { 2 } else { 1 });
        let line = format!("{name}: {message}\n");
        self.cx.stderr.write_all(line.as_bytes()).await.map_err(CommandError::Interpreter)
    }
}
