//! What a runtime must do on each store, and what the file of the SQLite one must be.

use std::{fs, os::unix::fs::PermissionsExt, time::SystemTime};

use haltable::{
    Agent, CallStage, Command, Error, EventKind, Rule, Runtime, SubAgent, Usage,
    model::{Reply, ScriptedModel, Turn},
    store::{
        Activity, Entry, Filter, MemoryStore, SessionInfo, Snapshot, SqliteStore, Store, StoreError,
    },
};
use rusqlite::Connection;
use serde_json::json;

use super::standing::assert_it_serves_standing_agents;
use crate::support::{assert_has, probe::*};

pub fn chatty() -> Agent {
    Agent::builder(ScriptedModel::from_fn(|_| Turn::text("Hello. ".repeat(100)))).build().unwrap()
}

pub async fn some_entries() -> Vec<Entry> {
    let store = MemoryStore::default();
    let session = Runtime::with_store(store.clone()).spawn(&chatty());
    session.run("Hello.").await.unwrap();
    store.read(session.id(), 0, 3).await.unwrap()
}

/// Checks what real runs leave in the store, which the suite's own entries only imitate.
pub async fn assert_it_serves_a_runtime(store: impl Store + Clone) {
    assert_it_serves_standing_agents(store.clone()).await;
    let runtime = Runtime::with_store(store);
    assert_it_lists_failures(&runtime).await;
    assert_it_lists_background_calls(&runtime).await;
    assert_it_counts_activity(&runtime).await;
    for info in [SessionInfo::new().user("a\0"), SessionInfo::new().agent("a\0")] {
        assert_has(&runtime.save(info).await.unwrap_err().to_string(), "NUL");
    }
    runtime.shutdown().await;
}

async fn assert_it_lists_failures(runtime: &Runtime) {
    let failed = async |filter: Filter| {
        let listed = runtime.list_failed(&filter, 9).await.unwrap();
        listed.into_iter().filter_map(|info| info.name).collect::<Vec<_>>()
    };
    let open = async |agent: Agent, name: &str| {
        runtime.open_or_create(agent, SessionInfo::new().name(name).user(name)).await.unwrap()
    };

    open(chatty(), "fine").await.run("Go.").await.unwrap();
    let mute = Agent::builder(ScriptedModel::new([])).build().unwrap();
    open(mute, "broken").await.run("Go.").await.unwrap_err();
    let limited = open(probe_agent(json!([{}])).0.max_steps(1).build().unwrap(), "limited").await;
    limited.run("Go.").await.unwrap();
    assert_eq!(failed(Filter::new()).await, ["limited", "broken"]);

    limited.resume().await.unwrap().unwrap().await.unwrap();
    assert_eq!(failed(Filter::new()).await, ["broken"]);

    let summary = runtime.summary(&runtime.find("broken").await.unwrap().unwrap()).await.unwrap();
    assert_eq!(summary.title.as_deref(), Some("Go."));
    assert_has(&summary.failure.unwrap().reason, "no more turns");
}

async fn assert_it_lists_background_calls(runtime: &Runtime) {
    let running = async || {
        let mut calls = 0;
        for info in runtime.list_in_background(&Filter::new(), 9).await.unwrap() {
            calls += runtime.summary(&info).await.unwrap().background_calls.len();
        }
        calls
    };
    let server = json!({"seconds": 600, "keep": true});
    let unapproved = json!({"changes": true, "name": "later"});
    let turns = [batch("probe", json!([server, server, unapproved])), Turn::text("Done.")];
    let agent = Agent::builder(ScriptedModel::new(turns)).tool(probe().background());
    let later = Rule::ask("probe").in_background().when(|call| call["name"] == "later");
    let session = runtime.spawn(&agent.rule(later).approve_by_command().build().unwrap());
    session.run("Serve\0it.").await.unwrap();
    assert_eq!(running().await, 2);

    let mut events = session.subscribe();
    let mut open = session.open_calls().await.unwrap().into_iter();
    let first = open.find(|open| open.stage == CallStage::Background).unwrap();
    session.send(Command::cancel_call(first.call.id)).await.unwrap();
    while !matches!(events.next().await.unwrap().kind, EventKind::BackgroundFinished { .. }) {}
    assert_eq!(running().await, 1);
    session.close().await;
    assert_eq!(running().await, 0);
}

/// A sub-agent's tokens count once, and its run is part of its parent's.
async fn assert_it_counts_activity(runtime: &Runtime) {
    let start = SystemTime::now();
    let costing = |reply: Reply| {
        let mut usage = Usage::new(100, 10);
        usage.cost = Some(0.25);
        Turn::from(reply.with_usage(usage))
    };
    let answer = || costing(Reply::new().with_text("Done."));
    let helper = Agent::builder(ScriptedModel::new([answer()])).build().unwrap();
    let delegate = costing(Reply::new().with_call("helper", json!({"task": "Go."})));
    let lead = Agent::builder(ScriptedModel::new([delegate, answer()]));
    let lead = lead.sub_agent(SubAgent::new("helper", "Helps.", helper)).build().unwrap();
    let info = SessionInfo::new().user("ann").agent("lead");
    let session = runtime.open_or_create(lead, info).await.unwrap();
    session.run("Go.").await.unwrap();
    runtime.restore(runtime.snapshot(session.id()).await.unwrap().fork(), None).await.unwrap();

    let report = runtime.activity(None, start).await.unwrap();
    let Activity { runs, input_tokens, output_tokens, cost, .. } = report.by_agent["lead"];
    assert_eq!((runs, input_tokens, output_tokens, cost), (1, 300, 30, 0.75));
    assert_eq!(report.by_user["ann"], report.by_agent["lead"]);
}

