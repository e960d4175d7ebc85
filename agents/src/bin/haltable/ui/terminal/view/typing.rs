//! Takes the keys that are pressed during a run, and works out what a typed line means.

use std::{mem, time::Instant};

use haltable::Command;

use super::{View, requests::parse_decision};
use crate::ui::{
    context::Mode,
    terminal::{decoder::Key, input::MAX_INPUT_BYTES, screen::Style, slash::SlashCommand},
};

impl View {
    /// Handles a key, and sends the command that it completes, if any. A slash command is returned.
    pub async fn press(&mut self, key: Key) -> Option<SlashCommand> {
        self.last_key_press = Some(Instant::now());
        let was_truncated = self.input.is_truncated();

        let mut command = None;
        match key {
            Key::Char(c) => {
                let text = c.to_string();
                self.input.push(&text);
                self.echo(&text).await;
            }
            Key::Paste(text) => {
                self.input.paste(&text);
                self.echo(&text).await;
            }
            Key::Backspace => self.input.pop(),
            Key::Clear => self.input.clear(),
            Key::Enter => match self.take_slash_command().await {
                Some(slash_command) => return Some(slash_command),
                None => command = self.submit().await,
            },
            Key::End if self.input.is_empty() && self.requests.shown_question().is_some() => {
                command = self.decline_question().await;
            }
            Key::End if self.input.is_empty() => command = self.submit().await,
            Key::End | Key::Suspend => {}
        }

        if self.input.is_truncated() && !was_truncated {
            let limit = MAX_INPUT_BYTES >> 20;
            let text =
                format!("A message holds {limit} MiB, so the rest is left out. Ctrl-U clears it.");
            self.notice(&text).await;
        }
        if let Some(command) = command {
            self.send(command).await;
        }
        self.draw().await;
        None
    }

    /// Takes the typed line if it is a slash command. A paste or the answer to a question is none.
    async fn take_slash_command(&mut self) -> Option<SlashCommand> {
        if self.input.has_paste() || self.requests.shown_question().is_some() {
            return None;
        }
        let command = SlashCommand::parse(self.input.text())?;
        let line = self.take_input();
        self.screen.print(&[(Style::Bold, format!("> {}", line.trim()))]).await;
        Some(command)
    }

    /// Sends a command. A question stays on the screen until the session has accepted its answer.
    async fn send(&mut self, command: Command) {
        let answered = match command {
            Command::Result { call, .. } => Some(call),
            _ => None,
        };
        match (self.session.send(command).await, answered) {
            (Ok(_), Some(call)) => self.dismiss_request(call),
            (Ok(_), None) => {}
            (Err(error), _) => self.notice(&format!("Not sent: {error}")).await,
        }
    }

    /// Shows what was typed, on a terminal that has no status line for it.
    pub(super) async fn echo(&mut self, text: &str) {
        if !self.screen.redraws {
            self.screen.stream(Style::Bold, text).await;
        }
    }

    /// Interprets the typed line as an answer, the number of a call to cancel, a steer or a prompt.
    async fn submit(&mut self) -> Option<Command> {
        let input = mem::take(&mut self.input);
        let line = input.text().trim();
        let is_pasted = input.has_paste() && !line.is_empty();

        if self.requests.shown_question().is_some() {
            return self.answer_question(line).await;
        }
        if !is_pasted
            && let Ok(number) = line.parse()
            && self.calls.has_issued(number)
        {
            let call = self.calls.all().iter().find(|call| call.number == number)?;
            return Some(Command::cancel_call(call.id));
        }

        if self.requests.is_asking() {
            return self.answer_approval(line, is_pasted).await;
        }

        // A decision with no request on the screen is a key that was pressed twice, not a steer.
        let is_decision =
            !is_pasted && parse_decision(line, self.always_offer().is_some()).is_some();
        let command = match self.run.id {
            Some(run) if !is_decision && self.mode != Mode::Call => Command::steer_run(run, line),
            None if self.mode == Mode::Chat && !line.is_empty() => Command::prompt(line),
            _ => return None,
        };
        self.screen.print(&[(Style::Bold, format!("> {line}"))]).await;
        Some(command)
    }
}
