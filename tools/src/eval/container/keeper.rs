//! The host's side of `keeper.sh`: one connection, which all calls in a container share.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bollard::{container::LogOutput, errors::Error as EngineError};
use futures::{StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::settings::Script;

pub(super) const SCRIPT: Script = Script(include_str!("keeper.sh"));
/// The least mark, in KiB. It is more than any machine's memory, for programs that heed the limit.
const FIRST_MARK: u64 = 1 << 40;
/// How often the keeper is asked whether signalled processes have ended.
const POLL: Duration = Duration::from_millis(20);
/// The most requests, and the most reports to one call, that wait.
const QUEUE: usize = 16;
/// More than any report has. The code can write to the keeper's output too.
const LINE_BYTES: usize = 64;

pub(super) type Input = Pin<Box<dyn AsyncWrite + Send>>;
pub(super) type Output = BoxStream<'static, Result<LogOutput, EngineError>>;

/// The connection closes when this is dropped.
pub(super) struct Keeper {
    requests: mpsc::Sender<String>,
    listeners: Arc<Listeners>,
    next_call: AtomicU64,
    gone: CancellationToken,
}

#[derive(Default)]
struct Listeners(Mutex<HashMap<u64, mpsc::Sender<Report>>>);

enum Report {
    Started { leader: u32 },
    Exited { code: i32 },
    Found { count: usize },
}

/// One call's share of the connection. Its methods give `None` once the keeper is gone.
pub(super) struct Line<'a> {
    keeper: &'a Keeper,
    reports: mpsc::Receiver<Report>,
    pub call: u64,
    /// The interpreter's, once it has been reported.
    pub exit_code: Option<i32>,
}

impl Keeper {
    pub fn new(mut input: Input, output: Output) -> Self {
        let (requests, mut waiting) = mpsc::channel::<String>(QUEUE);
        let (listeners, gone) = (Arc::<Listeners>::default(), CancellationToken::new());
        let write = async move {
            while let Some(request) = waiting.recv().await {
                input.write_all(request.as_bytes()).await?;
            }
            std::io::Result::Ok(())
        };
        let (read, guard) = (listeners.clone().serve(output), gone.clone().drop_guard());
        tokio::spawn(gone.clone().run_until_cancelled_owned(async move {
            let _guard = guard;
            tokio::select! {
                _ = write => {}
                () = read => {}
            }
        }));
        Self { requests, listeners, next_call: AtomicU64::new(0), gone }
    }

    pub fn is_there(&self) -> bool {
        !self.gone.is_cancelled()
    }

    /// Closes the connection, upon which the keeper exits.
    pub fn dismiss(&self) {
        self.gone.cancel();
    }

    pub fn line(&self) -> Line<'_> {
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (listener, reports) = mpsc::channel(QUEUE);
        self.listeners.lock().insert(call, listener);
        Line { keeper: self, reports, call, exit_code: None }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.dismiss();
    }
}

impl Listeners {
    /// Hands each line of the keeper's output to the call that it names.
    async fn serve(self: Arc<Self>, mut output: Output) {
        let mut line = Vec::new();
        while let Some(Ok(piece)) = output.next().await {
            for byte in piece.into_bytes() {
                if byte == b'\n' {
                    self.deliver(&line);
                    line.clear();
                } else if line.len() < LINE_BYTES {
                    line.push(byte);
                }
            }
        }
    }

    fn deliver(&self, line: &[u8]) -> Option<()> {
        let (call, report) = str::from_utf8(line).ok()?.split_once(' ')?;
        let report = match report.split_once(' ')? {
            ("started", leader) => Report::Started { leader: leader.parse().ok()? },
            ("exited", code) => Report::Exited { code: code.parse().ok()? },
            ("found", count) => Report::Found { count: count.parse().ok()? },
            _ => return None,
        };
        self.lock().get(&call.parse().ok()?)?.try_send(report).ok()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, mpsc::Sender<Report>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Line<'_> {
    /// What tells the call's processes from others, in KiB. See `call.sh`.
    pub fn mark(&self) -> u64 {
        FIRST_MARK + self.call
    }

    /// Waits until the interpreter starts, and gives the ID of the call's leader.
    pub async fn started(&mut self) -> Option<u32> {
        loop {
            if let Report::Started { leader } = self.next().await? {
                return Some(leader);
            }
        }
    }

    pub async fn exited(&mut self) -> Option<i32> {
        while self.exit_code.is_none() {
            self.next().await?;
        }
        self.exit_code
    }

    /// Sends SIGTERM to the call's processes, and SIGKILL after `grace`. When all have ended, it
    /// gives how many there were.
    pub async fn end(&mut self, leader: u32, grace: Duration) -> Option<usize> {
        let since = Instant::now();
        let signalled = self.signal("TERM", leader).await?;
        let mut left = signalled;
        while left > 0 {
            sleep(POLL).await;
            left = self.signal(if since.elapsed() < grace { "0" } else { "KILL" }, leader).await?;
        }
        Some(signalled)
    }

    async fn signal(&mut self, signal: &str, leader: u32) -> Option<usize> {
        let request = format!("{} {signal} {leader} {}\n", self.call, self.mark() * 1024);
        self.keeper.requests.send(request).await.ok()?;
        loop {
            if let Report::Found { count } = self.next().await? {
                return Some(count);
            }
        }
    }

    async fn next(&mut self) -> Option<Report> {
        let report = self.keeper.gone.run_until_cancelled(self.reports.recv()).await??;
        if let Report::Exited { code } = report {
            self.exit_code = Some(code);
        }
        Some(report)
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.keeper.listeners.lock().remove(&self.call);
    }
}
