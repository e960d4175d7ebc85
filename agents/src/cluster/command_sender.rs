//! Sends commands through the queue to whichever worker runs a session.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use haltable::{SessionId, store::StoreError};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{
    command_queue::{COMMAND_TIMEOUT, CommandAck, QueuedCommand},
    connection::Cluster,
    notice::WorkerSignal,
    pubsub::{PubSub, Subscription},
};

/// How long a session's owner has to acknowledge a command. After that it may have been lost, so
/// Temporal is asked for a worker.
const OWNER_TIMEOUT: Duration = Duration::from_millis(500);
const ACK_POLL_INTERVAL: Duration = Duration::from_secs(1);
const TEMPORAL_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct CommandSender {
    pub cluster: Cluster,
    pub pubsub: Arc<PubSub>,
}

impl CommandSender {
    /// Queues a command under `id`, and waits for the session's worker to acknowledge it. Returns
    /// `None` if none has within `patience`. The caller removes the command from the queue.
    pub async fn send(
        &self,
        id: Uuid,
        session: SessionId,
        command: &QueuedCommand,
        patience: Duration,
    ) -> Result<Option<CommandAck>, StoreError> {
        let ack_notices = self.pubsub.subscribe(id);
        self.enqueue(id, session, command, COMMAND_TIMEOUT).await?;
        tokio::select! {
            ack = self.wait_for_ack(id, &ack_notices) => ack.map(Some),
            never = self.ensure_worker(session) => match never {},
            () = sleep(patience) => Ok(None),
        }
    }

    /// Queues a command that a worker may take within `lifetime`, and tells the session's owner.
    pub async fn enqueue(
        &self,
        id: Uuid,
        session: SessionId,
        command: &QueuedCommand,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        self.cluster.commands.push(id, session, command, lifetime).await?;
        self.pubsub.publish_to_workers(session.uuid(), &WorkerSignal::PollCommands).await;
        Ok(())
    }

    async fn wait_for_ack(
        &self,
        id: Uuid,
        notices: &Subscription,
    ) -> Result<CommandAck, StoreError> {
        loop {
            // A worker may be lost after it acknowledges and before it notifies, so this also polls.
            let _ = timeout(ACK_POLL_INTERVAL, notices.next::<IgnoredAny>()).await;
            if let Some(ack) = self.cluster.commands.read_ack(id).await? {
                return Ok(ack);
            }
        }
    }

    /// Asks Temporal for a worker, and then waits to be dropped.
    ///
    /// A session that has a worker is served without Temporal, so a cancel works while it is down.
    async fn ensure_worker(&self, session: SessionId) -> Infallible {
        if let Ok(Some(row)) = self.cluster.sessions.get(session).await
            && row.has_owner
        {
            sleep(OWNER_TIMEOUT).await;
        }
        while let Err(error) = self.cluster.request_worker(session).await {
            tracing::warn!(%session, %error, "no worker can be asked for");
            sleep(TEMPORAL_RETRY_DELAY).await;
        }
        pending().await
    }
}
