//! Runs one session on a worker, from its claim until the session needs no worker or must move.

use std::{
    future::ready,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use haltable::{
    Error, Runtime, Session, SessionId,
    store::{SessionInfo, StoreError},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{agentless::AgentlessSessions, outlook::Outlook, relay::relay};
use crate::{
    cluster::{
        command_queue::{CommandAck, PendingCommand, QueuedCommand},
        command_sender::CommandSender,
        connection::Cluster,
        courier::QueueCourier,
        notice::WorkerSignal,
        pubsub::{PubSub, Received, Subscription},
        workflow::NextWake,
    },
    host::{backend::CommandOrigin, clock::since_epoch, session_host::SessionHost, user::User},
};

/// How often a lease checks whether its session has been unloaded from memory.
const UNLOAD_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a session that only waits keeps its slot while an envelope of its own is on its way.
/// The receiver may be waiting for that slot.
const DELIVERY_GRACE: Duration = Duration::from_secs(5);
/// The shortest sleep, which spaces out the leases of a session that is due and makes no progress.
const MIN_SLEEP: Duration = Duration::from_millis(250);
/// The longest sleep. A session that waits for longer gets a worker, which sends it back to sleep.
const MAX_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);
/// How soon an unfinished session that this worker cannot open is offered to the workers again.
const OPEN_RETRY_DELAY: Duration = Duration::from_secs(10);

/// What all of a worker's leases share.
pub struct WorkerContext {
    pub host: Arc<SessionHost>,
    pub cluster: Cluster,
    pub pubsub: Arc<PubSub>,
    pub drain_timeout: Duration,
    pub idle_timeout: Duration,
    pub agentless: AgentlessSessions,
}

/// A worker's ownership of one session, which lasts for one Temporal activity.
pub struct SessionLease<'a> {
    worker: &'a WorkerContext,
    id: SessionId,
    /// When Temporal started the activity. If two workers claim a session, the later token wins.
    fencing_token: SystemTime,
    /// Each lease has a runtime of its own, which can be drained alone, and whose store claims the
    /// session only once.
    runtime: Runtime,
    courier: QueueCourier,
    /// This token is cancelled when the lease is to end.
    ending: CancellationToken,
}

/// Why [`SessionLease::wait_for_command`] returned.
#[derive(PartialEq)]
enum Wakeup {
    PollCommands,
    EndLease,
}

impl<'a> SessionLease<'a> {
    pub fn new(worker: &'a WorkerContext, id: SessionId, fencing_token: SystemTime) -> Self {
        let store = worker.cluster.store.with_fencing_token(fencing_token);
        let sender =
            CommandSender { cluster: worker.cluster.clone(), pubsub: worker.pubsub.clone() };
        let courier = QueueCourier::new(sender);
        let runtime = worker
            .cluster
            .runtime_on(store)
            .idle_timeout(worker.idle_timeout)
            .with_courier(courier.clone());
        Self { worker, id, fencing_token, runtime, courier, ending: CancellationToken::new() }
    }

    /// Runs the session, and returns when it next needs a worker.
    ///
    /// Temporal's cancellation of the activity is ignored, because it also comes when Temporal is
    /// merely unreachable. If the session has really moved, the newer fencing token ends this lease.
    pub async fn run(self) -> Result<NextWake, Error> {
        let WorkerContext { host, pubsub, .. } = self.worker;
        if host.draining.is_cancelled() {
            return Ok(NextWake::NOW);
        }

        let signals = pubsub.subscribe(self.id.uuid());
        let Some(info) = self.runtime.find(&self.id.to_string()).await? else {
            return self.reject_pending(StoreError::NotFound.into()).await;
        };
        let session = match host.open(&self.runtime, &info).await {
            Ok(session) => session,
            Err(Error::Refused(cause)) => {
                return self
                    .stand_in(&info, cause)
                    .or_else(|error| self.reject_pending(error))
                    .await;
            }
            Err(error) => return self.reject_pending(error).await,
        };
        tracing::info!(session = %self.id, "a session has come");
        // The previous owner may only be slow. This makes it find out, and stop its calls.
        pubsub.notify_peers(self.id.uuid()).await;

        let fencing_token = since_epoch(self.fencing_token).as_micros() as u64;
        let events = session.subscribe().with_prompts();
        let (served, (), ()) = tokio::join!(
            self.serve(&info, session, &signals).inspect(|_| self.ending.cancel()),
            relay(pubsub, self.id, fencing_token, events).inspect(|()| self.ending.cancel()),
            self.drain_when_ending(),
        );
        tracing::info!(session = %self.id, "a session has left");

        match served {
            // These errors mean that the session ended just as a command arrived.
            Ok(()) | Err(Error::Closed | Error::Store(StoreError::Busy)) => self.next_wake().await,
            Err(error) => Err(error),
        }
    }

