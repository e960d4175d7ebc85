//! A session's runs and diffs, undo and forks over HTTP.

use super::*;
use crate::support::{
    assert_has,
    program::{TestHome, run_to_exit},
    project::tree,
    server::{Server, obey},
};

struct Setting {
    ann: Client,
    _served: Served,
    model: Server,
    home: TestHome,
}

fn command(home: &TestHome, model: &Server, options: &[&str]) -> Command {
    let users = ["ann", "bob"].map(|name| format!("[users.{name}]\ntoken = '{}'\n", token(name)));
    home.write("users.toml", users.concat());
    let serve = ["serve", "--yes", "--users", "users.toml", "--store", "s.db"];
    home.haltable_with(model, &[&serve[..], options].concat())
}

fn serve(options: &[&str]) -> Setting {
    let home = TestHome::new();
    home.write("ann/a", "same\nold\n");
    let model = Server::from_fn(obey);
    let served = Served::start(command(&home, &model, options));
    Setting { ann: Client::new(&served.address, &token("ann")), _served: served, model, home }
}

/// Has a new session run each command in a run of its own. Returns the session and the runs' ids.
async fn session_after(client: &Client, codes: &[&str]) -> (String, Stream, Vec<String>) {
    let session = client.session().await;
    let mut events = client.events(&session, "").await;
    let mut runs = Vec::new();
    for code in codes {
        client.send(&session, prompt(format!("$ {code}"))).await;
        runs.push(events.event("run_finished").await["run"].as_str().unwrap().into());
    }
    (session, events, runs)
}

#[tokio::test]
async fn an_owner_lists_runs_reads_a_diff_undoes_it_and_deletes_the_copies() {
    let Setting { ann, home, .. } = &serve(&["--unconfined-eval"]);
    let code = r"sed -i s/old/new/ a; seq 600 >long; printf '\0' >binary; printf 'x\ry' >cr";
    let (session, mut events, runs) = session_after(ann, &[code, "true"]).await;

    let first = ann.get(&format!("{session}/runs?limit=1")).await.body;
    assert_eq!((&first["runs"][0]["prompt"], &first["next"]), (&json!("$ true"), &json!(runs[1])));
    let second = ann.get(&format!("{session}/runs?after={}", runs[1])).await.body;
    assert_eq!((&second["runs"][0]["changed_files"], &second["next"]), (&json!(4), &json!(null)));
    assert_eq!(ann.get(&format!("{session}/runs?after=x")).await.status, 400);

    let diff = format!("{session}/runs/{}/diff", runs[0]);
    let files = &ann.get(&diff).await.body["files"];
    assert_eq!(files[0]["diff"], "@@ -1,2 +1,2 @@\n same\n-old\n+new\n");
    assert_eq!((&files[1]["path"], &files[1]["diff"]), (&json!("binary"), &json!(null)));
    assert_eq!(files[2]["diff"], "@@ -0,0 +1 @@\n+x\ry\n\\ No newline at end of file\n");
    assert_eq!(files[3]["omitted_lines"], 101);
    assert_eq!(ann.get(&format!("{session}/runs/{NO_SESSION}/diff")).await.status, 422);

    let bob = ann.of("bob");
    assert_eq!(bob.get(&format!("{session}/runs")).await.status, 404);
    assert_eq!(bob.get(&diff).await.status, 404);
    assert_eq!(bob.post(&format!("{session}/fork"), json!({"before": runs[0]})).await.status, 404);
    assert_eq!(bob.command(&session, json!({"type": "undo"})).await.status, 404);

    ann.send(&session, json!({"type": "undo"})).await;
    assert_eq!(events.event("undone").await["restored"], json!(["a", "binary", "cr", "long"]));
    assert_eq!(home.read("ann/a").unwrap(), "same\nold\n");

    let has_copy =
        || tree(&home.root().join("s.db-undo")).values().any(|(_, text)| text == b"same\nold\n");
    assert!(has_copy());
    assert_eq!(Answer::to(ann.request(Method::DELETE, &session)).await.status, 204);
    assert!(!has_copy());
}

#[tokio::test]
async fn a_fork_is_made_once_for_its_key_and_within_the_limit() {
    let Setting { ann, home, model, .. } = &serve(&["--unconfined-eval", "--max-sessions", "3"]);
    let (session, _, runs) = session_after(ann, &["echo one >a", "echo two >a"]).await;
    let path = format!("{session}/fork");

    let kept = ann.post(&path, json!({"before": runs[0]})).await;
    assert_eq!((kept.status, &kept.body["session"]["title"]), (201, &json!(null)));
    assert_eq!(home.read("ann/a").unwrap(), "two\n");

    let request = || ann.request(Method::POST, &path).header("Idempotency-Key", "k");
    let body = json!({"before": runs[1], "undo": true});
    let fork = Answer::to(request().json(&body)).await.body;
    assert_eq!(
        (&fork["undone"]["restored"], &fork["session"]["name"]),
        (&json!(["a"]), &json!(null))
    );
    assert_eq!(Answer::to(request().json(&body)).await.body, fork);

    let refused = ann.post(&path, json!({"before": runs[0], "undo": true})).await;
    assert_eq!(refused.refusal(), (429, "too_many_sessions"));
    assert_eq!(home.read("ann/a").unwrap(), "one\n");

    let fork = format!("/v1/sessions/{}", fork["session"]["id"].as_str().unwrap());
    let mut events = ann.events(&fork, "").await;
    events.event("run_finished").await;
    ann.send(&fork, prompt("Another.")).await;
    events.event("run_finished").await;
    assert_eq!(model.last_messages("user"), ["$ echo one >a", "Another."]);
    ann.send(&fork, json!({"type": "undo"})).await;
    assert_eq!(home.read("ann/a").unwrap(), "same\nold\n");
}

#[tokio::test]
async fn no_undo_takes_no_copies_and_refuses_clearly() {
    let Setting { ann, home, .. } = &serve(&["--unconfined-eval", "--no-undo"]);
    let (session, _, runs) = session_after(ann, &["rm a"]).await;
    let undo = ann.command(&session, json!({"type": "undo"})).await;
    let diff = ann.get(&format!("{session}/runs/{}/diff", runs[0])).await;
    for answer in [undo, diff] {
        assert_has(answer.body["error"]["message"].as_str().unwrap(), "--no-undo");
    }
    assert!(!home.root().join("s.db-undo").exists());
}

#[test]
fn the_copies_cannot_be_in_a_users_folder() {
    let home = TestHome::new();
    home.write("ann/copies/file", "");
    std::os::unix::fs::symlink("ann/copies", home.root().join("s.db-undo")).unwrap();
    let options = ["--tools", "disk", "--listen", "no-port"];
    let (code, _, stderr) = run_to_exit(command(&home, &Server::from_fn(obey), &options));
    assert_eq!(code, 2);
    assert_has(&stderr, "is in the folder of `ann`");
}
