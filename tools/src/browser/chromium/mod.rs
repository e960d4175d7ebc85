//! The driver for Chromium, which speaks the DevTools protocol over a pipe.
//!
//! A proxy for each tab enforces the policy, because request interception misses WebSockets and
//! workers. A pipe is used because other programs, and pages, could connect to a debugging port.

mod activity;
mod connection;
mod console;
mod context;
mod dialog;
mod events;
mod frame;
mod input;
mod keyboard;
mod page;
mod process;
mod profile;
mod proxy;
mod read;
mod tabs;
mod typing;
mod upload;
mod window;

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Once},
};

use haltable::Image;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    driver::{BrowserDriver, Query, Step, Tab, TabCommand},
    error::BrowserError,
    observation::Observation,
    policy::Policy,
};
use connection::CdpConnection;
use context::BrowserContext;
use process::ChromiumProcess;
use profile::Profile;
use tabs::Tabs;
use window::Window;

/// Chromium, which is headless by default. It starts when it is first needed, and again if it has died.
///
/// Clones share one browser. That ends when its last clone and tab are dropped, on
/// [`Browser::close`](super::Browser::close), or when the host dies.
#[derive(Clone, Default)]
#[must_use]
pub struct Chromium {
    program: Option<PathBuf>,
    window: Window,
    running: Arc<Mutex<Option<ChromiumProcess>>>,
}

/// A tab of [`Chromium`], together with the tabs that its pages open.
pub struct ChromiumTab {
    chromium: Chromium,
    policy: Policy,
    context: Option<BrowserContext>,
    tabs: Option<Tabs>,
    /// The cookies of the previous context, which are restored in the next one.
    cookies: Value,
}

impl Chromium {
    /// Uses the `chromium`, `chromium-browser` or `google-chrome` on `PATH`.
    ///
    /// The first call in a process removes the temporary folders that killed hosts have left.
    pub fn new() -> Self {
        static CLEANUP: Once = Once::new();
        CLEANUP.call_once(Profile::remove_abandoned);
        Self::default()
    }

    /// Uses this program instead of searching `PATH`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Shows the browser's window on the display that `DISPLAY` or `WAYLAND_DISPLAY` names.
    pub fn show_window(self) -> Self {
        // The process of a clone may be running without a window.
        Self { window: Window::Shown, running: Arc::default(), ..self }
    }

    /// Checks that the program exists and that a window has its display, without starting it.
    pub fn check(&self) -> Result<(), BrowserError> {
        process::find_program(self.program.as_deref())?;
        self.window.check()
    }

    /// Returns a connection to the browser, which is started or replaced if it does not respond.
    async fn connect(&self) -> Result<CdpConnection, BrowserError> {
        let mut running = self.running.lock().await;
        if let Some(process) = &*running
            && let Ok(connection) = process.ping().await
        {
            return Ok(connection);
        }

        if let Some(unresponsive) = running.take() {
            unresponsive.end().await;
        }
        running.insert(ChromiumProcess::start(self.program.as_deref(), self.window)?).ping().await
    }
}

impl BrowserDriver for Chromium {
    type Tab = ChromiumTab;

    fn name(&self) -> &str {
        "chromium"
    }

    fn tab(&self, policy: &Policy) -> ChromiumTab {
        ChromiumTab {
            chromium: self.clone(),
            policy: policy.clone(),
            context: None,
            tabs: None,
            cookies: Value::Null,
        }
    }

    async fn close(&self) {
        if let Some(process) = self.running.lock().await.take() {
            process.end().await;
        }
    }
}

impl ChromiumTab {
    fn tabs(&mut self) -> Result<&mut Tabs, BrowserError> {
        self.tabs.as_mut().ok_or_else(BrowserError::no_page)
    }
}

impl Tab for ChromiumTab {
    async fn visit(&mut self, url: &str) -> Result<(), BrowserError> {
        let connection = self.chromium.connect().await?;
        if !self.tabs.as_ref().is_some_and(Tabs::is_alive) {
            self.close().await?;
            let context = self.context.insert(BrowserContext::open(connection, &self.policy)?);
            self.tabs = Some(Tabs::open(context, &self.cookies).await?);
        }
        self.tabs()?.visit(url).await
    }

    async fn read(&mut self, query: &Query) -> Result<Observation, BrowserError> {
        self.tabs()?.read(query).await
    }

    async fn perform(&mut self, step: &Step) -> Result<(), BrowserError> {
        self.tabs()?.perform(step).await
    }

    async fn execute(&mut self, command: &TabCommand) -> Result<String, BrowserError> {
        self.tabs()?.execute(command).await
    }

    async fn screenshot(&mut self) -> Result<Image, BrowserError> {
        self.tabs()?.screenshot().await
    }

    /// Disposes of the whole context, because closing only the page would leave its service
    /// workers running.
    async fn close(&mut self) -> Result<(), BrowserError> {
        let was_open = self.tabs.take().is_some();
        let Some(context) = self.context.take() else { return Ok(()) };

        context.disconnect();
        if was_open && let Ok(cookies) = context.cookies().await {
            self.cookies = cookies;
        }
        context.dispose().await
    }
}

impl fmt::Debug for Chromium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chromium").field("program", &self.program).finish_non_exhaustive()
    }
}

impl fmt::Debug for ChromiumTab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChromiumTab").finish_non_exhaustive()
    }
}
