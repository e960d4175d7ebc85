//! The thread that drives a database's connections.
//!
//! A connection works only while the tokio runtime that opened it is running. A store may be used
//! from several of the host's runtimes and may outlive them, so it has a runtime of its own.

use std::{io, thread};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

/// A thread with a tokio runtime. The thread and its tasks end when this is dropped.
pub(super) struct IoThread {
    runtime: Handle,
    _stop_on_drop: DropGuard,
}

impl IoThread {
    pub async fn start() -> io::Result<Self> {
        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let (sender, started) = oneshot::channel();

        // The runtime is built on its thread, because dropping one in async code would panic.
        thread::Builder::new().name("haltable-postgres".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = sender.send(Ok(runtime.handle().clone()));
                    runtime.block_on(stop.cancelled());
                }
                Err(error) => drop(sender.send(Err(error))),
            }
        })?;

        let runtime = started.await.map_err(io::Error::other)??;
        Ok(Self { runtime, _stop_on_drop: stop_on_drop })
    }

    /// Runs `work` on the thread, until it completes or the handle is dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.spawn(work))
    }
}
