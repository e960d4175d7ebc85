//! What is on the screen during a run, and what a typed line means.

use std::{
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use haltable::{
    Agent, CallId, Command, Decision, Event, EventKind, Limit, Outcome, RunId, RunStatus,
    model::{Message, Role, ToolCall},
    tool::Chunk,
};

use super::{
    keys::{Key, is_attended},
    screen::{Screen, Style, clip},
    speech::Speech,
    words::{self, Lines},
};
use crate::{console::Console, escape::one_line};

/// A question comes up only once no key has been pressed for this long, so none answers it by chance.
const QUIET: Duration = Duration::from_millis(400);
/// The most that can be typed during a run.
const MAX_TYPED_BYTES: usize = 64 << 10;
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub struct View {
    screen: Screen,
    agent: Agent,
    only_calls: bool,
    /// What is being typed. It outlasts the run, and a warning is not repeated in the next.
    typed: String,
    warned: Vec<String>,
    run: Run,
}

#[derive(Default)]
struct Run {
    id: Option<RunId>,
    speech: Speech,
    /// The calls that have no result yet. A number is never used twice, so a late one stops nothing.
    calls: Vec<Call>,
    numbered: usize,
    /// Calls that wait for an answer, each with what it asks in mid-call.
    questions: VecDeque<(ToolCall, Option<String>)>,
    /// The number of the first of those, once it has been shown.
    asking: Option<usize>,
    last_key: Option<Instant>,
    /// Since when nothing has been heard of a reply that is due.
    waiting: Option<Instant>,
    stopping: bool,
}

struct Call {
    id: CallId,
    number: usize,
    summary: String,
    started: Option<Instant>,
    latest: String,
}

impl View {
    /// With `only_calls`, it shows only calls and their questions, and only to a person.
    pub fn new(console: Console, agent: Agent, only_calls: bool) -> Self {
        let (typed, warned, run) = Default::default();
        Self { screen: Screen::new(console), agent, only_calls, typed, warned, run }
    }

    /// Shows the last prompt and what came of it.
    pub async fn recall(&mut self, transcript: &[Message]) {
        let last = |role| {
            transcript.iter().rfind(|message| message.role() == role && !message.text().is_empty())
        };
        let said = [("> ", last(Role::User)), ("", last(Role::Assistant))];
        let lines = said.into_iter().filter_map(|(mark, message)| {
            Some((Style::Dim, format!("{mark}{}", words::brief(&message?.text(), 400))))
        });
        self.screen.print(&Vec::from_iter(lines)).await;
    }

    /// What was typed during the last run, and not sent.
    pub fn take_draft(&mut self) -> String {
        mem::take(&mut self.typed)
    }

    pub async fn notice(&mut self, text: &str) {
        self.screen.print(&[(Style::Yellow, one_line(text))]).await;
    }

    pub async fn tick(&mut self, stopping: bool) {
        self.run.stopping = stopping;
        self.draw().await;
    }

    pub async fn show(&mut self, event: &Event) {
        self.run.id = event.run;
        match &event.kind {
            _ if self.only_calls && !is_attended() => return,
            EventKind::RunStarted { .. } => self.run.waiting = Some(Instant::now()),
            EventKind::TextDelta { text, .. } => {
                self.run.waiting = None;
                self.run.speech.push(text);
            }
            EventKind::ReasoningDelta { text, .. }
                if self.screen.redraws && self.typed.is_empty() =>
            {
                self.run.waiting = None;
                return self.screen.stream(Style::Dim, text).await;
            }
            EventKind::AttemptDiscarded { reason, wait_ms, .. } => {
                (self.run.speech, self.run.waiting) = (Speech::default(), Some(Instant::now()));
                // A log gets only the last error, if there is one.
                if self.screen.redraws || self.screen.streams {
                    self.notice(&words::discarded(reason, Duration::from_millis(*wait_ms))).await;
                }
            }
            EventKind::Compacted { summarised, .. } => {
                self.screen.print(&words::compacted(*summarised)).await
            }
            EventKind::Warning { message, .. } | EventKind::Error { message, .. }
                if !self.warned.contains(message) =>
            {
                self.warned.push(message.clone());
                self.notice(message).await;
            }
            EventKind::Lagged { .. } if self.run.calls.is_empty() && self.screen.streams => {
                self.run.speech.end(&mut self.screen).await;
                self.notice("[The terminal fell behind, so some text is missing here.]").await;
            }
            EventKind::ApprovalRequested { call, question, .. } => {
                self.call(call).await;
                self.settle(call.id);
                if !is_attended() {
                    self.screen
                        .print(&[(
                            Style::Yellow,
                            format!("? {} needs approval", words::summary(call)),
                        )])
                        .await;
                }
                self.run.questions.push_back((call.clone(), question.clone()));
            }
            EventKind::CallStarted { call, .. } => {
                self.call(call).await.started = Some(Instant::now());
                if !self.screen.redraws {
                    self.screen
                        .print(&[(Style::Plain, format!("→ {}", words::summary(call)))])
                        .await;
                }
            }
            // The next tick draws it, however fast it comes.
            EventKind::CallOutput { call, chunk, .. } => return self.output(*call, chunk),
            EventKind::CallFinished { call, result, .. } => {
                self.run.speech.end(&mut self.screen).await;
                self.run.calls.retain(|known| known.id != call.id);
                self.run.waiting = Some(Instant::now());
                self.screen.print(&words::result(call, result)).await;
                self.settle(call.id);
            }
            EventKind::RunFinished(outcome) => return self.finish(outcome).await,
            _ => return,
        }
        self.draw().await;
    }

    /// Takes a key, and gives the command that it completes.
    pub async fn press(&mut self, key: Key) -> Option<Command> {
        self.run.last_key = Some(Instant::now());
        let mut command = None;
        match key {
            Key::Char(c) if self.typed.len() < MAX_TYPED_BYTES => self.typed.push(c),
            Key::Backspace => _ = self.typed.pop(),
            Key::Clear => self.typed.clear(),
            Key::Enter => command = self.enter().await,
            Key::End if self.typed.is_empty() => command = self.enter().await,
            Key::Char(_) | Key::End => {}
        }
        if let (false, Key::Char(c)) = (self.screen.redraws, key) {
            self.screen.stream(Style::Bold, &c.to_string()).await;
        }
        self.draw().await;
        command
    }

    async fn enter(&mut self) -> Option<Command> {
        let typed = mem::take(&mut self.typed);
        let line = typed.trim();
        if let Some(number) =
            line.parse().ok().filter(|number| (1..=self.run.numbered).contains(number))
        {
            return self
                .run
                .calls
                .iter()
                .find(|call| call.number == number)
                .map(|call| Command::cancel_call(call.id));
        }
        let decision = match line.to_lowercase().as_str() {
            "y" | "yes" => Some(Decision::Approve),
            "" | "n" | "no" => Some(Decision::Deny(String::new())),
            "h" | "halt" => Some(Decision::Halt("The user halted the run.".into())),
            _ => None,
        };
        if self.run.asking.take().is_some() {
            let decision =
                decision.unwrap_or_else(|| Decision::Deny(format!("The user said: {line}")));
            return Some(Command::answer(self.run.questions.pop_front()?.0.id, decision));
        }
        // An answer with no question in sight is a key pressed twice.
        let run = self.run.id.filter(|_| decision.is_none() && !self.only_calls)?;
        self.screen.print(&[(Style::Bold, format!("> {line}"))]).await;
        Some(Command::steer_run(run, line))
    }

    async fn call(&mut self, call: &ToolCall) -> &mut Call {
        let Run { speech, calls, numbered, .. } = &mut self.run;
        speech.end(&mut self.screen).await;
        let index = calls.iter().position(|known| known.id == call.id).unwrap_or_else(|| {
            *numbered += 1;
            calls.push(Call {
                id: call.id,
                number: *numbered,
                summary: words::summary(call),
                started: None,
                latest: String::new(),
            });
            calls.len() - 1
        });
        &mut calls[index]
    }

    fn output(&mut self, id: CallId, chunk: &Chunk) {
        let latest = match chunk {
            Chunk::Stdout(text) | Chunk::Stderr(text) => {
                text.trim_end().rsplit(['\n', '\r']).next()
            }
            Chunk::Status(progress) => Some(&*progress.message),
            _ => None,
        };
        if let Some((call, latest)) = self
            .run
            .calls
            .iter_mut()
            .find(|call| call.id == id)
            .zip(latest.filter(|line| !line.is_empty()))
        {
            call.latest = words::brief(latest, 200);
        }
    }

    /// Drops a call's question, with what was typed in answer to it.
    fn settle(&mut self, id: CallId) {
        let Run { questions, asking, .. } = &mut self.run;
        if asking.take_if(|_| questions.front().is_some_and(|(call, _)| call.id == id)).is_some() {
            self.typed.clear();
        }
        questions.retain(|(call, _)| call.id != id);
    }

    /// Shows the next question, unless one is open or the user is typing.
    async fn ask(&mut self) {
        let Run { questions, asking, calls, last_key, .. } = &mut self.run;
        let is_free = is_attended()
            && asking.is_none()
            && self.typed.is_empty()
            && last_key.is_none_or(|at| at.elapsed() > QUIET);
        let Some((call, question)) = questions.front().filter(|_| is_free) else { return };
        let number = calls.iter().find(|known| known.id == call.id).map_or(0, |known| known.number);
        let preview = match self.agent.tool(&call.tool) {
            Some(tool) if question.is_none() => tool.preview(&call.arguments).await,
            _ => None,
        };
        let mut lines = words::question(number, call, question.as_deref(), preview.as_deref());
        if preview.is_some()
            && calls.iter().any(|other| other.number < number || other.started.is_some())
        {
            lines.push((
                Style::Yellow,
                "Other calls have not finished, and may change this first.".into(),
            ));
        }
        *asking = Some(number);
        self.screen.print(&lines).await;
        if !self.screen.redraws {
            self.screen.stream(Style::Bold, &words::prompt(number)).await;
        }
    }

    async fn finish(&mut self, outcome: &Outcome) {
        let mut speech = mem::take(&mut self.run).speech;
        let has_answer =
            outcome.status == RunStatus::Completed || outcome.limit == Some(Limit::OutputTokens);
        if has_answer && !self.only_calls {
            speech.conclude(&mut self.screen, &outcome.text).await;
        }
        speech.end(&mut self.screen).await;
        let unsent = outcome
            .unsent
            .iter()
            .map(|text| (Style::Yellow, format!("Not sent: {}", one_line(text))));
        let lines =
            Vec::from_iter(unsent.chain(words::outcome(outcome)).filter(|_| !self.only_calls));
        self.screen.print(&lines).await;
    }

    async fn draw(&mut self) {
        self.ask().await;
        let live = self.live_lines();
        self.run.speech.stream(&mut self.screen, !live.is_empty()).await;
        self.screen.live(&live).await;
    }

    fn live_lines(&self) -> Lines {
        let (Run { calls, questions, asking, waiting, stopping, .. }, (width, height)) =
            (&self.run, self.screen.size());
        let spinner = |time: Duration| SPINNER[time.as_millis() as usize / 100 % SPINNER.len()];
        let running =
            Vec::from_iter(calls.iter().filter_map(|call| Some((call, call.started?.elapsed()))));
        let mut lines =
            Lines::from_iter(running.iter().take(height.saturating_sub(4)).map(|(call, time)| {
                let summary = clip(&call.summary, width.saturating_sub(20));
                (
                    Style::Plain,
                    format!(
                        "{} [{}] {summary} ({}) {}",
                        spinner(*time),
                        call.number,
                        words::elapsed(*time),
                        call.latest
                    ),
                )
            }));
        if running.len() > lines.len() {
            lines.push((Style::Dim, format!("  and {} more", running.len() - lines.len())));
        }
        let waited = waiting
            .map(|since| since.elapsed())
            .filter(|time| calls.is_empty() && time.as_secs() > 0);
        lines.extend(waited.map(|time| {
            (
                Style::Dim,
                format!("{} Waiting for the model ({})", spinner(time), words::elapsed(time)),
            )
        }));

        let hint = match asking {
            _ if *stopping => Some("Stopping. Ctrl-C again forces it."),
            _ if !is_attended() => None,
            Some(_) => Some("y allows, h halts the run, other words go to the model with a no."),
            None if !questions.is_empty() && !self.typed.is_empty() => {
                Some("A question waits until this line is sent or cleared.")
            }
            None => (!running.is_empty())
                .then_some("Ctrl-C stops the run. A number and Enter stops that call."),
        };
        lines.extend(hint.map(|hint| (Style::Dim, hint.into())));
        let prompt = asking.map(words::prompt).or((!self.typed.is_empty()).then(|| "> ".into()));
        lines.extend(prompt.map(|prompt| {
            let hidden = self.typed.len().saturating_sub(width.saturating_sub(prompt.len() + 2));
            (Style::Bold, prompt + &self.typed[self.typed.ceil_char_boundary(hidden)..])
        }));
        lines
    }
}
