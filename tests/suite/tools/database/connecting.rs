//! How `database_tool` connects: URLs, passwords, TLS, and a driver of the host's own.

use haltable::tool::IntoTool;
use haltable_tools::database::{
    Access, Answer, Cell, DatabaseConnection, DatabaseDriver, DatabaseError, Rows,
};

use super::{
    postgres::{ASLEEP, one_is},
    *,
};
use crate::support::postgres::{PASSWORD, Postgres};

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for (url, expected_error) in [
        ("mysql://me:hunter2@localhost/a", "another scheme"),
        ("postgres://me:hunter2/a", "`port`"),
        ("postgres://me:a@hunter2@localhost/a", "%40"),
        ("postgres://me:1/hunter2@localhost/a", "%2F"),
        ("postgres://me:hunter2@localhost/a?port=1,2", "list of hosts"),
        ("postgres://me:hunter2@localhost/a?sslmode=yes", "verify-full"),
        ("postgres://me:hunter2@localhost/a?sslmode=verify-ca", "sslrootcert"),
        ("postgres://localhost/a?colour=red&password=hunter2", "`colour`"),
        ("postgres://localhost/a?password=a&hunter2=b", "%26"),
        ("host=localhost password=a hunter2", "'quotes'"),
        ("host=localhost password=a hunter2=b", "'quotes'"),
        ("host=localhost password='hunter2", "not closed"),
        ("host= password=hunter2", "within its value for `host`"),
        ("host=localhost password=hunter2 require_auth=md5", "`require_auth`"),
        ("host=localhost sslpassword=a hunter2=b", "'quotes'"),
        ("host=localhost password=hunter2 port=none", "`port`"),
    ] {
        let tool = DatabaseTool::postgres(url);
        let said = format!("{tool:?} {:?}", tool.clone().into_tool().unwrap_err());
        assert!(said.contains(expected_error) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL; scripts/test installs it")]
async fn the_password_comes_from_the_url_or_the_environment_and_is_never_shown() {
    // A test cannot set its own environment, so it runs itself again.
    if let Ok(url) = std::env::var("HALTABLE_TEST_URL") {
        DatabaseTool::postgres(&url).check().await.unwrap();
        let wrong = DatabaseTool::postgres(url.replace('@', ":wrong@"));
        return assert!(wrong.check().await.is_err());
    }
    let cluster = Postgres::start();
    let again = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("HALTABLE_TEST_URL", cluster.url().replace(&format!(":{PASSWORD}"), ""))
        .env("PGPASSWORD", PASSWORD)
        .output();
    assert_has(&String::from_utf8_lossy(&again.unwrap().stdout), "1 passed");

    let folder = cluster.folder().display();
    let port = cluster.port;
    let by_file = format!("postgresql://tester@/postgres?host={folder}&port={port}");
    DatabaseTool::postgres(by_file).check().await.unwrap();

    for (url, expected_error) in [
        (cluster.url().replace('@', "x@"), "password authentication failed"),
        (cluster.url() + "?sslmode=require", "does not support TLS"),
        (format!("postgres://tester:{PASSWORD}@/postgres?host={folder}/none"), "the server runs"),
    ] {
        let tool = DatabaseTool::postgres(url);
        let result = Client::new(tool.clone()).approved(&["SELECT 1"]).await;
        assert_has(&result.output, expected_error);
        let said = format!("{result:?} {tool:?} {:?}", tool.check().await.unwrap_err());
        assert!(!said.contains(PASSWORD), "{said}");
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL; scripts/test installs it")]
async fn tls_is_used_and_checked_as_sslmode_asks() {
    let cluster = Postgres::start_with_tls();
    let client = |options: &str, name: &str| {
        let options =
            options.replace("ROOTS/", &format!("sslrootcert={}/", cluster.folder().display()));
        let url = cluster.url().replace("127.0.0.1", name);
        Client::new(DatabaseTool::postgres(format!("{url}?hostaddr=127.0.0.1&{options}")))
    };
    let query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    for (options, name, is_encrypted) in [
        ("sslmode=disable", "localhost", false),
        ("", "localhost", true),
        ("sslmode=require", "127.0.0.1", true),
        ("sslmode=verify-ca&ROOTS/authority.crt", "127.0.0.1", true),
        ("sslmode=verify-full&ROOTS/authority.crt", "localhost", true),
    ] {
        assert_eq!(client(options, name).rows(query).await, json!([[is_encrypted]]), "{options}");
    }
    for (options, name, expected_error) in [
        ("sslmode=verify-full&ROOTS/authority.crt", "127.0.0.1", "not valid for the name"),
        ("sslmode=verify-full", "localhost", "not among the trusted"),
        ("sslmode=require&ROOTS/stranger.crt", "localhost", "not among the trusted"),
        ("sslmode=verify-ca&ROOTS/none.crt", "localhost", "none.crt` cannot be read"),
    ] {
        client(options, name).assert_fails(query, expected_error).await;
    }
    let client = client("sslmode=verify-full&ROOTS/authority.crt", "localhost");
    let result = client.cancelled(&["SELECT pg_sleep(600)"], one_is(&cluster, ASLEEP)).await;
    assert_eq!(result.status, CallStatus::Cancelled, "{}", result.output);
}

/// Gives each statement back for ever, and takes `touch` for a write.
struct Echo;

impl DatabaseDriver for Echo {
    type Connection = Self;

    fn dialect(&self) -> &str {
        "EchoQL"
    }

    async fn connect(&self, _: Access, _: &ExecuteContext) -> Result<Self, DatabaseError> {
        Ok(Self)
    }
}

impl DatabaseConnection for Echo {
    async fn run(
        &mut self,
        statement: &str,
        access: Access,
        mut rows: Rows,
        _: &ExecuteContext,
    ) -> Result<Answer, DatabaseError> {
        if (statement, access) == ("touch", Access::Read) {
            return Err(DatabaseError::WouldWrite("it touches".into()));
        }
        rows.set_columns(["said"]);
        while rows.push([Cell::Text(statement)]) {}
        Ok(Answer::Rows(rows))
    }

    fn in_transaction(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn a_driver_of_the_hosts_own_gets_the_limits_and_the_approval() {
    let client = Client::new(DatabaseTool::with_driver(Echo).max_rows(2));
    assert_has(client.0.tools()[0].description(), "EchoQL");
    assert_eq!(client.rows("hello").await, json!([["hello"], ["hello"]]));
    client.assert_asks("touch").await;
}
