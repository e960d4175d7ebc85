//! Connection strings and libpq's variables, wherever the command takes a database or a store.

use std::{fs, process::Command};

use serde_json::json;

use crate::support::{
    assert_has,
    postgres::{PASSWORD, Postgres},
    program::{TestHome, run_to_exit},
    server::{Server, call_reply, text_reply},
};

/// The command that runs one query with the tool.
fn query(home: &TestHome, database: &str, sql: &str) -> Command {
    let arguments = json!({"statements": [sql]}).to_string();
    home.haltable(&["call", "database_tool", &arguments, "--database", database])
}

#[test]
fn what_is_plainly_no_file_name_never_becomes_a_file_and_is_not_quoted() {
    let home = TestHome::new();
    let server = Server::new([text_reply("Hello.")]);
    run_to_exit(home.haltable_with(&server, &["run", "Hello.", "--session", "s"]));
    for location in [
        "mysql://me:hunter2@localhost/a",
        "postgresql+psycopg://me:hunter2@localhost/a",
        "postgres:/me:hunter2@localhost/a",
        "jdbc:postgresql://localhost/a?password=hunter2",
        "jdbc:sqlite:a.db",
        "me:hunter2@tcp(localhost)/a",
        "Host=localhost;Username=me;Password=hunter2",
        "host=localhost;password=hunter2",
        "Driver={PostgreSQL};Server=localhost;Pwd=hunter2",
        "'host=localhost password=hunter2'",
        "host=localhost password='hunter2",
        "password='hunter2",
        "port=a",
    ] {
        for command in [
            query(&home, location, "SELECT 1"),
            home.haltable_with(&server, &["run", "Go.", "--store", location]),
            home.haltable(&["sessions", "--store", location]),
            home.haltable(&["sessions", "move", "--to", location]),
        ] {
            let (code, stdout, stderr) = run_to_exit(command);
            assert_eq!(code, 2, "{location}: {stdout}{stderr}");
            assert_has(&stderr, "the connection string");
            assert!(!stderr.contains("hunter2"), "{stderr}");
        }
    }
    assert_eq!(fs::read_dir(home.root()).unwrap().count(), 0);

    for file in ["year=2024.db", "10:30 notes.db", "./host=a.db"] {
        assert_eq!(run_to_exit(query(&home, file, "SELECT 1")).0, 0);
        assert!(home.root().join(file).exists());
    }
}

#[test]
fn an_agent_file_with_a_password_in_either_form_is_refused() {
    let home = TestHome::new();
    for database in [
        "postgres://me:hunter2@localhost/a",
        "host=localhost password=hunter2",
        "host = localhost password = 'hunter2'",
        "Host=localhost;Pwd=hunter2",
    ] {
        home.write("a.toml", format!("database = {database:?}"));
        let (code, stdout, stderr) = run_to_exit(home.haltable(&["check", "a.toml"]));
        let said = stdout + &stderr;
        assert!(
            code != 0 && said.contains("set PGPASSWORD") && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn the_keyword_form_connects_and_is_kept_without_its_password() {
    let home = TestHome::new();
    let postgres = Postgres::start();
    postgres.query(r"ALTER ROLE tester PASSWORD 'it''s a \ hunter2://'").await;
    let kept = format!("host = 127.0.0.1 port={} user=tester dbname='postgres'", postgres.port);
    let whole = kept.replace(" user", r" password='it\'s a \\ hunter2://' user");
    let round = || {
        [
            call_reply(&[("database_tool", json!({"statements": ["SELECT 6000 + 66"]}))]),
            text_reply("Done."),
        ]
    };
    let model = Server::new([round(), round()].into_iter().flatten());

    run_to_exit(
        home.haltable_with(&model, &["run", "Go.", "--session", "s", "--database", &whole]),
    );
    assert_eq!(run_to_exit(home.haltable(&["sessions", "move", "--to", &whole])).0, 0);
    let mut again =
        home.haltable_with(&model, &["run", "Again.", "--session", "s", "--store", &kept]);
    again.env("PGPASSWORD", r"it's a \ hunter2://");
    assert_eq!(run_to_exit(again).1, "Done.\n");
    assert_eq!(model.last_messages("tool").iter().filter(|told| told.contains("6066")).count(), 2);

    let stored = postgres.query("SELECT metadata FROM haltable.sessions").await;
    assert_has(&stored, &kept);
    assert!(!postgres.dump().await.contains("hunter2"));
    assert_eq!(fs::read_dir(home.root()).unwrap().count(), 0);
}

#[test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
fn variables_give_what_the_string_leaves_out_and_none_is_passed_over() {
    let home = TestHome::new();
    let plain = Postgres::start();
    let secure = Postgres::start_with_tls();
    let certificate = |file| format!("PGSSLROOTCERT={}/{file}", secure.folder().display());
    // Gives the errors of the tool and the store, which are empty if both connect.
    let errors = |string: &str, variables: &str| {
        let store = home.haltable(&["sessions", "--store", string]);
        [query(&home, string, "SELECT 1"), store].map(|mut command| {
            command.envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
            match run_to_exit(command) {
                (0, ..) => String::new(),
                (_, stdout, stderr) => stdout + &stderr,
            }
        })
    };

    for (string, variables, expected_error) in [
        (plain.url(), "PGSSLMODE=require".into(), "does not support TLS"),
        (plain.url(), "PGREQUIRESSL=1".into(), "does not support TLS"),
        (plain.url(), "PGCHANNELBINDING=require".into(), "channel binding"),
        (plain.url(), "PGSSLMODE=sure".into(), "PGSSLMODE"),
        (plain.url(), "PGSERVICE=shop".into(), "PGSERVICE"),
        (plain.url(), "PGGSSENCMODE=require".into(), "PGGSSENCMODE"),
        (secure.url(), "PGSSLMODE=verify-full".into(), "not among the trusted"),
        (secure.url() + "?sslmode=require", certificate("stranger.crt"), "not among the trusted"),
    ] {
        for error in &errors(&string, &variables) {
            assert_has(error, expected_error);
        }
    }
    for (string, variables) in [
        (plain.url() + "?sslmode=prefer", "PGSSLMODE=require PGREQUIRESSL=1".into()),
        (plain.url(), "PGSSLMODE=disable PGREQUIRESSL=1 PGGSSENCMODE=disable".into()),
        (plain.url(), format!("PGSSLMODE= PGPORT={} PGUSER=none PGDATABASE=none", secure.port)),
        (
            secure.url(),
            format!(
                "PGSSLMODE=verify-ca PGCHANNELBINDING=require {}",
                certificate("authority.crt")
            ),
        ),
    ] {
        assert_eq!(errors(&string, &variables), ["", ""], "{variables}");
    }

    let whereabouts =
        "SELECT concat_ws(' ', user, current_database(), current_setting('work_mem'))";
    for string in ["postgres://", "postgres://127.0.0.1", "host=127.0.0.1"] {
        let mut command = query(&home, string, whereabouts);
        command.env("PGHOST", "127.0.0.1").env("PGPORT", plain.port.to_string());
        command.env("PGUSER", "tester").env("PGPASSWORD", PASSWORD).env("PGDATABASE", "template1");
        command.env("PGOPTIONS", "-c work_mem=7MB");
        assert_has(&run_to_exit(command).1, "tester template1 7MB");
    }
}
