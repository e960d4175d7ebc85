//! Draws the lines at the bottom of the screen, which say what goes on and what can be typed.

use std::time::Duration;

use tokio::time::Instant;

use super::{Activity, View};
use crate::{
    stdio::{escape::one_line, tty::is_attended},
    ui::{
        context::Mode,
        terminal::{
            format,
            screen::{Cursor, Size, Status},
            style::{Line, Row, Style, row, row_width, truncate},
            text::Portion,
        },
        wording,
    },
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// The least time between two frames.
const FRAME: Duration = Duration::from_millis(20);
/// How often the status is redrawn while it has a spinner, and while it has only a clock.
const SPINNER_TICK: Duration = Duration::from_millis(100);
const CLOCK_TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Frames {
    last: Option<Instant>,
    /// Whether something has happened since the last frame.
    is_stale: bool,
}

impl View {
    pub fn invalidate(&mut self) {
        self.frames.is_stale = true;
    }

    /// Returns when to [draw](Self::draw) next, which is never while nothing on the screen moves.
    pub fn next_frame(&self) -> Option<Instant> {
        let mut running = self.calls.all().iter().filter(|call| call.started.is_some());
        let has_clock = self.schedules.next().is_some() || running.clone().next().is_some();
        let has_spinner =
            running.any(|call| !call.in_background) || self.has_run() && !self.requests.is_asking();
        let waits_to_ask = is_attended() && !self.requests.is_empty() && !self.requests.is_asking();

        let delay = if self.frames.is_stale {
            FRAME
        } else if waits_to_ask || has_spinner && self.screen.redraws {
            SPINNER_TICK
        } else if has_clock && self.screen.redraws {
            CLOCK_TICK
        } else {
            return None;
        };
        Some(self.frames.last.map_or_else(Instant::now, |last| last + delay))
    }

    /// Brings the screen up to date.
    pub async fn draw(&mut self) {
        self.frames = Frames { last: Some(Instant::now()), is_stale: false };
        self.ask_next().await;
        let size = self.screen.size();
        let input = self.input_prompt().map(|prompt| self.editor.layout(&prompt, size));
        let portion = if input.is_some() { Portion::WholeLines } else { Portion::All };
        self.run.text.stream(&mut self.screen, portion).await;

        let mut rows = Vec::new();
        if self.screen.redraws {
            rows = self.run.text.preview(size.columns);
            rows.extend(self.status_rows(&size));
        }
        let cursor = match input {
            Some(input) => {
                let cursor = Cursor { row: rows.len() + input.cursor.row, ..input.cursor };
                rows.extend(input.rows);
                cursor
            }
            None => {
                let column = rows.last().map_or(0, |last| row_width(last));
                Cursor { row: rows.len().saturating_sub(1), column }
            }
        };
        self.screen.draw_status(Status { rows, cursor }).await;
    }

    fn status_rows(&self, size: &Size) -> Vec<Row> {
        let mut lines = Vec::new();
        if self.mode == Mode::Chat && is_attended() && !self.requests.is_asking() {
            lines.push((Style::Plain, String::new()));
        }
        lines.extend(self.running_call_lines(size));
        if let Some(time) = self.time_waiting_for_model() {
            let what = if self.run.is_compaction { "Summarising" } else { "Waiting for the model" };
            lines.push((
                Style::Dim,
                format!("{} {what} ({})", spinner(time), format::duration(time)),
            ));
        }
        lines.extend(self.sleep_lines());
        if let Some(offer) = self.always_offer() {
            lines
                .push((Style::Dim, format!("a allows for the whole session: {}", one_line(offer))));
        }
        lines.extend(self.hint().map(|(style, hint)| (style, hint.into())));
        lines.into_iter().map(row).chain(self.editor.suggestions(&self.commands)).collect()
    }

    /// Returns a line for each running call, as far as the screen has room.
    fn running_call_lines(&self, size: &Size) -> Vec<Line> {
        let running: Vec<_> = self
            .calls
            .all()
            .iter()
            .filter_map(|call| Some((call, call.started?.elapsed())))
            .collect();

        let mut lines = Vec::new();
        for &(call, time) in running.iter().take(size.rows / 2) {
            let indent = "  ".repeat(call.ancestors.len());
            let mark = if call.in_background { '&' } else { spinner(time) };
            let number = call.number;
            let summary = truncate(&call.summary, (size.columns / 2).saturating_sub(indent.len()));
            let time = format::duration(time);
            let output = call.last_output_line();
            lines.push((
                Style::Plain,
                format!("{indent}{mark} [{number}] {summary} ({time}) {output}"),
            ));
        }
        if running.len() > lines.len() {
            lines.push((Style::Dim, format!("  and {} more", running.len() - lines.len())));
        }
        lines
    }

    /// Returns how long the run has waited for the model, once that is long enough to mention.
    fn time_waiting_for_model(&self) -> Option<Duration> {
        let time = self.run.waiting_since?.elapsed();
        let waits_for_call =
            self.calls.all().iter().any(|call| !call.in_background && call.ancestors.is_empty());
        (time.as_secs() > 0 && !waits_for_call).then_some(time)
    }

    /// Returns the line that tells the user what they can type.
    fn hint(&self) -> Option<(Style, &'static str)> {
        let has_running_call = self.calls.all().iter().any(|call| call.started.is_some());
        let hint = if self.is_signalled {
            "Stopping. Ctrl-C again forces it."
        } else if !is_attended() {
            return None;
        } else if self.run.is_escaped {
            "Stopping."
        } else if let Some(hint) = self.requests.hint() {
            hint
        } else if !self.requests.is_empty() && !self.editor.is_empty() {
            return Some((Style::Yellow, "A question waits until this line is sent or cleared."));
        } else {
            match (self.activity(), has_running_call) {
                (Activity::Run, true) => {
                    "Esc or Ctrl-C stops the run. A number and Enter stops that call."
                }
                (Activity::Run, false) => "Esc or Ctrl-C stops the run.",
                (_, true) if self.mode == Mode::Chat => "/stop NUMBER stops that background call.",
                (_, true) => "A number and Enter stops that background call.",
                (_, false) => return None,
            }
        };
        Some((Style::Dim, hint))
    }

    /// Returns the text before the editor, if that is shown. A terminal that cannot redraw has no room
    /// for an empty editor during a run.
    fn input_prompt(&self) -> Option<String> {
        let invites = self.mode == Mode::Chat
            && is_attended()
            && (self.screen.redraws || self.activity() != Activity::Run);
        self.requests.prompt().or((invites || !self.editor.is_empty()).then(|| "> ".into()))
    }

    /// Returns the lines that say what a chat waits for between runs.
    fn sleep_lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        if self.mode != Mode::Chat || self.has_run() || self.requests.is_asking() || !is_attended()
        {
            return lines;
        }
        if let Some(next) = self.schedules.next() {
            let time = wording::time_until(next.due);
            let text = format::detail(&next.text);
            lines.push((Style::Dim, format!("◷ Wakes {time} (/schedules): {text}")));
        }
        if let count @ 1.. = self.requests.deferred_count() {
            let calls = wording::counted(count, "call");
            lines.push((Style::Dim, format!("& Waiting for approval (/approvals): {calls}")));
        }
        lines
    }
}

fn spinner(time: Duration) -> char {
    SPINNER[time.as_millis() as usize / 100 % SPINNER.len()]
}
