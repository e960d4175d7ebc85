//! `haltable sessions undo`, which brings a stored session's files back to how they were before a run.

use std::{io::stdin, path::Path};

use haltable::{Runtime, SessionId, Undo, Undone};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::{
    commands::OutputFormat,
    exit::CliError,
    session::{open::session_error, store::postgres_url},
    stdio::{console::Console, signals::Signals, tty::is_attended},
    ui::changes,
};

/// Undoes the runs of one stored session, and reports on that.
pub struct Undoer<'a> {
    pub runtime: &'a Runtime,
    pub id: SessionId,
    /// The session's name or id, as the user gave it.
    pub key: &'a str,
    /// The value of `--store`.
    pub store: Option<&'a Path>,
    pub format: OutputFormat,
    /// Where a report in words goes.
    pub stream: Stream,
    pub console: &'a Console,
    pub signals: &'a Signals,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Undoer<'_> {
    /// Carries out the request, and asks a person about the unconfirmed files.
    pub async fn run(&self, request: Undo) -> Result<(), CliError> {
        let undone = self.undo(request).await?;
        if self.format == OutputFormat::Json {
            return Ok(());
        }

        let mut has_restored = !undone.restored.is_empty();
        if let Some(question) = changes::confirmation(&undone) {
            if is_attended() && self.is_confirmed(question).await? {
                self.undo(Undo::confirmed(undone.before)).await?;
                has_restored = true;
            } else {
                let options = format!("--run {} --confirm", undone.before);
                self.advise("To restore those too", &options).await;
            }
        }
        if has_restored {
            self.advise("To take this undo back", &format!("--run {}", undone.id)).await;
        }
        Ok(())
    }

    async fn undo(&self, request: Undo) -> Result<Undone, CliError> {
        let undone = self.runtime.undo(self.id, request).await.map_err(session_error(self.key))?;
        let text = [changes::restored(&undone), changes::left(&undone)].concat().join("\n") + "\n";
        match (self.format, self.stream) {
            (OutputFormat::Json, _) => self.console.out(json!(undone).to_string() + "\n").await,
            (OutputFormat::Text, Stream::Stdout) => self.console.out(text).await,
            (OutputFormat::Text, Stream::Stderr) => self.console.err(text).await,
        }
        Ok(undone)
    }

    /// Asks a question whose default is no. A signal counts as no.
    async fn is_confirmed(&self, question: &str) -> Result<bool, CliError> {
        self.console.err(question.into()).await;
        self.console.flush().await?;
        let read = spawn_blocking(|| stdin().lines().next());
        let answer = self.signals.unless_raised(read).await;
        Ok(matches!(answer, Ok(Ok(Some(Ok(line)))) if changes::is_yes(&line)))
    }

    async fn advise(&self, purpose: &str, options: &str) {
        let store = match self.store {
            None => String::new(),
            // A connection string may hold a password.
            Some(store) if postgres_url(store).is_some() => " --store postgres://…".into(),
            Some(store) => format!(" --store {}", shell_word(&store.to_string_lossy())),
        };
        let command = format!("haltable sessions undo {}{store} {options}", shell_word(self.key));
        self.console.err(format!("{purpose}: {command}\n")).await;
    }
}

/// Quotes a text, if need be, so that a shell takes it for one word.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
        text.into()
    } else {
        format!("'{}'", changes::path(text).replace('\'', r"'\''"))
    }
}
