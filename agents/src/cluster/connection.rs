//! Connects to the two servers of a cluster, PostgreSQL and Temporal.

use std::{fmt, path::PathBuf, time::Duration};

use haltable::{
    __private::{PostgresPool, root_cause},
    Error, Runtime, SessionId,
    store::{PostgresStore, StoreError},
};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowSignalOptions,
    WorkflowStartOptions,
};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
use tokio::time::timeout;

use super::{
    command_queue::CommandQueue, error::ClusterError, session_table::SessionTable,
    workflow::SessionWorkflow,
};

const POOL_SIZE: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A workflow task does almost nothing, so a worker that takes longer than this has been lost.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to the servers that the frontends and workers of a service share.
///
/// Clones share the connection.
///
/// ```no_run
/// use haltable::{Agent, model::OpenAi, store::PostgresStore};
/// use haltable_agents::service::{Cluster, Service};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = PostgresStore::connect("postgres://agents@db.internal/agents").await?;
/// let cluster = Cluster::connect(store, "temporal.internal:7233").await?;
/// let support = Agent::builder(OpenAi::from_env("gpt-4o")?).approve_by_command();
/// let service = Service::in_cluster(cluster).agent("support", "Helps.", move |_| Ok(support.clone()));
///
/// // This is a worker. A frontend would serve `service.build()?.router()` instead.
/// let stopped = async { _ = tokio::signal::ctrl_c().await };
/// service.build_worker()?.slots(500).run(stopped).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cluster {
    pub(super) store: PostgresStore,
    /// Commands and notices have their own pool, so that a cancel never waits for journal writes.
    pub(super) database: PostgresPool,
    pub(super) commands: CommandQueue,
    pub(super) sessions: SessionTable,
    pub(super) temporal: Client,
    pub(super) task_queue: String,
    checkpoints: Option<PathBuf>,
}

impl Cluster {
    /// Connects to Temporal at `HOST:PORT`. The other settings come from Temporal's own environment
    /// variables, such as `TEMPORAL_NAMESPACE`, `TEMPORAL_API_KEY` and `TEMPORAL_TLS`.
    pub async fn connect(store: PostgresStore, temporal: &str) -> Result<Self, ClusterError> {
        let temporal = connect_to_temporal(temporal).await?;
        let database = store
            .database()
            .with_own_pool(POOL_SIZE)
            .map_err(|error| ClusterError::new(error.to_string()))?;
        Ok(Self {
            store,
            commands: CommandQueue::new(database.clone()),
            sessions: SessionTable::new(database.clone()),
            database,
            temporal,
            task_queue: "haltable".into(),
            checkpoints: None,
        })
    }

    /// Sets Temporal's task queue, which is `haltable` by default. Each database needs its own.
    #[must_use]
    pub fn task_queue(self, name: impl Into<String>) -> Self {
        Self { task_queue: name.into(), ..self }
    }

    /// Takes [checkpoints](Runtime::checkpoints), and keeps the copies in `folder`. All frontends
    /// and workers need the same folder. One that lacks a run's copies refuses to undo or show it.
    #[must_use]
    pub fn checkpoints(self, folder: impl Into<PathBuf>) -> Self {
        Self { checkpoints: Some(folder.into()), ..self }
    }

    pub(crate) fn new_runtime(&self) -> Runtime {
        self.runtime_on(self.store.clone())
    }

    /// Makes a runtime on a handle to the cluster's store, such as one with a fencing token.
    pub(super) fn runtime_on(&self, store: PostgresStore) -> Runtime {
        self.checkpoints.iter().fold(Runtime::with_store(store), Runtime::checkpoints)
    }

    /// Asks Temporal to give the session to a worker. If one has it now, that one finishes first.
    pub(super) async fn request_worker(&self, session: SessionId) -> Result<(), Error> {
        let options = WorkflowStartOptions::new(&self.task_queue, workflow_id(session))
            .task_timeout(WORKFLOW_TASK_TIMEOUT)
            .build();
        let start = self.temporal.signal_with_start_workflow(
            SessionWorkflow::run,
            session,
            SessionWorkflow::wake,
            (),
            options,
        );
        start.await.map_err(|error| StoreError::failed(format!("Temporal: {error}")))?;
        Ok(())
    }

    /// Ends the sleep of the session's workflow, if it has one that is open.
    pub(super) async fn interrupt_sleep(&self, session: SessionId) {
        let workflow = self.temporal.get_workflow_handle::<SessionWorkflow>(workflow_id(session));
        let _ = workflow.signal(SessionWorkflow::wake, (), WorkflowSignalOptions::default()).await;
    }
}

fn workflow_id(session: SessionId) -> String {
    format!("haltable-{session}")
}

async fn connect_to_temporal(address: &str) -> Result<Client, ClusterError> {
    let bad_settings = |error| ClusterError::new(format!("Temporal's settings are wrong: {error}"));
    let env_only = LoadClientConfigProfileOptions::builder().disable_file(true).build();
    let mut profile = load_client_config_profile(env_only, None).map_err(bad_settings)?;
    profile.address = Some(address.into());
    let namespace = profile.namespace.clone().unwrap_or_else(|| "default".into());
    let options = ConnectionOptions::try_from(profile).map_err(bad_settings)?;

    let unreachable = |cause: String| {
        ClusterError::new(format!(
            "cannot reach Temporal at {address}: {cause}; check the address, and that it runs"
        ))
    };
    let connection = timeout(CONNECT_TIMEOUT, Connection::connect(options))
        .await
        .map_err(|_| unreachable(format!("no answer within {CONNECT_TIMEOUT:?}")))?
        .map_err(|error| unreachable(root_cause(&error).unwrap_or_else(|| error.to_string())))?;
    Client::new(connection, ClientOptions::new(namespace).build())
        .map_err(|error| unreachable(error.to_string()))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("task_queue", &self.task_queue).finish_non_exhaustive()
    }
}
