//! Carries out the commands that a user types after a slash.

mod prompts;
mod rewind;
mod session;

use haltable::{Runtime, Session};

use super::{ChatEnd, Terminal, view::Activity};
use crate::{
    exit::{CliError, Exit},
    ui::{
        changes,
        slash::{self, Action, SlashCommand, SlashState, SlashUi},
        style::{Line, Style},
    },
};

const KEYS: &[(&str, &str)] = &[
    ("Enter", "Sends the message, also during a run."),
    ("Alt-Enter, Ctrl-J", "Starts a new line, as Enter does after a backslash."),
    ("Tab", "Completes a command or a path. After @, it finds a file in any folder."),
    ("Up, Down, Ctrl-R", "Go through earlier messages, or search them."),
    ("Esc", "Stops the run."),
    ("Ctrl-C", "Stops the run, clears the line, or stops the background calls."),
    ("Ctrl-D", "Ends the chat."),
];

impl Terminal<'_> {
    pub(super) async fn run_slash_command(&mut self, mut command: SlashCommand) {
        if command.may_be_new_prompt() {
            self.load_prompts().await;
            command.look_up(&self.view.commands);
        }
        let action = match command.action() {
            Ok(action) => action,
            Err(problem) => return self.view.notice(&problem).await,
        };

        let SlashCommand { name, argument, .. } = command;
        let needs_no_run = match action {
            Action::Compact | Action::Clear | Action::Undo | Action::Redo | Action::Rewind => true,
            Action::Resume => !argument.is_empty(),
            Action::Prompt(_) | Action::Skill(_) => true,
            _ => false,
        };
        let text = if needs_no_run && self.host.is_some() && self.view.activity() == Activity::Run {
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
            (Action::Cost, _) => slash::session::cost(self).await?,
            (Action::Runs, _) => slash::undo::list_runs(self).await?,
            (Action::Diff, _) => slash::undo::show_diff(self, argument).await?,
            (Action::Stop, _) => self.view.stop_call(argument).await,
            (Action::Schedules, _) => slash::session::schedules(self).await?,
            (Action::Unschedule, _) => slash::session::unschedule(self, argument).await?,
            (Action::Approvals, _) => self.view.review_deferred_calls().await,
            (Action::Help, _) => self.show_help().await,
            (Action::Exit, None) => self.context.signals.raise(Exit::Interrupted),
            (_, None) => return Err(CliError::usage("that works only in `haltable chat`")),
            (Action::Exit, Some(_)) => self.end = Some(ChatEnd::Exit(Exit::Success)),
            (Action::Model, Some(host)) => {
                let has_run = self.view.activity() == Activity::Run;
                slash::session::model(self, host, argument, has_run).await?
            }
            (Action::Compact, Some(_)) => self.compact().await?,
            (Action::Clear, Some(_)) => self.clear().await,
            (Action::Resume, Some(host)) if argument.is_empty() => self.list_chats(host).await?,
            (Action::Resume, Some(host)) => self.resume(host, argument).await?,
            (Action::Undo, Some(_)) => slash::undo::undo(self, argument).await?,
            (Action::Redo, Some(_)) => slash::undo::redo(self).await?,
            (Action::Rewind, Some(_)) => self.rewind(argument).await?,
            (Action::Skill(name), Some(_)) => {
                self.send_for_user(slash::skills::prompt(&name, argument), Vec::new()).await?
            }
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

impl SlashUi for Terminal<'_> {
    fn session(&self) -> &Session {
        self.context.session
    }

    fn runtime(&self) -> &Runtime {
        self.context.runtime
    }

    fn state(&mut self) -> &mut SlashState {
        &mut self.slash
    }

    async fn print(&mut self, lines: &[Line]) {
        self.view.print(lines).await;
    }

    async fn confirm(&mut self, question: &str) -> bool {
        self.ask(question).await.is_some_and(|answer| changes::is_yes(&answer))
    }
}
