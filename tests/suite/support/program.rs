//! Runs the `haltable` binary and the examples.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, mpsc},
    thread,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;

use super::{KEY, TEST_TIMEOUT, server::Server, tree::ProcessTree};

/// The path of a binary or an example of the workspace. The first call builds them all, because
/// Cargo does not build other packages' binaries for a test.
pub fn built_binary(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--workspace", "--bins", "--examples"])
            .current_dir(repository());
        cargo.args(folder.ends_with("release").then_some("--release"));
        // Cargo sets these variables for this test. Build scripts that watch them would run again.
        let is_ours = |name: &str| {
            ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
        };
        cargo.env_clear().envs(env::vars().filter(|(name, _)| !is_ours(name)));
        assert!(cargo.status().unwrap().success());
        folder
    });
    FOLDER.join(name)
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A temporary home folder. It contains an empty folder, the root, in which commands and tools
/// work.
pub struct TestHome(TempDir);

impl TestHome {
    pub fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::create_dir(home.root()).unwrap();
        home
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn root(&self) -> PathBuf {
        self.path().join("root")
    }

    /// Writes a file under the root, with its parent folders.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root().join(path)).ok()
    }

    /// A `haltable` command that runs in the root, with none of the tester's own settings.
    pub fn haltable(&self, args: &[&str]) -> Command {
        let mut command = Command::new(built_binary("haltable"));
        command.args(args).current_dir(self.root()).env_clear().env("HOME", self.path());
        command.env("PATH", env::var_os("PATH").unwrap()).env("OPENAI_API_KEY", KEY);
        command
    }

    /// Like [`Self::haltable`], with `server` as the model.
    pub fn haltable_with(&self, server: &Server, args: &[&str]) -> Command {
        let mut command = self.haltable(args);
        command.env("HALTABLE_MODEL", "m").env("OPENAI_BASE_URL", &server.url);
        command
    }
}

/// Runs a command with an empty stdin, and returns its exit code, stdout and stderr.
pub fn run_to_exit(mut command: Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let code = output.status.code().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    (code, stdout, stderr)
}

/// A child process that is killed on drop.
pub struct ChildGuard(pub Child);

impl ChildGuard {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Sends SIGSTOP or SIGTSTP, and waits until it has stopped.
    pub fn stop(&self, signal: Signal) {
        self.signal(signal);
        let waited = waitpid(Some(Pid::from_child(&self.0)), WaitOptions::UNTRACED).unwrap();
        assert!(waited.unwrap().1.stopped());
    }

    /// Closes its stdin, and waits for its exit code.
    pub fn finish(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A child process whose stdin is written, and whose stdout is read, line by line.
pub struct PipedChild {
    pub program: ChildGuard,
    lines: mpsc::Receiver<String>,
}

impl PipedChild {
    pub fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { program: ChildGuard(child), lines }
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.program.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits for the next line of output.
    pub fn line(&self) -> String {
        self.lines.recv_timeout(TEST_TIMEOUT).expect("no more output")
    }

    /// Reads the remaining lines, until stdout is closed.
    pub fn rest(&self) -> Vec<String> {
        self.lines.iter().collect()
    }

    /// Reads JSON events up to the next one of this type, and returns it.
    pub fn event(&self, kind: &str) -> Value {
        let mut events =
            std::iter::repeat_with(|| serde_json::from_str::<Value>(&self.line()).unwrap());
        events.find(|event| event["type"] == kind).unwrap()
    }

    /// Waits until a call has started all processes of [`TREE_SCRIPT`](super::tree::TREE_SCRIPT).
    pub fn tree(&self) -> ProcessTree {
        let mut tree = ProcessTree::default();
        while !tree.track(self.event("call_output")["data"].as_str().unwrap()) {}
        tree
    }
}

/// The interpreter of a virtual environment that a script in `scripts/services` has installed.
pub fn cached_python(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join(name).join("bin/python")
}
