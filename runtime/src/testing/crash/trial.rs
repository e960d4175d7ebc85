//! Runs one trial, on a thread of its own.
//!
//! Each process has its own single-threaded tokio runtime. A crash stops driving that runtime, and
//! does not drop it, so none of its tasks goes on and none of its destructors runs.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{runtime as tokio_runtime, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    builder::Opening,
    log::{Log, Record},
    player::{Player, before_hang},
    points::Point,
    process::Process,
    scenario::Scenario,
    store::Disk,
};
use crate::{
    context::probe,
    error::Error,
    protocol::SessionId,
    runtime::Runtime,
    sys::{clock::Clock, panic::panic_message},
};

/// When each scenario begins, so that cron lines fire alike: Monday, 1 January 2035, at 00:00 UTC.
const START: Duration = Duration::from_secs(2_051_222_400);
/// How much simulated time the tasks that outlive a scenario get, to end or to do their damage.
const AFTERMATH: Duration = Duration::from_secs(300);
/// How much real time connections get to close after a shutdown.
const REAL_AFTERMATH: Duration = Duration::from_millis(20);
const STACK_BYTES: usize = 8 << 20;

pub(super) struct Setup {
    pub open: Box<dyn Fn(Runtime, Vec<SessionId>) -> Opening + Send>,
    pub scenario: Scenario,
    pub point: Option<Point>,
    pub is_real_time: bool,
}

/// What is left of a process that has ended. Dropping it runs the destructors of its tasks.
pub(super) struct Remains {
    process: Arc<Process>,
    tokio: Option<tokio_runtime::Runtime>,
}

impl Drop for Remains {
    fn drop(&mut self) {
        self.process.sessions.lock().clear();
        if let Some(tokio) = self.tokio.take() {
            tokio.shutdown_background();
        }
    }
}

/// Runs a trial, and returns its log and whether it came to the end of its scenario.
pub(super) async fn run(
    setup: Setup,
    timeout: Duration,
) -> (Log, Result<(), String>, Vec<Remains>) {
    let log = Arc::new(Mutex::new(Log::new(&setup.scenario.sessions)));
    let abandoned = CancellationToken::new();
    let _abandon_on_drop = abandoned.clone().drop_guard();
    let trial = RunningTrial { setup, log: log.clone(), disk: Disk::default(), abandoned };

    // The wait is on a thread too, because the caller's own timers may be paused.
    let supervise = move || {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("crash test".into()).stack_size(STACK_BYTES);
        thread.spawn(move || drop(sender.send(trial.run()))).map_err(cannot_run)?;
        receiver.recv_timeout(timeout).map_err(|_| {
            format!(
                "The trial hangs: it has not ended after {timeout:?} of real time. If it is only \
                 slow, raise the test's `timeout`."
            )
        })
    };
    let ended = spawn_blocking(supervise).await.map_err(cannot_run).flatten();
    let (ending, remains) = ended.unwrap_or_else(|problem| (Err(problem), Vec::new()));
    let log = mem::take(&mut *log.lock());
    (log, ending, remains)
}

fn cannot_run(error: impl std::fmt::Display) -> String {
    format!("The trial cannot be run: {error}")
}

struct RunningTrial {
    setup: Setup,
    log: Arc<Mutex<Log>>,
    disk: Disk,
    /// Cancelled when nobody waits for the trial any more.
    abandoned: CancellationToken,
}

/// Why a process has ended.
#[derive(PartialEq)]
enum Exit {
    ScenarioOver,
    Fault,
}

impl RunningTrial {
    fn run(self) -> (Result<(), String>, Vec<Remains>) {
        let mut remains = Vec::new();
        let ending = catch_unwind(AssertUnwindSafe(|| self.run_processes(&mut remains)));
        probe::install(None);
        let panicked = |panic| Err(format!("The trial panics: {}", panic_message(panic)));
        (ending.unwrap_or_else(panicked), remains)
    }

