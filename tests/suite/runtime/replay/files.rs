//! Recordings in files and in stores, and tools whose files have changed since.

use std::{fs, os::unix::fs::symlink, path::Path};

use haltable::{
    Agent, Decision, Rule, Runtime,
    model::{ScriptedModel, Turn},
    store::MemoryStore,
    testing::{assert_replays, save_recording},
};
use haltable_tools::disk::DiskTool;
use serde_json::json;

use super::{answering, assert_alike, difference, record, replay, statuses};
use crate::support::{assert_has, fixtures::fixture, probe::*};

#[tokio::test]
async fn a_saved_recording_is_a_test_that_fails_with_the_difference() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/go.json");
    let agent = probe_agent(json!([{}])).0;
    let session = agent.clone().build().unwrap().spawn();
    session.run("Go.").await.unwrap();
    save_recording(&session, &path).await.unwrap();
    assert_replays(&agent.clone().build().unwrap(), &path).await;

    fs::write(folder.path().join("other.json"), "{}").unwrap();
    for (file, expected) in [
        ("new/go.json", "go.json does not replay.\n\nThe call of probe was ok, and is now denied."),
        ("none.json", "none.json: No such file"),
        ("other.json", "no whole export"),
    ] {
        let stricter = agent.clone().rule(Rule::deny("probe")).build().unwrap();
        let path = folder.path().join(file);
        let test = tokio::spawn(async move { assert_replays(&stricter, path).await });
        let panic = test.await.unwrap_err().into_panic();
        assert_has(panic.downcast_ref::<String>().unwrap(), expected);
    }
}

#[tokio::test]
async fn an_export_of_format_1_replays_without_its_requests() {
    let agent = Agent::builder(ScriptedModel::new([])).instructions("New.").tool(probe());
    let path = fixture("export-1.json");
    replay(agent.clone().approve_by_command()).assert(&path).await;

    let found = replay(agent.approve_all()).play_file(&path).await.unwrap().unwrap();
    assert_eq!(statuses(&found), ("waiting", "allowed"));
}

#[tokio::test(start_paused = true)]
async fn a_stored_session_replays_while_it_is_running_and_from_a_position() {
    let store = MemoryStore::default();
    let agent = resumable_probe_agent(json!([{"name": "slow", "seconds": 60}])).0;
    let mut run =
        Runtime::with_store(store.clone()).spawn(&agent.clone().build().unwrap()).run("Go.");
    next_running_call(&mut run).await;

    let recording = Runtime::with_store(store).snapshot(run.session().id()).await.unwrap();
    let stricter = replay(agent.rule(Rule::deny("probe")));
    let found = difference(stricter.clone(), &recording).await;
    assert_eq!((found.run(), statuses(&found)), (run.id(), ("allowed", "denied")));
    assert_alike(stricter.starting_at(found.position() + 1), &recording).await;
    assert_eq!(run.await.unwrap().text, "Done.");
}

#[tokio::test]
async fn calls_are_judged_by_where_their_paths_led_then() {
    let old_root = tempfile::tempdir().unwrap();
    let root = old_root.path().canonicalize().unwrap();
    fs::create_dir(root.join("private")).unwrap();
    fs::write(root.join("private/plan"), "Secret.").unwrap();
    fs::write(root.join(".env"), "A=1").unwrap();
    symlink("private/plan", root.join("link")).unwrap();
    symlink(".env", root.join("settings")).unwrap();

    let agent = |now: &Path| {
        let calls = json!([
            {"action": "file_read", "path": "link"},
            {"action": "file_read", "path": "settings"},
            {"action": "file_write", "path": root.join("notes/today"), "text": "Tea."},
        ]);
        let model = ScriptedModel::new([batch("disk_tool", calls), Turn::text("Done.")]);
        let agent = Agent::builder(model)
            .tool(DiskTool::new(now))
            .rule(Rule::deny("disk_tool").pattern("private/**"))
            .rule(Rule::allow("disk_tool").pattern("notes/**"));
        answering(agent, Decision::Approve)
    };
    let recording = record(&agent(&root)).await;
    let results = recording.transcript();
    let results = results.iter().filter_map(|message| Some(message.result()?.status.to_string()));
    assert_eq!(results.collect::<Vec<_>>(), ["denied", "ok", "ok"]);
    drop(old_root);

    let new_root = tempfile::tempdir().unwrap();
    assert_alike(replay(agent(new_root.path())), &recording).await;
    let stricter = agent(new_root.path()).rule(Rule::deny("disk_tool").pattern(".env"));
    assert_eq!(
        difference(replay(stricter), &recording).await.call().unwrap().arguments["path"],
        "settings"
    );
    assert_eq!(fs::read_dir(new_root.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_new_absolute_pattern_finds_a_relative_read() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let read = Turn::call("disk_tool", json!({"action": "file_read", "path": "private/plan"}));
    let model = ScriptedModel::new([read, Turn::text("Done.")]);
    let agent = Agent::builder(model).tool(DiskTool::new(&root));
    let recording = record(&agent).await;

    let rule = Rule::deny("disk_tool").pattern(format!("{}/private/**", root.display()));
    assert_eq!(difference(replay(agent.rule(rule)), &recording).await.new_status(), Some("denied"));
}
