//! What all parts of a seed share: its configuration, its random generator and its trace.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use haltable::{Clock, Halt, model::Message};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    replay::Replays,
    trace::{Exit, Fact, HaltSource, Line, Member, Record, SessionIndex, WorkKind},
};
use crate::support::probe::pairing_error;

// The messages of injected errors and panics, by which the checks tell where a failure came from.
pub const HOOK_ERROR: &str = "hook fault";
pub const MODEL_ERROR: &str = "model fault";
pub const STORE_ERROR: &str = "store fault";
pub const TOOL_ERROR: &str = "tool fault";

/// Where the clock starts. It is fixed, so that deadlines and cron lines fall alike each time.
const START: Duration = Duration::from_secs(4_000_000_000);

/// The features and failures that a seed uses. Each seed leaves some out, so that its runs get
/// further with the others.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub sessions: usize,
    pub team: bool,
    pub background: bool,
    pub hooks: bool,
    pub halts: bool,
    pub model_errors: bool,
    pub time_limit: bool,
    pub structured: bool,
    /// Approvals come as commands, and not from an approver.
    pub by_command: bool,
    pub store: bool,
    pub slow_store: bool,
    pub store_errors: bool,
    /// Sessions leave memory whenever they can.
    pub unloads: bool,
    pub crashes: bool,
    /// Tools make nested calls, each member has rules, and hooks record what they let pass.
    pub policy: bool,
    /// With `policy`, a bit for each member that has a hook.
    hooked_members: u8,
    pub extras: Extras,
}

/// Further features. They have a generator of their own, and only seeds with some remainders have
/// any, so that the regression seeds still reach their races.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// The root has a quota.
    pub quota: bool,
    /// Each member has a registry, whose tool is replaced and removed.
    pub registry: bool,
    /// With `registry`, its tool is offered only once it has been used.
    pub tool_search: bool,
    /// Running tools ask the user questions.
    pub questions: bool,
    /// Tools make model requests, which draw on their run's budgets.
    pub tool_requests: bool,
    /// The user has the conversation compacted.
    pub compactions: bool,
    /// Models refuse requests as invalid, and have a fallback.
    pub repairs: bool,
}

impl Extras {
    fn draw(seed: u64) -> Self {
        if !matches!(seed % 11, 0..=3 | 5 | 9) {
            return Self::default();
        }
        let mut rng = Rng::with_seed(!seed);
        Self {
            quota: rng.bool(),
            registry: rng.bool(),
            tool_search: rng.bool(),
            questions: rng.bool(),
            tool_requests: rng.bool(),
            compactions: rng.bool(),
            repairs: rng.bool(),
        }
    }
}

impl Config {
    /// `policy` depends on the seed's remainder and takes no draw, so that the regression seeds,
    /// which have other remainders, still reach their races.
    fn draw(seed: u64, rng: &mut Rng) -> Self {
        let policy = matches!(seed % 7, 1 | 2 | 4);
        let hooked_members = if policy { rng.u8(..16) } else { 0 };
        let mut one_in = |n| rng.u32(..n) == 0;
        let store = !one_in(6);
        Self {
            sessions: if one_in(3) { 2 } else { 1 },
            team: !one_in(3),
            background: one_in(2),
            hooks: one_in(3),
            halts: !one_in(3),
            model_errors: one_in(2),
            time_limit: one_in(4),
            structured: one_in(6),
            by_command: one_in(2),
            store,
            slow_store: store && one_in(2),
            store_errors: store && one_in(3),
            unloads: store && one_in(3),
            crashes: store && one_in(2),
            policy,
            hooked_members,
            extras: Extras::draw(seed),
        }
    }

    pub fn has_hook(&self, member: Member) -> bool {
        self.hooked_members & (1 << member as u8) != 0
    }
}

/// A handle to the state of one seed. One thread runs the whole seed on paused time, so it always
/// draws the same numbers in the same order.
#[derive(Clone)]
pub struct World {
    pub config: Config,
    pub replays: Arc<Replays>,
    state: Arc<Mutex<State>>,
}

struct State {
    rng: Rng,
    last_id: u64,
    /// The idempotency keys that have been used. Users remember them across processes.
    keys: Vec<(SessionIndex, u64)>,
    lines: Vec<Line>,
    process: Option<Process>,
    /// Nothing fails any more, and the models set nothing more up.
    is_calm: bool,
}

