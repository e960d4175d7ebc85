//! Carries out the commands that a user types after a slash.

mod prompts;
mod session;
mod table;
mod undo;

use super::{ChatEnd, Terminal, format, style::Style, view::Activity};
use crate::exit::{CliError, Exit};
use table::Action;
pub use table::{SlashCommand, SlashCommands};
use undo::PastUndo;

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Sends the message, also during a run."),
    ("Alt-Enter, Ctrl-J", "Starts a new line, as Enter does after a backslash."),
    ("Tab", "Completes a command or a path. After @, it finds a file in any folder."),
    ("Up, Down, Ctrl-R", "Go through earlier messages, or search them."),
    ("Esc", "Stops the run."),
    ("Ctrl-C", "Stops the run, clears the line, or stops the background calls."),
    ("Ctrl-D", "Ends the chat."),
];

/// What one command leaves for a later one.
#[derive(Default)]
pub struct SlashState {
    /// The undos that `/redo` can take back, the latest last.
    undos: Vec<PastUndo>,
    /// The keys of the sessions that `/resume` has listed, so that a number means what the user saw.
    listed_chats: Vec<String>,
}

impl Terminal<'_> {
    pub(super) async fn run_slash_command(&mut self, command: SlashCommand) {
        let SlashCommand { mut definition, name, argument } = command;
        // A server may have added the prompt since its list was fetched.
        if definition.is_none() && name.contains(':') {
            self.load_prompts().await;
            definition = self.view.commands.parse(&name).and_then(|command| command.definition);
        }
        let Some(definition) = definition else {
            let name = format::detail(&name);
            let hint =
                "/help lists the commands. To send the line as it is, start it with a space.";
            return self.view.notice(&format!("There is no command {name}. {hint}")).await;
        };

        let action = definition.action;
        let needs_no_run = match action {
            Action::Compact | Action::Clear | Action::Undo | Action::Redo | Action::Rewind => true,
            Action::Resume => !argument.is_empty(),
            Action::Prompt(_) => true,
            _ => false,
        };
        let text = if definition.usage == name && !argument.is_empty() {
            format!("{name} takes no argument.")
        } else if needs_no_run && self.host.is_some() && self.view.activity() == Activity::Run {
            format!("{name} works between runs. Esc stops this one.")
        } else if let Err(error) = self.carry_out(action, &argument).await {
            format!("{name}: {}.", error.message)
        } else {
            return;
        };
        self.view.notice(&text).await;
    }

    async fn carry_out(&mut self, action: Action, argument: &str) -> Result<(), CliError> {
        match (action, self.host) {
            (Action::Cost, _) => self.show_cost().await?,
            (Action::Runs, _) => self.list_runs().await?,
            (Action::Diff, _) => self.show_diff(argument).await?,
            (Action::Stop, _) => self.view.stop_call(argument).await,
            (Action::Schedules, _) => self.view.list_schedules().await,
            (Action::Unschedule, _) => self.view.stop_schedule(argument).await,
            (Action::Approvals, _) => self.view.review_deferred_calls().await,
            (Action::Help, _) => self.show_help().await,
            (Action::Exit, None) => self.context.signals.raise(Exit::Interrupted),
            (_, None) => return Err(CliError::usage("that works only in `haltable chat`")),
            (Action::Exit, Some(_)) => self.end = Some(ChatEnd::Exit(Exit::Success)),
            (Action::Model, Some(host)) => self.show_or_switch_model(host, argument).await?,
            (Action::Compact, Some(_)) => self.compact().await?,
            (Action::Clear, Some(_)) => self.clear().await,
            (Action::Resume, Some(host)) if argument.is_empty() => self.list_chats(host).await?,
            (Action::Resume, Some(host)) => self.resume(host, argument).await?,
            (Action::Undo, Some(_)) => self.undo(argument).await?,
            (Action::Redo, Some(_)) => self.redo().await?,
            (Action::Rewind, Some(_)) => self.rewind(argument).await?,
            (Action::Prompt(prompt), Some(host)) => {
                self.send_prompt(host, &prompt, argument).await?
            }
        }
        Ok(())
    }

    async fn show_help(&mut self) {
        self.load_prompts().await;
        let commands = self.view.commands.0.iter().map(|command| command.help_line());
        let keys = KEYS.iter().map(|(keys, help)| format!("{keys:<19} {help}"));
        let lines = commands.chain([String::new()]).chain(keys).map(|line| (Style::Plain, line));
        let lines: Vec<_> = lines.collect();
        self.view.print(&lines).await;
    }
}
