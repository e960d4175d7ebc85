//! Draws the lines at the bottom of the screen, which say what goes on and what can be typed.

use std::time::Duration;

use super::View;
use crate::{
    stdio::{escape::one_line, tty::is_attended},
    ui::{
        context::Mode,
        terminal::{
            format,
            screen::{Line, Size, Style, truncate},
        },
        wording,
    },
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

impl View {
    /// Brings the screen up to date.
    pub async fn draw(&mut self) {
        self.ask_next().await;
        let status = self.status_lines();
        if status.is_empty() {
            self.run.text.stream_all(&mut self.screen).await;
        } else {
            self.run.text.stream_whole_lines(&mut self.screen).await;
        }
        self.screen.draw_status(&status).await;
    }

    fn status_lines(&self) -> Vec<Line> {
        let size = self.screen.size();
        let mut lines = self.running_call_lines(&size);
        if let Some(time) = self.time_waiting_for_model() {
            let text =
                format!("{} Waiting for the model ({})", spinner(time), format::duration(time));
            lines.push((Style::Dim, text));
        }
        lines.extend(self.sleep_lines());
        if self.requests.is_asking()
            && let Some(offer) = self.always_offer()
        {
            lines
                .push((Style::Dim, format!("a allows for the whole session: {}", one_line(offer))));
        }
        if let Some(hint) = self.hint() {
            lines.push((Style::Dim, hint.into()));
        }
        if let Some(prompt) = self.input_prompt() {
            let tail = self.input.tail(size.columns.saturating_sub(prompt.len() + 2));
            lines.push((Style::Bold, prompt + &tail));
        }
        lines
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
        for &(call, time) in running.iter().take(size.rows.saturating_sub(4)) {
            let indent = "  ".repeat(call.ancestors.len());
            let mark = if call.in_background { '&' } else { spinner(time) };
            let number = call.number;
            let summary = truncate(&call.summary, size.columns.saturating_sub(20 + indent.len()));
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
    fn hint(&self) -> Option<&'static str> {
        if self.run.is_stopping {
            Some("Stopping. Ctrl-C again forces it.")
        } else if !is_attended() {
            None
        } else if let Some(hint) = self.requests.hint() {
            Some(hint)
        } else if !self.requests.is_empty() && !self.input.is_empty() {
            Some("A question waits until this line is sent or cleared.")
        } else if self.has_only_background_calls() {
            Some("A number and Enter stops that background call, and Ctrl-C all.")
        } else if self.calls.all().iter().any(|call| call.started.is_some()) {
            Some("Ctrl-C stops the run. A number and Enter stops that call.")
        } else {
            None
        }
    }

    fn input_prompt(&self) -> Option<String> {
        let takes_prompt = self.has_only_background_calls() || self.is_asleep();
        self.requests.prompt().or((takes_prompt || !self.input.is_empty()).then(|| "> ".into()))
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

    /// Whether a chat is between runs and can wake. The view then takes the next prompt in place of
    /// the line editor.
    fn is_asleep(&self) -> bool {
        self.mode == Mode::Chat && !self.has_run() && self.can_wake() && is_attended()
    }

    /// Whether a chat is between runs while background calls go on. The view then takes the next
    /// prompt in place of the line editor.
    fn has_only_background_calls(&self) -> bool {
        self.mode == Mode::Chat && self.run.id.is_none() && !self.calls.all().is_empty()
    }
}

fn spinner(time: Duration) -> char {
    SPINNER[time.as_millis() as usize / 100 % SPINNER.len()]
}
