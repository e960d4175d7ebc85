//! A deterministic simulation that checks the seven promises. See docs/testing.md.
//!
//! A seed decides what the users, models, tools, hooks and store do, and when the process crashes.
//! Each seed goes through three stages:
//!
//! 1. [`process::simulate`] runs the real runtime on paused time, and records a [`trace`].
//! 2. [`History`] groups the trace into runs, calls and work items.
//! 3. [`promises`] checks each promise against that history.
//!
//! After each process, [`replay`] also checks that its sessions replay with no difference.
//!
//! [`standing`] is a second simulation, of several sessions that wake by themselves and talk.
//!
//! All parts draw from one random generator, in [`World`]. Adding, removing or reordering a draw
//! changes what every seed does, after which [`REGRESSION_SEEDS`] no longer reach their races.

mod history;
mod model;
mod process;
mod promises;
mod quota;
mod registry;
mod replay;
mod standing;
mod store;
mod team;
mod tools;
mod trace;
mod user;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    num::NonZero,
    ops::Range,
    panic::catch_unwind,
    sync::Mutex,
    thread,
};

use haltable::{CallStatus, EventKind, RunStatus};

use history::{History, LineNo};
use process::simulate;
use trace::{Exit, Line, Record, SessionIndex, Target, render};
use world::World;

const SEEDS: Range<u64> = 0..300;

/// Seeds that reach rare races.
const REGRESSION_SEEDS: [u64; 13] = [
    2980,    // The time limit passes as a waiting run is closed.
    7388,    // A client's answer arrives as the store fails.
    63_168,  // The same.
    19_984,  // A resume sends work to the background and ends the run.
    61_421,  // The same.
    3242,    // A call halts as the store fails.
    3953,    // The same.
    14_307,  // The same in the background, and a hook withholds the result.
    4676,    // A prompt ends an interrupted run whose sub-agent's answer waits for the hooks.
    80_731,  // The store fails while a resume waits for a prompt that someone else has sent.
    141_439, // A hook refuses the compacted form of a request.
    353_738, // A resume loads a session, and a background call's end starts a run first.
    592_216, // The store fails to take the halt of a rule on a nested call.
];

const COMMAND: &str = "cargo test --workspace --test suite simulation -- --nocapture";

/// How many different situations [`situations`] can report.
const SITUATIONS: usize = 38;

/// The seeds that `HALTABLE_SEEDS` selects: one seed, or a range such as `0..100000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("HALTABLE_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("HALTABLE_SEEDS must be N or A..B");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn the_promises_hold() {
    check_seeds(SEEDS, &REGRESSION_SEEDS, SITUATIONS, check_seed);
}

#[test]
fn a_seed_plays_out_alike_each_time() {
    assert_repeatable(0..30, |seed| simulate(&World::new(seed)));
}

/// Checks the chosen seeds, or else the default ones, which together must meet all `situations`.
fn check_seeds(
    default_seeds: Range<u64>,
    regression_seeds: &[u64],
    situations: usize,
    check_seed: fn(u64, bool) -> Report,
) {
    let seeds = chosen_seeds().unwrap_or(default_seeds.clone());
    let is_default = seeds == default_seeds;
    let regression_seeds = if is_default { regression_seeds } else { &[] };
    let prints_trace = seeds.end - seeds.start == 1;

    let totals = Mutex::new(Totals::default());
    on_all_cores(seeds.chain(regression_seeds.iter().copied()), |seed| {
        let report = catch_unwind(|| check_seed(seed, prints_trace)).unwrap_or_else(|_| Report {
            violations: vec!["the simulation itself".into()],
            situations: BTreeSet::new(),
        });
        totals.lock().unwrap().add(seed, report);
    });

    let Totals { failed, coverage } = totals.into_inner().unwrap();
    println!("Seeds that met each situation: {coverage:#?}");
    if let Some(seed) = failed.first() {
        panic!("{} seeds fail. For a trace: HALTABLE_SEEDS={seed} {COMMAND}", failed.len());
    }
    // A simulation in which nothing happened would keep every promise.
    assert!(!is_default || coverage.len() >= situations, "a situation is no longer met");
}

/// Gives each seed to the next free thread. All of one seed runs on one thread.
fn on_all_cores(seeds: impl Iterator<Item = u64> + Send, check: impl Fn(u64) + Sync) {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| iter::from_fn(next).for_each(&check));
        }
    });
}

fn assert_repeatable(default_seeds: Range<u64>, simulate: fn(u64) -> Vec<Line>) {
    for seed in chosen_seeds().unwrap_or(default_seeds) {
        let (first, second) = (render(&simulate(seed)), render(&simulate(seed)));
        let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert!(first == second, "{difference:#?}\nTo repeat: HALTABLE_SEEDS={seed} {COMMAND}");
    }
}

