//! Plays a seed: a few processes, one after the other on one store, each ended at a random point.

use std::{future::pending, time::Duration};

use futures::future::join_all;
use haltable::{Agent, Error, Runtime};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    host::Host,
    store::Disk,
    team::agent,
    tools::tools,
    trace::{Line, Note, Seat, Target},
    world::World,
};

const LAST_PROCESSES: usize = 5;
const FOREVER: Duration = Duration::from_secs(3600);

pub fn play(world: &World) -> Vec<Line> {
    let plan = world.plan;
    let disk = on_paused_time(Disk::new(plan.seats));
    for _ in 0..if plan.store { world.pick(&[1, 2, 4]) } else { 1 } {
        let crashes = plan.crashes && !world.one_in(4);
        let notes =
            if crashes { world.below(world.pick(&[40, 80, 160])) as usize } else { usize::MAX };
        on_paused_time(process(world, &disk, notes, false));
    }
    if !plan.store {
        return world.take_trace();
    }
    // A background call may wake a run just as the last process ends, and an approval keep that open.
    for _ in 0..LAST_PROCESSES {
        on_paused_time(process(world, &disk, usize::MAX, true));
        if on_paused_time(disk.is_idle()) {
            break;
        }
    }
    on_paused_time(with_events(world.take_trace(), &disk))
}

/// A crash drops this tokio runtime, with all of its tasks.
fn on_paused_time<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// The last one meets no faults of the store, and only finishes what the others have left.
async fn process(world: &World, disk: &Disk, notes: usize, is_last: bool) {
    let crashed = world.boot(notes);
    let life = async {
        if timeout(FOREVER, serve(world, disk, is_last)).await.is_err() {
            return world.note(0, Note::Hung);
        }
        sleep(Duration::from_millis(1)).await;
        if let tasks @ 1.. = tokio::runtime::Handle::current().metrics().num_alive_tasks() {
            world.note(0, Note::Leaked(tasks));
        }
    };
    crashed.run_until_cancelled(life).await;
    world.power_off();
}

async fn serve(world: &World, disk: &Disk, is_last: bool) {
    let plan = world.plan;
    let mut runtime = Runtime::new();
    if plan.store {
        runtime = Runtime::with_store(disk.mount(world, plan.store_faults && !is_last).await);
    }
    if plan.unloads {
        runtime = runtime.idle_timeout(Duration::ZERO);
    }
    let (tools, mut errands) =
        (tools(world), Vec::from_iter((0..plan.seats).map(|_| JoinSet::new())));
    let users = errands.iter_mut().enumerate().map(|(seat, errands)| {
        use_session(world, &runtime, disk, seat, agent(world, seat, &tools), errands, is_last)
    });
    let mut users = Box::pin(join_all(users));
    let patience = if is_last || world.one_in(2) {
        FOREVER * 2
    } else {
        Duration::from_millis(100 * world.below(100))
    };
    let is_over = timeout(patience, &mut users).await.is_ok();

    // The users do not know that the end has come, and go on until they are refused.
    let note_all = |note: fn() -> Note| (0..plan.seats).for_each(|seat| world.note(seat, note()));
    let end = async {
        if plan.store && !is_last && world.one_in(3) {
            note_all(|| Note::Draining);
            runtime.drain(Duration::from_millis(world.pick(&[0, 100, 1000, 10_000]))).await;
        } else {
            note_all(|| Note::Cancel(Target::Session));
            runtime.shutdown().await;
        }
        note_all(|| Note::Closed);
        note_all(|| Note::Exited);
    };
    tokio::join!(biased; end, async { if !is_over { (&mut users).await; } });
    drop(users);
    join_all(errands.into_iter().map(JoinSet::join_all)).await;
}

async fn use_session(
    world: &World,
    runtime: &Runtime,
    disk: &Disk,
    seat: Seat,
    agent: Agent,
    errands: &mut JoinSet<()>,
    is_last: bool,
) {
    loop {
        let session = match world.plan.store {
            true => runtime.open(agent.clone(), disk.sessions[seat]).await,
            false => Ok(runtime.spawn(&agent)),
        };
        let host = match session {
            Ok(session) => Host::new(world, seat, session),
            Err(Error::Closed) => return,
            Err(error) if error.to_string().contains("store fault") => continue,
            Err(error) => {
                world.note(seat, Note::Shown(Err(error.to_string())));
                return pending().await;
            }
        };
        if is_last {
            return host.finish(errands).await;
        }
        if !host.meddle(errands).await {
            return;
        }
    }
}

/// Puts each session's events where the store took their entries. Nobody may have heard of those.
async fn with_events(lines: Vec<Line>, disk: &Disk) -> Vec<Line> {
    let (mut whole, mut journals) = (Vec::new(), Vec::new());
    for seat in 0..disk.sessions.len() {
        let events = disk.events(seat).await.unwrap_or_else(|error| {
            whole.push(Line {
                time: Duration::ZERO,
                seat,
                note: Note::Shown(Err(error.to_string())),
            });
            Vec::new()
        });
        journals.push(events.into_iter().peekable());
    }
    for Line { time, seat, note } in lines {
        let Note::Landed(positions) = note else {
            whole.push(Line { time, seat, note });
            continue;
        };
        while let Some((_, event)) = journals[seat].next_if(|(at, _)| positions.contains(at)) {
            whole.push(Line { time, seat, note: Note::Stored(event) });
        }
    }
    whole
}
