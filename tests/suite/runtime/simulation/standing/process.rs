//! Simulates a seed. A few processes crash, drain or shut down. The last one stays up: its faults
//! cease, and it must then bring all sessions to rest, with no restart to help it.

use std::time::Duration;

use futures::future::join_all;
use haltable::{Agent, BuildError, Clock, Command, Runtime, store::SessionInfo};
use tokio::time::{sleep, timeout};

use super::{agent::agent, user::User};
use crate::runtime::simulation::{
    process::{on_paused_time, with_stored_events},
    store::Disk,
    trace::{Fact, Line, Record},
    world::World,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// This is longer than the runtime waits before any retry.
const PAUSE: Duration = Duration::from_secs(70);
/// The three sessions share a quota of about twenty requests.
const QUOTA_TOKENS: u64 = 2200;
const QUOTA_PERIOD: Duration = Duration::from_secs(120);
const MAX_ROUNDS: usize = 60;
/// How long a process may run, in paused time, before it counts as hung.
const HANG_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

/// Runs the seed, and returns its trace.
pub fn simulate(world: &World) -> Vec<Line> {
    let disk = on_paused_time(Disk::new(world.config.sessions));
    let mut downtime = Duration::ZERO;
    for later_processes in (0..world.pick(&[1, 2, 4])).rev() {
        let is_last = later_processes == 0;
        let crashes = world.config.crashes && !is_last;
        let crash_after = crashes.then(|| world.below(world.pick(&[40, 80, 160])) as usize);
        downtime += Duration::from_secs(world.pick(&[0, 0, 5, 100, 100_000]));

        on_paused_time(async {
            let crashed = world.start_process(crash_after);
            let clock = world.clock(downtime);
            let process = timeout(HANG_TIMEOUT, serve(world, &disk, clock, is_last));
            if let Some(Err(_)) = crashed.run_until_cancelled(process).await {
                world.record(0, Record::Hung);
            }
            world.end_process();
        });
    }
    // Every process has the same agents, so the last one's replay the whole journals.
    on_paused_time(world.replays.play(&disk));
    on_paused_time(with_stored_events(world.take_trace(), &disk))
}

async fn serve(world: &World, disk: &Disk, clock: Clock, is_last: bool) {
    let config = world.config;
    let mut runtime = Runtime::with_store(disk.mount(world, config.store_errors).await);
    if config.unloads {
        runtime = runtime.idle_timeout(Duration::ZERO);
    }
    let (runtime, reader) = (&runtime.clock(clock.clone()), &disk.reader());

    let quota = config.extras.quota.then(|| runtime.token_quota("all", QUOTA_TOKENS, QUOTA_PERIOD));
    let agent = |index| agent(world, index, quota.clone());
    let sessions = disk.sessions.iter().enumerate();
    let users: Vec<_> = sessions
        .map(|(index, &id)| User { world, runtime, reader, index, id, agent: agent(index) })
        .collect();
    users.iter().for_each(|user| world.replays.add(user.index, &user.agent, None));
    let agents: Vec<_> = users.iter().map(|user| (user.id, user.agent.clone())).collect();
    let source = move |info: SessionInfo| {
        let agent = agents.iter().find(|(id, _)| *id == info.id).unwrap().1.clone();
        async { Ok::<Agent, BuildError>(agent) }
    };
    runtime.wake_sessions(source).unwrap();

    // A session that is closed while its store is down stays unfinished until the next start.
    let may_close = !(is_last && config.store_errors);
    let mut acting = Box::pin(join_all(users.iter().map(|user| user.act_randomly(may_close))));
    if is_last {
        acting.await;
        world.calm_down();
        return finish(world, disk, &clock, &users).await;
    }

    let uptime = Duration::from_millis(100 * world.below(200));
    let users_are_done = timeout(uptime, &mut acting).await.is_ok();
    let stop = async {
        if world.one_in(2) {
            world.record(0, Record::Draining);
            runtime.drain(Duration::from_millis(world.pick(&[0, 100, 1000, 10_000]))).await;
        } else {
            users.iter().for_each(|user| world.note(user.index, Fact::StopSent));
            runtime.shutdown().await;
        }
    };
    let finish_users = async {
        if !users_are_done {
            acting.await;
        }
    };
    tokio::join!(biased; stop, finish_users);
    world.record(0, Record::Exited);
}

/// Records what each session has heard once all are at rest, and again after a prompt for each.
async fn finish(world: &World, disk: &Disk, clock: &Clock, users: &[User<'_>]) {
    if !come_to_rest(disk, clock, users).await {
        return world.record(0, Record::Hung);
    }
    for user in users {
        world.note(user.index, Fact::HeardUnprompted(user.heard().await));
    }

    for user in users {
        user.command(Command::prompt("Any news?")).await;
    }
    if !come_to_rest(disk, clock, users).await {
        return world.record(0, Record::Hung);
    }
    for user in users {
        world.note(user.index, Fact::Heard(user.heard().await));
    }
}

/// Has the users answer and lets time pass, until nothing is left. Returns whether that happens.
async fn come_to_rest(disk: &Disk, clock: &Clock, users: &[User<'_>]) -> bool {
    for _ in 0..MAX_ROUNDS {
        let has_acted = join_all(users.iter().map(User::tidy_up)).await.contains(&true);
        sleep(PAUSE).await;

        let mut has_open_calls = false;
        for user in users {
            has_open_calls |= !user.snapshot().await.open_calls().is_empty();
        }
        if !has_open_calls && disk.is_idle().await && !disk.has_wakeups().await {
            return true;
        }
        if !has_acted {
            clock.advance(DAY);
        }
    }
    false
}
