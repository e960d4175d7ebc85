//! A call in a task of its own.
//!
//! From the revision 2026-07-28 on, a request has to end in order to ask a question. The call lives
//! on, and the request that brings the answer takes it up again, so that no work is done twice.

use std::sync::Arc;

use haltable::tool::Chunk;
use rmcp::model::CallToolResult;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    approval::{ClientApprover, Question},
    results::error_result,
};

/// How many chunks, and how many questions, wait for a request to take them. Further ones wait in
/// the call.
const QUEUE_LENGTH: usize = 64;

/// The limit on a client's open calls. Clones share it.
#[derive(Clone, Debug)]
pub(super) struct CallSlots {
    free: Arc<Semaphore>,
    count: u32,
}

/// A request's end of a call. Dropping it cancels the call.
pub(super) struct OpenCall {
    cancel_on_drop: DropGuard,
    pub output: mpsc::Receiver<Chunk>,
    pub questions: mpsc::Receiver<Question>,
    pub task: JoinHandle<CallToolResult>,
    _slot: Arc<OwnedSemaphorePermit>,
}

/// The work's end of a call.
pub(super) struct CallLink {
    pub token: CancellationToken,
    pub output: mpsc::Sender<Chunk>,
    pub approver: ClientApprover,
}

impl CallSlots {
    pub fn new(count: usize) -> Self {
        let count = u32::try_from(count.min(Semaphore::MAX_PERMITS)).unwrap_or(u32::MAX);
        Self { free: Arc::new(Semaphore::new(count as usize)), count }
    }

    /// Takes a slot. The error is a message for the client.
    pub fn take(&self) -> Result<OwnedSemaphorePermit, String> {
        let full = |_| format!("{} calls are open already. Wait for one to end.", self.count);
        self.free.clone().try_acquire_owned().map_err(full)
    }

    /// Waits until no call is open.
    pub async fn all_free(&self) {
        let _ = self.free.acquire_many(self.count).await;
    }
}

impl OpenCall {
    /// Starts `work` among `tasks`. The slot is held until both the work and this value have ended.
    pub fn start<F: Future<Output = CallToolResult> + Send + 'static>(
        tasks: &TaskTracker,
        token: CancellationToken,
        slot: OwnedSemaphorePermit,
        work: impl FnOnce(CallLink) -> F,
    ) -> Self {
        let (output_sender, output) = mpsc::channel(QUEUE_LENGTH);
        let (question_sender, questions) = mpsc::channel(QUEUE_LENGTH);
        let approver = ClientApprover(question_sender);
        let working = work(CallLink { token: token.clone(), output: output_sender, approver });

        let slot = Arc::new(slot);
        let held = slot.clone();
        let task = tasks.spawn(async move {
            let _slot = held;
            working.await
        });
        Self { output, questions, task, cancel_on_drop: token.drop_guard(), _slot: slot }
    }

    /// Cancels the call at once. The future returns its result when its work has ended.
    pub fn cancel(self) -> impl Future<Output = CallToolResult> {
        drop(self.cancel_on_drop);
        let task = self.task;
        async { task.await.unwrap_or_else(|_| lost()) }
    }
}

impl CallLink {
    /// Passes a chunk on to the client. One that is not reading cannot hold up a cancel.
    pub async fn report(&self, chunk: Chunk) {
        self.token.run_until_cancelled(self.output.send(chunk)).await;
    }
}

/// The result of a call whose task has panicked.
pub(super) fn lost() -> CallToolResult {
    error_result("The server lost track of the call. It may or may not have taken effect.")
}
