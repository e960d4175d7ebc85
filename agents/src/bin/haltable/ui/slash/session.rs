//! The slash commands that are about the session as a whole: its model, its cost and its schedules.

use haltable::Command;

use super::{ChatHost, SlashUi, numbered};
use crate::{
    exit::CliError,
    ui::{format, style::Style, wording},
};

/// Shows the model, or switches to the one with this name.
pub async fn model(
    ui: &mut impl SlashUi,
    host: &dyn ChatHost,
    name: &str,
    has_run: bool,
) -> Result<(), CliError> {
    let text = if name.is_empty() {
        format!("The model is {}. /model NAME switches to another.", host.model())
    } else if name.contains(char::is_whitespace) {
        return Err(CliError::usage("give the model's name alone, without spaces"));
    } else {
        host.switch_model(name).await?;
        format!("The model is {name} {}.", if has_run { "after this run" } else { "from now on" })
    };
    ui.print(&[(Style::Plain, text)]).await;
    Ok(())
}

pub async fn cost(ui: &mut impl SlashUi) -> Result<(), CliError> {
    let usage = ui.session().usage().await?;
    let mut lines = vec![(Style::Plain, format!("This session so far. {}", format::usage(&usage)))];
    if usage.cost.is_none() && usage.total_tokens() > 0 {
        let text = "The cost is not known. --prices gives the model's prices.";
        lines.push((Style::Dim, text.into()));
    }
    ui.print(&lines).await;
    Ok(())
}

pub async fn schedules(ui: &mut impl SlashUi) -> Result<(), CliError> {
    let all = ui.session().schedules().await?;
    let mut lines = Vec::new();
    for (index, schedule) in all.iter().enumerate() {
        lines.push((Style::Plain, format!("{}. {}", index + 1, wording::schedule(schedule))));
    }
    let last =
        if all.is_empty() { "There are no schedules." } else { "/unschedule NUMBER stops one." };
    lines.push((Style::Dim, last.into()));
    ui.print(&lines).await;
    ui.state().listed_schedules = all.into_iter().map(|schedule| schedule.id).collect();
    Ok(())
}

/// Stops the schedule that had this number in the last listing.
pub async fn unschedule(ui: &mut impl SlashUi, number: &str) -> Result<(), CliError> {
    let id = numbered(&ui.state().listed_schedules, number).cloned();
    let id = id.ok_or_else(|| CliError::usage("give a number that /schedules has shown"))?;
    ui.session().send(Command::unschedule(id)).await?;
    Ok(())
}
