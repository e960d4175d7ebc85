//! Decides what is on the screen, and what a typed line means.

mod approvals;
mod asking;
mod events;
mod form;
mod questions;
mod requests;
mod schedules;
mod status;
mod typing;

use std::time::Instant;

use haltable::{
    RunId, Session,
    model::{Message, Role},
};

use super::{
    calls::CallTree,
    editor::Editor,
    format,
    screen::Screen,
    style::{Line, Style},
    text::TextBuffer,
};
use crate::{
    stdio::escape::one_line,
    ui::{
        context::{Mode, UiContext},
        edits::Edits,
        slash::SlashCommands,
    },
};
use requests::Requests;
use schedules::Schedules;
use status::Frames;

const RECAP_COLUMNS: usize = 400;

/// The state of the screen. For `haltable call` it shows only the call and its requests for
/// approval, and only to a person.
pub struct View {
    screen: Screen,
    session: Session,
    mode: Mode,
    frames: Frames,
    editor: Editor,
    pub commands: SlashCommands,
    last_key_press: Option<Instant>,
    /// The latest warnings, which are not shown again.
    recent_warnings: Vec<String>,
    /// The unfinished calls. Background calls outlast the run, and so do their requests for approval.
    calls: CallTree,
    requests: Requests,
    schedules: Schedules,
    edits: Edits,
    run: RunView,
    /// A run that the user has started, and whose first event has yet to come.
    expected_run: Option<RunId>,
    is_signalled: bool,
}

/// What Ctrl-C would stop.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Activity {
    /// Nothing. A line that is being typed shields the background calls.
    Idle,
    Background,
    Run,
}

/// The part of the view that is reset when a run ends.
#[derive(Default)]
struct RunView {
    id: Option<RunId>,
    text: TextBuffer,
    /// When the wait for the model began, unless its reply has started.
    waiting_since: Option<Instant>,
    /// Whether Esc has stopped it.
    is_escaped: bool,
    /// Whether it was started by `/compact`.
    is_compaction: bool,
    /// Whether one of its calls has changed files.
    has_changes: bool,
}

impl View {
    pub fn new(context: UiContext<'_>) -> Self {
        Self {
            screen: Screen::new(context.console.clone()),
            session: context.session.clone(),
            mode: context.mode,
            frames: Frames::default(),
            editor: Editor::new(context.root.into()),
            commands: SlashCommands::built_in(),
            last_key_press: None,
            recent_warnings: Vec::new(),
            calls: CallTree::default(),
            requests: Requests::default(),
            schedules: Schedules::default(),
            edits: context.edits.clone(),
            run: RunView::default(),
            expected_run: None,
            is_signalled: false,
        }
    }

    /// Learns what earlier processes have left in the session, which no event repeats.
    pub async fn load(&mut self) {
        self.schedules.load(&self.session).await;
        self.load_deferred_calls().await;
    }

    pub fn has_run(&self) -> bool {
        self.run.id.is_some()
    }

    pub fn activity(&self) -> Activity {
        if self.has_run() || self.expected_run.is_some() {
            Activity::Run
        } else if self.calls.all().is_empty() || !self.editor.is_empty() {
            Activity::Idle
        } else {
            Activity::Background
        }
    }

    pub fn expected_run(&self) -> Option<RunId> {
        self.expected_run
    }

    pub fn expect_run(&mut self, run: Option<RunId>) {
        self.expected_run = run;
    }

    pub async fn clear_status(&mut self) {
        self.screen.clear_status().await;
    }

    pub async fn clear_screen(&mut self) {
        self.screen.clear().await;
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

    /// Starts the next prompt with this text, for the user to edit.
    pub fn offer_draft(&mut self, text: String) {
        self.editor.insert(text);
    }

    /// Drops the text that is being typed, and returns whether there was any.
    pub fn discard_draft(&mut self) -> bool {
        let had_draft = !self.editor.is_empty();
        self.editor.take();
        had_draft
    }

    pub async fn print(&mut self, lines: &[Line]) {
        self.screen.print(lines).await;
    }

    pub async fn notice(&mut self, text: &str) {
        self.screen.print(&[(Style::Yellow, one_line(text))]).await;
    }

    /// Records whether a signal is stopping the run, for the hint at the bottom. Between runs, a
    /// signal ends the review of deferred calls.
    pub fn set_signalled(&mut self, is_signalled: bool) {
        self.is_signalled = is_signalled;
        if is_signalled && !self.has_run() {
            self.put_off_deferred_calls();
        }
    }
}
