//! What is on the screen during a run, and what a typed line means.

use std::{collections::VecDeque, mem, time::Instant};

use haltable::{
    Agent, CallId, Command, Decision, EventKind, Outcome, RunStatus, model::ToolCall, tool::Chunk,
};

use super::{
    keys::{Key, is_attended},
    screen::{Screen, Style, clip},
    words::{self, Lines},
};
use crate::{console::Console, escape::one_line};

/// The most that can be typed during a run.
const MAX_TYPED_BYTES: usize = 64 << 10;
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub struct View {
    screen: Screen,
    only_calls: bool,
    /// The calls that have no result yet. A number is never used twice, so a late one stops nothing.
    calls: Vec<Call>,
    numbered: usize,
    /// The first has been shown, and is the one that an answer is for.
    questions: VecDeque<(CallId, Lines)>,
    /// The model's text since its last calls, and how much of it is on the screen.
    said: String,
    shown: usize,
    draft: String,
    /// Kept apart from the draft, so that half a sentence cannot answer a question that comes up.
    answer: String,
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
    pub fn new(console: Console) -> Self {
        let (calls, questions, said, draft, answer) = Default::default();
        let screen = Screen::new(console);
        Self {
            screen,
            only_calls: false,
            calls,
            numbered: 0,
            questions,
            said,
            shown: 0,
            draft,
            answer,
            stopping: false,
        }
    }

    pub fn only_calls(&mut self) {
        self.only_calls = true;
    }

    /// What was typed or sent during the last run, and never reached the model.
    pub fn take_draft(&mut self) -> String {
        mem::take(&mut self.draft)
    }

    pub fn is_live(&self) -> bool {
        self.screen.redraws && !self.calls.is_empty()
    }

    pub async fn notice(&mut self, text: &str) {
        self.screen.print(&[(Style::Yellow, one_line(text))]).await;
    }

    pub async fn tick(&mut self, stopping: bool) {
        self.stopping = stopping;
        self.draw().await;
    }

    pub async fn show(&mut self, event: &EventKind, agent: &Agent) {
        match event {
            _ if self.only_calls && !is_attended() => return,
            EventKind::TextDelta { text, .. } => self.said.push_str(text),
            EventKind::ReasoningDelta { text, .. }
                if self.screen.redraws && self.draft.is_empty() =>
            {
                return self.screen.stream(Style::Dim, text).await;
            }
            EventKind::ApprovalRequested { call, question, .. } => {
                let preview = match agent.tool(&call.tool) {
                    Some(tool) if question.is_none() => tool.preview(&call.arguments).await,
                    _ => None,
                };
                let number = self.call(call).await.number;
                self.questions.push_back((
                    call.id,
                    words::question(number, call, question.as_deref(), preview.as_deref()),
                ));
                if self.questions.len() == 1 {
                    self.ask().await;
                }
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
                self.end_text().await;
                self.calls.retain(|known| known.id != call.id);
                self.screen.print(&words::result(call, result)).await;
                self.settle(call.id).await;
            }
            EventKind::RunFinished(outcome) => return self.finish(outcome).await,
            EventKind::Error { message, .. } => self.notice(message).await,
            _ => return,
        }
        self.draw().await;
    }

    /// Takes a key, and gives the command that it completes.
    pub async fn press(&mut self, key: Key) -> Option<Command> {
        let asking = self.questions.front().map(|(call, _)| *call);
        let typed = if asking.is_some() { &mut self.answer } else { &mut self.draft };
        let mut line = None;
        match key {
            Key::Char(c) if typed.len() < MAX_TYPED_BYTES => typed.push(c),
            Key::Backspace => drop(typed.pop()),
            Key::Clear => typed.clear(),
            Key::Enter => line = Some(mem::take(typed)),
            Key::End if typed.is_empty() => line = Some(String::new()),
            Key::Char(_) | Key::End => {}
        }
        if let (false, Key::Char(c)) = (self.screen.redraws, key) {
            self.screen.stream(Style::Bold, &c.to_string()).await;
        }
        let command = match line {
            Some(line) => self.interpret(line.trim(), asking).await,
            None => None,
        };
        self.draw().await;
        command
    }

    async fn interpret(&mut self, line: &str, asking: Option<CallId>) -> Option<Command> {
        if let Some(number) =
            line.parse::<usize>().ok().filter(|number| (1..=self.numbered).contains(number))
        {
            return self
                .calls
                .iter()
                .find(|call| call.number == number)
                .map(|call| Command::cancel_call(call.id));
        }
        let Some(call) = asking else {
            if line.is_empty() || self.only_calls {
                return None;
            }
            self.screen.print(&[(Style::Bold, format!("> {line}"))]).await;
            return Some(Command::steer(line));
        };
        let decision = match line.to_lowercase().as_str() {
            "y" | "yes" => Decision::Approve,
            "" | "n" | "no" => Decision::Deny(String::new()),
            "h" | "halt" => Decision::Halt("The user halted the run.".into()),
            _ => Decision::Deny(format!("The user said: {line}")),
        };
        self.settle(call).await;
        Some(Command::answer(call, decision))
    }

    async fn call(&mut self, call: &ToolCall) -> &mut Call {
        self.end_text().await;
        let index = self.calls.iter().position(|known| known.id == call.id).unwrap_or_else(|| {
            self.numbered += 1;
            let (number, summary) = (self.numbered, words::summary(call));
            self.calls.push(Call {
                id: call.id,
                number,
                summary,
                started: None,
                latest: String::new(),
            });
            self.calls.len() - 1
        });
        &mut self.calls[index]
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
            .calls
            .iter_mut()
            .find(|call| call.id == id)
            .zip(latest.filter(|line| !line.is_empty()))
        {
            call.latest = words::brief(latest, 200);
        }
    }

    /// Drops a call's question, and shows the next if that was the open one.
    async fn settle(&mut self, id: CallId) {
        let was_open = self.questions.front().is_some_and(|(call, _)| *call == id);
        self.questions.retain(|(call, _)| *call != id);
        if was_open {
            self.answer.clear();
            self.ask().await;
        }
    }

    async fn ask(&mut self) {
        let Some((_, lines)) = self.questions.front() else { return };
        self.screen.print(lines).await;
        if let Some(prompt) = self.prompt().filter(|_| !self.screen.redraws) {
            self.screen.stream(Style::Bold, &prompt).await;
        }
    }

    fn prompt(&self) -> Option<String> {
        let (id, _) = self.questions.front()?;
        Some(format!("Allow [{}]? [y/N] ", self.calls.iter().find(|call| call.id == *id)?.number))
    }

    /// The text so far was no answer, but a remark before some calls.
    async fn end_text(&mut self) {
        let (said, shown) = (mem::take(&mut self.said), mem::take(&mut self.shown));
        if !said[shown..].trim().is_empty() {
            self.screen
                .stream(if self.screen.streams { Style::Plain } else { Style::Dim }, &said[shown..])
                .await;
        }
    }

    async fn finish(&mut self, outcome: &Outcome) {
        let cut = outcome.status == RunStatus::Limit && outcome.text == self.said;
        if !self.screen.streams
            && (outcome.status == RunStatus::Completed || cut)
            && !self.only_calls
        {
            self.said.clear();
            self.screen.answer(&outcome.text).await;
        }
        self.end_text().await;
        let unsent = outcome
            .unsent
            .iter()
            .map(|text| (Style::Yellow, format!("Not sent: {}", one_line(text))));
        let lines =
            Vec::from_iter(unsent.chain(words::outcome(outcome, cut)).filter(|_| !self.only_calls));
        self.screen.print(&lines).await;
        (self.numbered, self.stopping) = (0, false);
    }

    async fn draw(&mut self) {
        let live = self.live_lines();
        if self.screen.streams {
            // Below half a line nothing can be drawn, so while there is something, whole lines go out.
            let rest = &self.said[self.shown..];
            let ready = if live.is_empty() {
                rest
            } else {
                &rest[..rest.rfind('\n').map_or(0, |end| end + 1)]
            };
            if !ready.is_empty() {
                self.shown += ready.len();
                self.screen.stream(Style::Plain, ready).await;
            }
        }
        self.screen.live(&live).await;
    }

    fn live_lines(&self) -> Lines {
        let (width, height) = self.screen.size();
        let running = Vec::from_iter(
            self.calls.iter().filter_map(|call| Some((call, call.started?.elapsed()))),
        );
        let mut lines =
            Lines::from_iter(running.iter().take(height.saturating_sub(4)).map(|(call, time)| {
                let spinner = SPINNER[time.as_millis() as usize / 100 % SPINNER.len()];
                let summary = clip(&call.summary, width.saturating_sub(20));
                (
                    Style::Plain,
                    format!(
                        "{spinner} [{}] {summary} ({}) {}",
                        call.number,
                        words::elapsed(*time),
                        call.latest
                    ),
                )
            }));
        if running.len() > lines.len() {
            lines.push((Style::Dim, format!("  and {} more", running.len() - lines.len())));
        }
        let prompt = self.prompt();
        let hint = match prompt {
            _ if self.stopping => Some("Stopping. Ctrl-C again forces it."),
            _ if !is_attended() => None,
            Some(_) => Some("y allows, h halts the run, other words go to the model with a no."),
            None => (!running.is_empty())
                .then_some("Ctrl-C stops the run. A number and Enter stops that call."),
        };
        lines.extend(hint.map(|hint| (Style::Dim, hint.into())));
        let typed = prompt
            .map(|prompt| (prompt, &self.answer))
            .or((!self.draft.is_empty()).then(|| ("> ".into(), &self.draft)));
        lines.extend(typed.map(|(prompt, text)| {
            let start = text.ceil_char_boundary(
                text.len().saturating_sub(width.saturating_sub(prompt.len() + 2)),
            );
            (Style::Bold, prompt + &text[start..])
        }));
        lines
    }
}