    /// Stops the session when the lease ends or the worker drains. Work that has not finished by
    /// then stays in the store, as after a crash, for the next worker to resume.
    async fn drain_when_ending(&self) {
        let drain_with_worker = async {
            self.worker.host.draining.cancelled().await;
            self.runtime.drain(self.worker.drain_timeout).await;
        };
        tokio::select! {
            () = drain_with_worker => {}
            () = self.ending.cancelled() => {}
        }
        self.runtime.drain(Duration::ZERO).await;
    }

    /// Executes the session's commands as they arrive, and wakes it once it has something to do.
    async fn serve(
        &self,
        info: &SessionInfo,
        mut session: Session,
        signals: &Subscription,
    ) -> Result<(), Error> {
        let mut is_awake = false;
        let mut commands = self.pending_commands().await?;
        loop {
            self.worker.host.varying_tools.refresh(&self.runtime, self.id).await;
            // The commands come first, so that a pending cancel arrives before any work resumes.
            self.execute_commands(&session, commands).await?;
            // Resuming a run that only waits would ask for its approvals and answers again.
            if !is_awake && Outlook::of(&self.runtime, self.id).await?.is_ready() {
                session.wake().await?;
                is_awake = true;
            }

            commands = self.pending_commands().await?;
            if commands.is_empty() {
                // The handle is held only while there are commands, so that an idle session can end.
                drop(session);
                while commands.is_empty() {
                    if self.wait_for_command(signals).await == Wakeup::EndLease {
                        return Ok(());
                    }
                    commands = self.pending_commands().await?;
                }
                session = self.worker.host.open(&self.runtime, info).await?;
            }
        }
    }

    async fn wait_for_command(&self, signals: &Subscription) -> Wakeup {
        let signalled = async {
            // A request to send something again is for the relay. Anything else may mean a new command.
            while let Received::Notice(WorkerSignal::ResendText | WorkerSignal::SendTails) =
                signals.next().await
            {}
        };
        tokio::select! {
            biased;
            () = self.ending.cancelled() => Wakeup::EndLease,
            () = signalled => Wakeup::PollCommands,
            () = self.wait_until_unloaded() => Wakeup::EndLease,
        }
    }

    /// Returns once the session is out of memory, as one that only waits soon is.
    async fn wait_until_unloaded(&self) {
        let mut unloaded_for = Duration::ZERO;
        loop {
            sleep(UNLOAD_POLL_INTERVAL).await;
            if self.runtime.loaded_sessions() > 0 {
                unloaded_for = Duration::ZERO;
                continue;
            }
            // A session may be loading at the first look, for a deadline or a delivery's report.
            let grace = if self.courier.is_busy() { DELIVERY_GRACE } else { UNLOAD_POLL_INTERVAL };
            if unloaded_for >= grace {
                return;
            }
            unloaded_for += UNLOAD_POLL_INTERVAL;
        }
    }

    async fn execute_commands(
        &self,
        session: &Session,
        commands: Vec<PendingCommand>,
    ) -> Result<(), Error> {
        // The session gets all the commands before any of them is awaited.
        let mut writes = Vec::new();
        for PendingCommand { id, command } in commands {
            writes.push((id, dispatch(session, command)));
        }

        for (id, write) in writes {
            let ack = match write.await {
                Ok(ack) => ack,
                Err(Error::Refused(reason) | Error::Vetoed(reason)) => CommandAck::Refused(reason),
                // This command and those behind it stay in the queue for the next worker.
                Err(error) => return Err(error),
            };
            self.acknowledge(id, &ack).await?;
        }
        Ok(())
    }

    async fn acknowledge(&self, command: Uuid, ack: &CommandAck) -> Result<(), Error> {
        self.worker.cluster.commands.write_ack(command, ack, self.fencing_token).await?;
        self.worker.pubsub.notify(command);
        if matches!(ack, CommandAck::Delivered(_)) {
            self.worker.pubsub.notify_peers(command).await;
        }
        Ok(())
    }

    /// Handles the `error` with which the session failed to open. Unless a prompt retry might
    /// succeed, the pending commands are answered with it.
    async fn reject_pending(&self, error: Error) -> Result<NextWake, Error> {
        let rejection = match &error {
            Error::Store(StoreError::Busy | StoreError::Failed(_)) => return Err(error),
            Error::Store(StoreError::NotFound) => CommandAck::SessionNotFound,
            _ => CommandAck::Failed,
        };
        if !matches!(rejection, CommandAck::SessionNotFound) {
            tracing::error!(session = %self.id, %error, "a session cannot be opened");
        }

        let commands = self.pending_commands().await?;
        for pending in &commands {
            self.reject(pending, &rejection).await?;
        }
        Ok(if commands.is_empty() { NextWake::ON_COMMAND } else { NextWake::NOW })
    }

