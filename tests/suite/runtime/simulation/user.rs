//! The user of one session, who prompts, steers, answers, cancels and closes at random.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use haltable::{
    CallId, Command, Decision, Error, EventKind, Events, Run, RunId, Sender, Session,
    SessionStatus, model::ToolCall,
};
use tokio::{task::JoinSet, time::timeout};

use super::{
    team::decide,
    trace::{HaltSource, Record, SessionIndex, Target},
    world::{TOOL_ERROR, World},
};

#[derive(Clone, Copy)]
enum Action {
    Prompt,
    /// Prompts, and holds the run's handle for [`Self::DropRun`].
    PromptAndHold,
    ResumeOrPrompt,
    Steer,
    SteerRun,
    DropRun,
    CancelCurrentRun,
    CancelRun,
    CancelCall,
    SendKeyedPrompt,
    ResendKeyedPrompt,
    Compact,
    Wait,
}

impl Action {
    /// Draws the user's first action, which is one that sends input.
    fn draw_first(world: &World) -> Self {
        world.pick(&[
            Self::Prompt,
            Self::ResumeOrPrompt,
            Self::ResumeOrPrompt,
            Self::Steer,
            Self::SendKeyedPrompt,
            Self::ResendKeyedPrompt,
        ])
    }

    fn draw(world: &World) -> Self {
        match world.below(18) {
            0 | 1 => Self::Prompt,
            2 => Self::PromptAndHold,
            3 => Self::ResumeOrPrompt,
            4 => Self::Steer,
            5 => Self::SteerRun,
            6 => Self::DropRun,
            7 => Self::CancelCurrentRun,
            8 => Self::CancelRun,
            9..=12 => Self::CancelCall,
            13 => Self::SendKeyedPrompt,
            14 => Self::ResendKeyedPrompt,
            15 | 16 if world.config.extras.compactions => Self::Compact,
            _ => Self::Wait,
        }
    }
}

/// How the user has left the session.
#[derive(PartialEq)]
pub enum Left {
    Open,
    Closed,
}

#[derive(Clone)]
pub struct User {
    world: World,
    index: SessionIndex,
    session: Session,
    seen: Arc<Mutex<Seen>>,
}

/// The runs and the calls that the user has seen in events, at any depth.
#[derive(Default)]
struct Seen {
    runs: Vec<RunId>,
    calls: Vec<CallId>,
}

impl User {
    pub fn new(world: &World, index: SessionIndex, session: Session) -> Self {
        Self { world: world.clone(), index, session, seen: Arc::default() }
    }

    /// Performs a few random actions, and then either closes the session or waits until it is idle.
    pub async fn act_randomly(&self, tasks: &mut JoinSet<()>) -> Left {
        let world = &self.world;
        tasks.spawn(self.clone().follow(self.session.subscribe()));

        let mut held = Vec::new();
        let mut action = Action::draw_first(world);
        for _ in 0..=world.below(14) {
            self.perform(action, &mut held, tasks).await;
            world.random_delay().await;
            action = Action::draw(world);
        }
        for run in held {
            tasks.spawn(self.clone().await_run(run));
        }

        if world.config.store && world.one_in(4) {
            self.record(Record::Cancel(Target::Session));
            self.session.close().await;
            self.record(Record::Closed);
            return Left::Closed;
        }
        self.check_transcript().await;
        Left::Open
    }

