//! A simulation of three standing agents, which set schedules, get outside events, ask questions,
//! wait for approvals in the background and send each other messages.
//!
//! It has the world, the store and the trace of the other simulation. Its stages are in
//! [`process`], [`history`] and [`promises`].

mod agent;
mod history;
mod process;
mod promises;
mod user;

use std::ops::Range;

use super::{Report, assert_repeatable, check_seeds, trace::render, world::World};
use history::History;
use process::simulate;

const SEEDS: Range<u64> = 0..80;

/// Seeds that reach rare races.
const REGRESSION_SEEDS: [u64; 6] = [
    285,    // A halt at a deferred call finds the run interrupted by a failure of the store.
    442,    // A waiting run is closed while a sub-agent in the background waits for a session.
    619,    // The same, with hooks.
    1411,   // A session is closed just as it is being resumed.
    1944,   // The store fails to take a halt, and the run goes on waiting.
    29_599, // A run recalls two messages from one session during a drain.
];

/// How many different situations [`History::situations`] can report.
const SITUATIONS: usize = 24;

#[test]
fn the_promises_hold() {
    check_seeds(SEEDS, &REGRESSION_SEEDS, SITUATIONS, |seed, prints_trace| {
        let world = new_world(seed);
        let lines = simulate(&world);
        if prints_trace {
            println!("{:?}\n{}", world.config, render(&lines));
        }

        let history = History::new(world.config, &lines);
        let violations = [promises::violations(&history), world.replays.violations()].concat();
        Report { violations, situations: history.situations() }
    });
}

#[test]
fn a_seed_plays_out_alike_each_time() {
    assert_repeatable(0..10, |seed| simulate(&new_world(seed)));
}

fn new_world(seed: u64) -> World {
    let mut world = World::new(seed);
    world.config.sessions = 3;
    world.config.store = true;
    world.config.extras.quota = seed % 3 == 2;
    world
}
