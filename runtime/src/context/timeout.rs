//! The timeout of a call, which stands still while the call waits for the user.

use std::{future::pending, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

/// The shortest time between two looks at a paused timeout.
const MIN_PAUSED_SLEEP: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Timeout(Mutex<State>);

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Never,
    At(Instant),
    /// `pauses` counts the waits, since several nested calls can wait at once.
    Paused {
        left: Duration,
        pauses: u32,
    },
}

impl Timeout {
    /// Sets the deadline, unless there is one already.
    pub fn start(&self, deadline: Instant) {
        let mut state = self.0.lock();
        if matches!(*state, State::Never) {
            *state = State::At(deadline);
        }
    }

    /// Returns when the time is up, if it is not paused any further.
    pub fn deadline(&self) -> Option<Instant> {
        match *self.0.lock() {
            State::Never => None,
            State::At(deadline) => Some(deadline),
            State::Paused { left, .. } => Instant::now().checked_add(left),
        }
    }

    pub fn pause(&self) {
        let mut state = self.0.lock();
        *state = match *state {
            State::Never => State::Never,
            State::At(deadline) => State::Paused { left: deadline - Instant::now(), pauses: 1 },
            State::Paused { left, pauses } => State::Paused { left, pauses: pauses + 1 },
        };
    }

    /// Ends one [pause](Self::pause).
    pub fn resume(&self) {
        let mut state = self.0.lock();
        *state = match *state {
            State::Paused { left, pauses: 1 } => {
                Instant::now().checked_add(left).map_or(State::Never, State::At)
            }
            State::Paused { left, pauses } => State::Paused { left, pauses: pauses - 1 },
            running => running,
        };
    }

    /// Waits until the time is up.
    pub async fn expired(&self) {
        loop {
            let state = *self.0.lock();
            let nap = match state {
                State::Never => return pending().await,
                State::At(deadline) if deadline <= Instant::now() => return,
                State::At(deadline) => sleep_until(deadline),
                State::Paused { left, .. } => sleep(left.max(MIN_PAUSED_SLEEP)),
            };
            nap.await;
        }
    }
}
