//! The backend of a cluster's frontend, which reaches each session on whichever worker runs it.
//!
//! A frontend holds no state that another would need, so any request can go to any of them.

// Each module imports only from the groups above its own.
mod delivered;

mod event_stream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use haltable::{Command, Error, RunId, Runtime, SessionId, store::SessionInfo};
use tokio::time::{sleep, timeout};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use uuid::Uuid;

use super::{
    command_queue::{COMMAND_TIMEOUT, CommandAck, QueuedCommand},
    command_sender::CommandSender,
    connection::Cluster,
    courier::QueueCourier,
    pubsub::PubSub,
};
use crate::host::{
    backend::{Backend, CommandOrigin, EventStream, SubscribeOptions},
    error::{ApiError, ErrorCode},
};
use event_stream::RemoteSubscription;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct ClusterFrontend {
    cluster: Cluster,
    /// This runtime only reads and deletes sessions. None runs on it.
    runtime: Runtime,
    sender: CommandSender,
    /// Cancelling this token ends all event streams.
    draining: CancellationToken,
    /// Tracks each command until it is acknowledged and removed from the queue.
    in_flight: TaskTracker,
    _sweeper: AbortOnDropHandle<Infallible>,
}

impl ClusterFrontend {
    /// Creates the backend, and gives `runtime` a courier: deleting a session tells those that it
    /// waits for, and those that wait for it.
    pub fn new(cluster: Cluster, runtime: Runtime, draining: CancellationToken) -> Self {
        let pubsub = Arc::new(PubSub::for_frontend(&cluster.database));
        let sender = CommandSender { cluster: cluster.clone(), pubsub };
        Self {
            runtime: runtime.with_courier(QueueCourier::new(sender.clone())),
            _sweeper: AbortOnDropHandle::new(tokio::spawn(sweep(cluster.clone()))),
            sender,
            in_flight: TaskTracker::new(),
            draining,
            cluster,
        }
    }

    /// Queues a command under `id`, and waits for the session's worker to acknowledge it.
    async fn submit(
        &self,
        id: Uuid,
        session: SessionId,
        command: QueuedCommand,
    ) -> Result<Option<RunId>, ApiError> {
        let _in_flight = self.in_flight.token();
        let ack = self.sender.send(id, session, &command, COMMAND_TIMEOUT).await;
        let commands = self.cluster.commands.clone();
        self.in_flight.spawn(async move { commands.remove(id).await });

        match ack? {
            Some(CommandAck::Accepted(run)) => Ok(run),
            Some(CommandAck::Delivered(_)) => Ok(None),
            Some(CommandAck::Refused(reason)) => Err(ApiError::new(ErrorCode::Refused, reason)),
            Some(CommandAck::SessionNotFound) => Err(ApiError::session_not_found()),
            Some(CommandAck::Failed) => Err(ApiError::session_unreadable()),
            None => Err(ApiError::new(
                ErrorCode::NoWorker,
                "no worker answered in time, though one may have taken the command; send it again with the same Idempotency-Key",
            )),
        }
    }
}

impl Backend for ClusterFrontend {
    fn send<'a>(
        &'a self,
        info: &'a SessionInfo,
        origin: CommandOrigin<'a>,
        command: Command,
    ) -> BoxFuture<'a, Result<Option<RunId>, ApiError>> {
        let id = Uuid::new_v4();
        let queued = QueuedCommand::Send {
            user: origin.user.name.clone(),
            roles: origin.user.roles.clone(),
            // Every command needs a key, because the next worker repeats any that is unacknowledged.
            idempotency_key: origin.idempotency_key.map_or_else(|| id.to_string(), String::from),
            command: serde_json::json!(command).to_string(),
        };
        Box::pin(self.submit(id, info.id, queued))
    }

    fn subscribe<'a>(
        &'a self,
        info: &'a SessionInfo,
        options: SubscribeOptions,
    ) -> BoxFuture<'a, Result<EventStream, ApiError>> {
        Box::pin(async move {
            let runtime = self.runtime.clone();
            let sessions = self.cluster.sessions.clone();
            let pubsub = self.sender.pubsub.clone();
            let subscription =
                RemoteSubscription::start(info.id, options, runtime, sessions, pubsub).await?;

            let draining = self.draining.clone().cancelled_owned();
            Ok(subscription.into_stream().take_until(draining).boxed())
        })
    }

    fn update_info(&self, info: SessionInfo) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { Ok(self.cluster.sessions.update_info(&info).await?) })
    }

    fn close(&self, session: SessionId) -> BoxFuture<'_, Result<(), ApiError>> {
        Box::pin(async move {
            if self.cluster.sessions.get(session).await?.is_some_and(|row| row.has_owner) {
                self.submit(Uuid::new_v4(), session, QueuedCommand::Close).await?;
            }
            Ok(())
        })
    }

    /// Makes the subscribers at every frontend read the session's row, which they find gone.
    /// Its workflow finds the same, and ends.
    fn on_deleted(&self, session: SessionId) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.sender.pubsub.notify_peers(session.uuid()).await;
            // The request must not wait for Temporal, which may be down.
            let cluster = self.cluster.clone();
            tokio::spawn(async move { cluster.interrupt_sleep(session).await });
        })
    }

    fn drain(&self, time: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.in_flight.close();
            let _ = timeout(time, self.in_flight.wait()).await;
        })
    }

    fn is_shared(&self) -> bool {
        true
    }
}

async fn sweep(cluster: Cluster) -> Infallible {
    loop {
        if let Err(error) = sweep_once(&cluster).await {
            tracing::warn!(%error, "the runs without a worker cannot be seen to");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Cleans up after lost frontends, and finds workers for the sessions that Temporal does not know of.
async fn sweep_once(cluster: &Cluster) -> Result<(), Error> {
    cluster.commands.remove_expired().await?;
    for session in cluster.sessions.orphans().await? {
        cluster.request_worker(session).await?;
    }
    Ok(())
}