    async fn reject(&self, pending: &PendingCommand, rejection: &CommandAck) -> Result<(), Error> {
        // A close succeeds, so that a session that cannot be opened can still be deleted.
        let ack = match pending.command {
            Some(QueuedCommand::Close) => &CommandAck::Accepted(None),
            _ => rejection,
        };
        self.acknowledge(pending.id, ack).await
    }

    /// Serves a session for which this worker has no agent. Its commands are refused with `cause`,
    /// but its envelopes come and go, so that no other session hangs on it.
    async fn stand_in(&self, info: &SessionInfo, cause: String) -> Result<NextWake, Error> {
        tracing::error!(session = %self.id, error = cause, "a session cannot be opened");
        let WorkerContext { cluster, pubsub, agentless, .. } = self.worker;
        // The lease's own runtime could claim the session only once.
        let runtime = cluster.new_runtime().with_courier(self.courier.clone());
        let gives_up = agentless.arrive(info);

        let commands = self.pending_commands().await?;
        for pending in &commands {
            let envelope = match &pending.command {
                Some(QueuedCommand::Deliver { envelope }) => serde_json::from_str(envelope).ok(),
                _ => None,
            };
            if let Some(envelope) = envelope {
                let delivery = runtime.deliver_offline(envelope).await?;
                self.acknowledge(pending.id, &CommandAck::Delivered(delivery)).await?;
            } else {
                self.reject(pending, &CommandAck::Refused(cause.clone())).await?;
            }
        }

        let sending = runtime.stand_in(self.id, gives_up.then_some(cause));
        let is_awaited = timeout(DELIVERY_GRACE, sending).await.unwrap_or(Ok(true))?;
        if let Some(info) = runtime.find(&self.id.to_string()).await? {
            agentless.leave(&info);
        }
        pubsub.notify_peers(self.id.uuid()).await;

        if !commands.is_empty() {
            return Ok(NextWake::NOW);
        }
        Ok(match Outlook::of(&runtime, self.id).await? {
            _ if is_awaited => NextWake::after(OPEN_RETRY_DELAY),
            Outlook::Idle => NextWake::ON_COMMAND,
            Outlook::Working => NextWake::after(OPEN_RETRY_DELAY),
            Outlook::Waiting => NextWake::after(MAX_SLEEP),
            Outlook::DueIn(delay) => NextWake::after(delay.clamp(OPEN_RETRY_DELAY, MAX_SLEEP)),
        })
    }

    async fn next_wake(&self) -> Result<NextWake, Error> {
        let outlook = Outlook::of(&self.runtime, self.id).await?;
        if !self.pending_commands().await?.is_empty() {
            return Ok(NextWake::NOW);
        }
        match outlook {
            Outlook::Idle => Ok(NextWake::ON_COMMAND),
            // The workflow stays open, so that the run can be cancelled in Temporal.
            Outlook::Waiting => Ok(NextWake::after(MAX_SLEEP)),
            Outlook::DueIn(delay) => Ok(NextWake::after(delay.clamp(MIN_SLEEP, MAX_SLEEP))),
            Outlook::Working if self.worker.host.draining.is_cancelled() => Ok(NextWake::NOW),
            // An error makes Temporal retry the activity after a pause.
            Outlook::Working => Err(StoreError::failed("its run was cut off").into()),
        }
    }

    async fn pending_commands(&self) -> Result<Vec<PendingCommand>, StoreError> {
        self.worker.cluster.commands.pending(self.id, self.fencing_token).await
    }
}

/// Hands a command to the session. The future that it returns is ready once the store has it.
fn dispatch(
    session: &Session,
    command: Option<QueuedCommand>,
) -> BoxFuture<'_, Result<CommandAck, Error>> {
    let unknown_command = || {
        let reason = "the session's worker does not know this command; upgrade the workers first";
        ready(Err(Error::Refused(reason.into()))).boxed()
    };
    match command {
        Some(QueuedCommand::Send { user, roles, idempotency_key, command }) => {
            let Ok(command) = serde_json::from_str(&command) else { return unknown_command() };
            let user = User { roles, ..User::new(user) };
            let origin = CommandOrigin { user: &user, idempotency_key: Some(&idempotency_key) };
            session.send_as(origin.to_sender(), command).map_ok(CommandAck::Accepted).boxed()
        }
        Some(QueuedCommand::Close) => {
            session.close().map(|()| Ok(CommandAck::Accepted(None))).boxed()
        }
        Some(QueuedCommand::Deliver { envelope }) => {
            let Ok(envelope) = serde_json::from_str(&envelope) else { return unknown_command() };
            session.deliver(envelope).map_ok(CommandAck::Delivered).boxed()
        }
        None => unknown_command(),
    }
}
