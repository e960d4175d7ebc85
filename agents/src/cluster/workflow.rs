//! The Temporal workflow that gives a session to a worker whenever it needs one.
//!
//! Temporal learns only the session's id and when to wake it. A workflow that has started must
//! replay identically on every later release, so change its steps only behind a Temporal patch.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use haltable::{Error, SessionId};
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ApplicationFailure, ContinueAsNewOptions, LocalActivityOptions,
    SyncWorkflowContext, WorkflowCancellationToken, WorkflowContext, WorkflowResult,
    WorkflowTermination,
    activities::{ActivityContext, ActivityError},
    workflows::select,
};
use tokio::time::sleep;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A worker that is silent for this long loses its sessions.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
/// The longest that a worker delays a heartbeat.
pub const HEARTBEAT_THROTTLE: Duration = Duration::from_secs(2);
/// The time that the reapers get to kill a silent worker's processes.
const REAP_TIME: Duration = Duration::from_secs(1);
/// A worker that is silent for this long loses its processes. They must be gone before its sessions
/// move, and Temporal's clock may have started as much as the throttle earlier.
pub const PROCESS_LEASE: Duration =
    HEARTBEAT_TIMEOUT.saturating_sub(HEARTBEAT_THROTTLE).saturating_sub(REAP_TIME);
/// Temporal requires some limit on an activity. It is the heartbeats that detect a lost worker.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// How long one attempt to queue a cancel may take.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);
/// Workflows are not cached, so each step replays the history. This limit keeps the history short.
const ACTIVITIES_PER_HISTORY: usize = 10;

/// The activity's result, which says when the session next needs a worker.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct NextWake {
    /// The delay, or `None` if only a command can wake the session. A command also ends a delay.
    pub wake_in: Option<Duration>,
}

impl NextWake {
    pub const NOW: Self = Self::after(Duration::ZERO);
    pub const ON_COMMAND: Self = Self { wake_in: None };

    pub const fn after(delay: Duration) -> Self {
        Self { wake_in: Some(delay) }
    }
}

#[workflow]
#[derive(Default)]
pub struct SessionWorkflow {
    /// Whether a worker has been asked for since the last activity was scheduled.
    is_woken: bool,
}

#[workflow_methods]
impl SessionWorkflow {
    #[run(name = "haltable.session")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, session: SessionId) -> WorkflowResult<()> {
        for _ in 0..ACTIVITIES_PER_HISTORY {
            ctx.state_mut(|state| state.is_woken = false);
            let mut hosting =
                pin!(ctx.execute_activity(SessionActivities::host, session, activity_options()));
            let next = select! {
                next = hosting => next?,
                _ = ctx.cancelled() => {
                    queue_cancel(ctx, session).await?;
                    hosting.await?;
                    return finish_cancel(ctx, session).await;
                }
            };
            if ctx.state(|state| state.is_woken) {
                continue;
            }

            match next.wake_in {
                None => return Ok(()),
                Some(Duration::ZERO) => {}
                Some(delay) => select! {
                    _ = ctx.timer(delay) => {}
                    _ = ctx.wait_condition(|state: &Self| state.is_woken) => {}
                },
            }
            if ctx.cancellation_token().is_cancelled() {
                queue_cancel(ctx, session).await?;
                return finish_cancel(ctx, session).await;
            }
        }
        ctx.continue_as_new(session, ContinueAsNewOptions::default())?;
        Ok(())
    }

    #[signal]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>) {
        self.is_woken = true;
    }
}

/// Turns the workflow's cancellation into a `cancel` command. A local activity does that, because
/// it needs none of the slots that sessions hold.
async fn queue_cancel(
    ctx: &WorkflowContext<SessionWorkflow>,
    session: SessionId,
) -> WorkflowResult<()> {
    let options = LocalActivityOptions::builder()
        .start_to_close_timeout(CANCEL_TIMEOUT)
        .retry_policy(retry_policy())
        .cancellation_token(WorkflowCancellationToken::new())
        .build();
    Ok(ctx.execute_local_activity(SessionActivities::cancel, session, options).await?)
}

/// Gives the session a worker, in case none has taken the queued cancel, and ends this execution.
/// A session that still has something ahead of it, such as a schedule, gets a new one.
async fn finish_cancel(
    ctx: &WorkflowContext<SessionWorkflow>,
    session: SessionId,
) -> WorkflowResult<()> {
    ctx.state_mut(|state| state.is_woken = false);
    let next = ctx.execute_activity(SessionActivities::host, session, activity_options()).await?;
    if next != NextWake::ON_COMMAND || ctx.state(|state| state.is_woken) {
        ctx.continue_as_new(session, ContinueAsNewOptions::default())?;
    }
    Err(WorkflowTermination::cancelled())
}

fn retry_policy() -> RetryPolicy {
    RetryPolicy::builder()
        .initial_interval(Duration::from_millis(200))
        .maximum_interval(Duration::from_secs(3))
        .build()
}

fn activity_options() -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(retry_policy())
        // The activity outlasts a cancel of the workflow, so that the run is stopped in order.
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}

type RunSession =
    dyn Fn(SessionId, ActivityContext) -> BoxFuture<'static, Result<NextWake, Error>> + Send + Sync;

type QueueCancel = dyn Fn(SessionId) -> BoxFuture<'static, Result<(), Error>> + Send + Sync;

/// The workflow's activities, whose work a worker supplies.
pub struct SessionActivities {
    pub run_session: Box<RunSession>,
    pub queue_cancel: Box<QueueCancel>,
}

#[activities]
impl SessionActivities {
    /// Runs a session until it needs no worker, and sends heartbeats meanwhile.
    #[activity(name = "haltable.host")]
    pub async fn host(
        self: Arc<Self>,
        ctx: ActivityContext,
        session: SessionId,
    ) -> Result<NextWake, ActivityError> {
        let mut running = (self.run_session)(session, ctx.clone());
        let result = loop {
            tokio::select! {
                result = &mut running => break result,
                () = sleep(HEARTBEAT_INTERVAL) => {
                    let _ = ctx.record_heartbeat(()).await;
                }
            }
        };
        result.map_err(|error| {
            tracing::warn!(%session, %error, "a session is given up, to be taken again");
            // The error may quote stored data, which must stay out of Temporal's history.
            ApplicationFailure::new("the worker gave the session up; its log says why").into()
        })
    }

    /// Queues a `cancel` command for a session.
    #[activity(name = "haltable.cancel")]
    pub async fn cancel(
        self: Arc<Self>,
        _: ActivityContext,
        session: SessionId,
    ) -> Result<(), ActivityError> {
        (self.queue_cancel)(session).await.map_err(|error| {
            tracing::warn!(%session, %error, "a cancel cannot be queued");
            ApplicationFailure::new("the cancel was not queued; the worker's log says why").into()
        })
    }
}
