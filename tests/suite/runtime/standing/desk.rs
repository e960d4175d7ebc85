//! A runtime whose sessions do as they are told, on a clock that the test moves.

use std::time::{Duration, SystemTime};

use futures::StreamExt;
use haltable::{
    Agent, AgentBuilder, CallId, CallStatus, Clock, Command, Decision, DynTool, Error,
    ExecuteContext, NewSchedule, Question, Runtime, Session, SessionId, ToolError,
    model::{Message, ModelError, ModelErrorKind, Role, ScriptedModel, Turn},
    store::{MemoryStore, SessionInfo, Snapshot, Store},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::probe::{Log, event_fields, probe};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);
/// Where the clock starts: Monday, 1 January 2035, at 00:00 UTC.
const START: Duration = Duration::from_secs(2_051_222_400);

/// What precedes the list of calls in a text for the model.
const ORDER: &str = "Do: ";

/// A text at which the model fails.
pub const BREAK: &str = "Break.";

/// A text that has the model make these calls, one after the other. Each is `[tool, arguments]`.
pub fn order(calls: impl IntoIterator<Item = Value>) -> String {
    format!("{ORDER}{}", Value::from_iter(calls))
}

pub fn remind(text: &str, after: Duration) -> Value {
    json!(["schedule", {"text": text, "after": after.as_secs()}])
}

pub fn ask(question: &str) -> Value {
    json!(["ask", {"question": question}])
}

pub fn tell(to: &str, text: &str) -> Value {
    json!(["send", {"to": to, "text": text}])
}

pub fn consult(to: &str, text: &str) -> Value {
    json!(["send", {"to": to, "text": text, "wait": true}])
}

/// A call that takes this many seconds, and leaves its name in the desk's log.
pub fn work(name: &str, seconds: u64) -> Value {
    json!(["probe", {"name": name, "seconds": seconds}])
}

pub fn halt_after(seconds: u64) -> Value {
    json!(["probe", {"name": "guard", "seconds": seconds, "action": "halt"}])
}

/// Follows the latest [`order`] that it has not answered. Its answer is the last line that it saw.
fn next_turn(messages: &[Message]) -> Turn {
    let is_answer =
        |message: &&Message| message.role() == Role::Assistant && message.calls().next().is_none();
    let mut done = 0;
    for message in messages.iter().rev().take_while(|message| !is_answer(message)) {
        if message.result().is_some() {
            done += 1;
        } else if message.role() == Role::User {
            let text = message.text();
            if text == BREAK {
                return ModelError::new(ModelErrorKind::Rejected, "broken").into();
            }
            let line = text.lines().last().unwrap_or_default();
            let Some(calls) = line.strip_prefix(ORDER) else {
                // A note can come in the middle of an order.
                if text.contains("a tool's output") { continue } else { break }
            };
            let calls: Vec<(String, Value)> = serde_json::from_str(calls).unwrap();
            match calls.into_iter().nth(done) {
                Some((tool, arguments)) => return Turn::call(&tool, arguments),
                None => break,
            }
        }
    }

    let last = messages.last().unwrap();
    let text = last.result().map_or_else(|| last.text(), |it| it.output.to_string());
    Turn::text(format!("Seen: {}", text.lines().last().unwrap_or_default()))
}

#[derive(Deserialize, JsonSchema)]
struct Letter {
    to: String,
    text: String,
    #[serde(default)]
    wait: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    name: String,
}

async fn schedule(schedule: NewSchedule, cx: ExecuteContext) -> Result<String, ToolError> {
    Ok(cx.schedule(schedule).await?.id)
}

async fn unschedule(Named { name }: Named, cx: ExecuteContext) -> Result<(), ToolError> {
    Ok(cx.unschedule(name).await?)
}

async fn ask_user(question: Question, cx: ExecuteContext) -> Result<(), ToolError> {
    Ok(cx.ask_user(question)?)
}

async fn send(Letter { to, text, wait }: Letter, cx: ExecuteContext) -> Result<(), ToolError> {
    Ok(if wait { cx.ask_session(&to, text).await } else { cx.send_message(&to, text).await }?)
}

/// Gives an agent a tool for each thing that a tool can set up, and the probe.
pub fn with_tools(agent: AgentBuilder) -> AgentBuilder {
    agent
        .tool(DynTool::builder(schedule).name("schedule"))
        .tool(DynTool::builder(unschedule).name("unschedule"))
        .tool(DynTool::builder(ask_user).name("ask"))
        .tool(DynTool::builder(send).name("send"))
        .tool(probe())
}

/// An agent that follows [`order`]s.
pub fn clerk() -> AgentBuilder {
    with_tools(Agent::builder(ScriptedModel::from_fn(|request| next_turn(request.messages))))
}

/// Lets paused time run on until whatever is quick has happened.
pub async fn settle() {
    sleep(Duration::from_secs(2)).await;
}

/// It holds no handle, and looks at its sessions without opening them, so that only the runtime
/// can wake them. A session is named by its name, and is created when it is first opened.
pub struct Desk {
    pub store: MemoryStore,
    pub clock: Clock,
    pub runtime: Runtime,
    pub agent: Agent,
    pub log: Log,
}

