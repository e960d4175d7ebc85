//! haltable connects to what psql connects to, and refuses what psql refuses.
//!
//! Each line of a table is `VERDICT | CONNECTION STRING | VARIABLES`. The verdict is `tls` or `plain`,
//! with any more of what [`WHEREABOUTS`] gives, or `no:` and a part of haltable's error.

mod addresses;
mod certificates;
mod passwords;

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use crate::support::{
    postgres::{self, PASSWORD, Postgres},
    program::{TestHome, built_binary, repository, run_to_exit},
};

const WHEREABOUTS: &str = "SELECT concat_ws(' ', CASE WHEN ssl THEN 'tls' ELSE 'plain' END, user,
    current_database(), coalesce(inet_server_port()::text, 'socket'), current_setting('timezone'))
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// A server, in whose folder the clients run.
struct Site {
    server: Postgres,
    home: TestHome,
}

impl Site {
    fn new() -> Self {
        Self { server: Postgres::start(), home: TestHome::new() }
    }

    fn with_certificates() -> Self {
        let site = Self { server: Postgres::start_with_tls(), home: TestHome::new() };
        let folder = site.server.folder();
        let mut script = Command::new("sh");
        script
            .arg(repository().join("tests/fixtures/postgres/certificates.sh"))
            .current_dir(folder);
        let (code, _, stderr) = run_to_exit(script);
        assert_eq!(code, 0, "{stderr}");
        site
    }

    fn write(&self, name: &str, mode: u32, text: &str) {
        let path = self.server.folder().join(name);
        fs::write(&path, self.expand(text)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Changes the server's settings, and waits until new connections have them.
    async fn configure(&self, settings: &str) {
        let mark = fastrand::u64(..).to_string();
        self.write(
            "data/postgresql.auto.conf",
            0o600,
            &format!("{settings}\ntest.mark = '{mark}'"),
        );
        self.server.query("SELECT pg_reload_conf()").await;
        while self.server.query("SELECT current_setting('test.mark', true)").await != mark {}
    }

    fn expand(&self, text: &str) -> String {
        let folder = self.server.folder().to_str().unwrap();
        let text =
            text.replace("$PORT", &self.server.port.to_string()).replace("$PASSWORD", PASSWORD);
        text.replace("$FOLDER", folder).replace("$ESCAPED_FOLDER", &folder.replace('/', "%2F"))
    }

    /// Runs a client. Unless a line says otherwise, it signs in to this server as its superuser.
    fn run(&self, program: &str, args: &[&str], variables: &str) -> (i32, String, String) {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.server.folder()).env_clear();
        command
            .env("PATH", postgres::path())
            .env("HOME", self.home.path())
            .env("PGSYSCONFDIR", self.home.path());
        let defaults =
            "PGHOST=127.0.0.1 PGPORT=$PORT PGUSER=tester PGDATABASE=postgres PGPASSWORD=$PASSWORD";
        for pair in self.expand(&format!("{defaults} {variables}")).split_whitespace() {
            match pair.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.env_remove(pair.trim_start_matches('-')),
            };
        }
        run_to_exit(command)
    }

    fn psql(&self, string: &str, variables: &str) -> Result<String, String> {
        match self.run("psql", &["-XAtw", "-c", WHEREABOUTS, "-d", string], variables) {
            (0, stdout, _) => Ok(stdout.trim().into()),
            (_, _, stderr) => Err(stderr),
        }
    }

    fn haltable(&self, args: &[&str], variables: &str) -> Result<String, String> {
        match self.run(built_binary("haltable").to_str().unwrap(), args, variables) {
            (0, stdout, _) => Ok(stdout),
            (_, stdout, stderr) => Err(stdout + &stderr),
        }
    }

    fn tool(&self, string: &str, variables: &str) -> Result<String, String> {
        let arguments = json!({"statements": [WHEREABOUTS]}).to_string();
        let result =
            self.haltable(&["call", "database_tool", &arguments, "--database", string], variables)?;
        let result: Value = result.parse().unwrap();
        Ok(result["data"][0]["result"]["rows"][0][0].as_str().unwrap().into())
    }

    /// Asserts each line's verdict for `database_tool`, and that psql has the very same.
    fn assert_as_psql(&self, table: &str) {
        self.assert_each(table, |string, variables, ours| {
            let theirs = self.psql(string, variables);
            (theirs.as_ref().ok() != ours.as_ref().ok()).then(|| format!("psql: {theirs:?}"))
        });
    }

    /// Asserts each line's verdict for haltable alone, where it differs from some or all versions of
    /// psql on purpose. The store must agree with `database_tool`.
    fn assert_own(&self, table: &str) {
        self.assert_each(table, |string, variables, ours| {
            let store = self.haltable(&["sessions", "--store", string], variables);
            (store.is_ok() != ours.is_ok()).then(|| format!("the store: {store:?}"))
        });
    }

    fn assert_each(
        &self,
        table: &str,
        disagreement: impl Fn(&str, &str, &Result<String, String>) -> Option<String>,
    ) {
        let mut faults = Vec::new();
        for line in self.expand(table).lines().filter(|line| !line.trim().is_empty()) {
            let mut columns = line.split('|').map(str::trim);
            let [verdict, string, variables] = [(); 3].map(|()| columns.next().unwrap_or_default());
            let ours = self.tool(string, variables);
            let is_expected = match (verdict.strip_prefix("no: "), &ours) {
                (Some(cause), Err(error)) => error.contains(cause) && !error.contains(PASSWORD),
                (None, Ok(whereabouts)) => whereabouts.starts_with(verdict),
                _ => false,
            };
            let other = disagreement(string, variables, &ours);
            if !is_expected || other.is_some() {
                faults.push(format!("{line}\nhaltable: {ours:?}\n{}", other.unwrap_or_default()));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    }
}
