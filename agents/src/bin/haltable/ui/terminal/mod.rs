//! The interface for people. It shows a run, and takes approvals, answers, steers and prompts.

mod call_result;
mod calls;
mod chat;
mod editor;
mod markdown;
mod outcome;
mod piped_chat;
mod screen;
mod slash;
mod text;
mod view;

use std::{cell::Cell, pin::pin};

use futures::FutureExt;
use haltable::{
    CallStage, Command, Event, Events, Outcome, RunId, RunStatus, Session, SessionStatus,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    exit::{CliError, Exit},
    stdio::{
        keyboard::{Keyboard, TerminalEvent},
        keys::Key,
        tty::is_attended,
    },
    ui::{
        context::{Ending, EphemeralRequests, Mode, UiContext, next_obstacle},
        format,
        slash::{ChatHost, SlashCommand, SlashState},
        style,
    },
};
pub use chat::{ChatEnd, Opening, Switch};
use outcome::OutcomeTracker;
use view::{Activity, View};

pub struct Terminal<'a> {
    context: UiContext<'a>,
    /// This is `None` outside a chat.
    host: Option<&'a dyn ChatHost>,
    view: View,
    keyboard: Keyboard,
    ephemeral: EphemeralRequests,
    obstacle: watch::Receiver<Option<String>>,
    slash: SlashState,
    /// Set to end the chat in this session.
    end: Option<ChatEnd>,
}

/// What the terminal waits for.
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
enum Input {
    /// This is `None` once the session is closed.
    Session(Option<Event>),
    Terminal(TerminalEvent),
    Obstacle(String),
    Signal,
    /// It is time to redraw.
    Frame,
}

impl<'a> Terminal<'a> {
    pub async fn open(context: UiContext<'a>, host: Option<&'a dyn ChatHost>) -> Self {
        let keyboard = Keyboard::open();
        let mut view = View::new(context);
        view.load().await;
        Self {
            context,
            host,
            view,
            keyboard,
            ephemeral: EphemeralRequests::default(),
            obstacle: context.obstacle.clone(),
            slash: SlashState::default(),
            end: None,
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
        let follow = async {
            let outcome = self.follow(events, run).await;
            self.view.clear_status().await;
            outcome
        };
        match signals.run_or_abandon(follow, stop(session, Activity::Background)).await {
            Ok(Some(Outcome { status: RunStatus::Failed, text, .. })) => {
                Err(CliError::failed(text))
            }
            Ok(Some(outcome)) => Ok(Ending::Finished(outcome.status)),
            Ok(None) => Ok(Ending::NoOutcome),
            Err(exit) => Ok(Ending::Abandoned(exit)),
        }
    }

    /// Shows events and takes keys. In a chat it returns when `run` is over, and otherwise when all
    /// runs are.
    async fn follow(&mut self, events: &mut Events, run: Option<RunId>) -> Option<Outcome> {
        let context = self.context;
        let is_chat = context.mode == Mode::Chat;
        let mut tracker = OutcomeTracker::new(run, context.mode);
        let can_answer = Cell::new(false);
        let mut close_when_idle = pin!(context.close_when_idle(&can_answer).fuse());
        let mut close_when_blocked = pin!(context.close_when_blocked().fuse());

        while !is_chat || tracker.outcome.is_none() {
            let is_signalled = self.notice_signal();
            can_answer.set(self.view.can_answer_deferred_calls() && !is_signalled);
            let input = tokio::select! {
                input = self.next_input(events, is_signalled) => input,
                () = &mut close_when_idle, if !is_chat => continue,
                () = &mut close_when_blocked, if !is_attended() => continue,
            };
            match &input {
                Input::Session(Some(event)) => tracker.observe(event),
                Input::Session(None) => break,
                _ => {}
            }
            if let Some(command) = self.handle(input).await {
                self.run_slash_command(command).await;
            }
        }
        tracker.outcome
    }

    /// Tells the view whether a signal has come, and returns that.
    fn notice_signal(&mut self) -> bool {
        let is_signalled = self.context.signals.current().is_some();
        self.view.set_signalled(is_signalled);
        is_signalled
    }

    /// Waits for something to handle. This method is cancel safe.
    async fn next_input(&mut self, events: &mut Events, is_signalled: bool) -> Input {
        let frame = self.view.next_frame();
        tokio::select! {
            event = events.next() => Input::Session(event),
            event = self.keyboard.next() => Input::Terminal(event),
            obstacle = next_obstacle(&mut self.obstacle) => Input::Obstacle(obstacle),
            _ = self.context.signals.raised(), if !is_signalled => Input::Signal,
            () = sleep_until(frame.unwrap_or_else(Instant::now)), if frame.is_some() => Input::Frame,
        }
    }

    /// Handles an input, and returns the slash command that it completes, if any.
    async fn handle(&mut self, input: Input) -> Option<SlashCommand> {
        self.view.invalidate();
        match input {
            Input::Session(Some(event)) => self.handle_event(&event).await,
            Input::Session(None) => self.end = Some(ChatEnd::Exit(Exit::Failed)),
            Input::Terminal(TerminalEvent::Key(Key::Suspend)) => self.suspend().await,
            Input::Terminal(TerminalEvent::Key(key)) => return self.view.press(key).await,
            Input::Terminal(TerminalEvent::Closed) => {
                self.view.press_end().await;
                self.end = Some(ChatEnd::Exit(Exit::HungUp));
            }
            Input::Terminal(TerminalEvent::Disturbed) | Input::Signal => {}
            Input::Obstacle(obstacle) => self.view.notice(&obstacle).await,
            Input::Frame => {
                // Keys that were typed ahead must not answer a request that this frame would show.
                if self.keyboard.has_unread_keys() {
                    self.view.note_key_press();
                }
                self.view.draw().await;
            }
        }
        None
    }

    async fn handle_event(&mut self, event: &Event) {
        self.view.show(event).await;
        if !is_attended() {
            self.ephemeral.observe(event, self.context.when_unattended);
            self.ephemeral.deny_all(self.context.session);
        }
    }

    async fn suspend(&mut self) {
        self.view.clear_status().await;
        let _ = self.context.console.flush().await;
        self.keyboard.suspend();
    }

    /// Asks one of the terminal's own questions, between runs. Returns `None` after Esc, Ctrl-D or a
    /// signal, and if nobody is there.
    async fn ask(&mut self, question: &str) -> Option<String> {
        let signals = self.context.signals;
        let mut answer = None;
        while self.keyboard.is_open() {
            self.view.draw_question(question).await;
            match signals.unless_raised(self.keyboard.next()).await {
                Ok(TerminalEvent::Key(Key::Suspend)) => self.suspend().await,
                Ok(TerminalEvent::Key(key)) => {
                    if let Some(given) = self.view.press_in_question(key) {
                        answer = given;
                        break;
                    }
                }
                Ok(_) => {}
                Err(_) => break,
            }
        }
        signals.take_interrupt();
        self.view.end_question(question, answer.as_deref()).await;
        answer
    }
}

/// Cancels the run, and waits until the session is idle. [`Activity::Background`] also cancels the
/// background calls if there is no run, but for those that only wait for approval.
async fn stop(session: &Session, activity: Activity) {
    if activity == Activity::Idle {
        return;
    }
    if activity == Activity::Background
        && session.status().await.is_ok_and(|status| status == SessionStatus::Idle)
    {
        for open in session.open_calls().await.unwrap_or_default() {
            if open.stage != CallStage::Waiting {
                drop(session.send(Command::cancel_call(open.call.id)));
            }
        }
    }
    session.cancel();
    session.idle().await;
}
