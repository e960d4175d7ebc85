//! What the service and `haltable sessions` list while a process lives, and after it has died.

use rustix::process::Signal;

use super::*;
use crate::support::program::run_to_exit;

async fn assert_lists_outlast_a_crash(store: &str) {
    let site = Site::new();
    let sessions = |args: &[&str]| {
        let mut command = site.home.haltable(&["sessions", "--store", store]);
        command.args(args);
        run_to_exit(command)
    };
    let lines = |args: &[&str]| {
        let (code, stdout, stderr) = sessions(&[&["list"], args].concat());
        assert_eq!(code, 0, "{stderr}");
        stdout.lines().map(String::from).collect::<Vec<_>>()
    };

    let (mut served, ann) = site.serve(store);
    let failed = session_at(&ann, "Fail at once", "run_finished").await;
    let waiting = session_at(&ann, "Write it down", "approval_requested").await;
    let serving = session_at(&ann, "& exec sleep 600", "run_finished").await;
    let before = ann.get("/v1/overview").await.body["total"].clone();

    let all = lines(&[]);
    assert!(all[0].starts_with(&format!("{}  waiting", id(&waiting))), "{all:?}");
    assert!(all[1].starts_with(&format!("{}  failed", id(&failed))), "{all:?}");
    assert_has(&all[1], "No such model");
    assert_has(&all[2], "[1 background call]");
    assert_eq!(lines(&["--status", "background"]), all[2..]);
    assert_eq!(lines(&["--status", "idle"]), all[2..]);
    assert_eq!(lines(&["--text", "ONCE fail", "--agent", "default"]), all[1..2]);
    assert_eq!(lines(&["--order", "recent", "--text", "c", "--limit", "1"]), all[2..]);
    assert!(lines(&["--agent", "other"]).is_empty());
    let json: Value = lines(&["--json", "--status", "failed"])[0].parse().unwrap();
    assert_eq!(json!([json["status"], json["failure"]["status"]]), json!(["unfinished", "failed"]));

    served.program.signal(Signal::KILL);
    served.program.finish();
    // PostgreSQL takes a moment to find that the connection is gone.
    while !lines(&["--status", "background"]).is_empty() {}
    assert_eq!(sessions(&["rename", id(&failed), "broken"]).0, 0);
    let (code, _, stderr) = sessions(&["rename", id(&serving), "ann/broken"]);
    assert!(code != 0 && stderr.contains("name"), "{stderr}");

    let (_served, ann) = site.serve(store);
    // The run asks again when it is resumed, and opening a session does not revive its calls.
    let mut events = ann.events(&waiting, "").await;
    events.event("approval_requested").await;
    events.event("approval_requested").await;
    let _open = ann.events(&serving, "").await;
    assert_eq!(ann.get(&serving).await.body["background_calls"], 0);
    assert_eq!(listed(&ann, "").await, [&*waiting, &*failed, &*serving]);
    assert_eq!(listed(&ann, "name=broken&status=failed").await, [failed]);
    assert_eq!(ann.get("/v1/overview").await.body["total"], before);
}

#[tokio::test]
async fn on_sqlite_a_crash_ends_background_calls_and_changes_no_count() {
    assert_lists_outlast_a_crash("../store.db").await;
}

#[tokio::test]
#[cfg_attr(not(service = "postgres"), ignore = "needs PostgreSQL")]
async fn on_postgresql_a_crash_ends_background_calls_and_changes_no_count() {
    let postgres = Postgres::start();
    assert_lists_outlast_a_crash(&postgres.url()).await;
}
