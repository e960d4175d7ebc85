//! A browser context, which has its own cookies, storage, processes and proxy.

use std::time::Duration;

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    connection::{BROWSER_SESSION, CdpConnection, string_of},
    proxy::{FailureLog, Proxy},
};
use crate::browser::{
    error::{BrowserError, ErrorCode},
    policy::Policy,
};

/// How long a closed page's process may take to end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// An isolated browser context. Dropping it disposes of it in the background.
pub(super) struct BrowserContext {
    connection: CdpConnection,
    pub policy: Policy,
    proxy: Proxy,
    /// The context's ID. It is held as a future, so that a cancel cannot leak a context that is
    /// still being created.
    id: Shared<BoxFuture<'static, Result<Value, BrowserError>>>,
    /// A future that disposes of the context when it is first polled.
    disposed: Shared<BoxFuture<'static, Result<(), BrowserError>>>,
}

impl BrowserContext {
    pub fn open(connection: CdpConnection, policy: &Policy) -> Result<Self, BrowserError> {
        let proxy = Proxy::start(policy.clone())?;
        let settings = json!({"proxyServer": proxy.url, "proxyBypassList": "<-loopback>"});
        let created = connection.call(BROWSER_SESSION, "Target.createBrowserContext", settings);

        let id = async { Ok(created.await?["browserContextId"].take()) }.boxed().shared();
        let disposed = dispose(connection.clone(), id.clone()).boxed().shared();
        Ok(Self { connection, policy: policy.clone(), proxy, id, disposed })
    }

    /// Sends the browser a command that applies to this context.
    pub async fn call(&self, method: &str, mut params: Value) -> Result<Value, BrowserError> {
        params["browserContextId"] = self.id.clone().await?;
        self.connection.call(BROWSER_SESSION, method, params).await
    }

    /// Calls `listener` for each page that opens in this context, before the page runs.
    pub async fn listen_for_pages(
        &self,
        listener: impl Fn(&CdpConnection, &str, &Value) + Send + Sync + 'static,
    ) -> Result<(), BrowserError> {
        self.connection.listen(&string_of(&self.id.clone().await?), listener);
        Ok(())
    }

    pub fn failures(&self) -> FailureLog {
        self.proxy.failures.clone()
    }

    /// Returns the context's cookies, in a form that can be set in another context.
    pub async fn cookies(&self) -> Result<Value, BrowserError> {
        let mut cookies = self.call("Storage.getCookies", json!({})).await?["cookies"].take();
        // A session cookie that was restored with the `expires` given here would expire at once.
        for cookie in cookies.as_array_mut().into_iter().flatten() {
            if cookie["session"] == true
                && let Some(fields) = cookie.as_object_mut()
            {
                fields.shift_remove("expires");
            }
        }
        Ok(cookies)
    }

    /// Cuts the context off from the network. This works even if the browser does not respond.
    pub fn disconnect(&self) {
        self.proxy.stop();
    }

    pub async fn dispose(self) -> Result<(), BrowserError> {
        self.disposed.clone().await
    }
}

impl Drop for BrowserContext {
    fn drop(&mut self) {
        if self.disposed.peek().is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.disposed.clone());
        }
    }
}

/// Disposes of a context, and waits until the processes of its pages have exited.
async fn dispose(
    connection: CdpConnection,
    id: impl Future<Output = Result<Value, BrowserError>>,
) -> Result<(), BrowserError> {
    let Ok(id) = id.await else { return Ok(()) };
    connection.remove_session(&string_of(&id));
    let before = renderer_pids(&connection).await;

    // The error is ignored if the whole browser has gone, because its pages have gone with it.
    let context = json!({"browserContextId": id});
    if let Err(error) =
        connection.call(BROWSER_SESSION, "Target.disposeBrowserContext", context).await
        && connection.is_listening_to(BROWSER_SESSION)
    {
        return Err(error);
    }

    // The browser replies as soon as it has released the pages' processes, while they still run.
    let after = renderer_pids(&connection).await;
    let started_at = Instant::now();
    for pid in before.into_iter().filter(|pid| !after.contains(pid)) {
        while test_kill_process(pid).is_ok() {
            if started_at.elapsed() > EXIT_TIMEOUT {
                return Err(BrowserError::new(
                    ErrorCode::Crashed,
                    "The page's process did not end.",
                ));
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

async fn renderer_pids(connection: &CdpConnection) -> Vec<Pid> {
    let reply = connection
        .call(BROWSER_SESSION, "SystemInfo.getProcessInfo", json!({}))
        .await
        .unwrap_or_default();
    let Some(processes) = reply["processInfo"].as_array() else { return Vec::new() };

    processes
        .iter()
        .filter(|process| process["type"] == "renderer")
        .filter_map(|process| Pid::from_raw(process["id"].as_u64()?.try_into().ok()?))
        .collect()
}
