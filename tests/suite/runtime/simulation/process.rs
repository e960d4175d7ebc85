//! Simulates a seed: a few processes run in turn on one store, and each ends at a random point.

use std::{future::pending, time::Duration};

use futures::future::join_all;
use haltable::{Agent, Error, Runtime};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    registry::change_at_random,
    store::Disk,
    team::agent,
    tools::tools,
    trace::{Line, Record, SessionIndex, Target},
    user::{Left, User},
    world::{STORE_ERROR, World},
};

const MAX_RECOVERY_PROCESSES: usize = 5;

/// How long a process may run, in paused time, before it counts as hung.
const HANG_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The users act at random, and the process may drain, crash or meet store errors.
    Random,
    /// The users only finish what earlier processes have left open, and the store does not fail.
    Recovery,
}

/// Runs the seed, and returns its trace.
pub fn simulate(world: &World) -> Vec<Line> {
    let config = world.config;
    let disk = on_paused_time(Disk::new(config.sessions));

    let processes = if config.store { world.pick(&[1, 2, 4]) } else { 1 };
    for _ in 0..processes {
        let crashes = config.crashes && !world.one_in(4);
        let crash_after = crashes.then(|| world.below(world.pick(&[40, 80, 160])) as usize);
        on_paused_time(run_process(world, &disk, crash_after, Phase::Random));
        // A process that has crashed or hung has not replayed its sessions itself.
        on_paused_time(world.replays.play(&disk));
    }
    if !config.store {
        return world.take_trace();
    }

    // One recovery may not be enough: a background call can wake a run just as the process ends,
    // and a pending approval then keeps that run open.
    for _ in 0..MAX_RECOVERY_PROCESSES {
        on_paused_time(run_process(world, &disk, None, Phase::Recovery));
        on_paused_time(world.replays.play(&disk));
        if on_paused_time(disk.is_idle()) {
            break;
        }
    }
    on_paused_time(with_stored_events(world.take_trace(), &disk))
}

/// Runs `work` on a new tokio runtime. Dropping that drops all its tasks, as a crash would.
pub fn on_paused_time<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// Runs one process until it exits or crashes, and records whether it hangs or leaks tasks.
async fn run_process(world: &World, disk: &Disk, crash_after: Option<usize>, phase: Phase) {
    let crashed = world.start_process(crash_after);
    let process = async {
        if timeout(HANG_TIMEOUT, serve(world, disk, phase)).await.is_err() {
            return world.record(0, Record::Hung);
        }
        // This comes first, because the agents keep their tools' tasks alive.
        world.replays.play(disk).await;
        sleep(Duration::from_millis(1)).await;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        if tasks > 0 {
            world.record(0, Record::Leaked(tasks));
        }
    };
    crashed.run_until_cancelled(process).await;
    world.end_process();
}

/// Serves the users until they are done or for a random time, and then stops the runtime.
async fn serve(world: &World, disk: &Disk, phase: Phase) {
    let config = world.config;
    let clock = world.clock(Duration::ZERO);
    let mut runtime = Runtime::new();
    if config.store {
        let may_fail = config.store_errors && phase == Phase::Random;
        runtime = Runtime::with_store(disk.mount(world, may_fail).await);
    }
    if config.unloads {
        runtime = runtime.idle_timeout(Duration::ZERO);
    }
    let runtime = runtime.clock(clock);

    let tools = tools(world);
    let _changes = tools.registry.as_ref().map(|registry| change_at_random(world, registry));
    let mut tasks: Vec<_> = (0..config.sessions).map(|_| JoinSet::new()).collect();
    let users = tasks.iter_mut().enumerate().map(|(index, tasks)| {
        run_user(world, &runtime, disk, index, agent(world, index, &tools), tasks, phase)
    });
    let mut users = Box::pin(join_all(users));
    let uptime = if phase == Phase::Recovery || world.one_in(2) {
        HANG_TIMEOUT * 2
    } else {
        Duration::from_millis(100 * world.below(100))
    };
    let users_are_done = timeout(uptime, &mut users).await.is_ok();

    // The users do not know that the runtime is stopping, and go on until they are refused.
    let finish_users = async {
        if !users_are_done {
            (&mut users).await;
        }
    };
    tokio::join!(biased; stop(world, &runtime, phase), finish_users);
    drop(users);
    join_all(tasks.into_iter().map(JoinSet::join_all)).await;
}

/// Drains the runtime or shuts it down.
async fn stop(world: &World, runtime: &Runtime, phase: Phase) {
    let record_for_all = |record: fn() -> Record| {
        for session in 0..world.config.sessions {
            world.record(session, record());
        }
    };
    if world.config.store && phase == Phase::Random && world.one_in(3) {
        record_for_all(|| Record::Draining);
        runtime.drain(Duration::from_millis(world.pick(&[0, 100, 1000, 10_000]))).await;
    } else {
        record_for_all(|| Record::Cancel(Target::Session));
        runtime.shutdown().await;
    }
    record_for_all(|| Record::Closed);
    record_for_all(|| Record::Exited);
}

/// Opens a session for its user, and opens it again each time that the user closes it.
async fn run_user(
    world: &World,
    runtime: &Runtime,
    disk: &Disk,
    index: SessionIndex,
    agent: Agent,
    tasks: &mut JoinSet<()>,
    phase: Phase,
) {
    world.replays.add(index, &agent, None);
    loop {
        let session = if world.config.store {
            runtime.open(agent.clone(), disk.sessions[index]).await
        } else {
            let session = runtime.spawn(&agent);
            world.replays.add(index, &agent, Some(&session));
            Ok(session)
        };
        let user = match session {
            Ok(session) => User::new(world, index, session),
            Err(Error::Closed) => return,
            Err(error) if error.to_string().contains(STORE_ERROR) => continue,
            Err(error) => {
                world.record(index, Record::TranscriptSeen(Err(error.to_string())));
                return pending().await;
            }
        };

        if phase == Phase::Recovery {
            return user.finish(tasks).await;
        }
        if user.act_randomly(tasks).await == Left::Open {
            return;
        }
    }
}

/// Replaces each [`Record::Appended`] by the events of its entries. They are read from the store,
/// because a crash or a store error can keep them from every subscriber.
pub async fn with_stored_events(lines: Vec<Line>, disk: &Disk) -> Vec<Line> {
    let mut trace = Vec::new();
    let mut journals = Vec::new();
    for session in 0..disk.sessions.len() {
        let events = disk.events(session).await.unwrap_or_else(|error| {
            let record = Record::TranscriptSeen(Err(error.to_string()));
            trace.push(Line { time: Duration::ZERO, session, record });
            Vec::new()
        });
        journals.push(events.into_iter().peekable());
    }

    for Line { time, session, record } in lines {
        let Record::Appended(positions) = record else {
            trace.push(Line { time, session, record });
            continue;
        };
        while let Some((_, event)) = journals[session].next_if(|(at, _)| positions.contains(at)) {
            trace.push(Line { time, session, record: Record::Stored(event) });
        }
    }
    trace
}
