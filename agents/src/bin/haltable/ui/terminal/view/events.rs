//! Shows a session's events.

use std::{
    mem,
    time::{Duration, Instant},
};

use haltable::{
    CallId, CallResult, CallStage, CallStatus, Event, EventKind, Limit, Outcome, RunCause,
    RunStatus, tool::Chunk,
};

use super::{RunView, View, approvals::Approval};
use crate::{
    stdio::{escape::one_line, tty::is_attended},
    ui::{
        closing::all_open_calls,
        context::Mode,
        terminal::{
            call_result, format,
            style::{Line, Style},
        },
    },
};

const MAX_REMEMBERED_WARNINGS: usize = 64;

impl View {
    pub async fn show(&mut self, event: &Event) {
        if self.mode == Mode::Call && !is_attended() {
            return;
        }
        match (&event.kind, event.parent) {
            // Output is only recorded, and the next frame draws it, however fast it comes.
            (EventKind::TextDelta { text, .. }, Some(call)) => self.calls.push_output(call, text),
            (EventKind::CallOutput { call, chunk, .. }, _) => match chunk {
                Chunk::Stdout(text) | Chunk::Stderr(text) => self.calls.push_output(*call, text),
                Chunk::Progress(progress) => {
                    self.calls.push_output(*call, &format!("\n{}\n", progress.message));
                }
                _ => {}
            },
            (EventKind::Warning { message, .. }, _) => self.show_warning(event, message).await,
            (EventKind::Error { message, .. }, _) => self.notice(message).await,
            (EventKind::QuestionClosed { call, .. }, _) => self.close_question(*call).await,
            (
                EventKind::ApprovalRequested { .. }
                | EventKind::QuestionAsked { .. }
                | EventKind::CallStarted { .. }
                | EventKind::CallFinished { .. }
                | EventKind::BackgroundFinished { .. },
                _,
            ) => self.show_call_event(event).await,
            (
                EventKind::Scheduled(_)
                | EventKind::ScheduleFired { .. }
                | EventKind::Unscheduled { .. },
                _,
            ) => self.show_schedule_event(&event.kind).await,
            (_, Some(_)) => {}
            (_, None) => self.show_run_event(event).await,
        }
    }

    async fn show_warning(&mut self, event: &Event, message: &str) {
        if self.mode == Mode::Call {
            return;
        }
        // A warning that the journal keeps is news each time. Others may come with every request.
        let is_journalled = event.time.is_some();
        if !is_journalled {
            if self.recent_warnings.iter().any(|shown| shown == message) {
                return;
            }
            self.recent_warnings.truncate(MAX_REMEMBERED_WARNINGS - 1);
            self.recent_warnings.insert(0, message.into());
        }
        self.notice(message).await;
    }

