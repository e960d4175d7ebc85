//! What the PostgreSQL store must do beside the contract, and moving sessions between stores.

use haltable::{
    Error, Runtime, SessionStatus,
    store::{Filter, MemoryStore, PostgresStore, SessionInfo, Store, StoreError},
};
use serde_json::json;

use super::stores::{assert_it_serves_a_runtime, chatty, some_entries};
use crate::support::{
    assert_has,
    postgres::{PASSWORD, Postgres},
    probe::probe_agent,
    program::{TestHome, run_to_exit},
    server::{Server, call_reply, shell, text_reply},
};

async fn connect(server: &Postgres) -> PostgresStore {
    PostgresStore::connect(&server.url()).await.unwrap()
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn it_serves_a_runtime_and_a_store_that_is_gone_holds_no_session() {
    let server = Postgres::start();
    // Both find the database empty.
    let (store, other) = tokio::join!(connect(&server), connect(&server));
    assert_it_serves_a_runtime(store.clone()).await;

    let id = SessionInfo::new().id;
    store.claim(id).await.unwrap();
    drop(store);
    while server.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'").await != "1" {}
    assert_eq!(other.claim(id).await.unwrap(), 2);
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn a_certificate_is_checked_and_what_cannot_be_used_is_refused_with_its_cause() {
    let server = Postgres::start_with_tls();
    let trusting = |file| {
        let url = server.url().replace("127.0.0.1", "localhost");
        let folder = server.folder().display();
        format!("{url}?sslmode=verify-full&sslrootcert={folder}/{file}")
    };
    let _store = PostgresStore::connect(&trusting("authority.crt")).await.unwrap();
    let ours = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'haltable'";
    assert_eq!(server.query(ours).await, "t");

    server.query("UPDATE haltable.format SET version = 99").await;
    server.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").await;
    for (url, words) in [
        (trusting("stranger.crt"), "certificate"),
        (server.url().replace(PASSWORD, &format!("{PASSWORD}x")), "password authentication failed"),
        (server.url() + "?dbname=latin", "UTF8"),
        (server.url() + "?sslmode=sure", "sslmode"),
        (server.url(), "newer haltable"),
    ] {
        let refusal = PostgresStore::connect(&url).await.unwrap_err().to_string();
        assert_has(&refusal, words);
        assert!(!refusal.contains(PASSWORD));
    }
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn odd_json_is_kept_and_one_damaged_session_spares_the_others() {
    let server = Postgres::start();
    let runtime = Runtime::with_store(connect(&server).await);
    let deep = (0..126).fold(json!("\0"), |inner, _| json!([inner]));
    let whole = runtime.spawn(&probe_agent(json!([deep])).0.build().unwrap());
    whole.run("Go.\0").await.unwrap();
    assert_eq!(runtime.find("\0").await.unwrap(), None);

    for damage in [
        "UPDATE haltable.entries SET entry = left(entry, 50) WHERE position = 2 AND session",
        "DELETE FROM haltable.entries WHERE position = 2 AND session",
        "DELETE FROM haltable.entries WHERE position = 4 AND session",
        "UPDATE haltable.sessions SET metadata = '{' WHERE id",
    ] {
        let session = runtime.spawn(&chatty());
        session.run("Hello.").await.unwrap();
        session.close().await;
        server.query(&format!("{damage} = '{}'", session.id())).await;
        let opened = runtime.open(chatty(), session.id()).await;
        assert!(matches!(opened, Err(Error::Store(StoreError::Damaged(_)))), "{damage}");
        assert_eq!(runtime.list(&Filter::new(), 9).await.unwrap().len(), 2);
        runtime.delete(session.id()).await.unwrap();
    }
    let stored = runtime.snapshot(whole.id()).await.unwrap().transcript();
    assert_eq!(stored, whole.transcript().await.unwrap());
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn an_append_whose_answer_is_lost_after_its_commit_counts_once() {
    let server = Postgres::start();
    let store = connect(&server).await;
    let id = SessionInfo::new().id;
    let entries = some_entries().await;
    let epoch = store.claim(id).await.unwrap();
    // A commit now waits, once it is made, for a standby that there is not.
    let standby = async |name| {
        server.query(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await;
        server.query("SELECT pg_reload_conf()").await;
    };
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    standby("nobody").await;
    let mut position = 0;
    let append = async {
        // The setting takes a moment, so it appends until one has been cut off.
        while server.query("SHOW synchronous_standby_names").await == "nobody" {
            store.append(id, epoch, position, &entries, SessionStatus::Running).await.unwrap();
            position += entries.len() as u64;
        }
    };
    let cut = async {
        while server.query(&format!("SELECT pg_terminate_backend(pid) {waiting}")).await.is_empty()
        {
        }
        standby("").await;
    };
    tokio::join!(append, cut);
    assert_eq!(store.read(id, 0, usize::MAX).await.unwrap().len() as u64, position);
}

#[test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
fn sessions_move_to_postgresql_and_back_with_their_ids_and_open_runs() {
    let home = TestHome::new();
    let server = Postgres::start();
    let url = server.url();
    let file = home.path().join("db").display().to_string();
    let model = Server::new([
        text_reply("Noted."),
        call_reply(&[shell("echo x >>count")]),
        text_reply("Done."),
    ]);
    let run = |args: &[&str]| run_to_exit(home.haltable_with(&model, args));
    assert_eq!(run(&["run", "--store", &file, "--session", "old", "Note it."]).0, 0);
    assert_eq!(run(&["run", "--store", &file, "--session", "open", "Go."]).0, 5);
    let export = |store| run(&["sessions", "export", "old", "--store", store]).1;
    let before = export(&file);

    let (code, moved, _) = run(&["sessions", "move", "--store", &file, "--to", &url]);
    assert_eq!((code, moved.lines().count()), (0, 2));
    assert_eq!(run(&["sessions", "--store", &file]).1, "");
    assert!(run(&["sessions", "--store", &url]).1.starts_with("open  waiting"));
    assert_eq!(run(&["resume", "--store", &url, "--session", "open", "--yes"]).1, "Done.\n");

    assert_eq!(run(&["sessions", "move", "old", "--store", &url, "--to", &url]).0, 1);
    assert_eq!(run(&["sessions", "move", "old", "--store", &url, "--to", &file]).0, 0);
    assert_has(&before, "Noted.");
    assert_eq!(export(&file), before);
}

#[tokio::test]
async fn a_move_that_was_cut_off_goes_on_and_one_that_would_lose_anything_is_refused() {
    let stores = [(); 2].map(|()| MemoryStore::default());
    let [from, to] = stores.clone().map(Runtime::with_store);
    let id = from.save(SessionInfo::new().name("notes").user("ann")).await.unwrap();
    from.open(chatty(), id).await.unwrap().run("Hello.").await.unwrap();
    let entries = stores[0].read(id, 0, usize::MAX).await.unwrap();
    let plant = async |entries: &[_]| {
        let epoch = stores[1].claim(id).await.unwrap();
        stores[1].append(id, epoch, 0, entries, SessionStatus::Idle).await.unwrap();
        stores[1].release(id, epoch).await.unwrap();
    };
    let refusal = async || from.transfer(id, &to).await.unwrap_err().to_string();

    let namesake = to.save(SessionInfo::new().name("notes")).await.unwrap();
    assert_has(&refusal().await, "has that name");
    to.delete(namesake).await.unwrap();
    plant(&some_entries().await).await;
    assert_has(&refusal().await, "both stores");
    to.delete(id).await.unwrap();

    plant(&entries[..2]).await;
    from.transfer(id, &to).await.unwrap();
    assert_eq!(json!(stores[1].read(id, 0, usize::MAX).await.unwrap()), json!(entries));
    assert_eq!(to.find("notes").await.unwrap().unwrap().user.as_deref(), Some("ann"));
    assert_eq!(from.find("notes").await.unwrap(), None);
}
