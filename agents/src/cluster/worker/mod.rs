//! A cluster's worker, which runs the sessions that Temporal gives it.

// Each module imports only from the groups above its own.
mod agentless;
mod outlook;
mod relay;

mod session_lease;

use std::{
    fmt,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{
    FutureExt,
    future::{FusedFuture, select},
};
use haltable::{
    __private::{Lease, root_cause},
    Command, Error, SessionId,
};
use temporalio_sdk::{
    WorkerOptions,
    runtime::{
        PollerBehavior, RuntimeOptions,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::{
    command_queue::QueuedCommand,
    command_sender::CommandSender,
    connection::Cluster,
    error::ClusterError,
    pubsub::PubSub,
    workflow::{
        HEARTBEAT_INTERVAL, HEARTBEAT_THROTTLE, NextWake, PROCESS_LEASE, SessionActivities,
        SessionWorkflow,
    },
};
use crate::host::session_host::SessionHost;
use session_lease::{SessionLease, WorkerContext};

/// A worker has few polls open, because if it freezes, each can hold a task until that times out.
const POLLERS: PollerBehavior = PollerBehavior::SimpleMaximum(2);
const WORKFLOW_SLOTS: usize = 32;
const MAX_SESSION_SLOTS: usize = 1 << 24;
/// How long a stopping worker has to tell Temporal that its sessions have ended. If that fails,
/// Temporal notices the missing heartbeats.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long a cancel from Temporal waits for a worker. Nobody would send it again.
const CANCEL_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Runs sessions for the frontends of a cluster. See [`Cluster`] for an example.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    host: Arc<SessionHost>,
    cluster: Cluster,
    router: axum::Router,
    slots: usize,
    drain_timeout: Duration,
    idle_timeout: Duration,
}

impl Worker {
    pub(crate) fn new(host: Arc<SessionHost>, cluster: Cluster, router: axum::Router) -> Self {
        Self {
            host,
            cluster,
            router,
            slots: 1000,
            drain_timeout: Duration::from_secs(7),
            idle_timeout: Duration::from_secs(300),
        }
    }

    /// Sets how many sessions the worker runs at once, which is at least one. The default is 1,000.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots: slots.clamp(1, MAX_SESSION_SLOTS), ..self }
    }

    /// Sets how long calls and model requests get to finish when the worker is stopped.
    /// The default is 7 seconds.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Sets how long a session keeps its slot while it only has tools that hold state.
    /// The default is 5 minutes.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Returns the routes `/healthz`, `/readyz` and `/metrics`, which work as they do in
    /// [`Service::router`](crate::service::Service::router).
    pub fn router(&self) -> axum::Router {
        self.router.clone()
    }

    /// Runs sessions until `stopped` is ready. It then hands each session to another worker as soon
    /// as it has no model request or call under way. It fails if Temporal rejects the worker.
    ///
    /// If the worker is frozen for 5 seconds, its sessions are about to move elsewhere, so all
    /// commands, containers and servers that this program has started through haltable are killed.
    ///
    /// The future is not `Send`: await it in `main`, or give it a thread.
    pub async fn run(self, stopped: impl Future<Output = ()>) -> Result<(), ClusterError> {
        // The lease is renewed on the runtime that sends the heartbeats, so both stall together.
        tokio::select! {
            biased;
            never = Lease::hold(PROCESS_LEASE, HEARTBEAT_INTERVAL) => match never {},
            result = self.poll_temporal(stopped) => result,
        }
    }

    async fn poll_temporal(self, stopped: impl Future<Output = ()>) -> Result<(), ClusterError> {
        let host = self.host.clone();
        let client = self.cluster.temporal.clone();
        let leases = TaskTracker::new();
        let temporal_runtime =
            temporalio_sdk::Runtime::from_current_tokio(RuntimeOptions::default())
                .map_err(rejected)?;
        let options = self.into_options(leases.clone())?;
        let mut temporal_worker =
            temporalio_sdk::Worker::new(&temporal_runtime, client, options).map_err(rejected)?;
        let stop_polling = temporal_worker.shutdown_handle();

        let mut running = pin!(temporal_worker.run().fuse());
        let result = tokio::select! {
            result = &mut running => result.map_err(rejected),
            () = stopped => Ok(()),
        };

        stop_polling();
        host.draining.cancel();
        leases.close();
        // Temporal's worker sends heartbeats and results only while its future is polled.
        if !running.is_terminated() {
            select(running, pin!(leases.wait().then(|()| sleep(SHUTDOWN_GRACE)))).await;
        }
        leases.wait().await;
        host.accounts.flush_token_usage().await;
        result
    }

    /// Configures Temporal's worker. Each session that it runs is tracked by `leases`.
    fn into_options(self, leases: TaskTracker) -> Result<WorkerOptions, ClusterError> {
        let Self { host, cluster, slots, drain_timeout, idle_timeout, .. } = self;
        let task_queue = cluster.task_queue.clone();
        let pubsub = Arc::new(PubSub::for_worker(&cluster.database));
        let sender = CommandSender { cluster: cluster.clone(), pubsub: pubsub.clone() };
        let agentless = Default::default();
        let worker = Arc::new(WorkerContext {
            host,
            cluster,
            pubsub,
            drain_timeout,
            idle_timeout,
            agentless,
        });

        let activities = SessionActivities {
            queue_cancel: Box::new(move |session| Box::pin(queue_cancel(sender.clone(), session))),
            run_session: Box::new(move |session, activity| {
                let fencing_token = activity.info().started_time.unwrap_or_else(SystemTime::now);
                Box::pin(leases.track_future(run_session(worker.clone(), session, fencing_token)))
            }),
        };
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .build();

        Ok(WorkerOptions::new(task_queue)
            .register_workflow::<SessionWorkflow>()
            .map_err(rejected)?
            .register_activities(activities)
            .tuner(tuner)
            // A cached workflow's next step would wait for this worker, which may have been lost.
            .max_cached_workflows(0)
            .workflow_task_poller_behavior(POLLERS)
            .activity_task_poller_behavior(POLLERS)
            .max_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
            .build())
    }
}

async fn run_session(
    worker: Arc<WorkerContext>,
    session: SessionId,
    fencing_token: SystemTime,
) -> Result<NextWake, Error> {
    let lease = SessionLease::new(&worker, session, fencing_token);
    worker.host.metrics.hosted_sessions.inc();
    let next_wake = lease.run().await;
    worker.host.metrics.hosted_sessions.dec();
    worker.host.accounts.prune();
    next_wake
}

async fn queue_cancel(sender: CommandSender, session: SessionId) -> Result<(), Error> {
    let id = Uuid::new_v4();
    let cancel = QueuedCommand::Send {
        user: "temporal".into(),
        roles: Vec::new(),
        idempotency_key: id.to_string(),
        command: serde_json::json!(Command::cancel()).to_string(),
    };
    Ok(sender.enqueue(id, session, &cancel, CANCEL_LIFETIME).await?)
}

fn rejected(error: impl std::error::Error) -> ClusterError {
    let cause = root_cause(&error).unwrap_or_else(|| error.to_string());
    ClusterError::new(format!(
        "Temporal does not take this worker: {cause}; check TEMPORAL_NAMESPACE"
    ))
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("slots", &self.slots).finish_non_exhaustive()
    }
}
