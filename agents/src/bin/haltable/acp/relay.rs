//! Turns a session's events into updates and requests for the editor.

use std::{future::poll_fn, path::PathBuf, pin::pin, task::Poll, time::Duration};

use futures::StreamExt;
use haltable::{
    CallId, CallStage, Event, EventKind, Events, Outcome, RunId, RunStatus, Session,
    model::ToolCall, tool::Chunk,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    answer_text::AnswerText,
    calls::Calls,
    connection::Reply,
    content::image_block,
    requests::{Approval, Requests},
    updates::Updates,
};
use crate::{
    session::open::OpenSession,
    stdio::escape::one_line,
    ui::{closing::all_open_calls, format, wording::counted},
};

const MAX_REMEMBERED_WARNINGS: usize = 64;

pub struct Relay {
    session: Session,
    updates: Updates,
    events: Events,
    has_ended: bool,
    replies: mpsc::UnboundedReceiver<Reply>,
    text: AnswerText,
    calls: Calls,
    pub requests: Requests,
    /// The run that an open prompt waits for. The response to that says if it failed or was cancelled.
    pub awaited_run: Option<RunId>,
    /// The run that has started and not finished, as far as the events have been read.
    pub current_run: Option<RunId>,
    /// Whether the events are past ones, for which nobody is asked anything.
    is_history: bool,
    warnings: Vec<String>,
}

/// What the relay waits for.
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum Input {
    /// This is `None` once the session is closed.
    Event(Option<Event>),
    Reply(Reply),
    OutputDue,
}

impl Relay {
    pub fn new(open: &OpenSession, updates: Updates, cwd: PathBuf) -> Self {
        let session = open.session.clone();
        let (sender, replies) = mpsc::unbounded_channel();
        Self {
            events: session.subscribe(),
            has_ended: false,
            replies,
            text: AnswerText::default(),
            calls: Calls::new(updates.clone(), cwd, open.edits.clone()),
            requests: Requests::new(session.clone(), updates.clone(), sender),
            awaited_run: None,
            current_run: None,
            is_history: false,
            warnings: Vec::new(),
            session,
            updates,
        }
    }

