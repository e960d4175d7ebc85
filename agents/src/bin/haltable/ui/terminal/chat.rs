//! Holds a chat with a person, from its first prompt until it leaves its session.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use haltable::{EventKind, Events, SessionStatus};

use super::{Input, Terminal, editor::Entry, stop, style::Style, view::Activity};
use crate::{
    exit::{CliError, Exit},
    stdio::tty::is_attended,
    ui::{changes, slash::SlashCommand},
};

/// A Ctrl-C at the prompt exits if it comes this soon after the last one.
const DOUBLE_PRESS: Duration = Duration::from_secs(2);

/// What a chat starts with.
#[derive(Default)]
pub enum Opening {
    #[default]
    Nothing,
    /// A prompt that is sent at once.
    Prompt(String),
    /// A prompt that is offered for editing.
    Draft(String),
}

/// Why a chat has left its session.
pub enum ChatEnd {
    Exit(Exit),
    Switch(Switch),
}

/// The session in which a chat goes on.
pub enum Switch {
    New,
    /// The one with this name or id.
    Stored(String),
    /// A fork, which ends before `prompt`.
    Fork {
        fork: String,
        prompt: String,
    },
}

impl Terminal<'_> {
    /// Takes prompts until the input ends or a command leaves the session, and closes the session.
    pub async fn chat(mut self, opening: Opening) -> Result<ChatEnd, CliError> {
        let mut events = self.context.session.subscribe();
        self.load_prompts().await;
        let end = if is_attended() {
            self.converse(&mut events, opening).await
        } else {
            self.read_prompts(&mut events, opening).await
        };

        let context = self.context;
        context.runtime.pause_wakeups();
        if is_attended() && self.view.activity() == Activity::Run {
            stop(context.session, Activity::Run).await;
        }
        context.close().await;
        let show_rest = async {
            self.view.clear_status().await;
            // Closing stops background calls and rolls an open transaction back, as these say.
            while let Some(event) = events.next().await {
                if is_attended() || matches!(event.kind, EventKind::Warning { .. }) {
                    self.view.show(&event).await;
                }
            }
        };
        let _ = context.signals.run_or_abandon(show_rest, async {}).await;
        end
    }

    async fn converse(
        &mut self,
        events: &mut Events,
        opening: Opening,
    ) -> Result<ChatEnd, CliError> {
        let (session, signals) = (self.context.session, self.context.signals);
        self.greet().await?;
        self.context.runtime.resume_wakeups();
        let mut command = match opening {
            Opening::Nothing => None,
            Opening::Prompt(text) => self.view.submit(Entry { text, has_paste: true }).await,
            Opening::Draft(text) => {
                self.view.offer_draft(text);
                None
            }
        };

        let mut last_interrupt = None;
        loop {
            if let Some(command) = command.take() {
                self.run_slash_command(command).await;
            }
            if let Some(end) = self.end.take() {
                return Ok(end);
            }

            let activity = Cell::new(self.view.activity());
            let stop = async { stop(session, activity.get()).await };
            let attend = self.attend(events, &activity);
            command = signals.run_or_abandon(attend, stop).await.unwrap_or_default();
            if signals.take_interrupt() {
                let finish = self.on_interrupt(activity.get(), &mut last_interrupt);
                let _ = signals.unless_raised(finish).await;
            } else if let Some(exit) = signals.current() {
                self.context.console.flush().await?;
                return Ok(ChatEnd::Exit(exit));
            }
        }
    }

    /// Shows events and takes keys, until the chat ends, a signal has had its effect, or there is a
    /// command that may ask questions. `activity` is kept at what a signal would stop.
    async fn attend(
        &mut self,
        events: &mut Events,
        activity: &Cell<Activity>,
    ) -> Option<SlashCommand> {
        self.view.invalidate();
        while self.end.is_none() {
            let is_signalled = self.notice_signal();
            if !is_signalled {
                activity.set(self.view.activity());
            } else if activity.get() == Activity::Idle || self.view.activity() < activity.get() {
                break;
            }

            let input = self.next_input(events, is_signalled).await;
            // A prompt sent since the signal may start the next run at once, with no pause to see.
            let has_stopped = is_signalled && activity.get() == Activity::Run && ends_run(&input);
            match self.handle(input).await {
                Some(command) if self.view.activity() != Activity::Run => return Some(command),
                Some(command) => self.run_slash_command(command).await,
                None if has_stopped => break,
                None => {}
            }
        }
        None
    }

    /// Finishes with a Ctrl-C, which has already stopped whatever was going on.
    async fn on_interrupt(&mut self, stopped: Activity, last: &mut Option<Instant>) {
        let previous = last.replace(Instant::now());
        if stopped != Activity::Idle {
            return self.view.expect_run(None);
        }
        if self.view.discard_draft() {
            *last = None;
        } else if previous.is_some_and(|time| time.elapsed() < DOUBLE_PRESS) {
            self.end = Some(ChatEnd::Exit(Exit::Interrupted));
        } else {
            self.view.notice("Ctrl-C again, or Ctrl-D, exits.").await;
        }
    }

    /// Says who the person is talking to, and reminds them of where an earlier conversation stands.
    async fn greet(&mut self) -> Result<(), CliError> {
        let session = self.context.session;
        let model = self.host.map(|host| host.model()).unwrap_or_default();
        let root = changes::path(&self.context.root.to_string_lossy());
        let greeting = format!("{model} works in {root}. /help lists the commands and keys.");
        self.view.print(&[(Style::Dim, greeting)]).await;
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
}

/// Whether the input is the end of one of the session's own runs.
fn ends_run(input: &Input) -> bool {
    let Input::Session(Some(event)) = input else { return false };
    event.parent.is_none() && matches!(event.kind, EventKind::RunFinished(_))
}
