//! The interface for people. It shows a run, and takes approvals, answers, steers and prompts.

mod calls;
mod chat;
mod decoder;
mod editor;
mod format;
mod input;
mod keys;
mod outcome;
mod screen;
mod slash;
mod text;
mod undo;
mod view;

use std::{cell::Cell, mem, pin::pin, time::Duration};

use futures::FutureExt;
use haltable::{
    CallStage, Command, Event, Events, Outcome, RunId, RunStatus, Session, SessionStatus,
};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};

use crate::{
    exit::CliError,
    stdio::tty::is_attended,
    ui::context::{Ending, EphemeralRequests, Mode, UiContext, next_obstacle},
};
pub use chat::ChatEnd;
use decoder::Key;
use editor::EditorInput;
use keys::Keys;
use outcome::OutcomeTracker;
use slash::SlashCommand;
use undo::{PastUndo, Rewind};
use view::View;

/// How often the status lines are redrawn.
const TICK: Duration = Duration::from_millis(100);

pub struct Terminal<'a> {
    context: UiContext<'a>,
    view: View,
    is_view_loaded: bool,
    ephemeral: EphemeralRequests,
    obstacle: watch::Receiver<Option<String>>,
    /// A Ctrl-C or Ctrl-D that was pressed between runs, while the view stood in for the line editor.
    pending_input: Option<EditorInput>,
    /// A command that was typed at such a time, and needs the prompt.
    pending_command: Option<SlashCommand>,
    /// The undos that `/redo` can take back, the latest last.
    undos: Vec<PastUndo>,
    /// Set by `/rewind`, to end the chat in this session.
    rewind: Option<Rewind>,
}

impl<'a> Terminal<'a> {
    pub fn new(context: UiContext<'a>) -> Self {
        Self {
            context,
            view: View::new(context.console.clone(), context.session.clone(), context.mode),
            is_view_loaded: false,
            ephemeral: EphemeralRequests::default(),
            obstacle: context.obstacle.clone(),
            pending_input: None,
            pending_command: None,
            undos: Vec::new(),
            rewind: None,
        }
    }

    /// Shows a run that has been started, or with no `run` whatever the session does by itself. A
    /// run that fails is an error.
    pub async fn show(
        &mut self,
        events: &mut Events,
        run: Option<RunId>,
    ) -> Result<Ending, CliError> {
        let UiContext { session, signals, .. } = self.context;
        let is_at_prompt = Cell::new(false);
        let cancel = async {
            if !is_at_prompt.get() {
                cancel(session).await;
            }
        };
        match signals.run_or_abandon(self.follow(events, run, &is_at_prompt), cancel).await {
            Ok(Some(Outcome { status: RunStatus::Failed, text, .. })) => {
                Err(CliError::failed(text))
            }
            Ok(Some(outcome)) => Ok(Ending::Finished(outcome.status)),
            Ok(None) => Ok(Ending::NoOutcome),
            Err(exit) => Ok(Ending::Abandoned(exit)),
        }
    }

    async fn load_view(&mut self) {
        if !mem::replace(&mut self.is_view_loaded, true) {
            self.view.load().await;
        }
    }

    /// Whether nothing runs, and every event has been shown.
    fn is_quiet(&self, events: &Events) -> bool {
        self.view.is_idle() && self.has_shown_all(events)
    }

    fn has_shown_all(&self, events: &Events) -> bool {
        events.cursor() >= self.context.session.subscribe().cursor()
    }

    /// Shows events and takes keys. In a chat it returns when `run` is over, and otherwise when all
    /// runs are. `is_at_prompt` is set while a chat has nothing that a signal could stop.
    async fn follow(
        &mut self,
        events: &mut Events,
        run: Option<RunId>,
        is_at_prompt: &Cell<bool>,
    ) -> Option<Outcome> {
        self.load_view().await;
        let context = self.context;
        let is_chat = context.mode == Mode::Chat;
        let mut keys = Keys::listen();
        let mut tracker = OutcomeTracker::new(run, context.mode);
        let can_answer = Cell::new(false);
        let mut close_when_idle = pin!(context.close_when_idle(&can_answer).fuse());
        let mut close_when_blocked = pin!(context.close_when_blocked().fuse());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);

        loop {
            let is_stopping = context.signals.current().is_some();
            let is_between_runs = is_chat && run.is_none() && self.view.is_idle();
            let is_asleep =
                is_between_runs && self.view.can_wake() && is_attended() && !is_stopping;
            is_at_prompt.set(is_asleep);
            can_answer.set(self.view.can_answer_deferred_calls() && !is_stopping);

            tokio::select! {
                event = events.next() => {
                    let Some(event) = event else { return tracker.outcome };
                    self.handle_event(&event).await;
                    tracker.observe(event);
                    if is_chat && tracker.outcome.is_some() {
                        return tracker.outcome;
                    }
                }
                () = &mut close_when_idle, if !is_chat => {}
                () = &mut close_when_blocked, if !is_attended() => {}
                obstacle = next_obstacle(&mut self.obstacle) => self.view.notice(&obstacle).await,
                () = context.session.idle(), if is_between_runs && !is_asleep => {
                    if self.is_quiet(events) {
                        return None;
                    }
                }
                _ = context.signals.raised(), if is_asleep => {
                    if context.signals.take_interrupt() {
                        self.view.take_input();
                        self.pending_input = Some(EditorInput::Interrupt);
                    }
                    return None;
                }
                key = keys.next() => {
                    if key == Key::End && is_chat && self.view.awaits_prompt() {
                        self.pending_input = Some(EditorInput::End);
                        return None;
                    }
                    if let Some(command) = self.view.press(key).await {
                        self.pending_command = self.run_or_defer(command).await;
                        if self.pending_command.is_some() {
                            return None;
                        }
                    }
                }
                _ = ticks.tick() => {
                    self.view.set_stopping(is_stopping);
                    self.view.draw().await;
                }
            }
        }
    }

    async fn handle_event(&mut self, event: &Event) {
        self.view.show(event).await;
        if !is_attended() {
            self.ephemeral.observe(event, self.context.when_unattended);
            self.ephemeral.deny_all(self.context.session);
        }
    }
}

/// Cancels the run, or between runs the background calls, and waits until the session is idle. A
/// call that only waits for approval in the background is left waiting.
async fn cancel(session: &Session) {
    if session.status().await.is_ok_and(|status| status == SessionStatus::Idle) {
        for open in session.open_calls().await.unwrap_or_default() {
            if open.stage != CallStage::Waiting {
                drop(session.send(Command::cancel_call(open.call.id)));
            }
        }
    }
    session.cancel();
    session.idle().await;
}
