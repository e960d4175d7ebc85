//! The slash commands that list runs, show their diffs, undo them and rewind to before them.
//!
//! A run's *number* is its place among the session's runs, from 1.

use haltable::{Error, RunId, RunSummary, Undo, Undone};
use haltable_agents::__private::Patch;

use crate::{
    exit::CliError,
    ui::{
        changes,
        terminal::{ChatEnd, Switch, Terminal, format, style::Style},
    },
};

/// How many of the latest runs `/rewind` offers. `/runs` lists all.
const MAX_OFFERED_RUNS: usize = 15;

/// An undo that `/redo` can take back.
pub(super) struct PastUndo {
    id: RunId,
    /// How many runs the session had then. Taking the undo back would also undo any later one.
    run_count: usize,
}

impl Terminal<'_> {
    pub(super) async fn list_runs(&mut self) -> Result<(), CliError> {
        let runs = self.runs().await?;
        self.print_runs(&runs, runs.len()).await;
        Ok(())
    }

    /// Shows the diff of the run with this number, or else of the last that has changed files.
    pub(super) async fn show_diff(&mut self, number: &str) -> Result<(), CliError> {
        let runs = self.runs().await?;
        let index = if number.is_empty() {
            runs.iter().rposition(|run| run.changed_files > 0).unwrap_or(runs.len() - 1)
        } else {
            index_of(number, &runs)?
        };
        let diffs = self.context.runtime.diff(self.context.session.id(), runs[index].run).await?;

        let mut lines = vec![(Style::Dim, numbered(index, &runs[index]))];
        lines.extend(format::patch(&Patch::new(diffs).await));
        self.view.print(&lines).await;
        Ok(())
    }

    /// Undoes the run with this number and the later ones, or else the last that is in effect and
    /// has changed files.
    pub(super) async fn undo(&mut self, number: &str) -> Result<(), CliError> {
        let runs = self.runs().await?;
        let request = if number.is_empty() {
            Undo::last()
        } else {
            Undo::run(runs[index_of(number, &runs)?].run)
        };
        let undone = self.undo_and_ask(request).await?;

        self.slash.undos.push(PastUndo { id: undone.id, run_count: runs.len() });
        if let Some(index) = runs.iter().position(|run| run.run == undone.before) {
            let text = format!("Went back to before run {}. /redo takes that back.", index + 1);
            self.view.print(&[(Style::Dim, text)]).await;
        }
        Ok(())
    }

    pub(super) async fn redo(&mut self) -> Result<(), CliError> {
        let run_count = self.runs().await?.len();
        self.slash.undos.retain(|undo| undo.run_count == run_count);
        let Some(id) = self.slash.undos.last().map(|undo| undo.id) else {
            return Err(CliError::usage("there has been no /undo since the last run"));
        };
        self.undo_and_ask(Undo::run(id)).await?;
        self.slash.undos.pop();
        Ok(())
    }

    /// Forks the session from before the run with this number, or from before one that the user
    /// picks. The chat then goes on in that fork.
    pub(super) async fn rewind(&mut self, number: &str) -> Result<(), CliError> {
        let runs = self.runs().await?;
        let mut number = number.to_owned();
        if number.is_empty() {
            self.print_runs(&runs, MAX_OFFERED_RUNS).await;
            let answer = self.ask("Rewind to before which number? ").await;
            number = answer.filter(|answer| !answer.is_empty()).ok_or_else(called_off)?;
        }
        let later = &runs[index_of(&number, &runs)?..];
        let RunSummary { run, prompt, .. } = &later[0];
        let runtime = self.context.runtime;
        let snapshot = runtime.snapshot(self.context.session.id()).await?.fork_before(*run)?;

        // The undo comes before the copy, whose checkpoints then know the files as they are.
        let has_changes = later.iter().any(|run| run.changed_files > 0 && !run.undone);
        if has_changes && self.asks_to_undo().await? {
            self.undo_and_ask(Undo::run(*run)).await?;
        }
        let fork = runtime.restore(snapshot, None).await?;
        let prompt = prompt.clone().unwrap_or_default();
        self.end = Some(ChatEnd::Switch(Switch::Fork { fork: fork.to_string(), prompt }));
        Ok(())
    }

    async fn asks_to_undo(&mut self) -> Result<bool, CliError> {
        loop {
            let answer = self.ask("Undo the changes to files since then, too? [y/n] ").await;
            match &*answer.ok_or_else(called_off)?.to_lowercase() {
                "n" | "no" => return Ok(false),
                answer if changes::is_yes(answer) => return Ok(true),
                _ => {}
            }
        }
    }

    /// Carries out an undo, and asks about its unconfirmed files. Returns the first report.
    async fn undo_and_ask(&mut self, request: Undo) -> Result<Undone, CliError> {
        let undone = self.undo_and_report(request).await?;
        if let Some(question) = changes::confirmation(&undone)
            && self.ask(question).await.is_some_and(|answer| changes::is_yes(&answer))
        {
            self.undo_and_report(Undo::confirmed(undone.before)).await?;
        }
        Ok(undone)
    }

    async fn undo_and_report(&mut self, request: Undo) -> Result<Undone, CliError> {
        let undone = self.context.session.undo(request).await?;
        let restored = changes::restored(&undone).into_iter().map(|line| (Style::Green, line));
        let left = changes::left(&undone).into_iter().map(|line| (Style::Yellow, line));
        self.view.print(&restored.chain(left).collect::<Vec<_>>()).await;
        Ok(undone)
    }

    /// Returns the session's runs, of which there is at least one.
    async fn runs(&self) -> Result<Vec<RunSummary>, CliError> {
        match self.context.runtime.runs(self.context.session.id()).await {
            Ok(runs) if runs.is_empty() => Err(CliError::usage("there has been no run yet")),
            Ok(runs) => Ok(runs),
            Err(Error::Refused(_)) => Err(CliError::usage(
                "that needs a stored session; pass --session NAME, and leave out --no-store",
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// Prints the last `count` runs.
    async fn print_runs(&mut self, runs: &[RunSummary], count: usize) {
        let shown = runs.iter().enumerate().skip(runs.len().saturating_sub(count));
        let lines = shown.map(|(index, run)| (Style::Plain, numbered(index, run)));
        self.view.print(&lines.collect::<Vec<_>>()).await;
    }
}

fn numbered(index: usize, run: &RunSummary) -> String {
    format!("{}. {}", index + 1, changes::run(run))
}

fn index_of(number: &str, runs: &[RunSummary]) -> Result<usize, CliError> {
    let number = number.parse::<usize>().ok().filter(|number| (1..=runs.len()).contains(number));
    let error = || CliError::usage("no run has that number; /runs lists them");
    Ok(number.ok_or_else(error)? - 1)
}

fn called_off() -> CliError {
    CliError::usage("nothing was changed")
}
