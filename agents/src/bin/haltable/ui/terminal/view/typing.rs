//! Takes the keys that are pressed during a run, and works out what a typed line means.

use std::{mem, time::Instant};

use haltable::Command;

use super::{View, requests::parse_decision};
use crate::ui::{
    context::Mode,
    terminal::{decoder::Key, input::MAX_INPUT_BYTES, screen::Style},
};

impl View {
    /// Handles a key, and sends the command that it completes, if any.
    pub async fn press(&mut self, key: Key) {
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
            Key::Enter => command = self.submit().await,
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
    async fn echo(&mut self, text: &str) {
        if !self.screen.redraws {
            self.screen.stream(Style::Bold, text).await;
        }
    }

    /// Interprets the typed line as an answer, the number of a call to cancel, a slash command, a
    /// steer or a prompt.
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

        if !is_pasted && self.run_slash_command(line).await {
            return None;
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

    /// Carries out a line such as `/schedules`, and returns whether it was such a line. Any other
    /// line that starts with a slash, such as a path, is meant for the model.
    pub async fn run_slash_command(&mut self, line: &str) -> bool {
        let (name, argument) = line.split_once(' ').unwrap_or((line, ""));
        match (name, argument.trim()) {
            ("/schedules", "") => self.list_schedules().await,
            ("/unschedule", which) => self.stop_schedule(which).await,
            ("/approvals", "") => self.review_deferred_calls().await,
            _ => return false,
        }
        true
    }
}