/// The simulated process that is running.
struct Process {
    /// When the process started, by its own clock.
    started: Instant,
    /// When the process started, by the clock of the trace.
    trace_offset: Duration,
    /// The length of the trace at which the process crashes.
    crash_at: usize,
    crashed: CancellationToken,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // The runtime draws the jitter of its retries from the thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let config = Config::draw(seed, &mut rng);
        let state = State {
            rng,
            last_id: 0,
            keys: Vec::new(),
            lines: Vec::new(),
            process: None,
            is_calm: false,
        };
        Self { config, replays: Arc::default(), state: Arc::new(Mutex::new(state)) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Draws a number in `0..end`.
    pub fn below(&self, end: u64) -> u64 {
        self.state().rng.u64(..end)
    }

    /// Draws `true` with a probability of one in `n`.
    pub fn one_in(&self, n: u64) -> bool {
        self.below(n) == 0
    }

    /// Draws one of the choices.
    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// Returns a number that is unique within the seed.
    pub fn next_id(&self) -> u64 {
        let mut state = self.state();
        state.last_id += 1;
        state.last_id
    }

    /// Makes an idempotency key for a prompt to this session, and remembers it.
    pub fn new_key(&self, session: SessionIndex) -> u64 {
        let key = self.next_id();
        self.state().keys.push((session, key));
        key
    }

    /// The idempotency keys that have been made for this session.
    pub fn keys(&self, session: SessionIndex) -> Vec<u64> {
        let state = self.state();
        state.keys.iter().filter(|(owner, _)| *owner == session).map(|(_, key)| *key).collect()
    }

    /// Waits for a random time. There are few distinct times, so that things often coincide.
    pub async fn random_delay(&self) {
        self.delay_from(&[100, 100, 200, 1000, 4000]).await;
    }

    /// Returns at once, yields to other tasks, or sleeps for one of these times, at random.
    pub async fn delay_from(&self, milliseconds: &[u64]) {
        match self.below(8) {
            0 | 1 => {}
            2 => tokio::task::yield_now().await,
            _ => sleep(Duration::from_millis(self.pick(milliseconds))).await,
        }
    }

    /// Starts a process, which crashes once it has recorded `crash_after` lines, if that is given.
    /// Returns a token that the crash cancels.
    pub fn start_process(&self, crash_after: Option<usize>) -> CancellationToken {
        let mut state = self.state();
        let crashed = CancellationToken::new();
        let trace_offset =
            state.lines.last().map_or(Duration::ZERO, |last| last.time + Duration::from_secs(1));
        let crash_at = crash_after.map_or(usize::MAX, |lines| state.lines.len() + lines);
        state.process = Some(Process {
            started: Instant::now(),
            trace_offset,
            crash_at,
            crashed: crashed.clone(),
        });
        crashed
    }

    /// Ends the process. Whatever its tasks do from now on is not recorded.
    pub fn end_process(&self) {
        self.state().process = None;
    }

    pub fn is_process_alive(&self) -> bool {
        self.state().process.is_some()
    }

    /// Returns the clock for the process that has just started. It is `ahead` of the trace's.
    pub fn clock(&self, ahead: Duration) -> Clock {
        let started = self.state().process.as_ref().map_or(Duration::ZERO, |it| it.trace_offset);
        Clock::starting_at(SystemTime::UNIX_EPOCH + START + ahead + started)
    }

    pub fn calm_down(&self) {
        self.state().is_calm = true;
    }

    pub fn is_calm(&self) -> bool {
        self.state().is_calm
    }

    pub fn note(&self, session: SessionIndex, fact: Fact) {
        self.record(session, Record::Standing(fact));
    }

    /// Adds a line to the trace if the process is alive, and crashes the process if that is due.
    pub fn record(&self, session: SessionIndex, record: Record) {
        let State { lines, process, .. } = &mut *self.state();
        let Some(Process { started, trace_offset, crash_at, crashed }) = process else { return };
        let time = *trace_offset + started.elapsed();
        lines.push(Line { time, session, record });

        if lines.len() >= *crash_at {
            for session in 0..self.config.sessions {
                lines.push(Line { time, session, record: Record::Crashed });
            }
            crashed.cancel();
            *process = None;
        }
    }

    /// Adds a line that only the check of the policy needs.
    pub fn record_for_policy(&self, session: SessionIndex, record: Record) {
        if self.config.policy {
            self.record(session, record);
        }
    }

    /// Records the start of a work item, and returns the guard that records its end.
    pub fn start_work(&self, session: SessionIndex, kind: WorkKind) -> WorkGuard {
        let id = self.next_id();
        self.record(session, Record::WorkStarted(id, kind));
        WorkGuard { world: self.clone(), session, id, exit: Exit::Dropped }
    }

    /// Makes and records a halt with a unique message.
    pub fn halt(&self, session: SessionIndex, source: HaltSource) -> Halt {
        let message = format!("halt {}.", self.next_id());
        self.record(session, Record::Halt(source, message.clone()));
        Halt::new(message)
    }

    /// Records the results in a transcript that a model or the user has seen.
    pub fn record_transcript(&self, session: SessionIndex, transcript: &[Message]) {
        let results = transcript.iter().filter_map(Message::result);
        let seen = match pairing_error(transcript) {
            Some(error) => Err(error),
            None => Ok(results.map(|result| (result.call, result.status)).collect()),
        };
        self.record(session, Record::TranscriptSeen(seen));
    }

    pub fn take_trace(&self) -> Vec<Line> {
        mem::take(&mut self.state().lines)
    }
}

/// A work item that is running. Dropping the guard records its end.
pub struct WorkGuard {
    world: World,
    session: SessionIndex,
    id: u64,
    exit: Exit,
}

impl WorkGuard {
    /// Records that the work has ended in this way, and not as [`Exit::Dropped`].
    pub fn end(mut self, exit: Exit) {
        self.exit = exit;
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        self.world.record(self.session, Record::WorkEnded(self.id, self.exit));
    }
}