#[tokio::test]
async fn both_stores_serve_a_runtime() {
    let folder = tempfile::tempdir().unwrap();
    assert_it_serves_a_runtime(MemoryStore::default()).await;
    let file = folder.path().join("new ?#%/sessions.db");
    assert_it_serves_a_runtime(SqliteStore::open(file).unwrap()).await;
}

#[tokio::test]
async fn the_session_of_a_store_that_is_gone_can_be_taken_at_once_and_its_files_are_private() {
    let folder = tempfile::tempdir().unwrap();
    let id = SessionInfo::new().id;
    let [first, second] = [(); 2].map(|()| SqliteStore::open(folder.path().join("db")).unwrap());
    first.claim(id).await.unwrap();
    drop(first);
    assert_eq!(second.claim(id).await.unwrap(), 2);
    let modes: Vec<_> = fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o77)
        .collect();
    assert_eq!(modes, [0; 4]);
}

#[test]
fn a_newer_store_and_a_file_that_is_none_are_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("text"), "Dear diary,").unwrap();
    Connection::open(path("foreign"))
        .unwrap()
        .execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE sessions (x);")
        .unwrap();
    drop(SqliteStore::open(path("newer")).unwrap());
    Connection::open(path("newer")).unwrap().execute_batch("PRAGMA user_version = 99;").unwrap();

    let snapshot = || {
        fs::read_dir(folder.path())
            .unwrap()
            .map(|file| file.unwrap().path())
            .map(|file| (fs::read(&file).ok(), file))
            .collect::<Vec<_>>()
    };
    let before = snapshot();
    for (name, words) in [
        ("text", "not a haltable store"),
        ("foreign", "not a haltable store"),
        ("newer", "newer haltable"),
        ("", "directory"),
    ] {
        assert_has(&SqliteStore::open(path(name)).unwrap_err().to_string(), words);
    }
    assert!(snapshot() == before);
    assert_has(
        &Snapshot::from_json(r#"{"haltable_session": 99}"#).unwrap_err().to_string(),
        "newer haltable",
    );
}

#[tokio::test]
async fn one_damaged_session_is_reported_and_spares_the_others() {
    for damage in [
        "UPDATE entries SET entry = substr(entry, 1, 50) WHERE session = 1 AND position = 2",
        "DELETE FROM entries WHERE session = 1 AND position = 2",
        "DELETE FROM entries WHERE session = 1 AND position = 4",
        "UPDATE sessions SET metadata = '{' WHERE key = 1",
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let runtime = Runtime::with_store(SqliteStore::open(file.path()).unwrap());
        let sessions = [(); 2].map(|()| runtime.spawn(&chatty()));
        for session in &sessions {
            session.run("Hello.").await.unwrap();
            session.close().await;
        }
        assert_eq!(Connection::open(file.path()).unwrap().execute(damage, []), Ok(1));

        assert!(
            matches!(
                runtime.open(chatty(), sessions[0].id()).await,
                Err(Error::Store(StoreError::Damaged(_)))
            ),
            "{damage}"
        );
        assert!(
            runtime.open(chatty(), sessions[1].id()).await.unwrap().run("Again.").await.is_ok()
        );
        runtime.delete(sessions[0].id()).await.unwrap();
    }
}

#[tokio::test]
async fn arguments_as_deep_as_json_allows_spoil_no_journal() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let runtime = Runtime::with_store(SqliteStore::open(file.path()).unwrap());
    let session = runtime.spawn(
        &probe_agent(json!([(0..126).fold(json!(0.1), |inner, _| json!([inner]))]))
            .0
            .build()
            .unwrap(),
    );
    session.run("Go.").await.unwrap();
    let snapshot =
        Snapshot::from_json(&runtime.snapshot(session.id()).await.unwrap().to_json()).unwrap();
    assert_eq!(snapshot.transcript(), session.transcript().await.unwrap());
}

#[tokio::test]
async fn storage_grows_in_line_with_the_history() {
    let size = async |runs| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let session = Runtime::with_store(SqliteStore::open(file.path()).unwrap()).spawn(&chatty());
        for _ in 0..runs {
            session.run("Hello.").await.unwrap();
        }
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Connection::open(file.path())
            .unwrap()
            .query_row(size, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let short = size(25).await;
    let long = size(100).await;
    assert!(long <= 4 * short && long > 100 * 700, "{short} and {long} bytes");
}

#[tokio::test]
async fn a_store_whose_log_was_removed_acknowledges_no_write_and_none_removes_anothers_files() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("code-owners"))
        .and_then(|()| fs::write(path("code-owners/list.txt"), ""))
        .unwrap();
    let store = SqliteStore::open(path("code")).unwrap();
    fs::remove_file(path("code-wal")).unwrap();
    assert_has(
        &store.save(&SessionInfo::new()).await.unwrap_err().to_string(),
        "log file was removed",
    );
    assert!(path("code-owners/list.txt").exists());
}
