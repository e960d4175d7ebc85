//! Works out what the user means by the text that they have entered.

use std::time::Instant;

use haltable::{CallId, Command};

use super::{Activity, View, approvals::is_bare_answer};
use crate::{
    stdio::keys::{Key, MAX_MESSAGE_BYTES},
    ui::{
        context::Mode,
        slash::SlashCommand,
        terminal::{
            editor::{Entry, Request},
            style::{Style, truncate},
        },
        wording::counted,
    },
};

/// How much of a message is repeated on the screen when it is sent.
const MAX_ECHOED_LINES: usize = 20;
const MAX_ECHOED_COLUMNS: usize = 2000;

impl View {
    /// Handles a key, and sends the command that it completes, if any. A slash command is returned.
    pub async fn press(&mut self, key: Key) -> Option<SlashCommand> {
        self.note_key_press();
        match self.editor.press(key, &self.commands)? {
            Request::Submit(entry) => return self.submit(entry).await,
            Request::End => return self.press_end().await,
            Request::Escape if self.activity() == Activity::Run => {
                self.run.is_escaped = true;
                self.session.cancel();
            }
            Request::Escape => self.put_off_deferred_calls(),
            Request::ClearScreen => self.screen.clear().await,
            Request::TooLong => {
                let limit = MAX_MESSAGE_BYTES >> 20;
                let text = format!("A message holds {limit} MiB. Put longer text in a file.");
                self.notice(&text).await;
            }
        }
        None
    }

    /// Holds the next request back for a moment, because the user is typing.
    pub fn note_key_press(&mut self) {
        self.last_key_press = Some(Instant::now());
    }

    /// Handles Ctrl-D, which declines what is being asked, and between runs means `/exit`.
    pub async fn press_end(&mut self) -> Option<SlashCommand> {
        if self.requests.shown_question().is_some() {
            self.decline_question().await;
        } else if self.requests.is_asking() {
            self.answer_approval("").await;
        } else if self.mode == Mode::Chat && self.activity() == Activity::Run {
            self.notice("A run is under way. Esc stops it, and /exit ends the chat.").await;
        } else if self.mode == Mode::Chat {
            return self.commands.parse("/exit");
        }
        None
    }

    /// Takes text as a slash command, which is returned, or as an answer, the number of a call to
    /// cancel, a steer or a prompt.
    pub async fn submit(&mut self, Entry { text, has_paste }: Entry) -> Option<SlashCommand> {
        let is_question = self.requests.shown_question().is_some();
        let command = self.commands.parse(&text);
        if let Some(command) = command.filter(|it| !is_question || it.definition.is_some()) {
            self.editor.history.add(text.trim_end());
            self.echo(&text).await;
            return Some(command);
        }

        let line = text.trim();
        let typed = Some(line).filter(|_| !has_paste);
        if is_question {
            self.answer_question(&text).await;
        } else if let Some(call) = typed.and_then(|line| self.call_with_number(line)) {
            match call {
                Some(call) => _ = self.send(Command::cancel_call(call)).await,
                None => self.notice(&format!("Call {line} has ended already.")).await,
            }
        } else if self.requests.is_asking() && !has_paste {
            self.answer_approval(&text).await;
        } else if self.activity() == Activity::Run && typed.is_some_and(is_bare_answer) {
            // With no request on the screen, this is a key that was pressed twice.
            if !line.is_empty() {
                self.notice(&format!("Not sent: nothing asks for the answer `{line}`.")).await;
            }
        } else if !line.is_empty() {
            self.send_message(text.trim_end()).await;
        }
        None
    }

    /// Sends a steer, or in a chat a prompt if no run can take a steer.
    async fn send_message(&mut self, text: &str) {
        self.editor.history.add(text);
        let is_stopping = self.is_signalled || self.run.is_escaped;
        let command = match (self.mode, self.run.id) {
            (Mode::Chat, Some(_)) if !is_stopping => Command::steer(text),
            (Mode::Chat, _) => Command::prompt(text),
            (Mode::Run, Some(run)) => Command::steer_run(run, text),
            _ => return self.notice("Not sent: no run can take a message.").await,
        };
        self.echo(text).await;
        match self.session.send(command).await {
            Ok(Some(run)) if Some(run) != self.run.id => self.expect_run(Some(run)),
            Ok(_) => {}
            Err(error) => self.notice(&format!("Not sent: {error}")).await,
        }
    }

    /// Sends a command, and returns whether the session has accepted it.
    pub(super) async fn send(&mut self, command: Command) -> bool {
        let Err(error) = self.session.send(command).await else { return true };
        self.notice(&format!("Not sent: {error}")).await;
        false
    }

    /// Leaves on the screen what the user has entered.
    pub(super) async fn echo(&mut self, text: &str) {
        let mut lines = Vec::new();
        if self.mode == Mode::Chat && self.screen.redraws {
            lines.push((Style::Plain, String::new()));
        }
        let mut entered = text.trim_end().lines();
        for (index, line) in entered.by_ref().take(MAX_ECHOED_LINES).enumerate() {
            let margin = if index == 0 { '>' } else { ' ' };
            lines.push((Style::Bold, format!("{margin} {}", truncate(line, MAX_ECHOED_COLUMNS))));
        }
        if let rest @ 1.. = entered.count() {
            lines.push((Style::Dim, format!("  ⋮ {}", counted(rest, "more line"))));
        }
        self.print(&lines).await;
    }

    /// Stops the call that is shown with this number.
    pub async fn stop_call(&mut self, number: &str) {
        let number = number.parse::<usize>().ok();
        let call = self.calls.all().iter().find(|call| Some(call.number) == number);
        let Some(call) = call.map(|call| call.id) else {
            return self.notice("/stop needs the number of a call that is running.").await;
        };
        self.send(Command::cancel_call(call)).await;
    }

    /// Returns `Some` if the line is a call's number, with the call unless that has ended in the run
    /// that is under way. Between the runs of a chat, a number is a reply to the model.
    fn call_with_number(&self, line: &str) -> Option<Option<CallId>> {
        if self.mode == Mode::Chat && self.activity() != Activity::Run {
            return None;
        }
        let number = line.parse().ok().filter(|number| self.calls.has_issued(*number))?;
        let call = self.calls.all().iter().find(|call| call.number == number);
        (call.is_some() || self.has_run()).then(|| call.map(|call| call.id))
    }
}
