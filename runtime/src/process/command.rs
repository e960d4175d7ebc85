//! A program that runs as part of a call.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fmt, io,
    path::{Path, PathBuf},
    pin::pin,
    process::Stdio,
    time::Duration,
};

use futures::future::join3;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout},
};

use super::{
    capture::Capture,
    end_note::EndNote,
    exit::{Exit, ProcessError},
    reaper::Reaper,
    schedule::KillSchedule,
    sys,
};
use crate::context::{CancelCause, CancelScope, ExecuteContext, ScopeGuard};

/// The variables that a command inherits. None of them holds a secret.
const INHERITED_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
];
/// Where programs are looked for when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How long to keep reading the pipes once the tree has ended. A process outside the tree may have
/// been given one of them, and could keep it open for ever.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 16 * 1024;
/// How a call's result describes the processes of a reaper that did not confirm their end.
pub(super) const UNCONFIRMED_PROCESSES: &str = "processes whose reaper was killed";

/// A program to run as part of a call.
///
/// Its environment holds only `PATH`, `HOME`, the locale and the like, and what is added here.
///
/// ```
/// use haltable::{ExecuteContext, process::Command};
///
/// # #[tokio::main] async fn main() -> Result<(), haltable::process::ProcessError> {
/// let exit = Command::new("sort").stdin("b\na\n").run(&ExecuteContext::default()).await?;
/// assert_eq!((exit.code, exit.stdout.as_str()), (0, "a\nb\n"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    folder: Option<PathBuf>,
    env: BTreeMap<OsString, OsString>,
    stdin: Vec<u8>,
    #[cfg(target_os = "linux")]
    sandbox: Option<std::sync::Arc<sys::sandbox::SandboxSetup>>,
}

impl Command {
    /// Creates a command that runs `program`, which is looked for on the command's `PATH`.
    pub fn new(program: impl Into<OsString>) -> Self {
        let mut command = Self {
            program: program.into(),
            args: Vec::new(),
            folder: None,
            env: BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]),
            stdin: Vec::new(),
            #[cfg(target_os = "linux")]
            sandbox: None,
        };
        for name in INHERITED_VARIABLES {
            command = command.inherit_env(name);
        }
        command
    }

    /// Adds arguments. Together they may take about 128 KiB; pass more as [`stdin`](Self::stdin).
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets the folder that the program starts in.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Passes on one of the host's environment variables, if it is set.
    pub fn inherit_env(self, name: impl AsRef<OsStr>) -> Self {
        match env::var_os(&name) {
            Some(value) => self.env(name.as_ref(), value),
            None => self,
        }
    }

    /// Sets the program's standard input, which is otherwise empty.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    /// Runs the program, streams its output to `cx`, and returns when its whole tree has ended.
    ///
    /// When the call is cancelled or this future is dropped, the tree gets SIGTERM, and SIGKILL
    /// after the grace period. So does whatever the command leaves running when it exits.
    pub async fn run(mut self, cx: &ExecuteContext) -> Result<Exit, ProcessError> {
        let scope_guard = enter_scope(cx)?;
        if let Some(EndNote(path)) = cx.value::<EndNote>() {
            self = self.env("HALTABLE_END_NOTE", path);
        }
        let reaper = self.spawn(KillSchedule::of(cx))?;
        let cancel_scope = cx.env.cancel_scope.child();
        let _cancel_on_drop = cancel_scope.cancel_on_drop();

        // A separate task ends the tree gracefully even if the tool's future is dropped.
        let task =
            tokio::spawn(supervise(reaper, self.stdin, cancel_scope, scope_guard, cx.clone()));
        task.await.unwrap_or(Err(ProcessError::Lost))
    }

    /// Finds the program, and starts it under a reaper.
    pub(super) fn spawn(&self, schedule: KillSchedule) -> Result<Reaper, ProcessError> {
        let folder = self.folder();
        if !folder.is_dir() {
            let cause = format!("the folder {} does not exist", folder.display());
            return Err(ProcessError::Spawn(io::Error::new(io::ErrorKind::NotFound, cause)));
        }

        let program = find_program(&self.program, &self.env[OsStr::new("PATH")], folder)
            .ok_or_else(|| ProcessError::NotFound(self.program.clone()))?;
        self.spawn_path(program, schedule, |_| Ok(())).map_err(ProcessError::Spawn)
    }

    /// Starts the file at the path `program` under a reaper. Each stream is a pipe, unless `adjust`
    /// changes that.
    pub(super) fn spawn_path(
        &self,
        program: OsString,
        schedule: KillSchedule,
        adjust: impl FnOnce(&mut tokio::process::Command) -> io::Result<()>,
    ) -> io::Result<Reaper> {
        let folder = self.folder();
        let mut argv = Vec::new();
        // `setsid` gives the command its own process group, so its `kill -9 0` misses the reaper.
        if sys::tracks_trees()
            && let Some(setsid) = find_program("setsid".as_ref(), DEFAULT_PATH.as_ref(), folder)
        {
            argv.push(setsid);
        }
        argv.push(program);
        argv.extend_from_slice(&self.args);

        Reaper::spawn(&argv, schedule, |shell| {
            shell.current_dir(folder).env_clear().envs(&self.env);
            shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            #[cfg(target_os = "linux")]
            if let Some(sandbox) = &self.sandbox {
                sandbox.apply(shell)?;
            }
            adjust(shell)
        })
    }

    fn folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(Path::new("."))
    }
}