/// The promises that a seed breaks, and the situations that it meets.
struct Report {
    violations: Vec<String>,
    situations: BTreeSet<String>,
}

/// The seeds that have failed, and how many seeds have met each situation.
#[derive(Default)]
struct Totals {
    failed: BTreeSet<u64>,
    coverage: BTreeMap<String, u64>,
}

impl Totals {
    fn add(&mut self, seed: u64, report: Report) {
        for violation in &report.violations {
            println!("Seed {seed} breaks {violation}");
            self.failed.insert(seed);
        }
        for situation in report.situations {
            *self.coverage.entry(situation).or_default() += 1;
        }
    }
}

fn check_seed(seed: u64, prints_trace: bool) -> Report {
    let world = World::new(seed);
    let lines = simulate(&world);
    if prints_trace {
        println!("{:?}\n{}", world.config, render(&lines));
    }

    let history = History::new(world.config, &lines);
    let mut situations = situations(&history);
    if world.replays.has_repeated_veto() {
        situations.insert("a replay repeats a hook's veto".into());
    }
    let violations = [promises::violations(&history), world.replays.violations()].concat();
    Report { violations, situations }
}

/// The noteworthy situations that occur in a history, which measure the simulation's coverage.
fn situations(history: &History<'_>) -> BTreeSet<String> {
    let mut situations: BTreeSet<_> = history
        .records()
        .filter_map(|(at, session, record)| situation_at(history, at, session, record))
        .collect();

    if history.calls.iter().any(|call| history.executions(call).len() > 1) {
        situations.insert("a call is run again".into());
    }
    for call in history.calls.iter().filter(|call| call.caller.is_some()) {
        if let Some(status @ (CallStatus::Denied | CallStatus::Halted | CallStatus::Unknown)) =
            call.end().map(|result| result.status)
        {
            situations.insert(format!("a nested call is {status:?}"));
        }
        if history.run_of(call).parent.is_some() {
            situations.insert("a sub-agent's tool makes a call".into());
        }
    }
    for run in &history.runs {
        let grandparent = history.parent(run).and_then(|call| history.parent(history.run_of(call)));
        if grandparent.is_some()
            && let Some(status @ (RunStatus::Cancelled | RunStatus::Halted)) = run.status()
        {
            situations.insert(format!("a run two levels down is {status:?}"));
        }
    }
    situations
}

/// The situation that one line of the trace shows, if any.
fn situation_at(
    history: &History<'_>,
    at: LineNo,
    session: SessionIndex,
    record: &Record,
) -> Option<String> {
    let has_running_tool = |target| {
        history.work.iter().any(|item| {
            item.span.start < at
                && item.span.end >= at
                && item.execution().is_some()
                && history.belongs_to(item, session, target)
        })
    };
    Some(match record {
        Record::Stored(event) => match &event.kind {
            EventKind::CallFinished { result, .. } if result.output.contains("just changed") => {
                "a call's tool has changed".into()
            }
            EventKind::RunFinished(outcome) if outcome.text == quota::REFUSAL => {
                "a quota ends a run".into()
            }
            EventKind::Warning { message, .. } if message.contains("reasoning") => {
                "a request is repaired".into()
            }
            EventKind::CallFinished { result, .. } => format!("a call is {:?}", result.status),
            EventKind::RunFinished(outcome) => format!("a run is {:?}", outcome.status),
            EventKind::BackgroundFinished { .. } => "a background call ends".into(),
            EventKind::Compacted { .. } => "a compaction".into(),
            EventKind::RunStarted { resumed: true, .. } if event.parent.is_some() => {
                "a sub-agent resumes".into()
            }
            _ => return None,
        },
        Record::Cancel(target) if has_running_tool(*target) => match target {
            Target::Call(_) => "a cancel of a call at work".into(),
            Target::Run(_) | Target::CurrentRun => "a cancel of a run at work".into(),
            Target::Session => "a close or shutdown at work".into(),
        },
        Record::Crashed | Record::StoreFailed | Record::Draining
            if has_running_tool(Target::Session) =>
        {
            format!("{record:?} at work")
        }
        Record::AnswerReceived(_, Some(_)) => "a running tool gets an answer".into(),
        Record::AnswerReceived(_, None) => "a running tool gets no answer".into(),
        Record::ToolRequested => "a tool makes a request".into(),
        Record::CompactionAccepted => "the user has the conversation compacted".into(),
        Record::WorkEnded(_, Exit::Panicked) => "a tool panics".into(),
        _ => return None,
    })
}
