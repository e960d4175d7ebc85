//! Runs code in a Docker container.
//!
//! The engine cannot kill an exec, and does not notice that a client has died. So the container's
//! main process is a reaper, which signals a call's processes on request, and exits when the host's
//! connection closes. The engine then removes the container.

mod call;
mod engine;
mod error;
#[cfg(target_os = "linux")]
mod idmap;
mod instance;
mod leftovers;
mod mount;
mod owner;
mod reaper;
mod script;
mod settings;
mod slot;

use std::{collections::HashMap, ffi::OsString, fmt, path::PathBuf};

use haltable::{
    ExecuteContext, SessionId,
    process::{Exit, ProcessError},
    tool::Exposure,
};
use parking_lot::Mutex;

use super::driver::{EvalAction, EvalDriver};
use call::ContainerCall;
use error::ContainerError;
use mount::WorkMount;
use settings::ContainerSettings;
use slot::Slot;

/// Runs code in a Docker container, one for each session.
///
/// The container has no network and no capabilities, and its user is not root. The code can write
/// only to the folder, which is mounted at `/work`, and to memory, as `/tmp`.
///
/// ```
/// use haltable_tools::eval::{ContainerEval, EvalTool};
///
/// # #[tokio::main] async fn main() {
/// let driver = ContainerEval::new("python:3-slim", ".").max_memory_bytes(512 << 20).max_cpus(0.5);
/// if let Err(why) = driver.check().await {
///     eprintln!("Calls will fail: {why}");
/// }
/// let tool = EvalTool::with_driver(driver);
/// # }
/// ```
#[must_use]
pub struct ContainerEval {
    settings: ContainerSettings,
    sessions: Mutex<HashMap<SessionId, Slot>>,
}

impl ContainerEval {
    /// Creates a driver that runs code in `folder`, in a container of `image`. The engine must
    /// already have the image, and the image must have a `/bin/sh`.
    pub fn new(image: impl Into<String>, folder: impl Into<PathBuf>) -> Self {
        Self {
            settings: ContainerSettings::new(image.into(), folder.into()),
            sessions: Mutex::default(),
        }
    }

    /// Limits a container's memory, which includes its `/tmp`. The default is 1 GiB.
    pub fn max_memory_bytes(mut self, bytes: u64) -> Self {
        self.settings.max_memory_bytes = bytes;
        self
    }

    /// Limits a container's CPU time to that of this many processors. The default is 1.
    pub fn max_cpus(mut self, cpus: f64) -> Self {
        self.settings.max_cpus = cpus;
        self
    }

    /// Limits a container's processes and threads. The default is 512.
    pub fn max_processes(mut self, count: u32) -> Self {
        self.settings.max_processes = count;
        self
    }

    /// Passes one of the host's environment variables to the code, which otherwise sees none.
    pub fn inherit_env(mut self, name: impl Into<OsString>) -> Self {
        self.settings.inherited_env.push(name.into());
        self
    }

    /// Sets the engine's socket. The default is that of `DOCKER_HOST`, or `/var/run/docker.sock`.
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.socket = Some(path.into());
        self
    }

    /// Checks what it can without starting a container: that the engine, the image and the folder
    /// exist, and that the limits can be enforced.
    ///
    /// This check, or else the first call, removes the containers and mounts that killed hosts have
    /// left.
    pub async fn check(&self) -> Result<(), impl std::error::Error + Send + Sync + use<>> {
        engine::connect(&self.settings).await?;
        WorkMount::open(&self.settings.folder).await?;
        Ok::<_, ContainerError>(())
    }

    async fn run_in(&self, slot: &Slot, call: ContainerCall) -> Result<Exit, ProcessError> {
        let lease = call.cx.or_cancelled(slot.lease(&self.settings)).await;
        let lease = lease.map_err(|_| call::never_started())??;
        call.run(lease).await
    }
}

impl EvalDriver for ContainerEval {
    async fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        let env = self.settings.environment()?;
        let call = ContainerCall { interpreter: action.into(), code, env, cx: cx.clone() };
        if let Some(session) = cx.session_id() {
            let slot = self.sessions.lock().entry(session).or_default().clone();
            return self.run_in(&slot, call).await;
        }

        // A standalone call gets a container of its own. The deferred clean-up removes it even if
        // this future is dropped.
        let slot = Slot::default();
        let deferred = slot.clone();
        cx.defer(async move |_| deferred.clear().await);

        let result = self.run_in(&slot, call).await;
        slot.clear().await;
        result
    }

    fn exposures(&self) -> Vec<Exposure> {
        vec![Exposure::PrivateData]
    }

    fn local_root(&self) -> Option<PathBuf> {
        Some(self.settings.folder.clone())
    }

    fn has_session_state(&self) -> bool {
        true
    }

    async fn end_session(&self, session: SessionId) {
        let slot = self.sessions.lock().remove(&session);
        if let Some(slot) = slot {
            slot.clear().await;
        }
    }
}

/// A clone has the same settings, and containers of its own.
impl Clone for ContainerEval {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), sessions: Mutex::default() }
    }
}

impl fmt::Debug for ContainerEval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerEval").field("settings", &self.settings).finish_non_exhaustive()
    }
}
