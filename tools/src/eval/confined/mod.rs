//! Runs code on this machine, in a sandbox that bubblewrap builds for each call.
//!
//! A call goes through three steps. `sandbox` decides what the code may see, with the help of
//! `system`, `toolchains`, `scan` and `stores`, and writes that down as a `layout`. `bubblewrap` runs the code
//! in that layout, under a `seccomp` filter. `protection` then checks the paths that no mount could
//! guard, and `standby` does so if the host has died.

mod bubblewrap;
mod error;
mod files;
mod git;
mod layout;
mod protection;
mod sandbox;
mod scan;
mod seccomp;
mod standby;
mod stores;
mod system;
mod toolchains;

use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc};

use haltable::{
    ExecuteContext,
    process::{Exit, ProcessError},
    tool::Exposure,
};
use tokio::task::spawn_blocking;

use super::{
    driver::{EvalAction, EvalDriver},
    local::LocalEval,
};
use error::ConfineError;
use protection::Protection;
use sandbox::{Sandbox, Settings, Shared};

const DESCRIPTION: &str = "It runs in a sandbox with no network and no Unix sockets. It can read \
    the system's folders and the installed toolchains, and can change only the working folder. \
    What it writes to /tmp or HOME is gone after the call. Git's hooks and config and the agent's \
    settings are read-only, and files that hold secrets cannot be opened. If Git tracks such a \
    file, leave it out, as in `git add -A -- ':!.env'`.";

/// Runs code on this machine in a sandbox, so that its calls need no approval.
///
/// The code can change only the folder, and has no network. It can also read the system's folders
/// and the toolchains on `PATH`. Git's hooks and settings and the agent's
/// [protected paths](haltable::AgentBuilder::protect) are read-only, and session stores and files that
/// usually hold secrets are hidden. A call with the argument `unconfined` leaves the sandbox, and needs approval.
///
/// The driver needs Linux and bubblewrap. Without them calls fail, and no code runs.
///
/// ```
/// use haltable_tools::eval::{ConfinedEval, EvalTool};
///
/// # #[tokio::main] async fn main() {
/// let driver = ConfinedEval::new(".").hide("customers.csv");
/// if let Err(why) = driver.check().await {
///     eprintln!("Calls will fail: {why}");
/// }
/// let tool = EvalTool::with_driver(driver);
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConfinedEval {
    settings: Settings,
    inherited_env: Vec<OsString>,
    may_leave: bool,
    shared: Arc<Shared>,
}

impl ConfinedEval {
    /// Creates a driver that confines code to `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            settings: Settings { root: folder.into(), ..Settings::default() },
            inherited_env: Vec::new(),
            may_leave: true,
            shared: Arc::default(),
        }
    }

    /// Lets the code read one more folder, apart from the secret files in it.
    pub fn read(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.readable.push(folder.into());
        self
    }

    /// Like [`read`](Self::read), for a folder that may come and go, such as a skill's. The model is
    /// not told of it. It is left out while it is missing, or while its path has a link in it.
    pub fn read_if_present(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.readable_if_present.push(folder.into());
        self
    }

    /// Hides a file or a folder that the code could otherwise read, such as the folder of
    /// [`Runtime::checkpoints`](haltable::Runtime::checkpoints).
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.hidden.push(path.into());
        self
    }

    /// Passes one more of the host's environment variables to the code.
    pub fn inherit_env(mut self, name: impl Into<OsString>) -> Self {
        self.inherited_env.push(name.into());
        self
    }

    /// Takes the argument `unconfined` away, so that no approval lets code leave the sandbox.
    pub fn forbid_unconfined(mut self) -> Self {
        self.may_leave = false;
        self
    }

    /// Checks that the sandbox can be built on this machine, by running an empty script in it.
    pub async fn check(&self) -> Result<(), impl std::error::Error + Send + Sync + use<>> {
        let cx = ExecuteContext::default();
        self.run_confined(EvalAction::Shell, String::new(), &cx).await.map(drop)
    }

    async fn run_confined(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ConfineError> {
        let settings = self.settings.clone();
        let shared = self.shared.clone();
        let planned = cx.blocking(move |cx| Sandbox::plan(&settings, &shared, cx));
        let Sandbox { launcher, protection } = planned.await??;

        // The deferred check runs even if this future is dropped, which happens to a call whose code
        // outlasts the grace period.
        let deferred = protection.clone();
        cx.defer(async move |cx| drop(enforce(deferred, &cx).await));

        let mut outcome = launcher.run(action.into(), code, &self.inherited_env, cx).await;
        if let Ok(exit) | Err(ConfineError::Process(ProcessError::Stopped(exit))) = &mut outcome {
            exit.stderr += &enforce(protection, cx).await;
        }
        outcome
    }
}

/// Sets aside the protected files that the code has created. Streams and returns the words that tell
/// the model so.
async fn enforce(protection: Arc<Protection>, cx: &ExecuteContext) -> String {
    let notices = spawn_blocking(move || protection.enforce()).await.unwrap_or_default();
    cx.stderr(&notices);
    notices
}

impl EvalDriver for ConfinedEval {
    async fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        Ok(self.run_confined(action, code, cx).await?)
    }

    fn exposures(&self) -> Vec<Exposure> {
        let way_out = self.may_leave.then_some(Exposure::WayOutIfApproved);
        [Exposure::PrivateData].into_iter().chain(way_out).collect()
    }

    fn local_root(&self) -> Option<PathBuf> {
        Some(self.settings.root.clone())
    }

    fn confinement(&self) -> Option<String> {
        let folders = self.settings.readable.iter();
        let folders: Vec<_> = folders.map(|folder| folder.display().to_string()).collect();
        Some(match folders.as_slice() {
            [] => DESCRIPTION.into(),
            _ => format!("{DESCRIPTION} It can also read {}.", folders.join(", ")),
        })
    }

    fn unconfined(&self) -> Option<LocalEval> {
        let local = LocalEval::new(&self.settings.root);
        self.may_leave.then(|| self.inherited_env.iter().fold(local, LocalEval::inherit_env))
    }
}

impl fmt::Debug for ConfinedEval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfinedEval").field("settings", &self.settings).finish_non_exhaustive()
    }
}
