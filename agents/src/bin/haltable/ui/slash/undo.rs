//! The slash commands that list runs, show their diffs and undo them.
//!
//! A run's *number* is its place among the session's runs, from 1.

use haltable::{Error, RunId, RunSummary, Undo, Undone};
use haltable_agents::__private::Patch;

use super::SlashUi;
use crate::{
    exit::CliError,
    ui::{changes, format, style::Style},
};

/// An undo that `/redo` can take back.
pub(super) struct PastUndo {
    id: RunId,
    /// How many runs the session had then. Taking the undo back would also undo any later one.
    run_count: usize,
}

pub async fn list_runs(ui: &mut impl SlashUi) -> Result<(), CliError> {
    let runs = runs(ui).await?;
    print_runs(ui, &runs, runs.len()).await;
    Ok(())
}

/// Shows the diff of the run with this number, or else of the last that has changed files.
pub async fn show_diff(ui: &mut impl SlashUi, number: &str) -> Result<(), CliError> {
    let runs = runs(ui).await?;
    let index = if number.is_empty() {
        runs.iter().rposition(|run| run.changed_files > 0).unwrap_or(runs.len() - 1)
    } else {
        index_of(number, &runs)?
    };
    let diffs = ui.runtime().diff(ui.session().id(), runs[index].run).await?;

    let mut lines = vec![(Style::Dim, numbered(index, &runs[index]))];
    lines.extend(format::patch(&Patch::new(diffs).await));
    ui.print(&lines).await;
    Ok(())
}

/// Undoes the run with this number and the later ones, or else the last that is in effect and
/// has changed files.
pub async fn undo(ui: &mut impl SlashUi, number: &str) -> Result<(), CliError> {
    let runs = runs(ui).await?;
    let request = if number.is_empty() {
        Undo::last()
    } else {
        Undo::run(runs[index_of(number, &runs)?].run)
    };
    let undone = undo_and_ask(ui, request).await?;

    ui.state().undos.push(PastUndo { id: undone.id, run_count: runs.len() });
    if let Some(index) = runs.iter().position(|run| run.run == undone.before) {
        let text = format!("Went back to before run {}. /redo takes that back.", index + 1);
        ui.print(&[(Style::Dim, text)]).await;
    }
    Ok(())
}

pub async fn redo(ui: &mut impl SlashUi) -> Result<(), CliError> {
    let run_count = runs(ui).await?.len();
    ui.state().undos.retain(|undo| undo.run_count == run_count);
    let Some(id) = ui.state().undos.last().map(|undo| undo.id) else {
        return Err(CliError::usage("there has been no /undo since the last run"));
    };
    undo_and_ask(ui, Undo::run(id)).await?;
    ui.state().undos.pop();
    Ok(())
}

/// Carries out an undo, and asks about its unconfirmed files. Returns the first report.
pub async fn undo_and_ask(ui: &mut impl SlashUi, request: Undo) -> Result<Undone, CliError> {
    let undone = undo_and_report(ui, request).await?;
    if let Some(question) = changes::confirmation(&undone)
        && ui.confirm(question).await
    {
        undo_and_report(ui, Undo::confirmed(undone.before)).await?;
    }
    Ok(undone)
}

async fn undo_and_report(ui: &mut impl SlashUi, request: Undo) -> Result<Undone, CliError> {
    let undone = ui.session().undo(request).await?;
    let restored = changes::restored(&undone).into_iter().map(|line| (Style::Green, line));
    let left = changes::left(&undone).into_iter().map(|line| (Style::Yellow, line));
    ui.print(&restored.chain(left).collect::<Vec<_>>()).await;
    Ok(undone)
}

/// Returns the session's runs, of which there is at least one.
pub async fn runs(ui: &impl SlashUi) -> Result<Vec<RunSummary>, CliError> {
    match ui.runtime().runs(ui.session().id()).await {
        Ok(runs) if runs.is_empty() => Err(CliError::usage("there has been no run yet")),
        Ok(runs) => Ok(runs),
        Err(Error::Refused(_)) => Err(CliError::usage(
            "that needs a stored session; pass --session NAME, and leave out --no-store",
        )),
        Err(error) => Err(error.into()),
    }
}

/// Prints the last `count` runs.
pub async fn print_runs(ui: &mut impl SlashUi, runs: &[RunSummary], count: usize) {
    let shown = runs.iter().enumerate().skip(runs.len().saturating_sub(count));
    let lines = shown.map(|(index, run)| (Style::Plain, numbered(index, run)));
    ui.print(&lines.collect::<Vec<_>>()).await;
}

fn numbered(index: usize, run: &RunSummary) -> String {
    format!("{}. {}", index + 1, changes::run(run))
}

pub fn index_of(number: &str, runs: &[RunSummary]) -> Result<usize, CliError> {
    let number = number.parse::<usize>().ok().filter(|number| (1..=runs.len()).contains(number));
    let error = || CliError::usage("no run has that number; /runs lists them");
    Ok(number.ok_or_else(error)? - 1)
}
