//! Finds, starts and ends the Chromium process.

use std::{
    env, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::symlink,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use haltable::process::{Command, Process};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::ChildStderr, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::{BROWSER_SESSION, CdpConnection, string_of},
    page,
    profile::Profile,
    proxy::Proxy,
    window::Window,
};
use crate::browser::{
    error::{BrowserError, ErrorCode},
    policy::Policy,
};

const PROGRAM_NAMES: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
/// A browser that does not respond within this time is replaced.
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for killed processes to exit before the profile is removed.
const EXIT_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const STDERR_TAIL_BYTES: usize = 400;
/// A shell command that moves stdin and stdout to descriptors 3 and 4, where Chromium expects the
/// protocol. It also puts the profile folder first on `PATH`, for the sake of [`URL_HANDLERS`].
const WRAPPER: &str = r#"PATH=$PWD:$PATH exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#;
/// The programs that Chromium would start for links such as `mailto:`. They are shadowed by
/// `false`.
const URL_HANDLERS: [&str; 2] = ["xdg-email", "xdg-open"];
const FLAGS: &[&str] = &[
    "--remote-debugging-pipe",
    "--user-data-dir=profile",
    "--window-size=1280,800",
    "--no-startup-window",
    "--no-first-run",
    "--mute-audio",
    "--password-store=basic",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--js-flags=--max-old-space-size=1024",
    // A tab that is behind another must keep running.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    // No traffic may bypass the proxy.
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy",
    "--disable-quic",
    // The browser must make no requests of its own.
    "--disable-auto-reload",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=AutofillServerCommunication,BackForwardCache,HttpsUpgrades,InitialWebUI,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,Translate,WebUIOmniboxAimPopup,WebUIOmniboxPopup",
];

/// A running Chromium. Dropping it kills the browser, and then removes its profile.
pub(super) struct ChromiumProcess {
    connection: CdpConnection,
    process: Option<Process>,
    /// The read end of stderr. It hangs up once every process of the browser has exited.
    stderr_fd: OwnedFd,
    /// The end of stderr, for the error if the browser does not start.
    stderr_tail: Arc<Mutex<Vec<u8>>>,
    _tasks: [AbortOnDropHandle<()>; 2],
    /// The proxy for the browser's own requests, which refuses them all.
    _proxy: Proxy,
    _profile: Profile,
}

/// Returns the absolute path of `program`, or else of the first Chromium on `PATH`.
pub(super) fn find_program(program: Option<&Path>) -> Result<PathBuf, BrowserError> {
    let found = match program {
        Some(program) if program.is_file() => Some(program.into()),
        Some(program) => find_on_path(program),
        None => PROGRAM_NAMES.iter().find_map(|name| find_on_path(name.as_ref())),
    };
    found.and_then(|found| std::path::absolute(found).ok()).ok_or_else(|| {
        let name = program.unwrap_or("Chromium".as_ref()).display();
        let remedy = "Install it (apt-get install chromium), or say where it is";
        BrowserError::new(ErrorCode::Unavailable, format!("{name} was not found. {remedy}."))
    })
}

fn find_on_path(name: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
}

impl ChromiumProcess {
    pub fn start(program: Option<&Path>, window: Window) -> Result<Self, BrowserError> {
        let program = find_program(program)?;
        window.check()?;
        let deny_all = Policy::builder().build().map_err(start_error)?;
        Self::spawn(program, window, Proxy::start(deny_all)?).map_err(start_error)
    }

    fn spawn(program: PathBuf, window: Window, proxy: Proxy) -> io::Result<Self> {
        Profile::remove_abandoned();
        let profile = Profile::create()?;
        for name in URL_HANDLERS {
            symlink("/usr/bin/false", profile.path().join(name))?;
        }

        let command = window.configure(command(program, &proxy, &profile));
        let mut process = command.start().map_err(io::Error::other)?;
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let (Some(input), Some(output), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };

        let (connection, serve) = CdpConnection::new(input, output);
        connection.listen(BROWSER_SESSION, route_page_event);
        // A new page waits until it has a listener, or a dialog in it could block it unnoticed.
        let pages = json!({
            "autoAttach": true,
            "waitForDebuggerOnStart": true,
            "flatten": true,
            "filter": [{"type": "page"}],
        });
        drop(connection.call(BROWSER_SESSION, "Target.setAutoAttach", pages));

        let stderr_fd = stderr.as_fd().try_clone_to_owned()?;
        let stderr_tail = Arc::default();
        let tasks =
            [tokio::spawn(serve), tokio::spawn(collect_stderr(stderr, Arc::clone(&stderr_tail)))];
        Ok(Self {
            connection,
            process: Some(process),
            stderr_fd,
            stderr_tail,
            _tasks: tasks.map(AbortOnDropHandle::new),
            _proxy: proxy,
            _profile: profile,
        })
    }

    /// Waits for the browser to respond, and returns the connection to it.
    pub async fn ping(&self) -> Result<CdpConnection, BrowserError> {
        let reply = self.connection.call(BROWSER_SESSION, "Browser.getVersion", json!({}));
        match timeout(PING_TIMEOUT, reply).await {
            Ok(Ok(_)) => Ok(self.connection.clone()),
            Ok(Err(_)) => {
                Err(start_error(String::from_utf8_lossy(&self.stderr_tail.lock()).trim()))
            }
            Err(_) => Err(start_error(format!("it gave no answer in {PING_TIMEOUT:?}"))),
        }
    }

    pub async fn end(mut self) {
        if let Some(process) = self.process.take()
            && let Err(error) = process.end(Duration::ZERO).await
        {
            tracing::warn!(%error, "Chromium was not seen to end");
        }
    }
}

impl Drop for ChromiumProcess {
    fn drop(&mut self) {
        self.connection.close();
        self.process = None;
        // Wait for the processes to exit, or they would write to the profile after its removal.
        let _ = poll(&mut [PollFd::new(&self.stderr_fd, PollFlags::empty())], Some(&EXIT_TIMEOUT));
    }
}

fn command(program: PathBuf, proxy: &Proxy, profile: &Profile) -> Command {
    Command::new("/bin/sh")
        .args(["-c".into(), WRAPPER.into(), program])
        .args(FLAGS)
        .args([format!("--proxy-server={}", proxy.url)])
        // Chromium's sandbox refuses to start as root.
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .current_dir(profile.path())
        .env("HOME", profile.path())
        // The path is relative because Chromium puts a socket there, whose path must be short.
        .env("TMPDIR", ".")
}

/// Hands each new page to its browser context, and tells a page that it has closed.
fn route_page_event(connection: &CdpConnection, method: &str, event: &Value) {
    if method == "Target.detachedFromTarget" {
        connection.notify(&string_of(&event["sessionId"]), method, event);
    } else if method == "Target.attachedToTarget" {
        let context = event["targetInfo"]["browserContextId"].as_str();
        if !context.is_some_and(|context| connection.notify(context, method, event)) {
            page::discard(connection, event);
        }
    }
}

async fn collect_stderr(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut bytes = [0; 4096];
    while let Ok(count @ 1..) = stderr.read(&mut bytes).await {
        let mut tail = tail.lock();
        tail.extend(&bytes[..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}

fn start_error(cause: impl std::fmt::Display) -> BrowserError {
    BrowserError::new(ErrorCode::Unavailable, format!("Chromium did not start: {cause}"))
}