    fn run_processes(&self, remains: &mut Vec<Remains>) -> Result<(), String> {
        let Setup { scenario, point, is_real_time, .. } = &self.setup;
        let mut player = Player::new(scenario);
        let mut time = SystemTime::UNIX_EPOCH + START;
        loop {
            let process = Process::new(self.log.clone(), *point, *is_real_time);
            let tokio = build_runtime(&process)?;
            probe::install(Some(process.clone()));
            let exit = tokio.block_on(async {
                let clock = Clock::starting_at(time);
                let exit = tokio::select! {
                    biased;
                    () = process.crashed.cancelled() => Ok(Exit::Fault),
                    () = self.abandoned.cancelled() => Ok(Exit::ScenarioOver),
                    exit = self.serve(&process, &clock, &mut player) => exit,
                };
                time = clock.now();
                exit
            });

            if *is_real_time {
                // Only destructors close sockets and kill child processes, as the system would.
                process.sessions.lock().clear();
                drop(tokio);
            } else {
                wait_for_blocking_work(&tokio);
                remains.push(Remains { process: process.clone(), tokio: Some(tokio) });
            }
            if exit? == Exit::ScenarioOver {
                return Ok(());
            }
            process.record(Record::Restarted);
        }
    }

    /// Does what a host does: opens the sessions, resumes their runs, serves, and shuts down.
    async fn serve(
        &self,
        process: &Arc<Process>,
        clock: &Clock,
        player: &mut Player<'_>,
    ) -> Result<Exit, String> {
        let store = self.disk.mount(process.clone()).await.map_err(cannot_run)?;
        let runtime = Runtime::with_store(store).clock(clock.clone());
        before_hang(self.open_sessions(process, &runtime)).await??;

        let exit = match process
            .told_to_shut_down
            .run_until_cancelled(player.play(process, clock))
            .await
        {
            Some(played) => played.map(|()| Exit::ScenarioOver)?,
            None => Exit::Fault,
        };

        before_hang(runtime.shutdown()).await?;
        process.sessions.lock().clear();
        drop(runtime);
        if process.is_real_time {
            sleep(REAL_AFTERMATH).await;
        } else if exit == Exit::ScenarioOver {
            sleep(AFTERMATH).await;
        }
        process.idle.notified().await;
        let tasks = tokio_runtime::Handle::current().metrics().num_alive_tasks();
        process.record(Record::Exited(tasks));
        Ok(exit)
    }

    async fn open_sessions(&self, process: &Process, runtime: &Runtime) -> Result<(), String> {
        let fails = |error: Error| format!("A session fails: {error}");
        let infos = &self.setup.scenario.sessions;
        if !process.is_disturbed() {
            for info in infos {
                runtime.save(info.clone()).await.map_err(fails)?;
            }
        }

        let ids = infos.iter().map(|info| info.id).collect();
        let sessions = (self.setup.open)(runtime.clone(), ids).await?;
        process.sessions.lock().clone_from(&sessions);
        for session in sessions {
            session.wake().await.map_err(fails)?;
        }
        Ok(())
    }
}

fn build_runtime(process: &Process) -> Result<tokio_runtime::Runtime, String> {
    let idle = process.idle.clone();
    let mut builder = tokio_runtime::Builder::new_current_thread();
    // With this interval, `block_on` sees a crash before any other task gets its turn.
    builder.event_interval(1).on_thread_park(move || idle.notify_waiters());
    if process.is_real_time {
        builder.enable_all();
    } else {
        // I/O stays off. Simulated time would rush past every timeout while a socket waits.
        builder.enable_time().start_paused(true).max_blocking_threads(1);
    }
    builder.build().map_err(cannot_run)
}

/// A thread cannot be killed, so blocking work that a crash cuts off ends before the next process
/// starts. The runtime has one thread for such work, which takes it in order.
fn wait_for_blocking_work(tokio: &tokio_runtime::Runtime) {
    let (sender, receiver) = mpsc::channel::<()>();
    tokio.spawn_blocking(move || drop(sender));
    let _ = receiver.recv();
}
