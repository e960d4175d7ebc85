//! Decides what is on the screen during a run, and what a typed line means.

mod asking;
mod events;
mod questions;
mod requests;
mod schedules;
mod status;
mod typing;

use std::{mem, time::Instant};

use haltable::{
    RunId, Session,
    model::{Message, Role},
};

use super::{
    calls::CallTree,
    format,
    input::InputLine,
    screen::{Line, Screen, Style},
    text::TextBuffer,
};
use crate::{
    stdio::{console::Console, escape::one_line},
    ui::context::Mode,
};
use requests::Requests;
use schedules::Schedules;

const RECAP_COLUMNS: usize = 400;

/// The state of the screen. For `haltable call` it shows only the call and its requests for
/// approval, and only to a person.
pub struct View {
    screen: Screen,
    session: Session,
    mode: Mode,
    /// The line that is being typed. It outlasts the run.
    input: InputLine,
    last_key_press: Option<Instant>,
    /// The latest warnings, which are not shown again.
    recent_warnings: Vec<String>,
    /// The unfinished calls. Background calls outlast the run, and so do their requests for approval.
    calls: CallTree,
    requests: Requests,
    schedules: Schedules,
    run: RunView,
}

/// The part of the view that is reset when a run ends.
#[derive(Default)]
struct RunView {
    id: Option<RunId>,
    text: TextBuffer,
    /// When the wait for the model began, unless its reply has started.
    waiting_since: Option<Instant>,
    is_stopping: bool,
    /// Whether one of its calls has changed files.
    has_changes: bool,
}

impl View {
    pub fn new(console: Console, session: Session, mode: Mode) -> Self {
        Self {
            screen: Screen::new(console),
            session,
            mode,
            input: InputLine::default(),
            last_key_press: None,
            recent_warnings: Vec::new(),
            calls: CallTree::default(),
            requests: Requests::default(),
            schedules: Schedules::default(),
            run: RunView::default(),
        }
    }

    /// Learns what earlier processes have left in the session, which no event repeats.
    pub async fn load(&mut self) {
        self.schedules.load(&self.session).await;
        self.load_deferred_calls().await;
    }

    /// Whether a run can start without a prompt. The line editor could not show that run.
    pub fn can_wake(&self) -> bool {
        self.schedules.next().is_some() || self.requests.deferred_count() > 0
    }

    pub fn has_run(&self) -> bool {
        self.run.id.is_some()
    }

    /// Whether the view knows of no run and no background call.
    pub fn is_idle(&self) -> bool {
        self.run.id.is_none() && self.calls.all().is_empty()
    }

    /// Whether the next key would start a new prompt.
    pub fn awaits_prompt(&self) -> bool {
        self.run.id.is_none() && !self.requests.is_asking() && self.input.is_empty()
    }

    /// Removes the status lines, to make way for the line editor.
    pub async fn clear_status(&mut self) {
        self.screen.clear_status().await;
    }

    /// Shows the last prompt and the last answer of an earlier conversation.
    pub async fn show_recap(&mut self, transcript: &[Message]) {
        let mut lines = Vec::new();
        for (prefix, role) in [("> ", Role::User), ("", Role::Assistant)] {
            let last = transcript
                .iter()
                .rfind(|message| message.role() == role && !message.text().is_empty());
            if let Some(message) = last {
                let text = format::excerpt(&message.text(), RECAP_COLUMNS);
                lines.push((Style::Dim, format!("{prefix}{text}")));
            }
        }
        self.screen.print(&lines).await;
    }

    /// Takes the text that was typed during the last run and not sent.
    pub fn take_input(&mut self) -> String {
        mem::take(&mut self.input).text().into()
    }

    /// Starts the next prompt with this text, for the user to edit.
    pub fn offer_input(&mut self, text: &str) {
        if !text.is_empty() {
            self.input.paste(text);
        }
    }

    pub async fn print(&mut self, lines: &[Line]) {
        self.screen.print(lines).await;
    }

    pub async fn notice(&mut self, text: &str) {
        self.screen.print(&[(Style::Yellow, one_line(text))]).await;
    }

    /// Records whether a signal is stopping the run, for the hint at the bottom. Between runs, a
    /// signal ends the review of deferred calls.
    pub fn set_stopping(&mut self, is_stopping: bool) {
        self.run.is_stopping = is_stopping;
        if is_stopping && !self.has_run() {
            self.put_off_deferred_calls();
        }
    }
}
