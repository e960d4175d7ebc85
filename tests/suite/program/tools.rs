//! The tools' settings on the command line.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    postgres::{PASSWORD, Postgres},
    program::*,
    server::*,
};

fn call(home: &TestHome, tool: &str, arguments: Value, options: &[&str]) -> Value {
    let (_, stdout, stderr) =
        run_to_exit(home.haltable(&[&["call", tool, &arguments.to_string()], options].concat()));
    serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("{stderr}"))
}

fn sql(statement: &str) -> (&'static str, Value) {
    ("database_tool", json!({"statements": [statement]}))
}

#[test]
fn tools_says_what_is_not_usable_and_why() {
    let home = TestHome::new();
    let options = ["tools", "--json", "--sandbox", "any", "--chromium", "/no/browser"];
    let mut command = home.haltable(&options);
    command.env("DOCKER_HOST", format!("unix://{}/no.sock", home.path().display()));
    let (code, stdout, _) = run_to_exit(command);
    let tools = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let reasons: Value = tools
        .map(|tool| (tool["name"].as_str().unwrap().to_owned(), tool["reason"].clone()))
        .collect();
    assert_eq!((code, reasons.as_object().unwrap().len()), (0, 15));
    assert!(["disk_tool", "bash_tool", "doc_tool"].iter().all(|name| reasons[name].is_null()));
    for (name, reason) in [
        ("eval_tool", "no.sock"),
        ("database_tool", "--database"),
        ("computer_tool", "DISPLAY"),
        ("inspect_tool", "/no/browser was not found"),
        ("extract_tool", "--extract-schema"),
        ("skill_tool", "no skills"),
    ] {
        assert_has(reasons[name].as_str().unwrap(), reason);
    }
}

#[test]
fn a_session_keeps_its_database_and_its_access_in_any_folder() {
    let home = TestHome::new();
    call(
        &home,
        "database",
        sql("CREATE TABLE a AS SELECT 6066 AS n").1,
        &["--database", "a.db", "-y"],
    );
    let server = Server::new([
        text_reply("Hello."),
        call_reply(&[sql("DELETE FROM a"), sql("SELECT n FROM a")]),
        text_reply("Done."),
    ]);
    let options = ["--database", "a.db", "--database-access", "read-only"];
    run_to_exit(
        home.haltable_with(&server, &[&["run", "Hi.", "--session", "s"], &options[..]].concat()),
    );
    let mut again = home.haltable_with(&server, &["run", "Go.", "--session", "s", "--yes"]);
    again.current_dir(home.path());
    assert_eq!(run_to_exit(again).1, "Done.\n");
    let told = server.last_messages("tool");
    assert!(told[0].contains("read-only") && told[1].contains("6066"), "{told:?}");

    let (code, _, stderr) =
        run_to_exit(home.haltable_with(&server, &["run", "Go.", "--tools", "database"]));
    assert_eq!((code, &*stderr), (2, "haltable: database_tool needs --database\n"));
}

#[test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
fn a_session_keeps_its_database_url_without_the_password() {
    let home = TestHome::new();
    let postgres = Postgres::start();
    let round = || [call_reply(&[sql("SELECT 6000 + 66")]), text_reply("Done.")];
    let server = Server::new([round(), round()].into_iter().flatten());
    run_to_exit(
        home.haltable_with(
            &server,
            &["run", "Go.", "--session", "s", "--database", &postgres.url()],
        ),
    );
    let mut again = home.haltable_with(&server, &["run", "Again.", "--session", "s"]);
    again.env("PGPASSWORD", PASSWORD);
    run_to_exit(again);
    assert_eq!(server.last_messages("tool").iter().filter(|told| told.contains("6066")).count(), 2);
    let export = run_to_exit(home.haltable(&["sessions", "export", "s"])).1;
    assert!(export.contains("postgres://tester@") && !export.contains(PASSWORD), "{export}");
}

#[test]
#[cfg_attr(not(service = "docker"), ignore = "needs Docker")]
fn the_sandbox_holds_for_sub_agents_too() {
    let home = TestHome::new();
    home.write("a.toml", "[agents.helper]\ndescription = 'Runs.'\ntools = ['eval']");
    let task = call_reply(&[("helper", json!({"task": "Go."}))]);
    let server = Server::new([
        task,
        call_reply(&[shell("pwd >where")]),
        text_reply("Ran."),
        text_reply("Done."),
    ]);
    let options = ["run", "Go.", "-y", "--agent", "a.toml", "--sandbox", "haltable-test-busybox"];
    assert_eq!(run_to_exit(home.haltable_with(&server, &options)).1, "Done.\n");
    assert_eq!(fs::read_to_string(home.root().join("where")).unwrap(), "/work\n");
}