    async fn perform(&self, action: Action, held: &mut Vec<Run>, tasks: &mut JoinSet<()>) {
        match action {
            Action::Prompt => {
                tasks.spawn(self.clone().await_run(self.prompt()));
            }
            Action::PromptAndHold => held.push(self.prompt()),
            Action::ResumeOrPrompt => self.resume_or_prompt(tasks).await,
            Action::Steer => self.send_input(Command::steer("Turn.")),
            Action::SteerRun => {
                if let Some(run) = self.recent_run() {
                    self.send_input(Command::steer_run(run, "Turn."));
                }
            }
            Action::DropRun => {
                if let Some(run) = held.pop() {
                    self.record(Record::Cancel(Target::Run(run.id())));
                    drop(run);
                }
            }
            Action::CancelCurrentRun => {
                self.record(Record::Cancel(Target::CurrentRun));
                self.session.cancel();
            }
            Action::CancelRun => {
                if let Some(run) = self.recent_run() {
                    tasks.spawn(self.cancel(Target::Run(run), Command::cancel_run(run)));
                }
            }
            Action::CancelCall => {
                if let Some(call) = self.recent_call() {
                    tasks.spawn(self.cancel(Target::Call(call), Command::cancel_call(call)));
                }
            }
            Action::SendKeyedPrompt => {
                tasks.spawn(self.send_keyed(self.world.new_key(self.index)));
            }
            Action::ResendKeyedPrompt => {
                if let Some(key) = self.recent(&self.world.keys(self.index)) {
                    tasks.spawn(self.send_keyed(key));
                }
            }
            Action::Compact => self.compact(tasks).await,
            Action::Wait => self.world.random_delay().await,
        }
    }

