//! The description of a crash test.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::{
    points::Fault,
    scenario::{Action, Answer, Scenario},
};
use crate::{
    agent::AgentSource,
    error::BuildError,
    protocol::{Command, Decision, SessionId},
    runtime::Runtime,
    session::Session,
    store::SessionInfo,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Opening = LocalBoxFuture<'static, Result<Vec<Session>, String>>;
/// Builds the agent for a world, and opens the sessions with it.
type Open<W> = Arc<dyn Fn(&W, Runtime, Vec<SessionId>) -> Opening + Send + Sync>;

/// Runs a scenario again and again, with a cancel, a halt, a shutdown or a crash at each point, and
/// checks haltable's promises and a check of your own. It needs the feature `test-util`.
///
/// `W` is the *world*, which holds your stand-ins for what is outside the process, such as a payment
/// system. Each trial has a new world, which survives that trial's crash.
///
/// ```
/// use std::sync::{Arc, atomic::{AtomicU32, Ordering::SeqCst}};
///
/// use haltable::model::{ScriptedModel, Turn};
/// use haltable::{Agent, BuildError, DynTool, testing::CrashTest, tool::Arguments};
///
/// fn agent(sent: &Arc<AtomicU32>) -> Result<Agent, BuildError> {
///     let turns = [Turn::call("mail", serde_json::json!({})), Turn::text("It is sent.")];
///     let sent = sent.clone();
///     let mail = DynTool::declare("mail", move |_: Arguments| {
///         sent.fetch_add(1, SeqCst);
///         async { Ok("Sent.") }
///     });
///     Agent::builder(ScriptedModel::by_prompt([("Mail", turns)])).tool(mail).build()
/// }
///
/// # #[tokio::main] async fn main() {
/// CrashTest::new(async || Arc::new(AtomicU32::new(0)), agent)
///     .prompt("Mail the invoice.")
///     .check(async |sent, _| assert!(sent.load(SeqCst) <= 1))
///     .await;
/// # }
/// ```
#[must_use = "a crash test runs only when its `check` is awaited"]
pub struct CrashTest<W> {
    pub(super) world: Box<dyn Fn() -> LocalBoxFuture<'static, W>>,
    pub(super) open: Open<W>,
    pub(super) scenario: Scenario,
    pub(super) faults: Option<Vec<Fault>>,
    pub(super) only: Option<usize>,
    pub(super) is_real_time: bool,
    pub(super) timeout: Duration,
}

impl<W: Send + Sync + 'static> CrashTest<W> {
    /// Creates a test with an empty scenario. `world` is called before each trial. `agent` is called
    /// whenever a process starts, and returns an [`Agent`](crate::Agent) or another
    /// [`AgentSource`].
    ///
    /// Script the model with [`by_prompt`](crate::model::ScriptedModel::by_prompt) or
    /// [`from_fn`](crate::model::ScriptedModel::from_fn), which answer a repeated request alike.
    pub fn new<F, A>(
        world: impl Fn() -> F + 'static,
        agent: impl Fn(&W) -> Result<A, BuildError> + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = W> + 'static,
        A: AgentSource + Clone,
    {
        let open = move |world: &W, runtime: Runtime, ids: Vec<SessionId>| -> Opening {
            let source = agent(world);
            Box::pin(async move {
                let source = source.map_err(|error| format!("The agent is invalid: {error}"))?;
                let mut sessions = Vec::new();
                for id in ids {
                    let opened = runtime.open(source.clone(), id).await;
                    sessions.push(opened.map_err(|error| format!("A session fails: {error}"))?);
                }
                Ok(sessions)
            })
        };
        Self {
            world: Box::new(move || Box::pin(world())),
            open: Arc::new(open),
            scenario: Scenario::default(),
            faults: None,
            only: None,
            is_real_time: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

/// The steps of the scenario. Each is taken once the agent can do no more by itself.
impl<W> CrashTest<W> {
    /// Sends a prompt.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        self.send(Command::prompt(text))
    }

    /// Sends any command that names no call or run, such as an outside event or a schedule.
    pub fn send(self, command: Command) -> Self {
        self.then(Action::Send(command))
    }

    /// Approves the first call of this tool that waits for approval, with the roles that it needs.
    pub fn approve(self, tool: &str) -> Self {
        self.decide(tool, Decision::Approve)
    }

    /// Like [`approve`](Self::approve), but with any decision.
    pub fn decide(self, tool: &str, decision: Decision) -> Self {
        self.then(Action::Answer(tool.into(), Answer::Decision(decision)))
    }

    /// Answers the question that a call of this tool asks the user, or a call of a client's tool.
    pub fn answer(self, tool: &str, answer: impl Into<Value>) -> Self {
        self.then(Action::Answer(tool.into(), Answer::Data(answer.into())))
    }

    /// Moves the runtime's clock forward, and fires each schedule that becomes due on the way.
    pub fn wait(self, time: Duration) -> Self {
        self.then(Action::Wait(time))
    }

    /// Addresses the following steps to this session, which has the name, user and metadata in
    /// `info`. Pass a clone of `info` to return to it later.
    ///
    /// All the sessions of a scenario exist from its start, so they can send each other messages.
    pub fn session(mut self, info: SessionInfo) -> Self {
        self.scenario.switch_to(info);
        self
    }

    fn then(mut self, action: Action) -> Self {
        self.scenario.push(action);
        self
    }
}

/// Settings.
impl<W> CrashTest<W> {
    /// Tries only these faults. The points keep their numbers.
    pub fn faults(self, faults: impl IntoIterator<Item = Fault>) -> Self {
        Self { faults: Some(faults.into_iter().collect()), ..self }
    }

    /// Tries only the point with this number. `HALTABLE_CRASH_POINT` does the same.
    pub fn only(self, point: usize) -> Self {
        Self { only: Some(point), ..self }
    }

    /// Runs the trials in real time, so that tools can use sockets, processes and other threads.
    ///
    /// A crash then runs the destructors of the dead process, because nothing else would close its
    /// connections and kill its child processes.
    pub fn real_time(self) -> Self {
        Self { is_real_time: true, ..self }
    }

    /// Sets the real time after which a trial counts as hung. The default is one minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<W> fmt::Debug for CrashTest<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashTest").field("scenario", &self.scenario).finish_non_exhaustive()
    }
}
