//! Starts a PostgreSQL server for one test.

use std::{
    fs,
    io::{BufRead, BufReader, Lines, Write},
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use tempfile::TempDir;

pub const PASSWORD: &str = "pw-5e1d07c3";
/// The user that runs the server if the tests run as root, which PostgreSQL refuses.
const NOBODY: u32 = 65534;

/// A script that runs a server in the current folder until its input closes, as it also does if the
/// test is killed. Each line of input is a port to start on, or `crash`.
const SCRIPT: &str = r#"
set -e
trap '' PIPE
trap 'pg_ctl stop -D data -m immediate >/dev/null 2>&1 || :; rm -rf "$PWD"' EXIT
echo "$PASSWORD" >password
initdb -D data -U tester --pwfile password --auth-local trust --auth-host scram-sha-256 \
    --no-sync --no-locale -E UTF8 >/dev/null
if [ "$TLS" = on ]; then
    certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2>/dev/null; }
    certify -subj /CN=stranger -keyout stranger.key -out stranger.crt
    certify -subj /CN=authority -keyout authority.key -out authority.crt
    certify -subj /CN=localhost -keyout data/server.key -out data/server.crt \
        -CA authority.crt -CAkey authority.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost
fi
echo made
while read -r port; do
    if [ "$port" = crash ]; then pg_ctl stop -D data -m immediate >/dev/null; echo down; continue; fi
    options="-p $port -h 127.0.0.1 -k '$PWD' -c ssl=$TLS -c fsync=off -c shared_buffers=16MB"
    if pg_ctl start -D data -l log -o "$options" >/dev/null 2>&1 </dev/null; then echo up; else echo down; fi
done
"#;

/// A running server, whose superuser is `tester`. Dropping this stops it and deletes its data.
pub struct Postgres {
    script: Child,
    replies: Lines<BufReader<ChildStdout>>,
    folder: TempDir,
    pub port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        Self::launch("off")
    }

    /// Starts a server with a certificate for `localhost`, signed by `authority.crt` and not by
    /// `stranger.crt`.
    pub fn start_with_tls() -> Self {
        Self::launch("on")
    }

    fn launch(tls: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT]).current_dir(&folder).process_group(0);
        command.env_clear().env("PATH", path()).env("PASSWORD", PASSWORD).env("TLS", tls);
        if rustix::process::geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut replies = BufReader::new(script.stdout.take().unwrap()).lines();
        assert_eq!(replies.next().unwrap().unwrap(), "made");
        let mut cluster = Self { script, replies, folder, port: 0 };
        // Another test may take a free port first.
        for _ in 0..5 {
            cluster.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if cluster.send_to_script(&cluster.port.to_string()) == "up" {
                return cluster;
            }
        }
        panic!("PostgreSQL did not start: {:?}", fs::read_to_string(cluster.folder().join("log")));
    }

    pub fn crash(&mut self) {
        assert_eq!(self.send_to_script("crash"), "down");
    }

    pub fn start_again(&mut self) {
        assert_eq!(self.send_to_script(&self.port.to_string()), "up");
    }

    /// Sends a line to [`SCRIPT`], and returns its reply.
    fn send_to_script(&mut self, line: &str) -> String {
        writeln!(self.script.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.replies.next().unwrap().unwrap()
    }

    /// The folder that holds the socket and the certificates.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("postgres://tester:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs SQL on a connection of its own, and returns what psql prints.
    pub async fn query(&self, sql: &str) -> String {
        self.run_client("psql", &["-XAtq", "-c", sql]).await.trim().into()
    }

    /// Dumps the database as plain SQL, which any role can restore.
    pub async fn dump(&self) -> String {
        let dump = self.run_client("pg_dump", &["--no-owner", "--no-privileges"]).await;
        // Only the latest versions of psql know these commands.
        let is_portable =
            |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
        dump.split_inclusive('\n').filter(is_portable).collect()
    }

    pub async fn restore(&self, dump: &Path) {
        let dump = dump.to_str().unwrap();
        self.run_client("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump]).await;
    }

    async fn run_client(&self, program: &str, args: &[&str]) -> String {
        let mut client = Command::new(program);
        client.env_clear().env("PATH", path()).env("PGHOST", self.folder());
        client.args(["-U", "tester", "-p", &self.port.to_string()]).args(args).arg("postgres");
        let output = tokio::task::spawn_blocking(move || client.output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the script's input, which makes it stop the server.
        let _ = self.script.wait();
    }
}

/// The PATH, extended by the folder in which Debian keeps the server's programs.
pub fn path() -> std::ffi::OsString {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    let newest: Option<PathBuf> = folders.filter(|bin| bin.join("initdb").exists()).max();
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths(newest.into_iter().chain(std::env::split_paths(&inherited))).unwrap()
}