impl Desk {
    pub fn new(agent: AgentBuilder) -> Self {
        let desk = Self::without_waker(agent);
        desk.runtime.wake_sessions(desk.agent.clone()).unwrap();
        desk
    }

    pub fn without_waker(agent: AgentBuilder) -> Self {
        let (store, log) = (MemoryStore::default(), Log::default());
        let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + START);
        let runtime = Runtime::with_store(store.clone()).clock(clock.clone());
        Self { store, clock, runtime, agent: agent.value(log.clone()).build().unwrap(), log }
    }

    /// Leaves the store as a crash would, and starts a new runtime after `downtime`.
    pub async fn restart(&mut self, downtime: Duration) {
        self.runtime.drain(Duration::ZERO).await;
        self.clock.advance(downtime);
        self.runtime = Runtime::with_store(self.store.clone()).clock(self.clock.clone());
        self.runtime.wake_sessions(self.agent.clone()).unwrap();
        settle().await;
    }

    pub async fn pass(&self, time: Duration) {
        self.clock.advance(time);
        settle().await;
    }

    pub async fn open(&self, name: &str) -> Session {
        self.runtime.open_named(self.agent.clone(), name).await.unwrap()
    }

    pub async fn create(&self, names: &[&str]) {
        for name in names {
            self.runtime.save(SessionInfo::new().name(*name)).await.unwrap();
        }
    }

    pub async fn try_send(&self, name: &str, command: Command) -> Result<(), Error> {
        self.open(name).await.send(command).await.map(drop)
    }

    pub async fn send(&self, name: &str, command: Command) {
        self.try_send(name, command).await.unwrap();
        settle().await;
    }

    /// Returns why the session refuses a command.
    pub async fn refusal(&self, name: &str, command: Command) -> String {
        self.try_send(name, command).await.unwrap_err().to_string()
    }

    pub async fn prompt(&self, name: &str, calls: impl IntoIterator<Item = Value>) {
        self.send(name, Command::prompt(order(calls))).await;
    }

    pub async fn id(&self, name: &str) -> SessionId {
        self.runtime.find(name).await.unwrap().unwrap().id
    }

    pub async fn snapshot(&self, name: &str) -> Snapshot {
        self.runtime.snapshot(self.id(name).await).await.unwrap()
    }

    /// The value of `field` in each of the session's own events of this type.
    pub async fn fields(&self, name: &str, kind: &str, field: &str) -> Vec<Value> {
        let id = self.id(name).await;
        let length = self.store.read(id, 0, usize::MAX).await.unwrap().len() as u64;
        let events = self.runtime.replay(id, 0..length).unwrap().collect::<Vec<_>>().await;
        let own = events.iter().filter(|event| event.parent.is_none());
        event_fields(&own.map(|event| json!(event)).collect::<Vec<_>>(), kind, field)
    }

    /// What has started each run.
    pub async fn causes(&self, name: &str) -> Vec<Value> {
        let mut causes = self.fields(name, "run_started", "cause").await;
        causes.retain(|cause| !cause.is_null());
        causes
    }

    /// The status with which each run has ended.
    pub async fn endings(&self, name: &str) -> Vec<Value> {
        self.fields(name, "run_finished", "status").await
    }

    /// The texts of the schedules.
    pub async fn schedules(&self, name: &str) -> Vec<String> {
        self.snapshot(name).await.schedules().into_iter().map(|schedule| schedule.text).collect()
    }

    /// All that the model has been told in the user's role.
    pub async fn heard(&self, name: &str) -> Vec<String> {
        let transcript = self.snapshot(name).await.transcript();
        transcript.iter().filter(|it| it.role() == Role::User).map(Message::text).collect()
    }

    /// The status and the text of each call's result.
    pub async fn results(&self, name: &str) -> Vec<(CallStatus, String)> {
        let transcript = self.snapshot(name).await.transcript();
        let results = transcript.iter().filter_map(Message::result);
        results.map(|result| (result.status, result.output.to_string())).collect()
    }

    /// Asserts that the latest result has this status, and has `part` in its text.
    pub async fn assert_result(&self, name: &str, status: CallStatus, part: &str) {
        let results = self.results(name).await;
        let is_expected = |last: &(CallStatus, String)| last.0 == status && last.1.contains(part);
        assert!(results.last().is_some_and(is_expected), "{status} with {part:?}? {results:?}");
    }

    /// The session's first open call.
    pub async fn open_call(&self, name: &str) -> CallId {
        self.snapshot(name).await.open_calls()[0].call.id
    }
}

/// Returns the command that ends a call's question without an answer, in the way that `case` names.
pub fn end_question(case: &str, call: CallId) -> Command {
    match case {
        "denied" => Command::answer(call, Decision::Deny("No.".into())),
        "halted" => Command::answer(call, Decision::Halt("Stop.".into())),
        "call" => Command::cancel_call(call),
        _ => Command::cancel(),
    }
}
