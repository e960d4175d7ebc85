//! One simulated process of a trial, and the injection of the fault into it.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    log::{Log, Record},
    points::{Fault, Moment, Point},
};
use crate::{
    machine::{CallStage, Input, State, Target},
    protocol::{CallId, Command, RunStatus, SessionId},
    session::Session,
};

const HALT_MESSAGE: &str = "The crash test has halted the run.";

/// What the store, the tools' probe and the scenario of one process share.
pub(super) struct Process {
    pub log: Arc<Mutex<Log>>,
    pub is_real_time: bool,
    /// The scenario's sessions, once they are open.
    pub sessions: Mutex<Vec<Session>>,
    pub crashed: CancellationToken,
    pub told_to_shut_down: CancellationToken,
    /// Notified whenever none of the process's tasks can run.
    pub idle: Arc<Notify>,
    point: Option<Point>,
    /// Whether the scenario is under way and has had no fault yet.
    counts_moments: AtomicBool,
}

impl Process {
    pub fn new(log: Arc<Mutex<Log>>, point: Option<Point>, is_real_time: bool) -> Arc<Self> {
        let is_first = log.lock().strike().is_none();
        Arc::new(Self {
            log,
            is_real_time,
            sessions: Mutex::default(),
            crashed: CancellationToken::new(),
            told_to_shut_down: CancellationToken::new(),
            idle: Arc::default(),
            point,
            counts_moments: AtomicBool::new(is_first),
        })
    }

    pub fn record(&self, record: Record) {
        self.log.lock().records.push(record);
    }

    pub fn session(&self, id: SessionId) -> Option<Session> {
        self.sessions.lock().iter().find(|session| session.id() == id).cloned()
    }

    pub fn is_disturbed(&self) -> bool {
        self.log.lock().strike().is_some()
    }

    /// Never returns after a crash. The task that meets the crash runs on until it next waits, and
    /// this keeps it from writing.
    pub async fn require_alive(&self) {
        if self.crashed.is_cancelled() {
            pending().await
        }
    }

    pub fn stop_counting_moments(&self) {
        self.counts_moments.store(false, Ordering::Relaxed);
    }

    /// Counts a moment, and returns the trial's point if it is at that moment.
    pub fn reach(&self, moment: Moment) -> Option<Point> {
        if !self.counts_moments.load(Ordering::Relaxed) {
            return None;
        }
        let moments = &mut self.log.lock().moments;
        moments.push(moment);
        self.point.filter(|point| point.moment == moments.len() - 1)
    }

    /// Notes whether a session has work that could be stopped, now that the last moment has passed.
    pub fn note_work(&self, session: SessionId) {
        let mut log = self.log.lock();
        let has_work = log.state(session).and_then(|state| target(state, None)).is_some();
        if self.counts_moments.load(Ordering::Relaxed)
            && let Some(moment) = log.moments.last_mut()
        {
            moment.has_work = has_work;
        }
    }

    /// Injects the fault. `call` is the call that waits, if the moment is a wait.
    pub fn strike(&self, fault: Fault, session: SessionId, call: Option<CallId>) {
        self.stop_counting_moments();
        self.record(Record::Struck(fault));
        match fault {
            Fault::Crash => self.crashed.cancel(),
            Fault::Shutdown => self.told_to_shut_down.cancel(),
            Fault::Cancel | Fault::Halt => {
                let target = self.log.lock().state(session).and_then(|state| target(state, call));
                if let Some((session, target)) = self.session(session).zip(target) {
                    stop(&session, target, fault == Fault::Halt);
                }
            }
        }
    }
}

/// Returns what a stop is aimed at: the run if there is one, and else a background call.
fn target(state: &State, waiting_call: Option<CallId>) -> Option<Target> {
    let first_in_background = || {
        let mut calls = state.open_calls().into_iter();
        let open = calls.find(|open| open.background || open.stage == CallStage::Background)?;
        Some(open.call.id)
    };
    let call = || waiting_call.or_else(first_in_background).map(Target::Call);
    state.active_run().map(Target::Run).or_else(call)
}

fn stop(session: &Session, target: Target, halts: bool) {
    let text = HALT_MESSAGE.to_owned();
    match target {
        Target::Run(run) if halts => {
            session.inject(Input::Stop { run, status: RunStatus::Halted, text });
        }
        Target::Call(call) if halts => session.inject(Input::Halted(call, text)),
        Target::Run(run) => drop(session.send(Command::cancel_run(run))),
        Target::Call(call) => drop(session.send(Command::cancel_call(call))),
    }
}
