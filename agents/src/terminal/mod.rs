//! The front end for people: shows a run, and takes approvals, steers and prompts.

mod editor;
mod keys;
mod screen;
mod speech;
mod view;
mod words;

use std::time::{Duration, Instant};

use haltable::{Agent, Command, EventKind, Events, Outcome, RunStatus, Session};
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    console::Console,
    exit::{Exit, Failure},
    signals::Signals,
};
use editor::{Editor, Line};
use keys::Keys;
pub use keys::{SavedMode, is_attended};
use view::View;

/// How often the elapsed times are drawn again.
const TICK: Duration = Duration::from_millis(100);
/// A Ctrl-C at the prompt this soon after the last one is the second, and exits.
const DOUBLE_PRESS: Duration = Duration::from_secs(2);

pub struct Terminal<'a> {
    session: &'a Session,
    console: &'a Console,
    signals: &'a Signals,
    view: View,
}

impl<'a> Terminal<'a> {
    pub fn new(
        agent: &Agent,
        session: &'a Session,
        console: &'a Console,
        signals: &'a Signals,
    ) -> Self {
        Self { session, console, signals, view: View::new(console.clone(), agent.clone()) }
    }

    /// Shows only the call and its questions, and only to a person.
    pub fn for_one_call(mut self) -> Self {
        self.view.only_calls();
        self
    }

    /// Runs one prompt. The inner error is the exit code if the output was given up on.
    pub async fn answer(
        &mut self,
        prompt: Command,
    ) -> Result<Result<Option<RunStatus>, Exit>, Failure> {
        let (session, signals) = (self.session, self.signals);
        let events = session.subscribe();
        session.send(prompt).await?;
        let stop = async {
            session.cancel();
            session.idle().await;
        };
        match signals.guard(self.follow(events), stop).await {
            Ok(Some(Outcome { status: RunStatus::Failed, text, .. })) => Err(Failure::failed(text)),
            followed => Ok(followed.map(|outcome| outcome.map(|outcome| outcome.status))),
        }
    }

    /// Takes prompts until stdin ends.
    pub async fn chat(mut self) -> Result<Exit, Failure> {
        let mut editor = Editor::open()?;
        let mut interrupted: Option<Instant> = None;
        loop {
            self.console.flush().await?;
            let line = tokio::select! {
                biased;
                exit = self.signals.raised() => return Ok(exit),
                line = editor.read(self.view.take_draft()) => line?,
            };
            let hint = match line {
                Line::End => return Ok(Exit::Success),
                Line::Text(text) if text.trim().is_empty() => continue,
                Line::Interrupt if interrupted.is_some_and(|at| at.elapsed() < DOUBLE_PRESS) => {
                    return Ok(Exit::Interrupted);
                }
                Line::Interrupt => {
                    interrupted = Some(Instant::now());
                    "Ctrl-C again, or Ctrl-D, exits.".into()
                }
                Line::Text(text) => {
                    let answered = self.answer(Command::prompt(text)).await;
                    interrupted =
                        (is_attended() && self.signals.take_interrupt()).then(Instant::now);
                    // A person can go on after any end; the rest of a script would make no sense.
                    match answered {
                        Ok(Ok(Some(status)))
                            if status != RunStatus::Completed && !is_attended() =>
                        {
                            return Ok(Exit::of(status, self.signals.current()));
                        }
                        Ok(_) => continue,
                        Err(failure) if is_attended() => format!("Failed: {}", failure.message),
                        Err(failure) => return Err(failure),
                    }
                }
            };
            self.view.notice(&hint).await;
        }
    }

    /// Shows events and takes keys until the run is over.
    async fn follow(&mut self, mut events: Events) -> Option<Outcome> {
        let mut keys = Keys::listen();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                event = events.next() => {
                    let event = event?;
                    self.view.show(&event).await;
                    if let EventKind::RunFinished(outcome) = event.kind {
                        return Some(outcome);
                    }
                }
                key = keys.next() => {
                    if let Some(command) = self.view.press(key).await
                        && let Err(error) = self.session.send(command).await
                    {
                        self.view.notice(&format!("Not sent: {error}")).await;
                    }
                }
                _ = ticks.tick() => self.view.tick(self.signals.current().is_some()).await,
            }
        }
    }
}
