//! Finds bubblewrap, and runs code under it.
//!
//! bubblewrap runs under a reaper as any command does, so the reaper's signals reach each process in
//! the sandbox. SIGTERM ends bubblewrap itself at once. It is not told to take the sandbox with it,
//! because the code would then lose its grace period.

use std::{
    env,
    ffi::OsString,
    io::Read,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    pin::pin,
};

use haltable::{
    __private::SandboxSetup,
    ExecuteContext,
    process::{Command, Exit, ProcessError},
};
use rustix::fs::{Access, access};

use super::{
    error::ConfineError,
    layout::{Layout, Options, memory_file},
    seccomp,
};
use crate::{
    eval::{interpreter::Interpreter, unattended},
    resolution::Resolution,
};

const ISOLATION: [&str; 9] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-net",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--new-session",
    "--cap-drop",
    "ALL",
];

/// The first program in the sandbox, which takes an interpreter, its fallback and their arguments.
///
/// Its report on descriptor 7 tells a failure of bubblewrap from one of the code. After a cancel the
/// report cannot be written, so no code starts that the cancel's signal has missed.
const START_SCRIPT: &str = r#"program=$1
command -v "$program" >/dev/null || program=$2
shift 2
[ "$program" ] || { printf m >&7; exit 127; }
printf s >&7 && exec "$program" "$@" 7>&-"#;
const STARTED: u8 = b's';
const MISSING: u8 = b'm';

/// A command line for bubblewrap that lacks only the code.
pub(super) struct Launcher {
    command: Command,
    env: Vec<(&'static str, PathBuf)>,
    report: UnixStream,
}

/// Finds bubblewrap on `PATH`, but not in the root, where the code could put a program of that name.
pub(super) fn find(root: &Path) -> Result<PathBuf, ConfineError> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("bwrap"))
        .filter(|file| {
            file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok()
        })
        .map(|file| Resolution::of(&file))
        .find(|resolution| !resolution.enters(root))
        .map(|resolution| resolution.end)
        .ok_or(ConfineError::NoBubblewrap)
}

impl Launcher {
    /// Prepares a sandbox in which `views` take the place of their folders. `held` stays open until all
    /// of its processes have ended.
    pub fn new(
        program: &Path,
        layout: &Layout,
        views: Vec<(&Path, OwnedFd)>,
        held: OwnedFd,
        env: Vec<(&'static str, PathBuf)>,
    ) -> Result<Self, ConfineError> {
        let (report, theirs) = UnixStream::pair()?;
        report.set_nonblocking(true)?;

        let mut options = Options { words: Vec::new(), setup: SandboxSetup::new(theirs.into()) };
        for word in ISOLATION {
            options.add(word, &[]);
        }
        let filter = seccomp::filter().ok_or(ConfineError::Architecture)?;
        options.add_with_file("--seccomp", memory_file(&filter)?, &[])?;
        options.add_with_file("--sync-fd", held, &[])?;
        layout.write_to(&mut options)?;
        for (folder, view) in views {
            options.setup.cover(folder, view)?;
        }

        let Options { words, mut setup } = options;
        let words = setup.pass(memory_file(&words)?)?.to_string();
        let command = Command::new(program)
            .args(["--args", &words, "/bin/sh", "-c", START_SCRIPT, "sh"])
            .current_dir("/");
        Ok(Self { command: setup.attach_to(command), env, report })
    }

    pub async fn run(
        self,
        interpreter: Interpreter,
        code: String,
        inherited_env: &[OsString],
        cx: &ExecuteContext,
    ) -> Result<Exit, ConfineError> {
        let Self { mut command, env, mut report } = self;
        let Interpreter { program, fallback, args } = interpreter;
        command = command.args([program, fallback.unwrap_or_default()]).args(args).stdin(code);
        command = inherited_env.iter().fold(unattended::apply(command), Command::inherit_env);
        for (name, value) in env {
            command = command.env(name, value);
        }
        // Cargo then builds with the crates that it has, rather than retrying the network.
        command = command.env("CARGO_NET_OFFLINE", "true");

        let mut running = pin!(command.run(cx));
        let finished = cx.or_cancelled(&mut running).await;
        let mut exit = match finished {
            Ok(outcome) => outcome?,
            Err(_) => {
                let _ = report.shutdown(std::net::Shutdown::Read);
                running.await?
            }
        };

        let mut state = [0];
        match report.read_exact(&mut state).map(|()| state[0]) {
            Ok(STARTED) => {
                // The sandbox's init process lasts as long as any other, and is not the code's.
                exit.left_running = exit.left_running.saturating_sub(1);
                Ok(exit)
            }
            Ok(MISSING) => Err(ProcessError::NotFound(program.into()).into()),
            _ if exit.stderr.contains("Unknown option") => {
                Err(ConfineError::OldBubblewrap(exit.stderr.trim().into()))
            }
            _ => Err(ConfineError::Barred(exit.stderr.trim().into())),
        }
    }
}