    /// Relays until `work` is done.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                input = self.next_input() => self.handle(input).await,
            }
        }
    }

    /// Relays all that has happened so far.
    pub async fn catch_up(&mut self) {
        let end = self.session.subscribe().cursor();
        while !self.has_ended && self.events.cursor() < end {
            self.updates.connection.room_for_event().await;
            let events = &mut self.events;
            // The last entries may have no event.
            let next = poll_fn(|context| match events.poll_next_unpin(context) {
                Poll::Pending if events.cursor() >= end => Poll::Ready(None),
                polled => polled.map(Some),
            });
            if let Some(event) = next.await {
                self.handle(Input::Event(event)).await;
            }
        }
    }

    pub async fn replay_history(&mut self) {
        self.events = self.session.subscribe_from(0).with_prompts();
        self.is_history = true;
        self.catch_up().await;
        self.is_history = false;
    }

    /// Shows the calls that an earlier process has left unfinished, and says what becomes of them.
    pub async fn show_unfinished_work(&mut self) {
        let calls = all_open_calls(&self.session).await;
        for open in &calls {
            self.calls.announce(&open.call, None);
            if matches!(open.stage, CallStage::Running | CallStage::Background) {
                self.calls.show_as_interrupted(open.call.id);
            }
        }

        let (deferred, of_run): (Vec<_>, Vec<_>) = calls.iter().partition(|open| open.background);
        if of_run.iter().any(|open| matches!(open.stage, CallStage::Waiting | CallStage::Question))
        {
            self.updates.say(
                "The last run waits for approval or an answer. It asks again at your next prompt.",
            );
        } else if self.current_run.is_some() || !of_run.is_empty() {
            self.updates.say("The last run did not finish. Your next prompt ends it.");
        }
        if !deferred.is_empty() {
            let calls = counted(deferred.len(), "call");
            self.updates
                .say(&format!("Waiting in the background: {calls}. /approvals asks again."));
        }
    }

    /// Asks about the calls that wait in the background, and returns how many there are.
    pub async fn ask_about_deferred_calls(&mut self) -> usize {
        let mut waiting = self.session.approvals().await.unwrap_or_default();
        waiting.retain(|open| open.background);
        let count = waiting.len();
        for open in waiting {
            let always = open.always.unwrap_or_default();
            let approval = Approval { question: open.question, always, is_deferred: true };
            self.ask_approval(&open.call, approval).await;
        }
        count
    }

    /// Waits for something to handle. An event is taken only while the editor keeps up, and stays in
    /// the journal until then. This method is cancel safe.
    pub async fn next_input(&mut self) -> Input {
        let connection = &self.updates.connection;
        let due = self.calls.output_due;
        let events = &mut self.events;
        let has_ended = self.has_ended;
        let for_editor = async {
            connection.room_for_event().await;
            tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => Input::OutputDue,
                event = events.next(), if !has_ended => Input::Event(event),
                else => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(reply) = self.replies.recv() => Input::Reply(reply),
            input = for_editor => input,
        }
    }

    pub async fn handle(&mut self, input: Input) {
        match input {
            Input::Event(Some(event)) => self.show(event).await,
            Input::Event(None) => self.has_ended = true,
            Input::Reply(reply) => self.requests.take_reply(reply).await,
            Input::OutputDue => self.calls.send_output(),
        }
    }

    async fn show(&mut self, Event { kind, run, parent, time, .. }: Event) {
        match (kind, parent) {
            (EventKind::ApprovalRequested { call, question, always, background, .. }, _) => {
                self.calls.announce(&call, parent);
                if !self.is_history {
                    let approval = Approval { question, always, is_deferred: background };
                    self.ask_approval(&call, approval).await;
                }
            }
            (EventKind::QuestionAsked { call, question, .. }, _) if !self.is_history => {
                self.requests.ask_question(call, question);
            }
            (EventKind::QuestionClosed { call, .. }, _) => self.requests.withdraw(call),
            (EventKind::CallStarted { call, .. }, _) => {
                self.requests.withdraw(call.id);
                self.calls.start(&call, parent);
            }
            (EventKind::CallOutput { call, chunk, .. }, _) => self.show_output(call, &chunk),
            (EventKind::CallTail { call, text, .. }, _) => self.calls.replace_output(call, &text),
            (EventKind::TextDelta { text, .. }, Some(call)) => self.calls.push_output(call, &text),
            (EventKind::CallFinished { call, result, .. }, _) => {
                if parent.is_none() {
                    self.text.end_reply();
                }
                if self.calls.show_result(&call, parent, &result) {
                    self.requests.withdraw(call.id);
                }
            }
            (EventKind::BackgroundFinished { call, result, .. }, _) => {
                self.requests.withdraw(call);
                self.calls.finish(call, &result);
            }
            // A new subscription has the text and the output that were missed.
            (EventKind::Lagged { .. }, _) => {
                self.events = self.session.subscribe_from(self.events.cursor());
                self.text.expect_repeat();
            }
            (EventKind::Warning { message, .. } | EventKind::Error { message, .. }, _) => {
                self.warn(message, time.is_some());
            }
            (kind, None) => self.show_run_event(kind, run),
            (_, Some(_)) => {}
        }
    }

    fn show_run_event(&mut self, kind: EventKind, run: Option<RunId>) {
        let updates = &self.updates;
        match kind {
            EventKind::Prompted { text, images, .. } if self.is_history => {
                updates.user(text.into());
                images.iter().for_each(|image| updates.user(image_block(image)));
            }
            EventKind::Steered { text, .. } if self.is_history => updates.user(text.into()),
            EventKind::RunStarted { cause, .. } => {
                self.current_run = run;
                updates.print(cause.and_then(format::cause).as_slice());
            }
            EventKind::ScheduleFired { text, .. } => {
                updates.print(&[format::woken_by_schedule(&text)])
            }
            EventKind::TextDelta { text, offset, .. } => self.text.push(updates, &text, offset),
            EventKind::ReasoningDelta { text, .. } => updates.thought(&text),
            EventKind::AttemptDiscarded { reason, wait_ms, .. } => {
                let was_shown = self.text.discard(updates, &reason);
                if !was_shown {
                    updates.remark(&format::discarded_attempt(
                        &reason,
                        Duration::from_millis(wait_ms),
                    ));
                }
            }
            EventKind::Compacted { .. } => {
                updates.say("The conversation was shortened to make room.")
            }
            EventKind::RunFinished(outcome) => self.finish_run(&outcome, run),
            _ => {}
        }
    }

    fn show_output(&mut self, call: CallId, chunk: &Chunk) {
        match chunk {
            Chunk::Stdout(text) | Chunk::Stderr(text) => self.calls.push_output(call, text),
            Chunk::Progress(progress) => {
                self.calls.push_output(call, &format!("{}\n", progress.message));
            }
            _ => {}
        }
    }

    async fn ask_approval(&mut self, call: &ToolCall, approval: Approval) {
        let preview = self.session.preview(call.id).await.ok().flatten();
        let description =
            self.calls.describe(call, approval.question.as_deref(), preview.as_deref());
        self.requests.ask_approval(call.id, description, approval);
    }

    fn finish_run(&mut self, outcome: &Outcome, run: Option<RunId>) {
        // A run that was left waiting is not over, and its notice comes after the history.
        if outcome.status == RunStatus::Waiting {
            return;
        }
        self.current_run = None;
        // A structured answer may have come as a call, and not as text.
        if self.text.end_reply().is_empty() && outcome.status == RunStatus::Completed {
            self.updates.text(&outcome.text);
        }

        let is_awaited = run == self.awaited_run;
        let mut lines = format::unsent(outcome);
        match outcome.status {
            RunStatus::Cancelled | RunStatus::Failed if is_awaited => {}
            RunStatus::Failed => self.updates.say(&format!("Failed: {}", one_line(&outcome.text))),
            _ => lines.extend(format::ending(outcome)),
        }
        lines.extend(format::withdrawn(outcome));
        lines.iter().for_each(|(_, line)| self.updates.say(line));
    }

    /// Shows a warning. One that the journal does not keep may come with every request, and is
    /// shown once.
    fn warn(&mut self, message: String, is_journalled: bool) {
        if self.is_history || (!is_journalled && self.warnings.contains(&message)) {
            return;
        }
        self.updates.warn(&message);
        self.warnings.truncate(MAX_REMEMBERED_WARNINGS - 1);
        self.warnings.insert(0, message);
    }
}
