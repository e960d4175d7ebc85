//! Takes the prompts of `chat`, and shows the runs that start between them.

use std::time::{Duration, Instant};

use haltable::{Command, EventKind, Events, RunStatus, SessionStatus};
use tokio::time::timeout;

use super::{
    Terminal,
    editor::{Editor, EditorInput},
    slash::SlashCommand,
    undo::Rewind,
};
use crate::{
    exit::{CliError, Exit},
    stdio::tty::is_attended,
    ui::{closing::POLL_INTERVAL, context::Ending},
};

/// A Ctrl-C at the prompt exits if it comes this soon after the last one.
const DOUBLE_PRESS: Duration = Duration::from_secs(2);

/// Why a chat has left its session.
pub enum ChatEnd {
    Exit(Exit),
    Rewind(Rewind),
}

impl Terminal<'_> {
    /// Takes prompts until stdin ends or the user rewinds, and closes the session. The first prompt
    /// starts out as `draft`.
    pub async fn chat(mut self, draft: &str) -> Result<ChatEnd, CliError> {
        self.view.offer_input(draft);
        let mut events = self.context.session.subscribe();
        let exit = self.take_prompts(&mut events).await;
        self.context.close().await;

        // Closing rolls an open transaction back, and a warning says so.
        while let Some(event) = events.next().await {
            if matches!(event.kind, EventKind::Warning { .. }) {
                self.view.show(&event).await;
            }
        }
        let exit = exit?;
        Ok(self.rewind.map_or(ChatEnd::Exit(exit), ChatEnd::Rewind))
    }

    async fn take_prompts(&mut self, events: &mut Events) -> Result<Exit, CliError> {
        let mut editor = Editor::open()?;
        if is_attended() {
            self.show_recap().await?;
        }
        self.load_view().await;
        self.context.runtime.resume_wakeups();

        let mut last_interrupt: Option<Instant> = None;
        loop {
            if let Some(command) = self.pending_command.take() {
                self.run_slash_command(command).await;
            }
            if self.rewind.is_some() {
                return Ok(Exit::Success);
            }
            self.context.console.flush().await?;
            let signals = self.context.signals;
            let input = tokio::select! {
                biased;
                exit = signals.raised() => return Ok(exit),
                input = self.read_input(&mut editor, events) => input?,
            };
            let prompt = match input {
                None => None,
                Some(EditorInput::End) if is_attended() || self.fall_silent(events).await => {
                    return Ok(Exit::Success);
                }
                // A run has started just as the input ended. The end is read again after that run.
                Some(EditorInput::End) => {
                    if let Ok(Some(event)) = timeout(POLL_INTERVAL, events.next()).await {
                        self.handle_event(&event).await;
                    }
                    continue;
                }
                Some(EditorInput::Line(text)) if text.trim().is_empty() => continue,
                Some(EditorInput::Line(text)) => {
                    self.pending_command = SlashCommand::parse(&text).filter(|_| is_attended());
                    if self.pending_command.is_some() {
                        continue;
                    }
                    Some(text)
                }
                Some(EditorInput::Interrupt) => {
                    if last_interrupt.is_some_and(|time| time.elapsed() < DOUBLE_PRESS) {
                        return Ok(Exit::Interrupted);
                    }
                    last_interrupt = Some(Instant::now());
                    self.view.notice("Ctrl-C again, or Ctrl-D, exits.").await;
                    continue;
                }
            };

            let ending = self.send_and_show(events, prompt).await;
            self.view.clear_status().await;

            // A person can go on however the run ended. The rest of a script would make no sense.
            if is_attended() {
                if self.context.signals.take_interrupt() {
                    last_interrupt = Some(Instant::now());
                }
                if let Err(error) = ending {
                    self.view.notice(&format!("Failed: {}", error.message)).await;
                }
            } else if let Ending::Finished(status) = ending?
                && status != RunStatus::Completed
            {
                return Ok(Exit::for_run(status, self.context.signals.current()));
            }
        }
    }

    /// Reads the next input, or returns `None` if there is something to show first.
    async fn read_input(
        &mut self,
        editor: &mut Editor,
        events: &mut Events,
    ) -> Result<Option<EditorInput>, CliError> {
        if let Some(input) = self.pending_input.take() {
            return Ok(Some(input));
        }
        if !is_attended() {
            return self.read_from_pipe(editor, events).await;
        }

        // The line editor cannot be interrupted, so it is used only while nothing else can happen.
        let input = if !self.view.can_wake() && self.fall_silent(events).await {
            Some(editor.read(self.view.take_input()).await?)
        } else {
            None
        };
        self.context.runtime.resume_wakeups();
        Ok(input)
    }

    async fn read_from_pipe(
        &mut self,
        editor: &mut Editor,
        events: &mut Events,
    ) -> Result<Option<EditorInput>, CliError> {
        while !self.view.has_run() {
            tokio::select! {
                Some(event) = events.next() => self.handle_event(&event).await,
                input = editor.read(String::new()) => return input.map(Some),
            }
        }
        Ok(None)
    }

    /// Pauses wake-ups, and returns whether nothing is left to show. Behind a pipe, background calls
    /// do not count.
    async fn fall_silent(&mut self, events: &Events) -> bool {
        self.context.runtime.pause_wakeups();
        let status = self.context.session.status().await;
        !status.is_ok_and(|status| status == SessionStatus::Running)
            && if is_attended() { self.is_quiet(events) } else { self.has_shown_all(events) }
    }

    /// Reminds a person of where an earlier conversation stands.
    async fn show_recap(&mut self) -> Result<(), CliError> {
        let session = self.context.session;
        self.view.show_recap(&session.transcript().await?).await;

        let effect_of_prompt = match session.status().await? {
            SessionStatus::Idle => return Ok(()),
            SessionStatus::Waiting => {
                "The last run waits for approval or an answer. A prompt waits behind it"
            }
            _ => "The last run did not finish. A prompt ends it",
        };
        let resume = format!("`haltable resume --session {}` goes on with it", session.id());
        self.view.notice(&format!("{effect_of_prompt}; {resume}.")).await;
        Ok(())
    }

    /// Sends the prompt, if there is one, and shows events until a run ends or nothing is left.
    async fn send_and_show(
        &mut self,
        events: &mut Events,
        prompt: Option<String>,
    ) -> Result<Ending, CliError> {
        let run = match prompt {
            Some(text) => self.context.session.send(Command::prompt(text)).await?,
            None => None,
        };
        self.show(events, run).await
    }
}
