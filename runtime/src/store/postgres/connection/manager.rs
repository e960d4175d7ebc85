//! Opens a pool's connections, on the thread that then drives them.

use std::{convert::identity, fmt, sync::Arc};

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;

use super::{
    connect::Connected, failure::ConnectError, io_thread::IoThread, target::PostgresTarget,
};

#[derive(Clone)]
pub(crate) struct Manager {
    pub(super) target: Arc<PostgresTarget>,
    pub(super) thread: Arc<IoThread>,
}

impl managed::Manager for Manager {
    type Type = ClientWrapper;
    type Error = ConnectError;

    async fn create(&self) -> Result<ClientWrapper, ConnectError> {
        let target = self.target.clone();
        let opening = self.thread.spawn(async move {
            let Connected { client, connection, .. } = target.connect(identity).await?;
            // If the connection fails, the client's next statement reports that.
            let driver = tokio::spawn(async move { _ = connection.await });
            Ok(ClientWrapper::new(client, driver))
        });
        // `self` keeps the thread running, so the task can fail only by a panic.
        opening.await.expect("opening a connection does not panic")
    }

    async fn recycle(
        &self,
        client: &mut ClientWrapper,
        _: &Metrics,
    ) -> RecycleResult<ConnectError> {
        if client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.target, f)
    }
}
