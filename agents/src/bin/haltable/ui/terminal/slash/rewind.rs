//! `/rewind`, which goes on in a fork from before an earlier run.

use haltable::{RunSummary, Undo};

use crate::{
    exit::CliError,
    ui::{
        changes,
        slash::undo::{index_of, print_runs, runs, undo_and_ask},
        terminal::{ChatEnd, Switch, Terminal},
    },
};

/// How many of the latest runs `/rewind` offers. `/runs` lists all.
const MAX_OFFERED_RUNS: usize = 15;

impl Terminal<'_> {
    /// Forks the session from before the run with this number, or from before one that the user
    /// picks. The chat then goes on in that fork.
    pub(super) async fn rewind(&mut self, number: &str) -> Result<(), CliError> {
        let runs = runs(self).await?;
        let mut number = number.to_owned();
        if number.is_empty() {
            print_runs(self, &runs, MAX_OFFERED_RUNS).await;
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
            undo_and_ask(self, Undo::run(*run)).await?;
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
}

fn called_off() -> CliError {
    CliError::usage("nothing was changed")
}