    async fn show_run_event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::RunStarted { resumed, cause, .. } => {
                self.run.id = event.run;
                self.run.is_compaction = *cause == Some(RunCause::Compaction);
                self.expected_run.take_if(|run| Some(*run) == event.run);
                self.run.waiting_since = Some(Instant::now());
                if *resumed {
                    self.load_waiting_calls().await;
                }
                if let Some(line) = cause.and_then(format::cause) {
                    self.screen.print(&[line]).await;
                }
            }
            EventKind::TextDelta { text, .. } => {
                self.run.waiting_since = None;
                self.run.text.push(&mut self.screen, text).await;
            }
            EventKind::ReasoningDelta { text, .. } if self.screen.redraws => {
                self.run.waiting_since = None;
                self.run.text.push_reasoning(&mut self.screen, text).await;
            }
            EventKind::AttemptDiscarded { reason, wait_ms, .. } => {
                self.run.text.discard(&mut self.screen).await;
                self.run.waiting_since = Some(Instant::now());
                // Retries are shown only on a terminal. A log gets just the last error, if any.
                if self.screen.redraws || self.screen.streams {
                    let wait = Duration::from_millis(*wait_ms);
                    self.notice(&format::discarded_attempt(reason, wait)).await;
                }
            }
            EventKind::Compacted { summarised, .. } if self.run.is_compaction => {
                let text = format!("A summary has replaced {summarised} messages.");
                self.screen.print(&[(Style::Plain, text)]).await;
            }
            EventKind::Compacted { summarised, .. } => {
                self.screen.print(&[format::compaction(*summarised)]).await;
            }
            EventKind::Lagged { .. } if self.calls.all().is_empty() && self.screen.streams => {
                self.run.text.flush_as_remark(&mut self.screen).await;
                self.notice("[The terminal fell behind, so some text is missing here.]").await;
            }
            EventKind::RunFinished(outcome) => self.finish_run(event, outcome).await,
            _ => {}
        }
    }

    /// Adds the calls that a resumed run still waits for, since they do not start again.
    async fn load_waiting_calls(&mut self) {
        for open in all_open_calls(&self.session).await {
            if matches!(open.stage, CallStage::Question | CallStage::Message) {
                self.calls.get_or_insert(&open.call, None).started = Some(Instant::now());
            }
        }
    }

    async fn show_call_event(&mut self, event: &Event) {
        let parent = event.parent;
        // Only the lead's own calls end its text. Background work may report in mid-answer.
        if parent.is_none() && !matches!(event.kind, EventKind::BackgroundFinished { .. }) {
            self.run.text.flush_as_remark(&mut self.screen).await;
            self.run.waiting_since = Some(Instant::now());
        }

        if let EventKind::CallFinished { result, .. }
        | EventKind::BackgroundFinished { result, .. } = &event.kind
        {
            let has_changes = result.changes.as_ref().is_some_and(|files| !files.is_empty());
            self.run.has_changes |= has_changes && self.has_run();
        }

        let mut lines = Vec::new();
        match &event.kind {
            EventKind::ApprovalRequested { call, question, always, background: true, .. } => {
                self.defer(Approval::new(call, question, always)).await;
            }
            EventKind::ApprovalRequested { call, question, always, .. } => {
                let title = self.calls.get_or_insert(call, parent).title();
                self.queue_approval(Approval::new(call, question, always));
                if !is_attended() {
                    lines.push((Style::Yellow, format!("? {title} needs approval")));
                }
            }
            EventKind::QuestionAsked { call, question, running, .. } => {
                if !running {
                    self.calls.stop_clock(*call);
                }
                self.queue_question(*call, question.clone());
                if !is_attended() {
                    lines.push((Style::Yellow, format!("? {}", one_line(&question.text))));
                }
            }
            EventKind::CallStarted { call, .. } => {
                self.dismiss_request(call.id);
                let was_deferred = self.requests.take_deferred(call.id).is_some();
                let call = self.calls.get_or_insert(call, parent);
                call.in_background |= was_deferred;
                call.started = Some(Instant::now());
                if !self.screen.redraws {
                    lines.push((Style::Plain, format!("→ {}", call.title())));
                }
            }
            // A deferred call gets a handle without having started. Its request follows.
            EventKind::CallFinished { call, result, .. }
                if result.data["handle"].is_u64() && self.calls.get(call.id).is_none() => {}
            EventKind::CallFinished { call, result, .. } => {
                if self.calls.moves_to_background(call, result) {
                    let summary = format::summary(call);
                    lines.push((Style::Dim, format!("& {summary} runs in the background")));
                } else {
                    self.calls.get_or_insert(call, parent);
                    lines = self.finish_call(call.id, result);
                }
            }
            EventKind::BackgroundFinished { call, result, .. } => {
                lines = self.finish_call(*call, result);
                // Between runs, no outcome follows that would show the halt's message.
                if result.status == CallStatus::Halted && self.run.id.is_none() {
                    lines.push(format::halt(&result.output));
                }
            }
            _ => return,
        }

        if !lines.is_empty() {
            self.screen.print(&lines).await;
        }
    }

    /// Forgets a call, and returns the lines that say how it has ended.
    fn finish_call(&mut self, id: CallId, result: &CallResult) -> Vec<Line> {
        let deferred = self.requests.take_deferred(id).map(|call| format::summary(&call));
        let call = self.calls.remove(id);
        self.dismiss_request(id);

        let was_previewed = call.as_ref().is_some_and(|call| call.was_previewed);
        let diff = self.edits.take(id).filter(|_| !was_previewed);
        let title = call.map(|call| call.title()).or(deferred);
        call_result::lines(title.as_deref().unwrap_or("A background call"), result, diff)
    }

    async fn finish_run(&mut self, event: &Event, outcome: &Outcome) {
        let RunView { mut text, has_changes, is_compaction, .. } = mem::take(&mut self.run);
        // The expected run never starts if this one drops the queue.
        self.expected_run.take_if(|run| Some(*run) == event.run || !outcome.unsent.is_empty());
        self.calls.end_run();
        self.dismiss_stale_requests();

        let shows_outcome = self.mode != Mode::Call;
        let has_answer =
            outcome.status == RunStatus::Completed || outcome.limit == Some(Limit::OutputTokens);
        if shows_outcome && has_answer && !(is_compaction && outcome.text.is_empty()) {
            text.finish_with_answer(&mut self.screen, outcome).await;
        }
        text.flush_as_remark(&mut self.screen).await;

        let mut lines = if shows_outcome { format::outcome(outcome) } else { Vec::new() };
        // Elsewhere, the error ends the program, which then reports it.
        if outcome.status == RunStatus::Failed && self.mode == Mode::Chat && is_attended() {
            lines.push((Style::Red, format!("Failed: {}", one_line(&outcome.text))));
        }
        if has_changes && matches!(outcome.status, RunStatus::Cancelled | RunStatus::Halted) {
            lines.push((Style::Dim, self.undo_hint()));
        }
        self.screen.print(&lines).await;
    }

    fn undo_hint(&self) -> String {
        if self.mode == Mode::Chat && is_attended() {
            "/diff shows what the run has changed, and /undo brings the files back.".into()
        } else {
            let id = self.session.id();
            format!("`haltable sessions undo {id}` brings the files back, in the same store.")
        }
    }
}
