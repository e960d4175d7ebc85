//! Offers the chat's slash commands to the editor, and carries them out.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, SessionUpdate,
    UnstructuredCommandInput,
};
use haltable::{CallId, Command, Run, Runtime, Session};
use tokio_util::sync::CancellationToken;

use super::{prompt::Prompt, relay::Relay, updates::Updates};
use crate::{
    exit::CliError,
    session::{chat::ChatSession, open::OpenSession},
    ui::{
        format,
        slash::{
            self, Action, ChatHost, Definition, SlashCommand, SlashCommands, SlashState, SlashUi,
        },
        style::{Line, Style},
    },
};

pub struct Commands<'a> {
    open: &'a OpenSession,
    host: &'a ChatSession<'a>,
    updates: Updates,
    table: SlashCommands,
    state: SlashState,
    /// The calls that `/stop` has listed, so that a number means what the user saw.
    listed_calls: Vec<CallId>,
}

impl<'a> Commands<'a> {
    pub fn new(open: &'a OpenSession, host: &'a ChatSession<'a>, updates: Updates) -> Self {
        let (table, state) = (SlashCommands::built_in(), SlashState::default());
        Self { open, host, updates, table, state, listed_calls: Vec::new() }
    }

    /// Tells the editor of the commands, with the prompts that the MCP servers have now.
    pub async fn offer(&mut self) {
        let (table, warnings) = slash::prompts::load(self.host).await;
        self.table = table;
        // The editor has its own ways to start, switch and leave sessions.
        self.table.0.retain(|command| {
            !matches!(
                command.action,
                Action::Clear | Action::Resume | Action::Rewind | Action::Exit
            )
        });
        warnings.iter().for_each(|warning| self.updates.warn(warning));

        let commands = self.table.0.iter().map(describe).collect();
        self.updates
            .send(SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands)));
    }

    pub fn parse(&self, text: &str) -> Option<SlashCommand> {
        self.table.parse(text)
    }

    /// Carries out the command that `prompt` holds, and returns the run that it has started, if any.
    pub async fn run(
        &mut self,
        mut command: SlashCommand,
        prompt: Prompt,
        relay: &mut Relay,
        token: &CancellationToken,
    ) -> Option<Run> {
        if command.may_be_new_prompt() {
            token.run_until_cancelled(self.offer()).await?;
            command.look_up(&self.table);
        }
        let name = &command.name;
        let problem = match command.action() {
            Err(problem) => problem,
            Ok(action)
                if prompt.has_attachments()
                    && !matches!(action, Action::Prompt(_) | Action::Skill(_)) =>
            {
                format!("{name} takes no attachments.")
            }
            Ok(action) => {
                match self.carry_out(action, &command.argument, prompt, relay, token).await {
                    Ok(run) => return run,
                    Err(error) => format!("{name}: {}.", error.message),
                }
            }
        };
        self.updates.say(&problem);
        None
    }

    async fn carry_out(
        &mut self,
        action: Action,
        argument: &str,
        mut prompt: Prompt,
        relay: &mut Relay,
        token: &CancellationToken,
    ) -> Result<Option<Run>, CliError> {
        let (session, host) = (&self.open.session, self.host);
        match action {
            Action::Compact => return Ok(Some(session.compact().await?)),
            Action::Prompt(server_prompt) => {
                let fetching = slash::prompts::fetch(host.servers(), &server_prompt, argument);
                let fetched = token.run_until_cancelled(fetching).await;
                let Some(fetched) = fetched.filter(|_| !token.is_cancelled()) else {
                    return Ok(None);
                };
                let (text, images) = fetched?;
                prompt.text = text;
                prompt.images.extend(images);
                return Ok(Some(session.run(prompt.into_message())));
            }
            Action::Skill(name) => {
                prompt.text = slash::skills::prompt(&name, argument);
                return Ok(Some(session.run(prompt.into_message())));
            }
            Action::Model => {
                slash::session::model(self, host, argument, relay.current_run.is_some()).await?;
            }
            Action::Cost => slash::session::cost(self).await?,
            Action::Schedules => slash::session::schedules(self).await?,
            Action::Unschedule => slash::session::unschedule(self, argument).await?,
            Action::Runs => slash::undo::list_runs(self).await?,
            Action::Diff => slash::undo::show_diff(self, argument).await?,
            Action::Undo => slash::undo::undo(self, argument).await?,
            Action::Redo => slash::undo::redo(self).await?,
            Action::Stop => self.stop_call(argument).await?,
            Action::Approvals => {
                let count = relay.ask_about_deferred_calls().await;
                if count == 0 {
                    self.updates.say("No call waits in the background.");
                }
            }
            Action::Help => {
                let lines = self.table.0.iter().map(|command| (Style::Plain, command.help_line()));
                self.updates.print(&lines.collect::<Vec<_>>());
            }
            Action::Clear | Action::Resume | Action::Rewind | Action::Exit => {
                return Err(CliError::usage("that works only in `haltable chat`"));
            }
        }
        Ok(None)
    }

    /// Stops the call that had this number in the last listing. With no such number, it lists the
    /// calls, since an editor shows no numbers.
    async fn stop_call(&mut self, number: &str) -> Result<(), CliError> {
        let session = &self.open.session;
        if let Some(call) = slash::numbered(&self.listed_calls, number) {
            session.send(Command::cancel_call(*call)).await?;
            return Ok(());
        }

        let calls = session.open_calls().await?;
        self.listed_calls = calls.iter().map(|open| open.call.id).collect();
        let mut lines: Vec<_> = (1..)
            .zip(&calls)
            .map(|(number, open)| {
                (Style::Plain, format!("{number}. {}", format::summary(&open.call)))
            })
            .collect();
        let last = if calls.is_empty() { "No call is open." } else { "/stop NUMBER stops one." };
        lines.push((Style::Dim, last.into()));
        self.updates.print(&lines);
        Ok(())
    }
}

impl SlashUi for Commands<'_> {
    fn session(&self) -> &Session {
        &self.open.session
    }

    fn runtime(&self) -> &Runtime {
        &self.open.runtime
    }

    fn state(&mut self) -> &mut SlashState {
        &mut self.state
    }

    async fn print(&mut self, lines: &[Line]) {
        self.updates.print(lines);
    }

    /// A command has no call that the editor could ask about, so it takes the cautious course.
    async fn confirm(&mut self, _: &str) -> bool {
        false
    }
}

fn describe(command: &Definition) -> AvailableCommand {
    let mut described =
        AvailableCommand::new(command.name().trim_start_matches('/'), &command.help);
    described.input = command.usage.split_once(' ').map(|(_, arguments)| {
        AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(arguments))
    });
    described
}