#[cfg(target_os = "linux")]
impl sys::sandbox::SandboxSetup {
    /// Makes `command` start with this setup.
    pub fn attach_to(self, command: Command) -> Command {
        Command { sandbox: Some(self.into()), ..command }
    }
}

/// Leaves out the environment and the input, which may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}

/// Makes the call wait for a process that is about to start. Fails if the call has been stopped.
pub(super) fn enter_scope(cx: &ExecuteContext) -> Result<ScopeGuard, ProcessError> {
    match cx.scope().enter("a process") {
        Some(scope_guard) if cx.check().is_ok() => Ok(scope_guard),
        _ => Err(ProcessError::stopped_without_output()),
    }
}

/// Finds a program as a shell would that runs in `folder` with this `PATH`.
fn find_program(program: &OsStr, path: &OsStr, folder: &Path) -> Option<OsString> {
    let has_slash = program.as_encoded_bytes().contains(&b'/');
    let search_path = if has_slash { OsStr::new(".") } else { path };
    env::split_paths(search_path)
        .filter_map(|entry| std::path::absolute(folder.join(entry).join(program)).ok())
        .find(|file| is_executable(file))
        .map(PathBuf::into_os_string)
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Feeds a command its input and captures its output, until its whole tree has ended.
async fn supervise(
    mut reaper: Reaper,
    input: Vec<u8>,
    cancel_scope: CancelScope,
    scope_guard: ScopeGuard,
    cx: ExecuteContext,
) -> Result<Exit, ProcessError> {
    let capture = Capture::new(&cx);
    let (cancel_cause, kill_report) = {
        let stdin = reaper.child.stdin.take();
        let write_stdin = async { stdin?.write_all(&input).await.ok() };
        let read_stdout = read_pipe(reaper.child.stdout.take(), |bytes| capture.stdout(bytes));
        let read_stderr = read_pipe(reaper.child.stderr.take(), |bytes| capture.stderr(bytes));
        let mut pipes = pin!(join3(write_stdin, read_stdout, read_stderr));

        let mut tree_ended = pin!(async {
            let cancel_cause = wait_for_exit_or_cancel(&mut reaper, &cancel_scope, &cx).await;
            let grace_start = cancel_cause.map_or_else(Instant::now, |cause| cause.at);
            let kill_report = reaper.end(grace_start + cx.grace()).await;
            (cancel_cause, kill_report)
        });
        tokio::select! {
            biased;
            ending = &mut tree_ended => {
                let _ = timeout(DRAIN_TIMEOUT, pipes).await;
                ending
            }
            _ = &mut pipes => tree_ended.await,
        }
    };

    let was_cancelled = cancel_cause.is_some();
    let exit_code = match reaper.exited().await {
        Some(code) if kill_report.confirmed => code,
        None if kill_report.confirmed && was_cancelled => Exit::NO_CODE,
        _ => {
            scope_guard.mark_unconfirmed(UNCONFIRMED_PROCESSES);
            return Err(ProcessError::Lost);
        }
    };

    let mut exit = capture.finish(exit_code);
    if was_cancelled {
        Err(ProcessError::Stopped(exit))
    } else if reaper.expiry.is_some() {
        Err(ProcessError::HostFrozen)
    } else {
        exit.left_running = kill_report.signalled;
        Ok(exit)
    }
}

/// Waits until the command exits or is cancelled. Returns the cause if the cancel came first.
async fn wait_for_exit_or_cancel(
    reaper: &mut Reaper,
    cancel_scope: &CancelScope,
    cx: &ExecuteContext,
) -> Option<CancelCause> {
    let has_exited = tokio::select! {
        biased;
        _ = reaper.exited() => true,
        _ = cancel_scope.cancelled() => {
            // A host that was frozen first reads what the reaper has reported in the meantime.
            KillSchedule::of(cx).is_overdue()
                && timeout(KillSchedule::CATCH_UP, reaper.exited()).await.is_ok()
        }
    };

    if let Some(expiry) = reaper.expiry {
        expiry.apply(cx);
    } else if has_exited {
        return None;
    }
    cancel_scope.cause()
}

/// Passes each chunk from a pipe to `on_chunk`, until the pipe closes or fails.
async fn read_pipe(pipe: Option<impl AsyncRead + Unpin>, on_chunk: impl Fn(&[u8])) {
    let Some(mut pipe) = pipe else { return };
    let mut bytes = Vec::with_capacity(READ_BYTES);
    while let Ok(1..) = pipe.read_buf(&mut bytes).await {
        on_chunk(&bytes);
        bytes.clear();
    }
}