    /// Finishes whatever earlier processes have left open.
    pub async fn finish(&self, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().follow(self.session.subscribe()));
        self.record(Record::InputSent);
        self.session.send(Command::resume()).await.unwrap();
        self.check_transcript().await;
        self.resend_keyed_prompts().await;
    }

    /// Sends each keyed prompt once more, and records how often the transcript then has it. The
    /// session is idle each time, so nothing can drop the prompt.
    async fn resend_keyed_prompts(&self) {
        for key in self.world.keys(self.index) {
            self.session.idle().await;
            self.send_keyed(key).await;
            self.session.idle().await;

            let Ok(transcript) = self.session.transcript().await else { return };
            let text = keyed_text(key);
            let times = transcript.iter().filter(|message| message.text() == text).count();
            self.record(Record::PromptCount { key, times });
        }
    }

    /// Sends a prompt with an idempotency key, as a client of the service that may retry does.
    fn send_keyed(&self, key: u64) -> impl Future<Output = ()> + use<> {
        self.record(Record::InputSent);
        let sender = Sender::new("client").idempotency_key(key.to_string());
        let sent = self.session.send_as(sender, Command::prompt(keyed_text(key)));
        let user = self.clone();
        async move {
            if let Ok(Some(run)) = sent.await {
                user.record(Record::PromptAccepted(run));
            }
        }
    }

    /// Records the transcript once the session is idle. Tries again if a background call wakes it.
    async fn check_transcript(&self) {
        loop {
            self.session.idle().await;
            let (transcript, status) =
                tokio::join!(biased; self.session.transcript(), self.session.status());
            match (transcript, status) {
                (Ok(transcript), Ok(SessionStatus::Idle)) => {
                    return self.world.record_transcript(self.index, &transcript);
                }
                (_, Ok(SessionStatus::Running)) => {}
                _ => return,
            }
        }
    }

    fn record(&self, record: Record) {
        self.world.record(self.index, record);
    }

    fn prompt(&self) -> Run {
        self.record(Record::InputSent);
        self.session.run("Go.")
    }

    /// Sends a command without waiting for its acknowledgement.
    fn send_input(&self, command: Command) {
        self.record(Record::InputSent);
        drop(self.session.send(command));
    }

    async fn resume_or_prompt(&self, tasks: &mut JoinSet<()>) {
        self.record(Record::InputSent);
        let run = self.session.resume().await.ok().flatten().unwrap_or_else(|| self.prompt());
        tasks.spawn(self.clone().await_run(run));
    }

    /// Asks for a compaction, at once or when the session is idle. A busy session refuses it.
    async fn compact(&self, tasks: &mut JoinSet<()>) {
        if self.world.one_in(2) {
            let _ = timeout(Duration::from_secs(10), self.session.idle()).await;
        }
        self.record(Record::InputSent);
        if let Ok(run) = self.session.compact().await {
            self.record(Record::CompactionAccepted);
            tasks.spawn(self.clone().await_run(run));
        }
    }

    async fn await_run(self, run: Run) {
        let id = run.id();
        self.record(Record::RunAwaited(id, run.await));
    }

    /// Sends a cancel at once, and returns a future that records its acknowledgement.
    fn cancel(&self, target: Target, command: Command) -> impl Future<Output = ()> + use<> {
        self.record(Record::Cancel(target));
        let user = self.clone();
        let sent = self.session.send(command);
        async move {
            if sent.await.is_ok() {
                user.record(Record::CancelAcknowledged(target));
            }
        }
    }

    fn recent_run(&self) -> Option<RunId> {
        self.recent(&self.seen.lock().unwrap().runs)
    }

    fn recent_call(&self) -> Option<CallId> {
        self.recent(&self.seen.lock().unwrap().calls)
    }

    /// Draws one of the last four items, if there are any.
    fn recent<T: Copy>(&self, all: &[T]) -> Option<T> {
        (!all.is_empty()).then(|| self.world.pick(&all[all.len().saturating_sub(4)..]))
    }

    /// Reads the session's events until it ends, and answers approvals, questions and client calls.
    async fn follow(self, mut events: Events) {
        let mut answers = JoinSet::new();
        while let Some(event) = events.next().await {
            match event.kind {
                EventKind::RunStarted { .. } => self.seen.lock().unwrap().runs.extend(event.run),
                EventKind::ApprovalRequested { call, .. } => {
                    self.seen.lock().unwrap().calls.push(call.id);
                    if self.world.config.by_command {
                        answers.spawn(self.clone().answer_approval(call));
                    }
                }
                EventKind::CallStarted { call, .. } => {
                    self.seen.lock().unwrap().calls.push(call.id);
                    if &*call.tool == "client" {
                        answers.spawn(self.clone().answer_client_call(call.id));
                    }
                }
                EventKind::QuestionAsked { call, question, .. } => {
                    answers.spawn(self.clone().answer_question(call, question.text));
                }
                // A result with a handle means that the work goes on in the background.
                EventKind::CallFinished { result, .. } if result.data["handle"].is_u64() => {}
                EventKind::CallFinished { call: ToolCall { id: call, .. }, result, .. }
                | EventKind::BackgroundFinished { call, result, .. } => {
                    self.record(Record::ResultReceived(call, result.status));
                }
                EventKind::Error { .. } => events = self.session.subscribe_from(events.cursor()),
                _ => {}
            }
        }
    }

    /// Answers an approval request at random, and denies it if that answer is refused.
    async fn answer_approval(self, call: ToolCall) {
        let id = call.id;
        let decision = decide(self.world.clone(), self.index, call).await;
        if let Err(Error::Refused(_)) = self.session.send(Command::answer(id, decision)).await {
            let _ = self.session.send(Command::answer(id, Decision::Deny(String::new()))).await;
        }
    }

    /// Declines a running tool's question, or answers it with its own text.
    async fn answer_question(self, call: CallId, text: String) {
        self.world.random_delay().await;
        let answer = if self.world.one_in(4) { Err("No.".into()) } else { Ok(text.into()) };
        let _ = self.session.send(Command::result(call, answer)).await;
    }

    /// Answers a call of the client's tool with a halt, an error or a result.
    async fn answer_client_call(self, call: CallId) {
        self.world.random_delay().await;
        let command = match self.world.below(16) {
            0 if self.world.config.halts => {
                let halt = self.world.halt(self.index, HaltSource::User(call));
                Command::answer(call, Decision::Halt(halt.message().into()))
            }
            1 | 2 => Command::result(call, Err(TOOL_ERROR.into())),
            _ => Command::result(call, Ok("Done.".into())),
        };
        let _ = self.session.send(command).await;
    }
}

/// The text of the prompt with this idempotency key.
fn keyed_text(key: u64) -> String {
    format!("Order {key}.")
}
