//! The commands that a user types after a slash: their names, their help, and what carries each out.

use std::path::Path;

use super::{Terminal, format, screen::Style};
use crate::ui::context::Mode;

#[derive(Clone, Copy)]
enum Action {
    Runs,
    Diff,
    Undo,
    Redo,
    Rewind,
    Schedules,
    Unschedule,
    Approvals,
    Help,
}

/// Each command's usage, which starts with its name, and its line of help.
const COMMANDS: &[(Action, &str, &str)] = &[
    (Action::Runs, "/runs", "Lists the runs, each with a number."),
    (Action::Diff, "/diff [NUMBER]", "Shows what a run has changed in files."),
    (Action::Undo, "/undo [NUMBER]", "Brings the files back to before a run."),
    (Action::Redo, "/redo", "Takes the last undo back."),
    (Action::Rewind, "/rewind [NUMBER]", "Goes on in a fork from before an earlier prompt."),
    (Action::Schedules, "/schedules", "Lists the schedules, each with a number."),
    (Action::Unschedule, "/unschedule NUMBER", "Stops a schedule."),
    (Action::Approvals, "/approvals", "Asks about the calls that wait in the background."),
    (Action::Help, "/help", "Lists these commands."),
];

/// A line that is meant for the terminal, and not for the model.
pub struct SlashCommand {
    /// `None` stands for a name that no command has.
    action: Option<Action>,
    name: String,
    argument: String,
}

impl SlashCommand {
    /// Returns `None` for a line that is meant for the model, such as one that starts with a path.
    pub fn parse(line: &str) -> Option<Self> {
        let text = line.trim();
        if !line.starts_with('/') || text.contains('\n') {
            return None;
        }
        let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let known = COMMANDS.iter().find(|(_, usage, _)| usage.split(' ').next() == Some(name));
        let action = known.map(|(action, ..)| *action);

        let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let is_misspelt = || is_word(&name[1..]) && (text == "/" || !Path::new(name).exists());
        let command = || Self { action, name: name.into(), argument: argument.trim().into() };
        (action.is_some() || is_misspelt()).then(command)
    }

    /// Whether the command works only at the prompt of a chat, because it may ask questions there.
    pub fn needs_prompt(&self) -> bool {
        matches!(self.action, Some(Action::Undo | Action::Redo | Action::Rewind))
    }
}

impl Terminal<'_> {
    /// Carries out a command that was typed while the view had the keyboard. One that has to wait
    /// for the prompt is returned.
    pub(super) async fn run_or_defer(&mut self, command: SlashCommand) -> Option<SlashCommand> {
        let name = &command.name;
        if !command.needs_prompt() {
            self.run_slash_command(command).await;
        } else if self.context.mode != Mode::Chat {
            self.view.notice(&format!("{name} works only in `haltable chat`.")).await;
        } else if self.view.has_run() {
            self.view.notice(&format!("{name} works between runs. Ctrl-C stops this one.")).await;
        } else {
            return Some(command);
        }
        None
    }

    pub(super) async fn run_slash_command(&mut self, command: SlashCommand) {
        let SlashCommand { action, name, argument } = command;
        let Some(action) = action else {
            let name = format::detail(&name);
            let hint =
                "/help lists the commands. To send the line as it is, start it with a space.";
            return self.view.notice(&format!("There is no command {name}. {hint}")).await;
        };

        let mut result = Ok(());
        match action {
            Action::Runs => result = self.list_runs().await,
            Action::Diff => result = self.show_diff(&argument).await,
            Action::Undo => result = self.undo(&argument).await,
            Action::Redo if !argument.is_empty() => {
                self.view.notice("/redo takes no argument.").await
            }
            Action::Redo => result = self.redo().await,
            Action::Rewind => result = self.rewind(&argument).await,
            Action::Schedules => self.view.list_schedules().await,
            Action::Unschedule => self.view.stop_schedule(&argument).await,
            Action::Approvals => self.view.review_deferred_calls().await,
            Action::Help => self.show_help().await,
        }
        if let Err(error) = result {
            self.view.notice(&format!("{name}: {}.", error.message)).await;
        }
    }

    async fn show_help(&mut self) {
        let lines =
            COMMANDS.iter().map(|(_, usage, help)| (Style::Plain, format!("{usage:<20}{help}")));
        self.view.print(&lines.collect::<Vec<_>>()).await;
    }
}
