//! Signals. The first one cancels, and a second forces the exit.

use std::{future::pending, io, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::exit::Exit;

/// After a signal, how long a reader of our output may hold up the exit.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Signals(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// The exit code of the reason to stop.
    raised: Option<Exit>,
    forced: Option<Exit>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let signals = Self::default();
        let kinds = [
            (SignalKind::interrupt(), Exit::Interrupted),
            (SignalKind::terminate(), Exit::Terminated),
            (SignalKind::hangup(), Exit::HungUp),
        ];
        // A handler would undo `nohup`.
        for (kind, exit) in kinds
            .into_iter()
            .filter(|(_, exit)| *exit != Exit::HungUp || crate::stdio::tty::is_attended())
        {
            let (mut stream, state) = (signal(kind)?, signals.0.clone());
            tokio::spawn(async move {
                while stream.recv().await.is_some() {
                    state.send_modify(|state| {
                        state.forced = state.raised.replace(exit).and(Some(exit))
                    });
                }
            });
        }
        Ok(signals)
    }

    /// Cancels as a signal would, but never forces.
    pub fn raise(&self, exit: Exit) {
        self.0.send_modify(|state| state.raised = state.raised.or(Some(exit)));
    }

    pub fn current(&self) -> Option<Exit> {
        self.0.borrow().raised
    }

    /// Counts a Ctrl-C as dealt with, and says whether there was one.
    pub fn take_interrupt(&self) -> bool {
        self.0.send_if_modified(|state| {
            state.raised.take_if(|exit| *exit == Exit::Interrupted).is_some()
        })
    }

    pub async fn raised(&self) -> Exit {
        self.wait(|state| state.raised).await
    }

    pub async fn forced(&self) -> Exit {
        self.wait(|state| state.forced).await
    }

    /// Awaits `work`, or drops it on a signal.
    pub async fn unless_raised<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            exit = self.raised() => Err(exit),
        }
    }

    /// Runs `show`. A signal runs `stop` beside it, so that output that nobody reads delays no
    /// cancel, and `show` is given up on soon after that.
    pub async fn guard<T>(
        &self,
        show: impl Future<Output = T>,
        stop: impl Future<Output = ()>,
    ) -> Result<T, Exit> {
        let give_up = async {
            let exit = self.raised().await;
            stop.await;
            tokio::time::sleep(PATIENCE).await;
            exit
        };
        tokio::select! {
            biased;
            exit = give_up => Err(exit),
            shown = show => Ok(shown),
        }
    }

    async fn wait(&self, field: fn(&State) -> Option<Exit>) -> Exit {
        let mut states = self.0.subscribe();
        let exit = states
            .wait_for(|state| field(state).is_some())
            .await
            .ok()
            .and_then(|state| field(&state));
        match exit {
            Some(exit) => exit,
            None => pending().await,
        }
    }
}
