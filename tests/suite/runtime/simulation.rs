//! Cancels, halts, timeouts, panics and crashes at arbitrary points of arbitrary batches, with
//! sub-agents and background calls, on paused time.
//!
//! `HALTABLE_SEEDS=A..B` runs other seeds.

use std::{
    collections::{HashMap, HashSet},
    panic::resume_unwind,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use futures::FutureExt;
use haltable::{
    Agent, AgentBuilder, CallId, CallResult, CallStatus, Command, Decision, DynTool, Error,
    EventKind, Events, ExecuteContext, Halt, RunId, RunStatus, Runtime, Session, SessionId,
    SessionStatus, SessionTool, SubAgent, Tool, ToolError,
    hook::{Hook, HookContext, Veto},
    model::{Deltas, Message, Model, ModelError, ModelErrorKind, Reply, Request, ToolCall},
    store::{MemoryStore, Store},
    tool::Nature,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{
    probe::{all, unpaired},
    store::{Gated, past, with_entries},
};

const TOOLS: [&str; 5] = ["plain", "with_context", "shared", "per_session", "invented"];

/// What one seed's parts share. One thread runs them all, so a seed always plays out alike.
#[derive(Clone)]
struct World(Arc<Mutex<Facts>>);

struct Facts {
    rng: Rng,
    /// For each call, by its tag: how many pieces of its work are under way.
    working: HashMap<u64, u32>,
    calls: Vec<CallId>,
    /// No request may be made until the next prompt, unless background calls are in play.
    stopped: bool,
    has_team: bool,
    has_background: bool,
    faults: Vec<String>,
}

impl World {
    fn with<T>(&self, look: impl FnOnce(&mut Facts) -> T) -> T {
        look(&mut self.0.lock().unwrap())
    }

    fn below(&self, end: u64) -> u64 {
        self.with(|facts| facts.rng.u64(..end))
    }

    /// Few distinct lengths, so that things often happen in the same instant.
    async fn pause(&self) {
        match self.below(8) {
            0 | 1 => {}
            2 => tokio::task::yield_now().await,
            length => {
                sleep(Duration::from_millis([100, 100, 200, 1000, 4000][length as usize - 3])).await
            }
        }
    }

    async fn veto(&self) -> Result<(), Veto> {
        self.pause().await;
        match self.below(30) {
            0 => Err(Halt::new("halt").into()),
            1 => Err("no".into()),
            2 => resume_unwind(Box::new("panic")),
            _ => Ok(()),
        }
    }

    fn work(&self, tag: u64) -> Working {
        self.with(|facts| *facts.working.entry(tag).or_default() += 1);
        Working(self.clone(), tag)
    }

    async fn act(self, Act { tag }: Act, cx: Option<ExecuteContext>) -> Result<u64, ToolError> {
        if self.with(|facts| facts.working.contains_key(&tag)) {
            self.with(|facts| facts.faults.push(format!("call {tag} ran twice")));
        }
        let _working = self.work(tag);
        match (&cx, self.below(6)) {
            (Some(cx), 0) => {
                let (task, cleanup) = (self.work(tag), self.work(tag));
                cx.spawn(async move { (std::future::pending::<()>().await, task) });
                cx.defer(async move |_| (sleep(Duration::from_millis(100)).await, drop(cleanup)).1);
            }
            (Some(cx), 1) => cx.ask("Go on?").await?,
            _ => {}
        }
        match cx.filter(|_| self.below(3) > 0) {
            Some(cx) => cx.or_cancelled(self.pause()).await?,
            None => self.pause().await,
        }
        match self.below(16) {
            0 => Err(Halt::new("halt").into()),
            1 | 2 => Err("failed".into()),
            3 | 4 => resume_unwind(Box::new("panic")),
            5 => std::future::pending().await,
            _ => Ok(tag),
        }
    }
}

struct Working(World, u64);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.with(|facts| *facts.working.get_mut(&self.1).unwrap() -= 1);
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Act {
    tag: u64,
}

fn nature(Act { tag }: &Act) -> Nature {
    let nature = if tag % 3 == 0 { Nature::changes() } else { Nature::reads() };
    let nature = if tag % 5 == 0 { nature.exclusive() } else { nature };
    let nature = if tag % 2 == 0 { nature.repeatable() } else { nature };
    if tag % 7 == 0 { nature.uninterruptible() } else { nature }
}

impl Tool for World {
    type Args = Act;
    type Output = u64;

    async fn call(&self, act: Act, cx: ExecuteContext) -> Result<u64, ToolError> {
        self.clone().act(act, Some(cx)).await
    }
}

struct PerSession(World);

impl SessionTool for PerSession {
    type Args = Act;
    type Output = u64;

    async fn call(&mut self, act: Act, cx: ExecuteContext) -> Result<u64, ToolError> {
        self.0.call(act, cx).await
    }
}

impl Model for World {
    fn name(&self) -> &str {
        "random"
    }

    async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        self.with(|facts| {
            facts.faults.extend(unpaired(request.messages));
            facts.faults.extend(
                (facts.stopped && !facts.has_background)
                    .then(|| "a request followed a cancel".into()),
            );
        });
        deltas.text("Hm.");
        self.pause().await;
        let faults = [
            ModelErrorKind::Rejected,
            ModelErrorKind::Unavailable,
            ModelErrorKind::ContextExceeded,
        ];
        if let Some(kind) = faults.get(self.below(24) as usize) {
            return Err(ModelError::new(*kind, "no"));
        }
        let (has_team, has_background) = self.with(|facts| (facts.has_team, facts.has_background));
        let call = |reply: Reply, _| {
            let (tool, mut arguments) = match self.below(12) {
                0..3 if has_team && self.below(2) == 0 => {
                    ("helper", json!({"task": "Go.", "conversation": "c"}))
                }
                0..3 if has_team => ("helper", json!({"task": "Go."})),
                3 if has_background => {
                    let action = ["list", "read", "wait", "cancel"][self.below(4) as usize];
                    return reply
                        .call("background", json!({"action": action, "handle": self.below(4)}));
                }
                4 if has_team && self.below(2) == 0 => {
                    return reply.call("transfer_to_other", json!({}));
                }
                _ => (TOOLS[self.below(9) as usize / 2], json!({"tag": self.below(1 << 50)})),
            };
            if let Some(key) = ["background", "background", "keep"]
                .get(self.below(6) as usize)
                .filter(|_| has_background)
            {
                arguments[key] = true.into();
            }
            reply.call(tool, arguments)
        };
        Ok((0..self.below(6)).fold(Reply::new().text("Hm."), call))
    }
}

impl Hook for World {
    async fn after_request(&self, _: &mut Reply, _: &HookContext) -> Result<(), Veto> {
        self.veto().await
    }

    async fn before_call(&self, _: &str, _: &mut Value, _: &HookContext) -> Result<(), Veto> {
        self.veto().await
    }

    async fn after_call(
        &self,
        _: &ToolCall,
        _: &mut CallResult,
        _: &HookContext,
    ) -> Result<(), Veto> {
        self.veto().await
    }
}

fn agent(world: &World) -> Agent {
    if !world.with(|facts| facts.has_team) {
        return member(world).build().unwrap();
    }
    let hire = |name: &str, agent: AgentBuilder| {
        let hired = SubAgent::new(name, "Helps.", agent.build().unwrap());
        if world.below(3) == 0 { hired.contain_halt() } else { hired }
    };
    let middle = member(world).sub_agent(hire("helper", member(world)));
    let other = member(world).sub_agent(hire("helper", member(world)));
    member(world)
        .max_steps(16)
        .sub_agent(hire("helper", middle))
        .handoff(hire("other", other))
        .build()
        .unwrap()
}

fn member(world: &World) -> AgentBuilder {
    let [a, b, c, d, e] = [(); 5].map(|()| world.clone());
    let approver = move |_| {
        let world = e.clone();
        async move {
            world.pause().await;
            match world.below(12) {
                0 => Decision::Halt("halt".into()),
                1 | 2 => Decision::Deny(String::new()),
                _ => Decision::Approve,
            }
        }
    };
    let tools = [
        DynTool::builder(move |act| a.clone().act(act, None)).background(),
        DynTool::builder(move |act, cx| b.clone().act(act, Some(cx))).concurrency(2).background(),
        DynTool::builder(move || c.clone()),
        DynTool::builder(move || PerSession(d.clone())),
    ];
    let agent = Agent::builder(world.clone())
        .approver(approver)
        .max_steps(6)
        .tool_timeout(Duration::from_secs(1));
    let agent = tools
        .into_iter()
        .zip(TOOLS)
        .fold(agent, |agent, (tool, name)| agent.tool(tool.name(name).nature(nature)));
    let agent = if world.below(3) == 0 {
        agent.hook(world.clone()).max_time(Duration::from_secs(20))
    } else {
        agent
    };
    agent.max_parallel_calls(1 + world.below(5) as usize)
}

/// Checks each event as it comes, and gives the results and the runs' ends.
async fn watch(world: World, mut events: Events) -> (Vec<(CallId, CallStatus)>, Vec<RunStatus>) {
    let (mut results, mut ends) = (Vec::new(), Vec::new());
    // The runs under way by the call above them, the calls with no result by their runs, and the
    // arguments of the calls whose work may go on.
    let mut runs = HashMap::<Option<CallId>, RunId>::new();
    let mut open = HashMap::<CallId, RunId>::new();
    let mut at_work = HashMap::<CallId, Arc<Value>>::new();
    while let Some(event) = events.next().await {
        let (run, parent) = (event.run.unwrap(), event.parent);
        let (call, result) = match &event.kind {
            EventKind::RunStarted { .. } => {
                assert!(
                    parent.is_none_or(|call| at_work.contains_key(&call)),
                    "{event:?} has no parent"
                );
                assert_eq!(runs.insert(parent, run), None, "{event:?} is out of place");
                continue;
            }
            EventKind::BackgroundFinished { call, result, .. } => {
                assert!(at_work.contains_key(call), "{event:?} is not the end of any work");
                (*call, result)
            }
            _ if runs.get(&parent) != Some(&run) => panic!("{event:?} is out of place"),
            EventKind::CallStarted { call, .. } | EventKind::ApprovalRequested { call, .. } => {
                open.insert(call.id, run);
                at_work.insert(call.id, call.arguments.clone());
                world.with(|facts| facts.calls.push(call.id));
                continue;
            }
            EventKind::CallFinished { call, result, .. } => {
                open.remove(&call.id);
                results.push((call.id, result.status));
                if result.data["handle"].is_u64() {
                    continue;
                }
                (call.id, result)
            }
            EventKind::RunFinished(outcome) if outcome.status == RunStatus::Waiting => {
                ends.push(outcome.status);
                return (results, ends);
            }
            EventKind::RunFinished(outcome) => {
                assert!(
                    !open.values().any(|owner| *owner == run),
                    "the run ended before its calls"
                );
                runs.remove(&parent);
                ends.push(outcome.status);
                continue;
            }
            _ => continue,
        };
        let tag = at_work.remove(&call).and_then(|arguments| arguments["tag"].as_u64());
        let working = world.with(|facts| facts.working.get(&tag?).copied());
        assert_eq!(working.unwrap_or(0), 0, "a result came while its work went on");
        assert!(working.is_none() || !result.output.contains("before it started"));
        assert!(!runs.contains_key(&Some(call)), "a result came while its sub-agent went on");
    }
    assert!(runs.is_empty() && at_work.is_empty(), "a run or a call has no end");
    (results, ends)
}

async fn meddle(world: &World, session: &Session) {
    let mut runs = vec![session.run("Go.")];
    for _ in 0..world.below(12) {
        world.pause().await;
        let call = world.with(|facts| facts.rng.choice(facts.calls.iter().rev().take(4).copied()));
        let choice = world.below(8);
        world.with(|facts| facts.stopped &= choice > 2);
        let command = match (choice, call) {
            (0 | 1, _) => {
                runs.push(session.run("More."));
                continue;
            }
            (2, _) => Command::steer("Turn."),
            (3, _) => {
                drop(runs.pop());
                continue;
            }
            (4 | 5, Some(call)) => Command::cancel_call(call),
            (6, Some(call)) => Command::answer(call, Decision::Approve),
            _ => Command::cancel(),
        };
        let cancels = command == Command::cancel();
        let _ = session.send(command).await;
        world.with(|facts| facts.stopped |= cancels);
    }
    for run in runs {
        assert!(matches!(run.await, Ok(_) | Err(Error::Model(_) | Error::Unanswered(_))));
    }
}

/// The transcript at a moment when no background call has woken the session.
async fn between_runs(session: &Session) -> Vec<Message> {
    loop {
        session.idle().await;
        let (transcript, status) = tokio::join!(session.transcript(), session.status());
        if status.unwrap() != SessionStatus::Running {
            return transcript.unwrap();
        }
    }
}

/// Goes on from an arbitrary part of the journal, as after a crash there.
async fn crash(world: &World, store: &MemoryStore, id: SessionId) {
    let entries = store.read(id, 0, usize::MAX).await.unwrap();
    let runtime = Runtime::with_store(
        with_entries(id, &entries[..world.below(entries.len() as u64 + 1) as usize]).await,
    );
    let session = runtime.open(agent(world), id).await.unwrap();
    // The calls that must not run now count as having run.
    let past = past(&session).await;
    let tags = |kind| {
        all(&past, kind, "arguments").into_iter().filter_map(|arguments| arguments["tag"].as_u64())
    };
    let spent = tags("call_started").filter(|tag| tag % 2 == 1).chain(tags("call_finished"));
    world.with(|facts| {
        (facts.working, facts.stopped) = (spent.map(|tag| (tag, 0)).collect(), false)
    });

    let command = if world.below(4) == 0 { Command::prompt("Instead.") } else { Command::resume() };
    session.send(command).await.unwrap();
    assert_eq!(unpaired(&between_runs(&session).await), None);
    runtime.shutdown().await;
    assert_eq!(world.with(|facts| facts.faults.clone()), [""; 0]);
}

async fn simulate(seed: u64) -> (Vec<CallStatus>, Vec<RunStatus>) {
    let (working, calls, faults) = Default::default();
    let world = World(Arc::new(Mutex::new(Facts {
        rng: Rng::with_seed(seed),
        working,
        calls,
        stopped: false,
        has_team: seed % 2 == 1,
        has_background: seed % 4 >= 2,
        faults,
    })));
    let (store, slow) = (MemoryStore::default(), world.clone());
    let gate = move || sleep(Duration::from_millis(100 * slow.below(3))).map(Ok);
    let runtime = match seed % 3 {
        0 => Runtime::new(),
        1 => Runtime::with_store(store.clone()),
        // Sessions leave memory whenever they can.
        _ => Runtime::with_store(Gated(store.clone(), gate)).idle_timeout(Duration::ZERO),
    };
    let session = runtime.spawn(&agent(&world));
    let watcher = tokio::spawn(watch(world.clone(), session.subscribe()));
    meddle(&world, &session).await;
    let transcript = between_runs(&session).await;

    // Last, the runtime is shut down in the middle of a run.
    world.with(|facts| facts.stopped = false);
    session.run("Last.").detach();
    world.pause().await;
    runtime.shutdown().await;
    let (results, ends) = watcher.await.unwrap();

    assert_eq!(world.with(|facts| facts.faults.clone()), [""; 0]);
    assert_eq!(
        world.with(|facts| facts.working.values().sum::<u32>()),
        0,
        "work outlived the runtime"
    );
    assert_eq!(unpaired(&transcript), None);
    let by_call = HashMap::<_, _>::from_iter(results.iter().copied());
    assert_eq!(by_call.len(), results.len(), "a call has two results");
    for result in transcript.iter().filter_map(Message::result) {
        assert_eq!(by_call.get(&result.call), Some(&result.status));
    }
    crash(&world, &store, session.id()).await;
    drop((session, runtime));
    sleep(Duration::from_millis(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0, "a task is left");
    (by_call.into_values().collect(), ends)
}

#[test]
fn every_call_gets_one_result_the_transcript_is_valid_and_no_task_is_left() {
    let seeds = std::env::var("HALTABLE_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut calls, mut runs) = (HashSet::new(), HashSet::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let played = std::panic::catch_unwind(|| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap();
            runtime.block_on(async {
                tokio::time::timeout(Duration::from_secs(86_400), simulate(seed))
                    .await
                    .expect("it hangs")
            })
        });
        let (statuses, ends) = played.unwrap_or_else(|_| panic!("seed {seed} fails"));
        calls.extend(statuses);
        runs.extend(ends);
    }
    // All that can happen here has: every status of a run, and every one of a call but `unknown`.
    assert_eq!((calls.len(), runs.len(), calls.contains(&CallStatus::Unknown)), (6, 6, false));
}
