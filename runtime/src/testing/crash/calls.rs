//! Watches the tools' code, in which each wait is a moment.

use std::{
    panic::resume_unwind,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, poll_immediate},
};
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, sleep, timeout_at},
};

use super::{log::Record, points::Moment, process::Process};
use crate::{
    context::{ExecuteContext, probe::Probe},
    policy::Nature,
    protocol::{SessionId, ToolCall},
    sys::panic::catch_panic,
};

/// The resolution of tokio's timers.
const TICK: Duration = Duration::from_millis(1);
/// How many waits of one call are moments. A tool that polls could have any number.
const MAX_WAITS: usize = 32;

impl Probe for Process {
    fn watch(
        self: Arc<Self>,
        cx: &ExecuteContext,
        nature: Nature,
        code: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()> {
        // A call that a tool makes without its context is part of that tool's code.
        let Some(session) = cx.root_session_id() else { return code };
        let call = WatchedCall { process: self, session, call: cx.call().clone() };
        call.run(nature, code).boxed()
    }

    fn note_survivors(&self, cx: &ExecuteContext, survivors: &[&str]) {
        self.record(Record::Survived(cx.call().clone(), survivors.join(", ")));
    }
}

struct WatchedCall {
    process: Arc<Process>,
    session: SessionId,
    call: ToolCall,
}

impl WatchedCall {
    async fn run(self, nature: Nature, code: BoxFuture<'static, ()>) {
        self.process.record(Record::Ran(self.call.clone(), nature));
        let code = if self.process.is_real_time {
            self.run_in_real_time(code).boxed()
        } else {
            self.run_in_simulated_time(code).boxed()
        };
        if let Err(message) = catch_panic(code).await {
            self.process.record(Record::Panicked(self.call.clone(), message.clone()));
            resume_unwind(Box::new(message));
        }
    }

    /// How often real I/O makes the code wait is a matter of chance. So there is exactly one moment,
    /// when the code first gives up its thread.
    async fn run_in_real_time(&self, mut code: BoxFuture<'static, ()>) {
        let has_returned = poll_immediate(&mut code).await.is_some();
        self.pass_moment().await;
        if !has_returned {
            code.await;
        }
    }

    /// A wait is a moment if time passes during it. Simulated time passes only when no task or
    /// blocking thread can run, so those waits are the same in each trial.
    async fn run_in_simulated_time(&self, mut code: BoxFuture<'static, ()>) {
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(woken.clone());
        let mut waits = 0;
        while waits < MAX_WAITS {
            if code.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                return;
            }

            let tick = Instant::now() + TICK;
            yield_now().await;
            let is_woken = timeout_at(tick, woken.0.notified()).await.is_ok();
            if Instant::now() >= tick {
                waits += 1;
                self.pass_moment().await;
            }
            if !is_woken {
                woken.0.notified().await;
            }
        }
        code.await;
    }

    async fn pass_moment(&self) {
        let process = &self.process;
        process.record(Record::Waited(self.call.clone()));
        let outline = format!("{} is at work", self.call.tool);
        if let Some(point) = process.reach(Moment { outline, is_write: false, has_work: true }) {
            process.strike(point.fault, self.session, Some(self.call.id));
            process.require_alive().await;
            // The stop must reach the call before the code can get past this wait.
            sleep(TICK).await;
        }
    }
}

/// The waker of a tool's code, which tells that code's wake-ups from those of the timer.
#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
