//! Holds a chat with a program, which sends a prompt or a slash command on each line.

use haltable::{Command, Events, RunStatus, SessionStatus};
use tokio::time::timeout;

use super::{ChatEnd, Opening, Terminal};
use crate::{
    exit::{CliError, Exit},
    stdio::lines::StdinLines,
    ui::{closing::POLL_INTERVAL, context::Ending},
};

enum Next {
    Line(String),
    /// A run has started without a prompt.
    Woken,
    End,
}

impl Terminal<'_> {
    /// Shows the run of each line. The first run that does not complete ends the chat, because the
    /// rest of a script would make no sense.
    pub(super) async fn read_prompts(
        &mut self,
        events: &mut Events,
        opening: Opening,
    ) -> Result<ChatEnd, CliError> {
        let signals = self.context.signals;
        let mut lines = StdinLines::default();
        let mut first = if let Opening::Prompt(text) = opening { Some(text) } else { None };
        self.context.runtime.resume_wakeups();
        loop {
            if let Some(end) = self.end.take() {
                return Ok(end);
            }
            self.context.console.flush().await?;
            let next = match first.take() {
                Some(text) => Next::Line(text),
                None => tokio::select! {
                    biased;
                    exit = signals.raised() => return Ok(ChatEnd::Exit(exit)),
                    next = self.next_line(&mut lines, events) => next?,
                },
            };

            let run = match next {
                Next::Woken => None,
                Next::Line(text) if text.trim().is_empty() => continue,
                Next::Line(text) => match self.view.commands.parse_known(&text) {
                    None => self.context.session.send(Command::prompt(text)).await?,
                    Some(command) => {
                        self.run_slash_command(command).await;
                        let Some(run) = self.view.expected_run() else { continue };
                        Some(run)
                    }
                },
                Next::End if self.fall_silent(events).await => {
                    return Ok(ChatEnd::Exit(Exit::Success));
                }
                // A run has started just as the input ended. The end is read again after that run.
                Next::End => {
                    if let Ok(Some(event)) = timeout(POLL_INTERVAL, events.next()).await {
                        self.handle_event(&event).await;
                    }
                    continue;
                }
            };
            if let Ending::Finished(status) = self.show(events, run).await?
                && status != RunStatus::Completed
            {
                return Ok(ChatEnd::Exit(Exit::for_run(status, signals.current())));
            }
        }
    }

    async fn next_line(
        &mut self,
        lines: &mut StdinLines,
        events: &mut Events,
    ) -> Result<Next, CliError> {
        while !self.view.has_run() {
            tokio::select! {
                Some(event) = events.next() => self.handle_event(&event).await,
                line = lines.next() => return Ok(line?.map_or(Next::End, Next::Line)),
            }
        }
        Ok(Next::Woken)
    }

    /// Pauses wake-ups, and returns whether nothing is left to show. Background calls do not count.
    async fn fall_silent(&self, events: &Events) -> bool {
        let session = self.context.session;
        self.context.runtime.pause_wakeups();
        !session.status().await.is_ok_and(|status| status == SessionStatus::Running)
            && events.cursor() >= session.subscribe().cursor()
    }
}
