//! Runs a script on a thread of its own, and stops it where bashkit would not.

use std::{
    io, panic, ptr,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use bashkit::{
    Bash, BashBuilder,
    hooks::{HookAction, ToolEvent},
};
use haltable::ExecuteContext;

use super::{builtins, memory::Gauge};

/// Address space only: a page takes memory once it is used.
const STACK_BYTES: usize = 1 << 30;
/// How much of the stack commands that run commands may use. The rest is for the last of them.
const NESTING_BYTES: usize = 32 << 20;
const WATCH_EVERY: Duration = Duration::from_millis(10);

/// Why a script was stopped.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Cancelled,
    TooDeep,
    TooLarge,
}

/// Watches over one script.
#[derive(Default)]
pub(super) struct Guard {
    /// The first reason wins.
    reason: OnceLock<Stop>,
    /// The interpreter's own, which it looks at between commands and in most long ones.
    flag: Mutex<Option<Arc<AtomicBool>>>,
}

impl Guard {
    /// Runs `work` on a thread with a deep stack, and watches it from this one until it ends.
    pub fn run<T: Send>(
        &self,
        cx: &ExecuteContext,
        max_growth: usize,
        work: impl AsyncFnOnce() -> T + Send,
    ) -> io::Result<T> {
        let (gauges, gauge) = mpsc::channel();
        let script = move || {
            let _ = gauges.send(Gauge::new());
            // bashkit parses a long script on the blocking pool.
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().thread_stack_size(STACK_BYTES).build()?;
            Ok(runtime.block_on(work()))
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("bash_tool".into()).stack_size(STACK_BYTES);
            let thread = thread.spawn_scoped(scope, script)?;
            let mut memory = gauge.recv().ok().flatten();
            // The channel closes when the script's thread is done.
            while let Err(RecvTimeoutError::Timeout) = gauge.recv_timeout(WATCH_EVERY) {
                if cx.check().is_err() {
                    self.stop(Stop::Cancelled);
                } else if memory.as_mut().is_some_and(|memory| memory.read() > max_growth) {
                    self.stop(Stop::TooLarge);
                }
            }
            thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }

    /// Builds the interpreter to be watched, on the thread that will run it.
    pub fn build(self: &Arc<Self>, builder: BashBuilder) -> Bash {
        let (guard, top) = (self.clone(), stack_address());
        let check = move |command: ToolEvent| {
            // bashkit limits the depth of functions, but not that of `eval`.
            if top.abs_diff(stack_address()) > NESTING_BYTES || builtins::is_too_deep(&command) {
                guard.stop(Stop::TooDeep);
                return HookAction::Cancel(String::new());
            }
            HookAction::Continue(command)
        };
        let bash = builder.before_tool(Box::new(check)).build();
        *self.flag() = Some(bash.cancellation_token());
        bash
    }

    /// Lets the interpreter run again once its script has ended, and says why that was stopped.
    pub fn release(&self) -> Option<Stop> {
        if let Some(flag) = self.flag().take() {
            flag.store(false, Ordering::Relaxed);
        }
        self.reason.get().copied()
    }

    fn stop(&self, reason: Stop) {
        self.reason.get_or_init(|| reason);
        if let Some(flag) = &*self.flag() {
            flag.store(true, Ordering::Relaxed);
        }
    }

    fn flag(&self) -> MutexGuard<'_, Option<Arc<AtomicBool>>> {
        self.flag.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(never)]
fn stack_address() -> usize {
    let local = 0u8;
    ptr::from_ref(std::hint::black_box(&local)).addr()
}
